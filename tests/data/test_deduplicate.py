import statistics
from collections import defaultdict

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from srn_torch import read_network
from srn_torch.data import settle
from srn_torch.data.deduplicate import _sort_in_place

small_integers = st.integers(0, 2)
rows = st.lists(
    st.tuples(
        small_integers, small_integers, st.sampled_from([-1, 1, -2]), st.one_of(st.none(), small_integers)
    ),
    min_size=1,
    max_size=25,
)


def build_network(rows, **settings):
    frame = pd.DataFrame(rows)
    names = {
        "link_columns": ["source", "target", "sign", "time"],
        "rating_columns": ["user", "item", "rating", "time"],
    }
    return read_network(frame, frame, drop_missing_times=False, **names, **settings)


def group_latest_values(rows):
    groups = defaultdict(list)
    for first, second, value, time in rows:
        groups[first, second].append((value, time))
    for pair, group in sorted(groups.items()):
        latest = max((time for _, time in group if time is not None), default=None)
        yield pair, [value for value, time in group if time in (None, latest)]


@given(rows)
def test_agrees_with_plain_reference(rows):
    network = settle(build_network(rows, undirected=False))
    links = [
        [*pair, np.sign(np.sign(values).sum())]
        for pair, values in group_latest_values(rows)
        if pair[0] != pair[1]
    ]
    ratings = [[*pair, statistics.median_low(values)] for pair, values in group_latest_values(rows)]
    assert network.links.iloc[:, :3].to_numpy().tolist() == links
    assert network.ratings.iloc[:, :3].to_numpy().tolist() == ratings
    assert settle(network) is network


@given(rows, st.sampled_from([None, True]), st.randoms(use_true_random=False))
def test_row_order_never_matters(rows, undirected, random):
    one = settle(build_network(rows, undirected=undirected))
    other = settle(build_network(random.sample(rows, len(rows)), undirected=undirected))
    assert_frame_equal(one.links, other.links)
    assert_frame_equal(one.ratings, other.ratings)
    assert one.undirected == other.undirected


def test_dropped_rows_are_logged_once(info_log):
    network = build_network([(1, 1, -1, 0), (1, 2, 1, 0), (1, 2, -1, 1)])
    settle(settle(network))
    assert info_log.text.count("Dropped 1 self-links, 1 repeated links, 1 repeated ratings") == 1


def test_sort_handles_keys_too_large_to_pack():
    keys = np.array([2**62, 5, 2**61])
    assert _sort_in_place(keys).tolist() == [1, 2, 0]
    assert keys.tolist() == [5, 2**61, 2**62]
