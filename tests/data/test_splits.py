from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from srn_torch import UserError, read_network
from srn_torch.data import (
    SplitSettings,
    sample_non_links,
    settle,
    split_links,
    split_ratings,
    synthetic_network,
)
from srn_torch.data.splits import assign_folds, sample_holdout_mask

NETWORK = settle(synthetic_network(60))
LINKS = NETWORK.coded_links


def list_arcs(links):
    return set(zip(links.source.tolist(), links.target.tolist(), strict=True))


def list_pairs(links):
    return {frozenset(arc) for arc in list_arcs(links)}


def select_labelled(split):
    links = split.train.coded_links
    return links.take(links.sign != 0)


def with_signs(sign):
    return replace(NETWORK, coded_links=replace(LINKS, sign=sign))


def test_edge_removes_fifth_of_links():
    split = split_links(replace(NETWORK, coded_links=replace(LINKS, time=None)), SplitSettings(), 0)
    assert (split.protocol, len(split.test)) == ("edge", round(0.2 * len(LINKS)))
    assert list_arcs(split.train.coded_links) == list_arcs(LINKS) - list_arcs(split.test)
    assert split.train.users is NETWORK.users
    assert list_arcs(split.test) == list_arcs(split_links(NETWORK, SplitSettings(protocol="edge"), 0).test)
    assert list_arcs(split.test) != list_arcs(split_links(NETWORK, SplitSettings(protocol="edge"), 1).test)


def test_pair_keeps_both_arcs_on_one_side():
    split = split_links(NETWORK, SplitSettings(protocol="pair"), 0)
    assert not list_pairs(split.test) & list_pairs(split.train.coded_links)
    assert len(split.test) + len(split.train.coded_links) == len(LINKS)


def test_natural_is_default_where_signs_are_missing():
    known = np.arange(len(LINKS)) < 100
    split = split_links(with_signs(LINKS.sign * known), SplitSettings(), 0)
    assert (split.protocol, len(split.test), len(select_labelled(split))) == ("natural", 20, 80)
    assert list_arcs(split.train.coded_links) == list_arcs(LINKS)
    assert split.test.sign.all()
    assert not list_arcs(split.test) & list_arcs(select_labelled(split))


def test_labels_are_fraction_or_count_and_are_nested():
    splits = [
        split_links(NETWORK, SplitSettings(protocol="natural", labels=n), 0) for n in (0, 1, 30, 0.5, 1.0)
    ]
    rest = len(LINKS) - len(splits[0].test)
    assert [len(select_labelled(split)) for split in splits] == [0, 1, 30, round(rest / 2), rest]
    assert list_arcs(select_labelled(splits[2])) < list_arcs(select_labelled(splits[3]))
    assert all(list_arcs(split.test) == list_arcs(splits[0].test) for split in splits)


@pytest.mark.parametrize("protocol", ["edge", "pair", "natural"])
def test_split_is_independent_of_signs(protocol):
    settings = SplitSettings(protocol=protocol, labels=0.3)
    shuffled = with_signs(np.random.default_rng(0).permutation(LINKS.sign))
    one, other = split_links(NETWORK, settings, 0), split_links(shuffled, settings, 0)
    assert (list_arcs(one.test), list_arcs(select_labelled(one))) == (
        list_arcs(other.test),
        list_arcs(select_labelled(other)),
    )


def test_balanced():
    size = 2 * np.count_nonzero(LINKS.sign < 0)
    split = split_links(NETWORK, SplitSettings(protocol="balanced", labels=0.5), 0)
    assert (len(split.train.coded_links), len(split.test), split.threshold) == (size, size // 2, None)
    assert split.test.sign.sum() + select_labelled(split).sign.sum() == 0

    split = split_links(NETWORK, SplitSettings(protocol="balanced", labels=0), 0)
    assert (len(select_labelled(split)), len(split.threshold)) == (0, round(size / 10))
    assert list_arcs(split.test) == list_arcs(split.train.coded_links) - list_arcs(split.threshold)


@pytest.mark.parametrize("protocol", [None, "edge", "natural", "balanced"])
def test_undirected_list_is_always_split_by_pair(protocol):
    once = NETWORK.links.query("source < target")
    split = split_links(read_network(once, undirected=True), SplitSettings(protocol=protocol, labels=0.5), 0)
    assert len(split.test) == 2 * len(list_pairs(split.test)) > 0
    assert not list_pairs(split.test) & list_pairs(select_labelled(split))


def test_single_link_stays_in_training():
    split = split_links(read_network(NETWORK.links[:1]), SplitSettings(), 0)
    assert (len(split.train.coded_links), len(split.test)) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (SplitSettings(protocol="random"), "edge, pair, natural, balanced"),
        (SplitSettings(test=20), "not a fraction"),
        (SplitSettings(labels=1.5), "neither a fraction"),
        (SplitSettings(labels=-1), "neither a fraction"),
        (SplitSettings(protocol="balanced", labels=10**6), "leaves none"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UserError, match=message):
        split_links(NETWORK, settings, 0)


def test_validation_splits_keep_pairs_together():
    is_held_out, folds = sample_holdout_mask(LINKS, 0.25, 0), assign_folds(LINKS, 3, 0)
    assert len(list_pairs(LINKS.take(is_held_out))) == round(0.25 * len(list_pairs(LINKS)))
    assert not list_pairs(LINKS.take(is_held_out)) & list_pairs(LINKS.take(~is_held_out))
    sizes = [len(list_pairs(LINKS.take(folds == fold))) for fold in range(3)]
    assert sum(sizes) == len(list_pairs(LINKS))
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("seed", range(4))
def test_split_ratings(seed):
    train, test = split_ratings(NETWORK, 0.2, seed)
    assert len(test) == round(0.2 * len(NETWORK.coded_ratings))
    rest = replace(NETWORK, coded_ratings=test).ratings
    both = pd.concat([train.ratings, rest]).sort_values(["user", "item"])
    assert np.array_equal(both, NETWORK.ratings)


def test_non_links_are_never_links():
    all_pairs = set(permutations(range(len(NETWORK.users)), 2))
    sample = sample_non_links(NETWORK, 500, 0)
    assert len(list_arcs(sample)) == 500
    assert list_arcs(sample) < all_pairs - list_arcs(LINKS)
    assert list_arcs(sample_non_links(NETWORK, 10**6, 0)) == all_pairs - list_arcs(LINKS)
    complete = read_network(pd.DataFrame(permutations(range(4), 2)))
    assert len(sample_non_links(complete, 5, 0)) == 0


def test_time_split_keeps_equal_times_together_and_drops_later_links():
    ratings = pd.DataFrame(
        {"user": range(10), "item": 1, "rating": 3, "time": [1, 2, 3, 4, 5, 6, 7, 7, 7, 8]}
    )
    links = pd.DataFrame({"source": [0, 1, 2], "target": [1, 2, 3], "time": [7, 8, 9]})
    network = read_network(links, ratings)
    train, test = split_ratings(network, 0.3, 0, protocol=None)
    assert test.time.tolist() == [7, 7, 7, 8]
    assert (len(train.coded_ratings), len(train.coded_links)) == (6, 0)
    assert len(split_ratings(network, 0.3, 0)[1]) == 3
    with pytest.raises(UserError, match="needs a time for every rating"):
        split_ratings(read_network(ratings=ratings.drop(columns="time")), 0.3, 0, protocol="time")


@pytest.mark.parametrize("time", [None, np.full(len(LINKS), np.nan), np.zeros(len(LINKS))])
def test_time_split_of_ratings_drops_links_without_comparable_time(time):
    time_unit = "seconds" if time is None or np.isnan(time).all() else "steps"
    network = replace(NETWORK, coded_links=replace(LINKS, time=time, time_unit=time_unit))
    assert len(split_ratings(network, 0.2, 0, "time")[0].coded_links) == 0
    assert len(split_ratings(network, 0.2, 0, "time", keep_undated=True)[0].coded_links) == len(LINKS)
    assert len(split_ratings(network, 0.0, 0, "time")[0].coded_links) == len(LINKS)


@pytest.mark.parametrize("change", [{"time": None}, {"time_unit": "steps"}])
def test_time_split_of_links_drops_ratings_without_comparable_time(change):
    split = split_links(
        replace(NETWORK, coded_ratings=replace(NETWORK.coded_ratings, **change)), SplitSettings(), 0
    )
    assert (split.protocol, len(split.train.coded_ratings)) == ("time", 0)
    dated = split_links(NETWORK, SplitSettings(), 0)
    assert len(dated.train.coded_ratings) == (NETWORK.coded_ratings.time < dated.cutoff).sum() > 0
