"""What an update accepts: the time range, counts, `no_link` rows and attributes."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.data.io.time_range import validate_time_range
from srn_torch.data.network import Links
from tests.checkpoints.cases import CASES, FACTORS

DAY = 86_400
START = 1.6e9


def build_links(times, time_unit="seconds"):
    codes = np.zeros(len(times), np.int32)
    return Links(codes, codes, codes.astype(np.int8), np.array(times, float), time_unit)


def check_times(stored, new, time_unit="seconds", max_gap=None):
    rows = srn.Network(None, None, build_links(new, time_unit), srn.data.Ratings.empty())
    validate_time_range([build_links(stored, time_unit)], rows, max_gap)


@pytest.mark.parametrize(
    ("stored_days", "new_days", "is_accepted"),
    [
        (range(2000), [2001, 2001 + 365], False),  # A mistyped year.
        (range(2000), [2001, -365], False),
        (range(2000), range(2000, 4000, 100), True),  # A long batch without a long gap.
        (range(2000), [500], True),  # A late row.
        (range(3), [20], True),
        (range(3), [60], False),
        ([0, 365, 730], [1095], True),  # Yearly waves.
    ],
)
def test_default_max_gap_follows_the_log(stored_days, new_days, is_accepted):
    stored, new = (START + DAY * np.array(days) for days in (stored_days, new_days))
    if not is_accepted:
        with pytest.raises(srn.UserError, match=r"max_gap=\d+\.") as error:
            check_times(stored, new)
        check_times(stored, new, max_gap=float(str(error.value).rpartition("=")[2]))
    else:
        check_times(stored, new)


def test_max_gap_applies_to_plain_numbers():
    check_times(range(100), [120], "steps")
    with pytest.raises(srn.UserError, match="row at 1200"):
        check_times(range(100), [1200], "steps")


@pytest.mark.parametrize("name", ["signs_in_time", "signs", "ratings", "ranking"])
def test_far_future_row_rejects_whole_batch(name):
    query, fit = CASES[name]
    model = copy.deepcopy(fit())
    links = pd.DataFrame({"source": [1, 999], "target": 2, "sign": -1, "time": [1.64e9, 1.96e9]})
    with pytest.raises(srn.UserError, match="2032-02-10"):
        model.update(links)
    pd.testing.assert_frame_equal(query(model), query(fit()))
    assert len(model.users) == len(fit().users)


def build_plays(rows, is_dated):
    table = pd.DataFrame(rows, columns=["user", "item", "plays", "time"])
    return table.assign(time=START + DAY * table["time"]) if is_dated else table.drop(columns="time")


FITTED_PLAYS = [(1, 1, 10, 1), (1, 1, 20, 3)] + [(user, user % 4 + 2, 7 * user, 2) for user in range(1, 9)]


@cache
def fit_counts(is_dated):
    network = srn.read_network(ratings=build_plays(FITTED_PLAYS, is_dated))
    return srn.fit(network, "ranking", "svd", device="cpu", **FACTORS)


def get_total(model):
    return model.history.ratings.query("user == 1 and item == 1")["rating"].item()


def test_dated_counts_add_up_once(tmp_path):
    fit_counts(True).save(tmp_path / "model.pt")
    model = srn.load(tmp_path / "model.pt")
    batch = build_plays([(1, 1, 10, 1), (1, 1, 1, 2), (1, 1, 2, 4), (1, 1, 2, 4)], True)
    assert get_total(model.update(ratings=batch)) == 35  # The first row was in the fit.
    assert get_total(model.update(ratings=batch)) == 35
    assert get_total(model.update(ratings=build_plays([(1, 1, 3, 0)], True), counts="replace")) == 35
    assert get_total(model.update(ratings=build_plays([(1, 1, 3, 5)], True), counts="replace")) == 3
    assert get_total(model.remove(ratings=[(1, 1)]).update(ratings=batch)) == 15


def test_undated_counts_that_differ_need_a_mode():
    model, batch = copy.deepcopy(fit_counts(False)), build_plays([(1, 1, 1, 0)], False)
    assert get_total(model.update(ratings=build_plays([*FITTED_PLAYS, (2, 1, 5, 0)], False))) == 30
    with pytest.raises(srn.UserError, match=r"has 30 for item '1'.*counts=add"):
        model.update(ratings=batch)
    assert get_total(model.update(ratings=batch, counts="add")) == 31
    assert get_total(model.update(ratings=batch, counts="replace")) == 1


@pytest.mark.parametrize("name", ["signs_in_time", "ranking"])
def test_no_link_row_removes_link_unless_a_later_one_is_stored(name):
    model = copy.deepcopy(CASES[name].fit())
    link, link_count = model.history.links[:1].drop(columns="sign"), model.count_rows()["links"]
    for offset, expected in ((-1, link_count), (1, link_count - 1), (1, link_count - 1)):
        model.update(link.assign(time=link["time"] + offset, action="unfollow"))
        assert model.count_rows()["links"] == expected
    assert "erased" not in model.update(link.assign(source="erased", action="unfollow")).users.ids


def test_update_rejects_options_that_the_fit_determines():
    model, links = CASES["ratings"].fit(), pd.DataFrame({"source": [1], "target": [2], "sign": [1]})
    with pytest.raises(srn.UserError, match="undirected is determined by the fit"):
        model.update(links, undirected=True)
    with pytest.raises(srn.UserError, match="Unknown argument 'rating'"):
        model.update(rating=links)


def test_attributes_are_updated_and_erased(tmp_path):
    model, path = copy.deepcopy(CASES["attribute_signs"].fit()), tmp_path / "model.pt"
    model.update(user_attributes=pd.DataFrame({"user": [1, 777], "group": ["b", "rare-label"]})).save(path)
    assert b"rare-label" in path.read_bytes()
    assert srn.load(path).users.ids[-1] == 777
    model.remove(users=777).save(path)
    assert b"rare-label" not in path.read_bytes()
    with pytest.raises(srn.UserError, match="'height' was not in the fit"):
        model.update(user_attributes=pd.DataFrame({"user": [1], "height": [180]}))
