"""The paper's sign baselines, which have no factors: `random`, `correlation` and `triads`."""

from typing import Self

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import State, read_array, read_value, to_tensor
from srn_torch.data.network import Links, Network
from srn_torch.data.removal import Removal
from srn_torch.data.targets import RatingScale
from srn_torch.features.signs.links import ARC_TYPES, Features, SignedGraph, iter_batches
from srn_torch.features.signs.ratings import RatingMatrix
from srn_torch.models.signs.attribution import BASELINE, sum_by_topic
from srn_torch.models.signs.calibration import fit_logistic
from srn_torch.models.signs.factors import FactorTrainer, SignFit
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.reasons import ReasonCounts
from srn_torch.models.signs.rule import ExplainableScorer, Parts, Scorer, SignRule

_SIGNED_ARCS = [arc for arc in ARC_TYPES if not arc.endswith("unsigned")]
_TRIAD_FEATURES = [
    *("source_out_positive", "source_out_negative", "target_in_positive", "target_in_negative"),
    *("source_out", "target_in", "common_neighbours"),
    *(f"triad_{first}_{second}" for first in _SIGNED_ARCS for second in _SIGNED_ARCS),
]


class RandomScorer(Scorer):
    """A uniform score in [-1, 1], hashed from the seed and the pair so that it is reproducible."""

    kind = "random"

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed

    def forward(self, source: np.ndarray, target: np.ndarray, factor_parts: Parts) -> Parts:
        hashes = pd.util.hash_array(np.full(len(source), self.seed))
        for codes in (source, target):
            hashes = pd.util.hash_array(hashes ^ codes.astype(np.uint64))
        return {"chance": hashes / 2.0**63 - 1}

    def to_state(self) -> State:
        return {"seed": int(self.seed)}

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        return cls(read_value(state, "seed", int))


class CorrelationScorer(Scorer):
    """Eq. 1 on the scaled ratings, and 0 for users who rated nothing in common."""

    kind = "correlation"

    def __init__(self, ratings: RatingMatrix) -> None:
        super().__init__()
        self.ratings = ratings

    def forward(self, source: np.ndarray, target: np.ndarray, factor_parts: Parts) -> Parts:
        correlation = self.ratings.compute_correlation(source, target)
        return {"behavioural_agreement": np.nan_to_num(correlation).astype(float)}

    def add_rows(self, rows: Network, scale: RatingScale | None) -> None:
        self.ratings = self.ratings.add_ratings(rows, scale)

    def remove_rows(self, removal: Removal) -> None:
        self.ratings = self.ratings.remove_ratings(removal)

    def to_state(self) -> State:
        return {"ratings": self.ratings.to_state()}

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        return cls(RatingMatrix.from_state(state["ratings"], shape))


class TriadScorer(ExplainableScorer):
    """The paper's LOO-LR: logistic regression on `compute_triad_features`.

    `mean` holds the mean features of the training links, which is the baseline of the attributions.
    """

    kind = "triads"

    def __init__(self, graph: SignedGraph, weights: np.ndarray, intercept: float, mean: np.ndarray) -> None:
        super().__init__()
        self.graph, self.weights, self.intercept, self.mean = graph, weights, intercept, mean

    def forward(self, source: np.ndarray, target: np.ndarray, factor_parts: Parts) -> Parts:
        features = compute_triad_features(self.graph, source, target)
        return {"local_evidence": features @ self.weights + self.intercept}

    def compute_topic_attributions(
        self, source: np.ndarray, target: np.ndarray, factor_parts: Parts, counts: Features | None
    ) -> Parts:
        attributions = (compute_triad_features(self.graph, source, target) - self.mean) * self.weights
        baseline = np.full(len(source), self.mean @ self.weights + self.intercept)
        return sum_by_topic(_TRIAD_FEATURES, attributions) | {BASELINE: baseline}

    def compute_inputs(self, source: np.ndarray, target: np.ndarray, factor_parts: Parts) -> Features:
        return dict(zip(_TRIAD_FEATURES, compute_triad_features(self.graph, source, target).T, strict=True))

    def compute_reason_counts(self, source: np.ndarray, target: np.ndarray) -> ReasonCounts:
        return ReasonCounts(self.graph.compute_counts(source, target))

    def add_rows(self, rows: Network, scale: RatingScale | None) -> None:
        self.graph = self.graph.add_links(rows.coded_links, len(rows.users))

    def remove_rows(self, removal: Removal) -> None:
        self.graph = self.graph.remove_links(removal)

    def get_links(self) -> Links:
        return self.graph.to_links()

    def to_state(self) -> State:
        return {
            "graph": self.graph.to_state(),
            "weights": to_tensor(self.weights),
            "intercept": self.intercept,
            "mean": to_tensor(self.mean),
        }

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        weights, mean = (
            read_array(state, key, np.float64, (len(_TRIAD_FEATURES),)) for key in ("weights", "mean")
        )
        graph = SignedGraph.from_state(state["graph"], shape[0])
        return cls(graph, weights, read_value(state, "intercept", float), mean)


def compute_triad_features(graph: SignedGraph, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Compute [pairs, 23]: 7 degree and 16 triad counts, without the pair's own link.

    Unlike the paper, this takes logarithms, because hubs dominate a fit to raw counts.
    """
    tables = []
    for batch in iter_batches(len(source)):
        counts = graph.compute_counts(source[batch], target[batch])
        for side in ("source_out", "target_in"):
            counts[side] = counts[f"{side}_positive"] + counts[f"{side}_negative"]
        tables.append(np.array([counts[name] for name in _TRIAD_FEATURES], np.float32).T)
    return np.log1p(np.concatenate(tables))


def fit_random(folds: Folds, trainer: FactorTrainer) -> SignFit:
    return _score_untrained(RandomScorer(trainer.seed), folds, trainer)


def fit_correlation(folds: Folds, trainer: FactorTrainer) -> SignFit:
    ratings = RatingMatrix.from_network(folds.network, trainer.settings.scaling)
    return _score_untrained(CorrelationScorer(ratings), folds, trainer)


def fit_triads(folds: Folds, trainer: FactorTrainer) -> SignFit:
    links = folds.network.coded_links
    graph = SignedGraph.from_links(links, len(folds.network.users), mask_reverse=True)
    rows = np.flatnonzero(links.sign)
    table, labels = compute_triad_features(graph, links.source[rows], links.target[rows]), links.sign[rows]
    scores = []
    for fold in folds.indices:
        is_validation = np.isin(rows, fold)
        weights, intercept = fit_logistic(table[~is_validation], labels[~is_validation], 0.0, 1.0)
        scores.append(table[is_validation] @ weights + intercept)
    scorer = TriadScorer(graph, *fit_logistic(table, labels, 0.0, 1.0), table.mean(0, float))
    return SignFit(None, scorer, np.concatenate(scores), trainer.settings)


def _score_untrained(scorer: Scorer, folds: Folds, trainer: FactorTrainer) -> SignFit:
    links = folds.validation_links
    return SignFit(None, scorer, SignRule(scorer)(links.source, links.target).score, trainer.settings)
