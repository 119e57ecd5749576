"""The scorer interface, and the decision rule that maps a pair's score to its probability and sign."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from srn_torch.checkpoint.schema import State, read_choice, read_value, require_state
from srn_torch.data.network import Links, Network
from srn_torch.data.removal import Removal
from srn_torch.data.targets import RatingScale
from srn_torch.features.signs.columns import ColumnEncoder
from srn_torch.features.signs.links import Features
from srn_torch.models.signs.attribution import swap_direction
from srn_torch.models.signs.reasons import ReasonCounts
from srn_torch.registry import SCORERS, import_model_object

TieTerms = Callable[[np.ndarray, np.ndarray], Mapping[str, Tensor]]  # `BRI.compute_tie_terms`
Parts = dict[str, np.ndarray]  # Name to [pairs]. The parts sum to the score.


class Scorer(nn.Module):
    """Scores pairs from stored links or ratings, in addition to the factors or instead of them.

    `forward(source, target, factor_parts, **context)` returns the `Parts` of each pair's score. `add_rows`
    and `remove_rows` run on a transaction's draft: they rebind attributes and never write to arrays.
    """

    kind: ClassVar[str]  # The key in `registry.SCORERS`.
    encoder = ColumnEncoder()  # If it has features, `context` has their values as `columns`.

    def add_rows(self, rows: Network, scale: RatingScale | None) -> None:
        """Store the rows of an update. `scale` is that of the model's graded ratings."""

    def remove_rows(self, removal: Removal) -> None:
        """Delete rows and renumber the remaining codes."""

    def get_links(self) -> Links | None:
        """Return the stored links, or None if this scorer stores none."""
        return None

    def to_state(self) -> State:
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        """Load and validate a scorer for `shape`, the numbers of users and items."""
        raise NotImplementedError


class ExplainableScorer(Scorer):
    """A scorer that supports `SignModel.reasons` and `SignModel.compute_features`."""

    def compute_topic_attributions(
        self, source: np.ndarray, target: np.ndarray, factor_parts: Parts, counts: Features | None
    ) -> Parts:
        """Divide each pair's score among the topics of `attribution`. `SignRule` documents `counts`."""
        raise NotImplementedError

    def compute_inputs(self, source: np.ndarray, target: np.ndarray, factor_parts: Parts) -> Features:
        """Compute the head's inputs before standardisation, in order."""
        raise NotImplementedError

    def compute_reason_counts(self, source: np.ndarray, target: np.ndarray) -> ReasonCounts:
        """Compute the values that the reasons quote."""
        raise NotImplementedError


@dataclass(frozen=True)
class SignPrediction:
    """Each array has one value per pair."""

    score: np.ndarray
    probability: np.ndarray  # Of a positive sign; NaN if the model had no labels.
    sign: np.ndarray  # int8: 1 or -1
    parts: Parts


@torch.no_grad()
def compute_factor_parts(tie_terms: TieTerms | None, source: np.ndarray, target: np.ndarray) -> Parts:
    terms = {} if tie_terms is None else tie_terms(source, target)
    return {name: term.cpu().double().numpy() for name, term in terms.items()}


class SignRule(nn.Module):
    """Predicts a positive sign where a pair's score exceeds `threshold` (Eq. 7 of the paper).

    Args:
        scorer: If None, the score is that of the factor module.
        threshold: On the score.
        calibration: The slope and intercept that map a score to log odds.
        undirected: Whether to average the scores of both directions.
    """

    def __init__(
        self,
        scorer: Scorer | None = None,
        threshold: float = 0.0,
        calibration: list[float] | None = None,
        undirected: bool = False,
    ) -> None:
        super().__init__()
        self.scorer, self.undirected = scorer, undirected
        self.threshold, self.calibration = threshold, calibration

    @torch.no_grad()
    def forward(
        self,
        source: np.ndarray,
        target: np.ndarray,
        tie_terms: TieTerms | None = None,
        by_topic: bool = False,
        counts: Features | None = None,
        **context: Any,
    ) -> SignPrediction:
        """Predict the signs of pairs of user codes, which may be `UNKNOWN`.

        Args:
            source, target: [pairs].
            tie_terms: The factor module's `compute_tie_terms`.
            by_topic: Whether the parts are the topics of an `ExplainableScorer`.
            counts: With `by_topic`, the values of `compute_reason_counts`, which the scorer may reuse.
            context: Further per-pair arguments of the scorer.
        """
        scorer: Any = self.scorer

        def compute_parts(source: np.ndarray, target: np.ndarray, counts: Features | None = None) -> Parts:
            parts = compute_factor_parts(tie_terms, source, target)
            if scorer is None:
                return parts
            if by_topic:
                return scorer.compute_topic_attributions(source, target, parts, counts, **context)
            return scorer(source, target, parts, **context)

        parts = compute_parts(source, target, counts)
        if self.undirected:
            reverse = {swap_direction(name): part for name, part in compute_parts(target, source).items()}
            parts = {name: np.add(parts.get(name, 0), reverse.get(name, 0)) / 2 for name in parts | reverse}
        score = sum(parts.values(), np.zeros(len(source)))
        sign = np.where(score > self.threshold, 1, -1).astype(np.int8)
        return SignPrediction(score, self.compute_probability(score), sign, parts)

    def compute_probability(self, score: np.ndarray | float) -> np.ndarray:
        """Compute the probability of a positive sign, which is NaN without a calibration."""
        slope, intercept = self.calibration or (np.nan, np.nan)
        return np.asarray(expit(slope * score + intercept))

    def to_state(self) -> State:
        return {
            "kind": None if self.scorer is None else self.scorer.kind,
            "scorer": None if self.scorer is None else self.scorer.to_state(),
            "threshold": float(self.threshold),
            "calibration": self.calibration,
            "undirected": self.undirected,
        }

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        kind, calibration = read_choice(state, "kind", (None, *SCORERS)), state["calibration"]
        require_state(
            calibration is None or np.isfinite(calibration).sum() == len(calibration) == 2,
            "'calibration' is not two numbers",
        )
        scorer = (
            None if kind is None else import_model_object(SCORERS[kind]).from_state(state["scorer"], shape)
        )
        return cls(
            scorer, read_value(state, "threshold", float), calibration, read_value(state, "undirected", bool)
        )
