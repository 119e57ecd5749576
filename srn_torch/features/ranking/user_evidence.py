"""Evidence for link prediction: the candidates and features with which users are recommended to users."""

import numpy as np

from srn_torch.data.sparse import CSR
from srn_torch.features.ranking.evidence import (
    Source,
    compute_source_features,
    select_candidates,
    weight_columns,
)
from srn_torch.features.ranking.factor_features import FactorFeatures
from srn_torch.features.ranking.graph import InteractionGraph, UserProfiles
from srn_torch.features.ranking.products import multiply_top_k

NEIGHBOR_COUNT = 50


class UserEvidence:
    """The counterpart of `Evidence` whose columns are users."""

    def __init__(
        self,
        graph: InteractionGraph,
        profiles: UserProfiles,
        factor_features: FactorFeatures,
        is_directed: bool,
    ) -> None:
        self.graph, self.profiles, self.factor_features = graph, profiles, factor_features
        identity, links, scales = CSR.one_hot(profiles.users), graph.adjacency, graph.neighborhood_scales
        likes = profiles.likes.scale_columns(graph.item_scales)
        friends, followers = (
            weight_columns(matrix, scales) for matrix in (profiles.friends, profiles.followers)
        )
        by_likes = CSR.divide_rows(
            *multiply_top_k(likes, graph.raters, graph.user_scales, identity, NEIGHBOR_COUNT)
        )
        by_links = CSR.divide_rows(
            *multiply_top_k(friends, graph.reverse_adjacency, scales, identity, NEIGHBOR_COUNT)
        )
        # Weights of 1 / degree give the resource allocation index.
        self.sources = {
            "friends": Source(friends.scale_columns(scales), links, 100, proposes_candidates=True),
            "link_neighbors": Source(by_links.scale_columns(scales), links, 20, proposes_candidates=True),
            "similar_users": Source(by_likes.scale_columns(scales), links, 20, proposes_candidates=True),
            "shared_items": Source(
                likes.scale_columns(graph.item_scales), graph.raters, 100, graph.like_threshold, True
            ),
        }
        if is_directed:
            self.sources |= {
                "reciprocal": Source(identity, graph.reverse_adjacency, 1, proposes_candidates=True),
                "followers": Source(followers.scale_columns(scales), links, 100),
                "shared_friends": Source(friends.scale_columns(scales), graph.reverse_adjacency, 100),
            }

    def select_candidates(self, count: int, excluded: CSR, allowed: np.ndarray | None = None) -> CSR:
        return select_candidates(self.sources, self.graph.popular_users, count, excluded, allowed)

    def compute_features(self, cells: CSR) -> dict[str, np.ndarray]:
        graph, profiles = self.graph, self.profiles
        features = compute_source_features(self.sources, cells, graph.user_count)
        features["taste_similarity"] = self.factor_features.compute_user_similarity(cells)
        for name, rows, matrix in (
            ("rating_count", profiles.likes, graph.likes),
            ("out_degree", profiles.friends, graph.friends),
            ("in_degree", profiles.followers, graph.followers),
        ):
            features[name] = np.log1p(rows.row_lengths, dtype=np.float32).repeat(cells.row_lengths)
            features[f"candidate_{name}"] = np.log1p(matrix.count_entries(cells.indices), dtype=np.float32)
        is_cold = features["rating_count"] + features["out_degree"] + features["in_degree"] == 0
        return features | {"is_cold_user": is_cold.astype(np.float32)}
