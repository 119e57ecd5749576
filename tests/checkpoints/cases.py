"""One small model of each kind, and the query whose result is saved beside its checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import srn_torch as srn

FIXTURE_DIRECTORY = Path(__file__).parent
PAIRS = [(1, 2), (2, 1), (5, 3), (7, 4), (3, 999)]
LOG = pd.DataFrame({"a": [1, 2, 1, 3, 1, 2], "b": [2, 1, 4, 1, 3, 4], "time": range(0, 12, 2)})
OLDER_TRUST = pd.DataFrame({"source": [1], "target": [2], "sign": [1], "time": [1.6e9]})
NEW_RATINGS = pd.DataFrame({"user": 999, "item": [1, 4], "rating": [5, 2], "time": 1.7e9})
FACTORS = {"dimensions": 4, "steps": 5}
HEAD = {"evidence_hidden": 4, "evidence_steps": 10}
GROWTH = {"max_steps": 5}


class Case(NamedTuple):
    query: Callable[[Any], pd.DataFrame]
    fit: Callable[[], Any] | None = None  # None if only a released format has this fixture.


@cache
def build_network(feedback="graded", attributes=False):
    network = srn.synthetic_network(users=40)
    if feedback == "counts":
        ratings = network.ratings.drop(columns="rating").assign(count=network.coded_ratings.value)
        return srn.read_network(network.links, pd.concat([ratings, ratings[:20].assign(time=1.64e9)]))
    if attributes:
        user_attributes, item_attributes = (
            pd.DataFrame({name: np.array(["a", "b", "c"])[np.arange(len(ids)) % 3]}, index=ids)
            for name, ids in (("group", network.users.ids), ("genre", network.items.ids))
        )
        return replace(network, user_attributes=user_attributes, item_attributes=item_attributes)
    return network


def define_fit(task, name="auto", feedback="graded", attributes=False, **settings):
    """Return a function that fits the model once. Callers must not change the result."""
    return cache(lambda: srn.fit(build_network(feedback, attributes), task, name, device="cpu", **settings))


@cache
def fit_link_features():
    links = build_network().links[["source", "target", "sign"]]
    links = links.assign(
        amount=np.arange(len(links)) % 7 - 5.0 * links["sign"],
        channel=links["sign"].map({1: "web", -1: "phone"}),
    )
    return srn.fit(
        srn.read_network(links, link_features=["amount", "channel"]), device="cpu", **FACTORS, **HEAD
    )


def query_link_features(model):
    pairs = pd.DataFrame(PAIRS, columns=["source", "target"]).assign(amount=range(5), channel="web")
    return model.reasons(pairs)[["score", "reason_1", "size_1"]]


def query_signs(model):
    return model.predict_signs(PAIRS)


def query_reasons(model):
    return model.predict_signs(PAIRS).join(model.reasons(PAIRS)[["reason_1", "size_1"]])


def query_ratings(model):
    return model.predict_ratings(PAIRS)


def query_lists(model):
    return model.recommend([1, 999], k=3)


def query_growth(model):
    links = LOG.set_axis(["source", "target", "time"], axis=1)
    ratings = LOG.set_axis(["user", "item", "time"], axis=1).assign(
        rating=[1, 5, 4, 4, 2, 3], time=LOG["time"] + 1
    )
    log_probabilities = model.log_prob(srn.read_network(links, ratings)).tolist()
    estimates = model.summary()[["estimate", "standard_error"]].to_numpy()
    return pd.DataFrame({"value": [*log_probabilities, *estimates.flat]})


def query_attribute_effects(model):
    return model.attribute_effects().select_dtypes("number").reset_index(drop=True)


def add_new_ratings(model):
    return model.update(ratings=NEW_RATINGS, max_gap=1000)


# The keys are the fixtures' names after the format number.
CASES = {
    "signs": Case(query_signs, define_fit("signs", protocol="edge", **FACTORS, **HEAD)),
    "signs_in_time": Case(query_reasons, define_fit("signs", **FACTORS, **HEAD)),
    "risk": Case(
        lambda model: model.risk([1, 2, 999]), define_fit("signs", attributes=True, **FACTORS, **HEAD)
    ),
    "attribute_signs": Case(
        query_reasons, define_fit("signs", attributes=True, protocol="edge", **FACTORS, **HEAD)
    ),
    "link_feature_signs": Case(query_link_features, fit_link_features),
    "balance_signs": Case(query_signs, define_fit("signs", "bri_balance", protocol="edge", **FACTORS)),
    "correlation_signs": Case(query_signs, define_fit("signs", "correlation", protocol="edge")),
    "triad_signs": Case(query_signs, define_fit("signs", "triads", protocol="edge")),
    "random_signs": Case(query_signs, define_fit("signs", "random", protocol="edge")),
    "ratings": Case(query_ratings, define_fit("ratings", **FACTORS)),
    "attribute_ratings": Case(query_ratings, define_fit("ratings", attributes=True, **FACTORS)),
    "ranking": Case(query_lists, define_fit("ranking", **FACTORS, **HEAD)),
    "attribute_ranking": Case(query_lists, define_fit("ranking", attributes=True, **FACTORS, **HEAD)),
    "count_ranking": Case(query_lists, define_fit("ranking", "bri", "counts", **FACTORS)),
    "growth": Case(query_growth, define_fit("growth", "full", **GROWTH)),
    "extended": Case(query_growth, define_fit("growth", "extended", **GROWTH)),
    "latent": Case(query_growth, define_fit("growth", "latent", **GROWTH)),
    "attributes": Case(query_attribute_effects, define_fit("growth", attributes=True, **GROWTH)),
    "updated_ranking": Case(lambda model: query_lists(add_new_ratings(model))),
    "updated_ratings": Case(lambda model: add_new_ratings(model).predict_ratings([(999, 2), (1, 3)])),
    # Fitted under a random split, and updated with a negative link from 1 to 2 at the time 1.7e9.
    "distrust_ranking": Case(lambda model: model.update(OLDER_TRUST).recommend([1, 2], k=3)),
}
FITTED_CASES = [name for name, case in CASES.items() if case.fit]
