"""The attribute columns of `Counts`, which defines them and the terms profile and pattern."""

from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import inline, kernel
from srn_torch.callback import Callback
from srn_torch.growth.actions import LINK, ActionLog
from srn_torch.growth.kernels.common import int64, uint32
from srn_torch.growth.kernels.graph import Graph, apply_action, get_neighbors, is_repeat, iter_batches
from srn_torch.growth.likelihood.attributes import OTHER
from srn_torch.growth.likelihood.effects import CHOICES


class Profiles(NamedTuple):
    """The distinct combinations of categories among the users or the items."""

    categories: np.ndarray  # [profiles, attributes]
    by_node: np.ndarray  # By user or item.

    @classmethod
    def from_categories(cls, categories: np.ndarray) -> "Profiles":
        if not categories.size:
            return cls(
                np.full((1, categories.shape[1]), OTHER, np.int32), np.zeros(len(categories), np.int64)
            )
        distinct, index = np.unique(categories, axis=0, return_inverse=True)
        return cls(distinct, index.ravel())

    def compute_patterns(self) -> np.ndarray:
        """Return the bit mask of shared attributes, [profiles, profiles]."""
        patterns = np.zeros((len(self.categories), len(self.categories)), np.uint8)
        for bit, category in enumerate(self.categories.T):
            patterns |= ((category[:, None] == category) & (category != OTHER)).astype(np.uint8) << bit
        return patterns


class ChoiceColumns(NamedTuple):
    totals: np.ndarray
    sizes: np.ndarray
    matches: np.ndarray
    profile: np.ndarray
    weights: np.ndarray

    @classmethod
    def allocate(cls, rows: int, profiles: int, patterns: int) -> "ChoiceColumns":
        return cls(
            totals=np.zeros((rows, profiles, patterns), np.int32),
            sizes=np.zeros((rows, profiles), np.int32),
            matches=np.zeros((rows, profiles), np.uint8),
            profile=np.zeros(rows, np.int32),
            weights=np.zeros((rows, patterns), np.int32),
        )


class ClosingColumns(NamedTuple):
    """The friends of friends of each link's actor."""

    totals: np.ndarray  # [rows, patterns]
    sizes: np.ndarray
    last_seen: np.ndarray  # By user: 1 + the last row that reached it, negated if it was closed.


class ProfileCounts(NamedTuple):
    """Running totals by profile."""

    user_profile: np.ndarray
    item_profile: np.ndarray
    user_patterns: np.ndarray
    item_patterns: np.ndarray
    users: np.ndarray
    items: np.ndarray
    actions: np.ndarray  # By the actor's profile.
    arcs: np.ndarray  # By the target's profile.
    ratings: np.ndarray  # [rater profiles, item profiles]
    activity: np.ndarray  # By user.
    closed_items: np.ndarray  # [users, item profiles]
    closed_ratings: np.ndarray  # [users, item profiles, patterns]: all ratings of those items.
    familiar: np.ndarray  # [users, item profiles]


def estimate_profile_bytes(log: ActionLog) -> int:
    """Return an upper bound on the bytes per row."""
    users, items = (
        len(Profiles.from_categories(categories).categories)
        for categories in (log.user_categories, log.item_categories)
    )
    return 18 * users + (items + 3) * (5 + 4 * 2 ** len(log.attributes.users))


def count_profiles(
    log: ActionLog, row_index: np.ndarray, callback: Callback
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the columns and design matrices of `Counts`. `row_index` is each action's row, or -1."""
    users = Profiles.from_categories(log.user_categories)
    items = Profiles.from_categories(log.item_categories)
    user_profile_count, item_profile_count = len(users.categories), len(items.categories)
    patterns = 2 ** len(log.attributes.users)
    counts = ProfileCounts(
        user_profile=users.by_node,
        item_profile=items.by_node,
        user_patterns=users.compute_patterns(),
        item_patterns=items.compute_patterns(),
        users=np.zeros(user_profile_count, np.int32),
        items=np.zeros(item_profile_count, np.int32),
        actions=np.zeros(user_profile_count, np.int32),
        arcs=np.zeros(user_profile_count, np.int32),
        ratings=np.zeros((user_profile_count, item_profile_count), np.int32),
        activity=np.zeros(len(log.users), np.int32),
        closed_items=np.zeros((len(log.users), item_profile_count), np.int32),
        closed_ratings=np.zeros((len(log.users), item_profile_count, patterns), np.int32),
        familiar=np.zeros((len(log.users), item_profile_count), np.uint8),
    )
    rows, graph = row_index.max(initial=-1) + 1, Graph.allocate(log)
    tables = [
        ChoiceColumns.allocate(rows, *shape)
        for shape in ((user_profile_count, 1), (user_profile_count, 1), (item_profile_count, patterns))
    ]
    totals, sizes = np.zeros((2, rows, patterns), np.int32)
    closing = ClosingColumns(totals, sizes, np.zeros(len(log.users), np.int32))
    for first, last in iter_batches(0, len(log), callback):
        _count_actions(graph, counts, row_index, first, last, *tables, closing)

    columns, design_matrices = {"closing_totals": totals, "closing_sizes": sizes}, {}
    for choice, table, profiles in zip(CHOICES, tables, (users, users, items), strict=True):
        if effects := log.attributes.get_effects(choice):
            columns |= {f"{choice}_{name}": column for name, column in table._asdict().items()}
            applies = [
                profiles.categories[:, effect.column] == category
                for effect in effects
                if effect.form.by_category
                for category in effect.attribute.compared
            ]
            design_matrices[choice] = np.array(applies, np.float64).reshape(-1, len(profiles.categories))
    return columns, design_matrices


@kernel
def _count_actions(
    graph: Graph,
    counts: ProfileCounts,
    row_index: np.ndarray,
    first: int,
    last: int,
    actors: ChoiceColumns,
    targets: ChoiceColumns,
    items: ChoiceColumns,
    closing: ClosingColumns,
) -> None:
    for now in range(first, last):
        u, target, row = int64(graph.actor[now]), int64(graph.target[now]), int64(row_index[now])
        is_link = graph.level[now] == LINK
        if row >= 0:
            _write_actor(counts, u, row, actors)
            if is_link:
                _write_link(graph, counts, u, target, row, targets)
                _write_closing(graph, counts, u, row, closing)
            else:
                _write_rating(graph, counts, u, target, row, items)
        _update_counts(graph, counts, u, target, is_link)
        apply_action(graph, now)


@inline
def _write_actor(counts: ProfileCounts, u: int, row: int, table: ChoiceColumns) -> None:
    table.profile[row], table.weights[row, 0] = counts.user_profile[u], counts.activity[u]
    for profile in range(len(counts.users)):
        table.totals[row, profile, 0] = counts.actions[profile]
        table.sizes[row, profile] = counts.users[profile]


@inline
def _write_link(
    graph: Graph, counts: ProfileCounts, u: int, target: int, row: int, table: ChoiceColumns
) -> None:
    followers, friends = graph.users.choosers.length, get_neighbors(graph.users.chosen, u)
    table.profile[row], table.weights[row, 0] = counts.user_profile[target], followers[target]
    for profile in range(len(counts.users)):
        table.totals[row, profile, 0], table.sizes[row, profile] = counts.arcs[profile], counts.users[profile]
        table.matches[row, profile] = counts.user_patterns[counts.user_profile[u], profile]
    for slot in range(len(friends) + (u < graph.users.count.candidates)):
        closed = friends[slot] if slot < len(friends) else u
        table.totals[row, counts.user_profile[closed], 0] -= followers[closed]
        table.sizes[row, counts.user_profile[closed]] -= 1


@inline
def _write_closing(graph: Graph, counts: ProfileCounts, u: int, row: int, closing: ClosingColumns) -> None:
    friends, patterns = get_neighbors(graph.users.chosen, u), counts.user_patterns[counts.user_profile[u]]
    if closing.totals.shape[1] == 1:  # Only items have attributes.
        return
    closing.last_seen[u] = -row - 1
    for friend in friends:
        closing.last_seen[friend] = -row - 1
    for friend in friends:
        for user in get_neighbors(graph.users.chosen, int64(friend)):
            v = uint32(user)
            if closing.last_seen[v] != -row - 1:
                pattern = patterns[uint32(counts.user_profile[v])]
                closing.totals[row, pattern] += 1
                closing.sizes[row, pattern] += closing.last_seen[v] != row + 1
                closing.last_seen[v] = row + 1


@inline
def _write_rating(
    graph: Graph, counts: ProfileCounts, u: int, item: int, row: int, table: ChoiceColumns
) -> None:
    patterns, totals = counts.user_patterns[counts.user_profile[u]], table.totals[row]
    table.profile[row] = counts.item_profile[item]
    for rater in get_neighbors(graph.items.choosers, item):
        table.weights[row, patterns[counts.user_profile[rater]]] += 1
    for profile in range(len(counts.items)):
        table.sizes[row, profile] = counts.items[profile] - counts.closed_items[u, profile]
        table.matches[row, profile] = counts.familiar[u, profile]
        for pattern in range(totals.shape[1]):
            totals[profile, pattern] = -counts.closed_ratings[u, profile, pattern]
        for raters in range(len(counts.users)):
            totals[profile, patterns[raters]] += counts.ratings[raters, profile]


@inline
def _update_counts(graph: Graph, counts: ProfileCounts, u: int, target: int, is_link: bool) -> None:
    """Count an action before it is applied to `graph`."""
    actor_profile = counts.user_profile[u]
    counts.users[actor_profile] += u >= graph.users.count.candidates
    counts.actions[actor_profile] += 1
    counts.activity[u] += 1
    if is_link and is_repeat(graph, u, target):
        return
    if is_link:
        counts.users[counts.user_profile[target]] += target >= graph.users.count.candidates
        counts.arcs[counts.user_profile[target]] += 1
        counts.arcs[actor_profile] += graph.undirected
        return
    profile = counts.item_profile[target]
    counts.items[profile] += target >= graph.items.count.candidates
    counts.ratings[actor_profile, profile] += 1
    counts.closed_items[u, profile] += 1
    counts.closed_ratings[u, profile, counts.user_patterns[actor_profile, actor_profile]] += 1
    for rater in get_neighbors(graph.items.choosers, target):
        pattern = counts.user_patterns[actor_profile, counts.user_profile[rater]]
        counts.closed_ratings[u, profile, pattern] += 1
        counts.closed_ratings[rater, profile, pattern] += 1
    for other in range(len(counts.items)):
        counts.familiar[u, other] |= counts.item_patterns[profile, other]
