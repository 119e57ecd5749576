"""The ratings and links of a network as sparse matrices, with the statistics derived from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import NEUTRAL_STRENGTH, LikeRule
from srn_torch.features.ranking.item_features import PSEUDOCOUNT, compute_item_features
from srn_torch.features.ranking.products import map_blocks, multiply_top_k

MIN_SIMILAR_ITEMS, MAX_SIMILAR_ITEMS = 8, 50  # Per item.
MAX_SIMILARITY_ENTRIES = 10_000_000
RECENT_HALF_LIFE = 0.1  # In the unit of `InteractionGraph.ages`.


class UserProfiles(NamedTuple):
    """The query users' rows of the matrices of an `InteractionGraph`."""

    users: np.ndarray  # Their codes, to exclude them from their own neighbours. -1 for an anonymous user.
    likes: CSR
    recent_likes: CSR
    friends: CSR
    followers: CSR
    factors: Tensor | None = None  # [users, k]. Overrides the module's user factors.

    def take(self, rows: np.ndarray) -> "UserProfiles":
        likes, recent_likes, friends, followers = (matrix.take_rows(rows) for matrix in self[1:5])
        factors = None if self.factors is None else self.factors[rows]
        return UserProfiles(self.users[rows], likes, recent_likes, friends, followers, factors)


@dataclass(eq=False)
class InteractionGraph:
    """An immutable view of a deduplicated network. Each matrix is computed on first access.

    Attributes:
        network: The ratings and links.
        like_rule: Converts ratings to strengths.
        uses_times: Whether to compute time-dependent features. It requires dated ratings.
        uses_links: If false, the link matrices are empty.
        max_proposers: How many of a user's nearest neighbours propose candidates. None for all.
    """

    network: Network
    like_rule: LikeRule
    uses_times: bool = False
    uses_links: bool = True
    max_proposers: int | None = None

    @cached_property
    def user_count(self) -> int:
        return len(self.network.users)

    @cached_property
    def item_count(self) -> int:
        return len(self.network.items)

    @property
    def uses_link_times(self) -> bool:
        links, time_unit = self.network.coded_links, self.network.coded_ratings.time_unit
        return self.uses_times and self.uses_links and links.time is not None and links.time_unit == time_unit

    @property
    def like_threshold(self) -> float:
        """A rating with a greater strength is a like."""
        return 0.0 if self.like_rule.is_counts else NEUTRAL_STRENGTH

    @cached_property
    def likes(self) -> CSR:
        """[users, items]: the strength of every rating, negative for a dislike."""
        ratings = self.network.coded_ratings
        strengths = self.like_rule.compute_strengths(ratings)
        return CSR.from_coo(ratings.user, ratings.item, strengths, self.user_count)

    @cached_property
    def raters(self) -> CSR:
        """[items, users]: the transpose of `likes`."""
        return self.likes.transpose(self.item_count)

    @cached_property
    def ages(self) -> np.ndarray:
        """For each rating, the fraction of ratings that are later. It is independent of the time unit."""
        return self._compute_ages(self.network.coded_ratings)

    @cached_property
    def recent_likes(self) -> CSR:
        """`likes` with exponential time decay, without negligible entries. Empty unless `uses_times`."""
        if not self.uses_times:
            return CSR.empty(self.user_count)
        decay = 0.5 ** (self.ages / RECENT_HALF_LIFE)
        return self.likes.with_data(self.likes.data * decay).filter_entries(decay > 0.02)

    @cached_property
    def friends(self) -> CSR:
        """[sources, targets]: the non-negative links. A value is the link's age, or 0 if undated."""
        links = self.network.coded_links
        links = links.take((links.sign >= 0) & (links.source != links.target) & self.uses_links)
        ages = self._compute_ages(links) if self.uses_link_times else np.zeros(len(links))
        return CSR.from_coo(links.source, links.target, ages, self.user_count)

    @cached_property
    def followers(self) -> CSR:
        return self.friends.transpose(self.user_count)

    @cached_property
    def adjacency(self) -> CSR:
        """`friends` with values of 1."""
        return self.friends.with_data(np.ones_like(self.friends.data))

    @cached_property
    def reverse_adjacency(self) -> CSR:
        return self.followers.with_data(self.adjacency.data)

    @cached_property
    def is_symmetric(self) -> bool:
        return all(map(np.array_equal, self.friends[:2], self.followers[:2]))

    @cached_property
    def neighborhoods(self) -> CSR:
        """[users, users]: the identity plus the adjacency matrix and its transpose."""
        parts = CSR.one_hot(np.arange(self.user_count)), self.adjacency, self.reverse_adjacency
        identity, adjacency, transpose = (part.to_scipy(self.user_count) for part in parts)
        return CSR.from_scipy(identity + adjacency + transpose)

    @cached_property
    def user_scales(self) -> np.ndarray:
        return _compute_degree_scales(self.likes.row_lengths)

    @cached_property
    def user_activity(self) -> np.ndarray:
        return np.log1p(self.likes.row_lengths, dtype=np.float32)

    @cached_property
    def item_scales(self) -> np.ndarray:
        return _compute_degree_scales(self.raters.row_lengths)

    @cached_property
    def neighborhood_scales(self) -> np.ndarray:
        return _compute_degree_scales(1 + self.friends.row_lengths + self.followers.row_lengths)

    @cached_property
    def similar_items(self) -> CSR:
        """[items, items]: each item's nearest neighbours by cosine, with active users downweighted."""
        return self._find_similar_items(np.arange(self.item_count))

    @cached_property
    def reverse_similar_items(self) -> CSR:
        """The transpose of row-normalised `similar_items`.

        `likes @ reverse_similar_items` is the fraction of an item's neighbours that a user likes.
        """
        similar = self.similar_items
        return similar.divide_rows(similar.sum_rows(similar.data)).transpose(self.item_count)

    @cached_property
    def item_features(self) -> dict[str, np.ndarray]:
        """[items + 1] features by name. The last element is the value for an unknown item."""
        ages, degrees = self.ages if self.uses_times else None, self.friends.row_lengths
        return compute_item_features(self.likes, self.like_threshold, degrees, ages, self.item_count + 1)

    @cached_property
    def similarity_features(self) -> dict[str, np.ndarray]:
        """[items + 1] features of each item's position in `similar_items`, in the form of `item_features`."""
        similar, reverse = self.similar_items, self.reverse_similar_items
        features = {
            "item_similarity": np.log1p(100 * similar.sum_rows(similar.data)),
            "item_centrality": np.log1p(100 * reverse.sum_rows(reverse.data)),
            "neighbor_popularity": similar.average_rows(self.item_features["popularity"][similar.indices]),
        }
        return {name: np.pad(values.astype(np.float32), (0, 1)) for name, values in features.items()}

    @cached_property
    def popular_items(self) -> np.ndarray:
        """All item codes by descending, recency-weighted popularity. Dislikes lower an item."""
        features = self.item_features
        popularity = features["popularity"] + features.get("popularity_medium", 0) * 3
        return np.argsort((features["dislike_fraction"] - popularity)[:-1], kind="stable").astype(np.int32)

    @cached_property
    def popular_users(self) -> np.ndarray:
        """All user codes by descending number of followers."""
        return np.argsort(-self.followers.row_lengths, kind="stable").astype(np.int32)

    def get_profiles(self, users: np.ndarray) -> UserProfiles:
        """Return the profiles of the codes `users`. A negative code has an empty profile."""
        likes, recent_likes = self.likes.take_rows(users), self.recent_likes.take_rows(users)
        return UserProfiles(
            users, likes, recent_likes, self.friends.take_rows(users), self.followers.take_rows(users)
        )

    def with_network(self, network: Network, similar_items: CSR, stale_items: np.ndarray) -> Self:
        """Return the graph of `network`, reusing `similar_items` except for the unique `stale_items`."""
        graph = replace(self, network=network)
        # Row indices into the old rows, followed by the recomputed ones. -1 selects an empty row.
        rows = np.arange(graph.item_count)
        rows[similar_items.row_count :] = -1
        rows[stale_items] = similar_items.row_count + np.arange(len(stale_items))
        blocks = (
            [similar_items, graph._find_similar_items(stale_items)] if len(stale_items) else [similar_items]
        )
        graph.similar_items = CSR.vstack(blocks).take_rows(rows)
        return graph

    def _compute_ages(self, rows: Links | Ratings) -> np.ndarray:
        """A missing time counts as the latest."""
        rating_times = self.network.coded_ratings.time
        assert rating_times is not None
        assert rows.time is not None
        times, counts = np.unique(rating_times, return_counts=True)
        ages = 1 - (counts.cumsum() - counts / 2) / len(rating_times) if len(times) else np.zeros(1)
        return ages.astype(np.float32).take(np.searchsorted(times, rows.time), mode="clip")

    def _find_similar_items(self, items: np.ndarray) -> CSR:
        k = int(np.clip(MAX_SIMILARITY_ENTRIES // self.item_count, MIN_SIMILAR_ITEMS, MAX_SIMILAR_ITEMS))
        raters, likes, user_scales, item_scales = self.raters, self.likes, self.user_scales, self.item_scales

        def search_block(rows: np.ndarray) -> CSR:
            weights = raters.take_rows(items[rows]).scale_columns(user_scales)
            return multiply_top_k(weights, likes, item_scales, CSR.one_hot(items[rows]), k)[0]

        similar = CSR.vstack(list(map_blocks(search_block, len(items), min(16, len(items) // 128))))
        return similar.with_data(similar.data * item_scales[items].repeat(similar.row_lengths))


def _compute_degree_scales(degrees: np.ndarray) -> np.ndarray:
    return (degrees + PSEUDOCOUNT).astype(np.float32) ** -0.5
