"""Small logs and models for the tests of the growth core."""

import json
from dataclasses import replace
from functools import cache
from itertools import cycle
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

from srn_torch.data import Vocabulary, read_network
from srn_torch.growth import EXTENDED, Effect, GrowthModel, replay
from srn_torch.growth.actions import LINK
from srn_torch.growth.ordering import build_action_log

EXAMPLES = Path(__file__).parent / "examples"
PARAMETERS = json.loads((EXAMPLES / "graded" / "model.json").read_text())["parameters"]
# One effect of each further form that the declaration allows.
EFFECTS = (
    *EXTENDED,
    Effect("follower", "target", "link", "actor", seen_by="target"),
    Effect("co_follower", "target", "unanswered link", "actor", seen_by="target's followers"),
    Effect("awaited", "target", "unanswered link", "target"),
    Effect("active_rater", "actor", "rating", "actor"),
)
VOTES = {
    name: value
    for rank, effect in enumerate(EFFECTS)
    for name, value in zip(effect.parameters, (0.1 + 0.02 * rank, 1.0 + rank / 4, -1.2), strict=True)
}
NETWORK_TYPES = {
    "graded": {},
    "binary": {"values": [1]},
    "undirected": {"undirected": True},
    "links only": {"link_share": 1.0},
    "ratings only": {"link_share": 0.0},
    "attributes": {"attributes": True},
}


def random_network(
    seed, actions=150, users=20, items=9, values=(1, 2, 4), link_share=0.3, undirected=False, attributes=False
):
    """Dense enough that pools overlap, ties occur and the lists of similar users are cut."""
    rng = np.random.default_rng(seed)
    actor = rng.integers(users, size=actions)
    is_link = rng.random(actions) < link_share
    time = np.arange(actions)
    target = (actor + rng.integers(1, users, size=actions)) % users
    links = pd.DataFrame({"source": actor, "target": target, "time": time})[is_link]
    item = rng.integers(items, size=actions)
    # Most raters agree on an item, which makes them similar.
    value = np.where(
        rng.random(actions) < 0.8, np.take(values, item, mode="wrap"), rng.choice(values, actions)
    )
    ratings = pd.DataFrame({"user": actor, "item": item, "rating": value, "time": time})[~is_link]
    club, age = np.resize(["a", "b", None], users), np.resize([7, 8, None, 7, 8, 7], users)
    user_table = pd.DataFrame({"id": range(users), "club": club, "age": age})
    item_table = pd.DataFrame({"id": range(items), "genre": np.resize(["x", "y", None], items)})
    return read_network(
        links=links if len(links) else None,
        ratings=ratings if len(ratings) else None,
        undirected=undirected,
        user_attributes=user_table if attributes else None,
        item_attributes=item_table if attributes and len(ratings) else None,
    )


def assign_ratios(attributes):
    names = [name for effect in attributes.get_effects() for name in effect.parameters]
    return dict(zip(names, cycle([6.0, 0.4, 3.0, 2.0, 0.7])))


def build_model(log, name="full", **changes):
    prior = np.arange(1, len(log.levels) + 1)
    parameters = PARAMETERS | (VOTES if name == "extended" else {}) | assign_ratios(log.attributes) | changes
    prior = dict(zip(log.levels, prior / prior.sum(), strict=True))
    return GrowthModel.from_parameters(
        parameters, prior, name, effects=EFFECTS, attributes=log.attributes, undirected=log.undirected
    )


def to_action_tuples(log):
    """As the reference takes them."""
    rows = zip(log.actor.tolist(), log.target.tolist(), log.level.tolist(), strict=True)
    return [(u, v) if level == LINK else (u, v, log.levels[level].item()) for u, v, level in rows]


def append_action(log, actor, target, level):
    """The log with one more action, which alone is scored."""
    users = max(len(log.users), actor + 1, target + 1 if level == LINK else 0)
    items = max(len(log.items), 0 if level == LINK else target + 1)
    columns = {"actor": actor, "target": target, "level": level}
    return replace(
        log,
        **{name: np.append(getattr(log, name), np.int32(value)) for name, value in columns.items()},
        time=np.append(log.time, len(log)),
        users=_create_vocabulary(users),
        items=_create_vocabulary(items),
        start=len(log),
        user_categories=_pad_categories(log.user_categories, users),
        item_categories=_pad_categories(log.item_categories, items),
    )


def _pad_categories(categories, rows):
    return np.pad(categories, ((0, rows - len(categories)), (0, 0)), constant_values=-1)


@cache
def _create_vocabulary(count):
    return Vocabulary(np.arange(count))


def replay_next_actions(log, actions, effects):
    """The counts of each of `actions` as the next action of `log`, in the given orientation."""
    # For one row, the memory check and the thread pool cost more than the replay.
    with mock.patch.multiple(
        "srn_torch.growth.counting.driver",
        require_memory=lambda *_: None,
        map_in_threads=lambda function, jobs, threads: map(function, jobs),
    ):
        rows = [replay(append_action(log, *action), effects) for action in actions]
    columns = {name: torch.cat([row[name] for row in rows]) for name in rows[0].columns if name != "has_flip"}
    return replace(rows[0], columns=columns)


@cache
def enumerate_next_actions(network_type):
    """A log, every (actor, target, level) that can follow it, and their counts in that orientation."""
    log = build_action_log(
        random_network(
            1, users=18, items=15 if network_type == "attributes" else 8, **NETWORK_TYPES[network_type]
        )
    )
    done = set(zip(log.actor, log.target, log.is_link, strict=True))
    done |= {(v, u, True) for u, v, is_link in done if is_link and log.undirected}
    users, items, actions = len(log.users), len(log.items), []
    for u in range(users + 1):
        targets = (v for v in range(users + 1 + (u == users)) if v != u and (u, v, True) not in done)
        actions += [(u, v, LINK) for v in targets]
        unrated = [item for item in range(items + 1) if (u, item, False) not in done]
        actions += [(u, item, level) for item in unrated for level in range(len(log.levels))]
    return log, np.array(actions), replay_next_actions(log, actions, EFFECTS)
