"""A synthetic network with planted structure, for the demo and for tests."""

import numpy as np

from srn_torch.data.ids import IdColumn, normalize_ids
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError

FIRST_SECOND = 1_577_836_800  # 2020-01-01
SPAN_SECONDS = 2 * 365 * 86_400
TASTE_DIMENSIONS = 3
RECIPROCATED_FRACTION = 0.25
TRANSITIVE_FRACTION = 0.3


def synthetic_network(
    users: int = 300,
    *,
    items: int | None = None,
    links: int | None = None,
    ratings: int | None = None,
    negative_share: float = 0.15,
    seed: int = 0,
) -> Network:
    """Generate dated, signed links and ratings from 1 to 5, without duplicates or self-links.

    Each user has a latent taste and status. Ratings follow taste; a link is negative if tastes differ or its
    target has low status. Degrees are heavy-tailed, and some links are reciprocal or close a triangle.
    The sizes are upper bounds, because duplicates are dropped.

    Args:
        users: The number of users.
        items: The number of items; two thirds of `users` by default.
        links: The number of links; 12 per user by default.
        ratings: The number of ratings; 25 per user by default.
        negative_share: The fraction of the links that are negative.
        seed: The random seed.

    Returns:
        The network.

    Raises:
        UserError: `users` is below 2.
    """
    if users < 2:
        raise UserError("A synthetic network needs at least 2 users.")
    rng = np.random.default_rng(seed)
    items = max(2 * users // 3, 5) if items is None else items
    taste = rng.normal(size=(users, TASTE_DIMENSIONS))
    taste /= np.linalg.norm(taste, axis=1, keepdims=True)
    status = rng.normal(size=users)
    activity = rng.lognormal(sigma=0.8, size=users)
    arrival = 0.6 * rng.random(users) ** 2

    source, target, link_time = _generate_links(
        12 * users if links is None else links, activity, arrival, rng
    )
    affinity = (taste[source] * taste[target]).sum(1) + 0.12 * (status[target] - 0.5 * status[source])
    affinity += rng.normal(scale=0.12, size=len(source))
    sign = np.where(affinity.argsort().argsort() < negative_share * len(source), -1, 1).astype(np.int8)

    count = (25 * users if ratings is None else ratings) if items else 0
    user, item = (
        _sample_indices(activity, count, rng),
        _sample_indices(rng.lognormal(sigma=0.9, size=items), count, rng),
    )
    rating_time = _sample_later_times(arrival[user], rng)
    rows = _find_earliest_rows(user, item, rating_time)
    user, item, rating_time = user[rows], item[rows], rating_time[rows]
    item_factors, quality = rng.normal(size=(items, TASTE_DIMENSIONS)), rng.normal(scale=0.2, size=items)
    stars = 3.1 + 1.2 * (taste[user] * item_factors[item]).sum(1) + quality[item]
    stars = np.clip(np.round(stars + rng.normal(scale=0.4, size=len(user))), 1, 5)

    user_ids, (source, target, user) = Vocabulary.from_columns(
        [IdColumn.from_ids(normalize_ids(x)) for x in (source, target, user)]
    )
    item_ids, (item,) = Vocabulary.from_columns([IdColumn.from_ids(normalize_ids(item))])
    return Network(
        user_ids,
        item_ids,
        Links(source, target, sign, _to_seconds(link_time), "seconds") if len(source) else Links.empty(),
        Ratings(user, item, stars, _to_seconds(rating_time), "seconds") if len(user) else Ratings.empty(),
    )


def _generate_links(
    count: int, activity: np.ndarray, arrival: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return source, target and time (from 0 to 1), in time order."""
    transitive_count, reciprocal_count = int(TRANSITIVE_FRACTION * count), int(RECIPROCATED_FRACTION * count)
    random_count = count - transitive_count - reciprocal_count
    popularity = activity * rng.lognormal(sigma=0.6, size=len(activity))
    source, target = (
        _sample_indices(activity, random_count, rng),
        _sample_indices(popularity, random_count, rng),
    )
    time = _sample_later_times(np.maximum(arrival[source], arrival[target]), rng)

    # u -> w and w -> v are followed by u -> v.
    by_source, degree = np.argsort(source, kind="stable"), np.bincount(source, minlength=len(activity))
    first = rng.permutation(np.flatnonzero(degree[target]))[:transitive_count]
    middle = target[first]
    second = by_source[(np.cumsum(degree) - degree)[middle] + rng.integers(degree[middle])]
    closing_time = _sample_later_times(np.maximum(time[first], time[second]), rng)
    source, target = np.append(source, source[first]), np.append(target, target[second])
    time = np.append(time, closing_time)

    # u -> v is soon followed by v -> u.
    reciprocated = rng.permutation(len(source))[:reciprocal_count]
    reverse_time = time[reciprocated] + (1 - time[reciprocated]) * 0.02 * rng.random(len(reciprocated)) ** 2
    source, target = np.append(source, target[reciprocated]), np.append(target, source[reciprocated])
    time = np.append(time, reverse_time)

    rows = _find_earliest_rows(source, target, time)
    rows = rows[source[rows] != target[rows]]
    return source[rows], target[rows], time[rows]


def _sample_indices(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(weights), count, p=weights / weights.sum()) if count else np.empty(0, np.int64)


def _sample_later_times(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return time + (1 - time) * rng.random(len(time))


def _find_earliest_rows(first: np.ndarray, second: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the index of the earliest row of each pair, in time order."""
    order = np.argsort(time, kind="stable")
    return order[np.sort(np.unique(((first << 32) | second)[order], return_index=True)[1])]


def _to_seconds(time: np.ndarray) -> np.ndarray:
    return np.floor(FIRST_SECOND + SPAN_SECONDS * time)
