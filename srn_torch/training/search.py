"""Hyperparameter search by coordinate ascent on the validation score."""

from collections.abc import Callable
from dataclasses import replace

from srn_torch.training.loop import TrainResult
from srn_torch.training.settings import BRISettings

OVERFIT_THRESHOLD = 0.002  # The relative gap between a trial's last and best scores.


class Search:
    """`trial(settings)` trains and scores. Only the fields that are None in `given` are searched."""

    def __init__(
        self,
        given: BRISettings,
        start: BRISettings,
        trial: Callable[[BRISettings], TrainResult],
        *,
        higher_is_better: bool,
    ) -> None:
        self.given, self.best = given, start
        self._trial, self._sign = trial, 1 if higher_is_better else -1
        self._results: dict[str, TrainResult] = {}

    def evaluate(self, settings: BRISettings) -> TrainResult:
        if repr(settings) not in self._results:
            self._results[repr(settings)] = self._trial(settings)
        return self._results[repr(settings)]

    @property
    def best_score(self) -> float:
        return self.evaluate(self.best).score or 0.0

    def try_settings(self, margin: float, **changes: float) -> bool:
        """Accept `changes` if they improve the score by more than the fraction `margin`."""
        candidate = replace(self.best, **changes)  # type: ignore[arg-type]
        is_better = self._compute_gain(candidate) > margin
        if is_better:
            self.best = candidate
        return is_better

    def scale_settings(
        self,
        margin: float,
        max_steps: int = 5,
        max_reverse_steps: int | None = None,
        plateau: float | None = None,
        **factors: float,
    ) -> bool:
        """Multiply settings by their factors while the score improves, else divide. The first must be free.

        They are multiplied up to `max_steps` times, and divided up to `max_reverse_steps` times.
        The first direction is followed across a plateau, such as that of factors regularised to nothing.
        It ends where the score falls by the fraction `plateau`, which is `margin` by default.
        """
        if not self.is_free(next(iter(factors))):
            return False
        origin = self.best
        for direction, limit in (
            (1, max_steps),
            (-1, max_steps if max_reverse_steps is None else max_reverse_steps),
        ):
            for power in range(direction, direction * (limit + 1), direction):
                changes = {
                    key: _scale_value(getattr(origin, key), factor**power)
                    for key, factor in factors.items()
                    if self.is_free(key)
                }
                may_cross_plateau = direction > 0 and self.best is origin
                if not self.try_settings(margin, **changes) and not (
                    may_cross_plateau and self._is_on_plateau(replace(origin, **changes), plateau or margin)  # type: ignore[arg-type]
                ):
                    break
            if self.best is not origin:
                return True
        return False

    def freeze_setting(self, key: str) -> None:
        """Exclude the setting `key` from the rest of the search."""
        self.given = replace(self.given, **{key: getattr(self.best, key)})

    def is_free(self, key: str) -> bool:
        return getattr(self.given, key) is None

    def _is_on_plateau(self, candidate: BRISettings, margin: float) -> bool:
        """Whether it is as good as the best, and not only because it was stopped before it overfitted."""
        _, score, last = self.evaluate(candidate)
        overfits = (
            score is not None and last is not None and abs(last - score) > OVERFIT_THRESHOLD * abs(score)
        )
        return self._compute_gain(candidate) > -margin and not overfits

    def _compute_gain(self, candidate: BRISettings) -> float:
        old, new = self.best_score, self.evaluate(candidate).score or 0.0
        return self._sign * (new - old) / (abs(old) or 1.0)


def _scale_value(value: float, factor: float) -> float:
    return max(1, round(value * factor)) if isinstance(value, int) else round_setting(value * factor)


def round_setting(value: float) -> float:
    """Three digits, so that a chosen setting can be read and typed."""
    return float(f"{value:.3g}")
