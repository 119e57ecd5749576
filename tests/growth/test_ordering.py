import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from srn_torch import UserError, read_network
from srn_torch.growth.ordering import build_action_log
from tests.growth.support import NETWORK_TYPES, random_network


def build_links(*rows):
    return pd.DataFrame(rows, columns=["source", "target", "time", "sign"][: len(rows[0])])


def build_ratings(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"][: len(rows[0])])


def build_tied_tables(seed, periods=4):
    rng = np.random.default_rng(seed)
    return (
        build_links(*rng.integers([12, 12, periods], size=(60, 3)).tolist()),
        build_ratings(*(rng.integers([12, 6, 3, periods], size=(60, 4)) + np.array([0, 0, 1, 0])).tolist()),
    )


def test_dropped_actions_are_logged(caplog):
    network = read_network(
        build_links(("a", "b", 1, 1), ("a", "a", 2, 1), ("a", "b", 3, 1), ("b", "c", 4, -1)),
        build_ratings(("b", "x", 5, 6), ("b", "x", 2, 5)),
    )
    with caplog.at_level(logging.INFO):
        table = build_action_log(network).to_frame()
    assert table[["actor", "target", "time"]].to_numpy().tolist() == [["a", "b", 1], ["b", "x", 5]]
    assert table["rating"].tolist()[1] == 2
    assert "1 self-links, 1 distrust links, 1 repeated links, 1 repeated ratings" in caplog.text
    assert len(build_action_log(network, keep_distrust=True)) == 3


@given(st.integers(0, 999), st.booleans())
def test_order_ignores_row_order_and_later_actions(seed, undirected):
    tables = build_tied_tables(seed)
    whole = build_action_log(read_network(*tables, undirected=undirected)).to_frame()
    shuffled = [table.sample(frac=1, random_state=seed) for table in tables]
    pd.testing.assert_frame_equal(
        build_action_log(read_network(*shuffled, undirected=undirected)).to_frame(), whole
    )
    earlier = build_action_log(
        read_network(*(t[t["time"] < 2] for t in shuffled), undirected=undirected)
    ).to_frame()
    pd.testing.assert_frame_equal(earlier, whole[whole["time"] < 2])


def test_the_seed_orders_ties():
    network = read_network(*build_tied_tables(0))
    one, other = build_action_log(network), build_action_log(network, seed=1)
    assert one.tied_fraction == 1
    assert np.array_equal(one.time, other.time)
    assert not one.to_frame().equals(other.to_frame())
    assert build_action_log(random_network(0)).tied_fraction == 0


def test_a_large_first_timestamp_is_the_initial_state():
    def find_start(at_first, later, **options):
        rows = [(u, u + 1, max(0, u - at_first + 1)) for u in range(at_first + later)]
        return build_action_log(read_network(build_links(*rows)), **options).start

    assert find_start(100, 800) == 100
    assert find_start(99, 10) == 0
    assert find_start(100, 900) == 0
    assert find_start(100, 800, start=0) == 0
    assert find_start(100, 800, start="11") == 110
    with pytest.raises(UserError, match="after the last action"):
        find_start(5, 5, start=99)
    with pytest.raises(UserError, match="same time"):
        find_start(100, 0)


def test_start_may_be_a_date():
    network = read_network(
        build_links(("a", "b", "2020-01-01"), ("b", "c", "2020-02-01"), ("c", "a", "2020-03-01"))
    )
    assert build_action_log(network, start="2020-01-15").start == 1


def test_undated_links_are_initial_state(caplog):
    log = build_action_log(
        read_network(build_links(("a", "b"), ("b", "c")), build_ratings(("a", "x", 1, 7), ("b", "x", 2, 8)))
    )
    assert (log.start, log.confounded) == (2, True)
    assert "confounded" in caplog.text
    assert log.to_network().coded_links.time is None


def test_undirected_link_is_one_action():
    log = build_action_log(read_network(build_links(("a", "b", 1), ("b", "c", 2)), undirected=True))
    assert len(log) == 2
    assert len(log.to_network().links) == 4


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ((build_links(("a", "b")), build_ratings(("a", "x", 1))), "has none"),
        ((build_links(("a", "b", 1)), build_ratings(("a", "x", 1))), "the ratings have none"),
        (
            (build_links(("a", "b", 1), ("b", "c", None), ("c", "a", None)), None),
            "2 of the 3 links have no time",
        ),
        ((build_links(("a", "b", "2020-01-01")), build_ratings(("a", "x", 1, 3))), "same time unit"),
        ((build_links(("a", "b", 1, -1)), None), "keep_distrust"),
        ((None, build_ratings(*[(u, "x", u + 1, u) for u in range(150)])), "feedback=likes"),
    ],
)
def test_unorderable_networks_raise(tables, message):
    with pytest.raises(UserError, match=message):
        build_action_log(read_network(*tables, drop_missing_times=False))


def test_play_counts_can_be_made_binary():
    plays = build_ratings(*[(u, "x", u + 1, u) for u in range(150)])
    assert len(build_action_log(read_network(ratings=plays, feedback="likes")).levels) == 1


def test_unknown_rating_level_raises():
    with pytest.raises(UserError, match="rating 4, and the model knows only 1, 2"):
        build_action_log(random_network(0), levels=np.array([1.0, 2.0]))
    with pytest.raises(UserError, match="fitted to likes or to links alone"):
        build_action_log(random_network(0), levels=np.ones(1))


def test_split_takes_a_fraction_of_scored_actions():
    log = replace(build_action_log(random_network(0)).head(110), start=10)
    train, test = log.split(0.2)
    assert (len(train), train.start, len(test), test.start) == (90, 10, 110, 90)
    for share in (1, -0.1):
        with pytest.raises(UserError, match=r"split\.test"):
            log.split(share)


@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_to_network_round_trips(network_type):
    log = build_action_log(random_network(3, **NETWORK_TYPES[network_type]))
    pd.testing.assert_frame_equal(build_action_log(log.to_network()).to_frame(), log.to_frame())
    pd.testing.assert_frame_equal(build_action_log(log.to_network(40)).to_frame(), log.to_frame(40))
