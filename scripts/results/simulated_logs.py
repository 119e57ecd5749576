"""Simulated logs with known causes, for testing the growth model and its check of causes.

Latent similarity makes friends choose alike. No rating depends on a link unless `copying` or `conformity` is
set, and no link depends on another unless `closure` or `reciprocity` is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import srn_torch as srn

EPOCHS = 40  # The latent state changes this many times.
MAX_DRAWS = 20  # Per mechanism, to find a candidate that the actor has not chosen yet.


@dataclass(frozen=True)
class Scenario:
    """The process that generates a log. Fractions are of the links or of the ratings."""

    users: int = 600
    items: int = 1500
    actions: int = 30_000  # At most: an action that finds no candidate is dropped.
    link_share: float = 0.4
    communities: int = 8  # With 0, each user's taste is a point on a sphere.
    affinity: float = 25.0  # The relative weight of a user or item of the actor's own community.
    fashions: bool = False  # Items have popularity peaks; users arrive late and act in bursts.
    closest_first: bool = False  # A user's first friends are more similar to it than its later ones.
    drift: float = 0.0  # Tastes are random walks on a circle, with this standard deviation over the log.
    relocation: bool = False  # Users change community about once, and then link at twice the rate.
    sharpening: bool = False  # Affinity grows from 1 to its square, and each user is active for half the log.
    selection: float = 0.0  # Links to a user who rated one of the actor's items.
    selected_rater: Literal["any", "first", "latest"] = "any"
    reciprocity: float = 0.0  # Links to a follower.
    copying: float = 0.0  # Ratings of an item that a friend rated: social influence.
    copies_latest: bool = False  # The copied item is that friend's latest.
    closure: float = 0.0  # Links to a friend of a friend: transitivity.
    conformity: float = 0.0  # Of the ratings of a friend's item, those that repeat a friend's value.
    undirected: bool = False
    periods: int = 0  # Times are rounded to this many periods; 0 keeps them exact.


DRIFTING_TASTES = Scenario(users=400, items=3000, actions=20_000, link_share=0.25, drift=1.0)


class SimulatedLog(NamedTuple):
    network: srn.Network
    users: pd.DataFrame  # Columns: user, community.
    items: pd.DataFrame  # Columns: item, community.
    copied_fraction: float  # Of the ratings.


def simulate(scenario: Scenario, seed: int = 0) -> SimulatedLog:
    """Return a log of `scenario`, and its latent communities (all 0 without communities)."""
    rng = np.random.default_rng(seed)
    latent, log = (_DriftingState if scenario.drift else _LatentState)(scenario, rng), _Log(scenario, rng)
    mean_ratings = []
    for epoch in range(EPOCHS):
        for u in latent.advance(epoch).tolist():
            if rng.random() < latent.link_share[u]:
                is_early = scenario.closest_first and rng.random() < 8 / (8 + len(log.friends[u]))
                log.add_link(u, partial(latent.draw_user, u, is_early))
            elif (item := log.add_rating(u, partial(latent.draw_item, u))) is not None:
                mean_ratings.append(latent.get_mean_rating(u, item))

    values = np.clip(np.round(rng.normal(mean_ratings)), 1, 5)
    for rating, copied in log.copied_values:
        values[rating] = values[copied]
    links = pd.DataFrame(log.links, columns=["source", "target", "time"])
    ratings = pd.DataFrame(log.ratings, columns=["user", "item", "time"])
    ratings.insert(2, "rating", values)
    for table in (links, ratings) if scenario.periods else ():
        table["time"] = table["time"] * scenario.periods // log.time
    return SimulatedLog(
        srn.read_network(links, ratings if len(ratings) else None, undirected=scenario.undirected),
        pd.DataFrame({"user": range(scenario.users), "community": latent.community[: scenario.users]}),
        pd.DataFrame({"item": range(scenario.items), "community": latent.community[scenario.users :]}),
        log.copy_count / max(len(ratings), 1),
    )


def simulate_walkers(seed: int = 0, users: int = 300, steps: int = 400) -> srn.Network:
    """Return the first contacts, within 0.012, of independent random walkers on a unit torus."""
    rng = np.random.default_rng(seed)
    paths = (rng.random((users, 2)) + rng.normal(0, 0.02, (steps, users, 2)).cumsum(0)) % 1
    contacts = [
        (*pair, step) for step in range(steps) for pair in KDTree(paths[step], boxsize=1).query_pairs(0.012)
    ]
    links = pd.DataFrame(contacts, columns=["source", "target", "time"])
    return srn.read_network(links.drop_duplicates(["source", "target"]), undirected=True)


def simulate_ward(seed: int = 1, id_seed: int | None = None) -> srn.Network:
    """Return the first contacts in a hospital ward: 75 users, four roles, and 41% of all pairs linked.

    Pairs meet independently, at a rate that depends on both roles. `id_seed` permutes the user ids.
    """
    rng, role = np.random.default_rng(seed), np.repeat(range(4), [27, 29, 11, 8])
    role_rates = np.array([[6, 1.5, 1.5, 3], [1.5, 0.05, 1, 0.7], [1.5, 1, 15, 1.5], [3, 0.7, 1.5, 3]])
    activity, arrival = rng.lognormal(sigma=0.8, size=75), 0.8 * rng.random(75) ** 2
    u, v = np.triu_indices(75, 1)
    delay = 2 * rng.exponential(1 / (activity[u] * activity[v] * role_rates[role[u], role[v]]))
    first = np.argsort(np.maximum(arrival[u], arrival[v]) + delay)[:1139]
    ids = np.arange(75) if id_seed is None else np.random.default_rng(id_seed).permutation(75)
    links = pd.DataFrame({"source": ids[u[first]], "target": ids[v[first]], "time": range(len(first))})
    roles = pd.DataFrame({"user": ids, "role": np.array(["nurse", "patient", "doctor", "admin"])[role]})
    return srn.read_network(links, user_attributes=roles, undirected=True)


class _LatentState:
    """The similarities, activities and popularities that the log does not show."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.scenario, self.rng = scenario, rng
        users, items = scenario.users, scenario.items
        self.community = rng.integers(max(scenario.communities, 1), size=users + items)
        if scenario.communities:
            self.points = np.eye(scenario.communities)[self.community]
        else:
            self.points = rng.normal(size=(users + items, 4))
            self.points /= np.linalg.norm(self.points, axis=1, keepdims=True)
        self.activity, self.fame = rng.lognormal(sigma=0.7, size=(2, users))
        self.appeal = rng.lognormal(sigma=1.0, size=items)
        self.arrival = EPOCHS * 0.7 * rng.random(users) ** 2 * scenario.fashions - 1
        self.peak = rng.uniform(0, EPOCHS, items)
        self.link_share = np.full(users, scenario.link_share)
        self._set_affinity(scenario.affinity)

    def advance(self, epoch: int) -> np.ndarray:
        """Update the state for `epoch`, and return its actors in order."""
        scenario, rng = self.scenario, self.rng
        burst, fashion = np.ones(scenario.users), np.ones(scenario.items)
        if scenario.fashions:
            burst = np.where(rng.random(scenario.users) < 0.1, 10.0, 1.0) * (self.arrival < epoch)
            fashion += 20 * np.exp(-(((epoch - self.peak) / 2) ** 2))
        if scenario.relocation:
            movers = np.flatnonzero(rng.random(scenario.users) < 1 / EPOCHS)
            self.points[movers] = rng.permuted(self.points[movers], axis=1)
            self.link_share += (scenario.link_share - self.link_share) / 4
            self.link_share[movers] = 2 * scenario.link_share
            self._set_affinity(scenario.affinity)
        if scenario.sharpening:
            burst *= np.abs(np.linspace(0, EPOCHS, scenario.users) - epoch) < EPOCHS / 4
            self._set_affinity(scenario.affinity ** (2 * epoch / EPOCHS))
        self.user_weights, self.item_weights = self.fame * np.sqrt(burst), self.appeal * fashion
        activity = self.activity * burst
        return rng.choice(scenario.users, scenario.actions // EPOCHS, p=activity / activity.sum())

    def draw_user(self, u: int, is_early: bool) -> int:
        return self._draw((self.similarity[u] ** 2 if is_early else self.similarity[u]) * self.user_weights)

    def draw_item(self, u: int) -> int:
        return self._draw(self.taste[u] * self.item_weights)

    def get_mean_rating(self, u: int, item: int) -> float:
        return 2.7 + np.log(self.taste[u, item]) / 3

    def _set_affinity(self, affinity: float) -> None:
        users = self.scenario.users
        self.similarity, self.taste = np.split(affinity ** (self.points[:users] @ self.points.T), [users], 1)

    def _draw(self, weights: np.ndarray) -> int:
        totals = weights.cumsum()
        return int(totals.searchsorted(self.rng.random() * totals[-1]))


class _DriftingState:
    """Each action chooses the user or item nearest to the actor's current taste plus noise."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.scenario, self.rng = scenario, rng
        self.community = np.zeros(scenario.users + scenario.items, int)
        self.link_share = np.full(scenario.users, scenario.link_share)
        self.taste = rng.uniform(0, 2 * np.pi, scenario.users)
        self.item_phase = rng.uniform(0, 2 * np.pi, scenario.items)

    def advance(self, epoch: int) -> np.ndarray:
        self.taste += self.rng.normal(0, self.scenario.drift / EPOCHS**0.5, self.scenario.users)
        return self.rng.integers(self.scenario.users, size=self.scenario.actions // EPOCHS)

    def draw_user(self, u: int, is_early: bool) -> int:
        return int(np.cos(self.taste - self.rng.normal(self.taste[u], 0.15)).argmax())

    def draw_item(self, u: int) -> int:
        return int(self.rng.normal(self.taste[u], 0.15) / (2 * np.pi) % 1 * self.scenario.items)

    def get_mean_rating(self, u: int, item: int) -> float:
        """It varies quickly with taste, so the agreement of two users drifts too."""
        return 3 + 2 * np.cos(6 * self.taste[u] + self.item_phase[item])


class _Log:
    """The actions so far, and the mechanisms that depend on them."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.scenario, self.rng, self.time, self.copy_count = scenario, rng, 0, 0
        self.links: list[tuple[int, int, int]] = []
        self.ratings: list[tuple[int, int, int]] = []
        self.rating_index: dict[tuple[int, int], int] = {}
        self.copied_values: list[tuple[int, int]] = []  # Indices of a rating and of the one that it repeats.
        self.friends, self.followers, self.rated = ([[] for _ in range(scenario.users)] for _ in range(3))
        self.raters: list[list[int]] = [[] for _ in range(scenario.items)]
        self.link_bounds = np.cumsum([scenario.closure, scenario.selection, scenario.reciprocity])

    def add_link(self, u: int, draw_similar: Callable[[], int]) -> None:
        mechanisms = (
            lambda: self._draw_from(self.friends, self._draw_from(self.friends, u)),
            lambda: self._draw_rater(self._draw_from(self.rated, u)),
            lambda: self._draw_from(self.followers, u),
            draw_similar,
        )
        mechanism = mechanisms[self.link_bounds.searchsorted(self.rng.random())]
        if (v := _draw_new([mechanism, draw_similar], {u, *self.friends[u]})) is None:
            return
        for source, target in ((u, v), (v, u))[: 1 + self.scenario.undirected]:
            self.friends[source].append(target)
            self.followers[target].append(source)
        self.links.append((u, v, self.time))
        self.time += 1

    def add_rating(self, u: int, draw_by_taste: Callable[[], int]) -> int | None:
        scenario = self.scenario

        def copy_item() -> int | None:
            return self._draw_from(self.rated, self._draw_from(self.friends, u), scenario.copies_latest)

        item = _draw_new([copy_item] * (self.rng.random() < scenario.copying), set(self.rated[u]))
        self.copy_count += item is not None
        if item is None and (item := _draw_new([draw_by_taste], set(self.rated[u]))) is None:
            return None
        if scenario.conformity and self.rng.random() < scenario.conformity:
            earlier = [self.rating_index[v, item] for v in self.friends[u] if (v, item) in self.rating_index]
            self.copied_values += [(len(self.ratings), self.rng.choice(earlier))] if earlier else []
        self.rated[u].append(item)
        self.raters[item].append(u)
        self.rating_index[u, item] = len(self.ratings)
        self.ratings.append((u, item, self.time))
        self.time += 1
        return item

    def _draw_from(self, lists: list[list[int]], key: int | None, latest: bool = False) -> int | None:
        if key is None or not lists[key]:
            return None
        return lists[key][-1 if latest else int(self.rng.random() * len(lists[key]))]

    def _draw_rater(self, item: int | None) -> int | None:
        if item is None or self.scenario.selected_rater == "any":
            return self._draw_from(self.raters, item)
        return self.raters[item][0 if self.scenario.selected_rater == "first" else -1]


def _draw_new(mechanisms: list[Callable[[], int | None]], excluded: set[int]) -> int | None:
    """Return a candidate outside `excluded` from the first mechanism that yields one."""
    draws = (mechanism() for mechanism in mechanisms for _ in range(MAX_DRAWS))
    return next(
        (candidate for candidate in draws if candidate is not None and candidate not in excluded), None
    )
