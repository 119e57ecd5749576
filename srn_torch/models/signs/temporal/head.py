"""The network of a temporal head, its training and its calibration."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from srn_torch.callback import Callback
from srn_torch.models.signs.attribution import compute_attributions, get_column_part
from srn_torch.models.signs.calibration import calibrate, fit_logistic
from srn_torch.models.signs.settings import SignSettings
from srn_torch.models.signs.temporal.examples import Examples
from srn_torch.nn.evidence import EvidenceHead
from srn_torch.training.head import train_head

_MIN_STD, _MAX_Z_SCORE = 0.5, 5.0
_BATCH_SIZE, _LEARNING_RATE, _EPOCHS, _MIN_STEPS, _MAX_STEPS = 512, 0.01, 3, 200, 2500
# Weight decay and input dropout are these constants over the square root of the minority class's size.
_WEIGHT_DECAY, _MAX_WEIGHT_DECAY, _DROPOUT, _MAX_DROPOUT = 35, 4.0, 18, 0.4
_SAMPLE_SIZE, _MAX_SLOPE = 20_000, 2.0
# Weights decay towards these log odds per unit, since signs repeat around a user and within a pair.
_PRIOR_WEIGHTS = {
    "source_out_total_negative_rate": -3.0,
    "target_in_total_negative_rate": -3.0,
    "reverse_negative": -2.0,
}


class ClippedHead(EvidenceHead):
    """An `EvidenceHead` with clipped inputs, because counts and ages keep growing after training."""

    def standardise(self, features: Tensor) -> Tensor:
        return super().standardise(features).clamp_(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    @torch.no_grad()
    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the float64 log odds of a positive label, from raw `features` [examples, features]."""
        return self(self.standardise(torch.from_numpy(features))).cpu().double().numpy()

    def attribute(self, features: np.ndarray, membership: np.ndarray) -> np.ndarray:
        """As `compute_attributions`, from raw `features`."""
        return compute_attributions(self, self.standardise(torch.from_numpy(features)), membership)


@dataclass(frozen=True)
class HeadTrainer:
    settings: SignSettings
    seed: int
    device: torch.device
    callback: Callback

    def train(
        self, stage: str, examples: Examples, initial: ClippedHead | None = None, epochs: int = _EPOCHS
    ) -> ClippedHead:
        """Train a head, from the `initial` weights if given, or restore it if this `stage` is cached."""
        state = self.callback.run_cached(
            stage, lambda callback: self._train(examples, initial, epochs, callback).to_state()
        )
        return ClippedHead.from_state(state).to(self.device)

    def fit_slope(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """Return the Platt slope of validation `scores`: at most 2, and near 0 if they are noise."""
        if not scores.size or not scores.std():
            return 0.0
        return min(calibrate(labels, scores, self.settings.negative_share)[0], _MAX_SLOPE)

    @torch.no_grad()
    def calibrate(self, head: ClippedHead, examples: Examples, slope: float) -> None:
        """Scale the logits of `head` in place by `slope`, and refit its intercept.

        The intercept is fitted to all `examples`, since the class balance of one period does not persist.
        """
        prior = self.settings.negative_share
        sample = examples.take(slice(None, None, 1 + len(examples.sign) // _SAMPLE_SIZE))
        # Narrow the prior, so that each group counts as one observation against it.
        prior_std = 1.5 * np.sqrt(len(np.unique(sample.group)) / max(len(sample.group), 1) or 1.0)
        logits = slope * head.compute_logits(sample.features)[:, None]
        _, intercept = fit_logistic(logits, sample.sign, 1.0, 1e-4, (-logit(prior) * (1 - slope), prior_std))
        for weight in (head.linear, head.outer, head.intercept):
            weight.mul_(slope)
        head.intercept.add_(intercept)

    def _train(
        self, examples: Examples, initial: ClippedHead | None, epochs: int, callback: Callback
    ) -> ClippedHead:
        (count, width), generator = examples.features.shape, torch.Generator().manual_seed(self.seed)
        head = ClippedHead(width, self.settings.evidence_hidden, generator)
        minority_count = min(len(np.unique(examples.group[examples.sign == sign])) for sign in (-1, 1))
        if not minority_count:
            return head
        features, labels = torch.from_numpy(examples.features), torch.from_numpy(examples.sign > 0).float()
        sample = features[:: (stride := 1 + count // _SAMPLE_SIZE)]
        head.centre.copy_(sample.mean(0))
        head.scale.copy_(sample.std(0, correction=0).clamp_min(_MIN_STD))
        head.intercept.detach().copy_(labels.mean().logit())
        is_warm = initial is not None and initial.inner.shape == head.inner.shape
        if initial is not None and is_warm:
            head.load_state_dict(initial.state_dict())
        if (steps := self.settings.evidence_steps) is None:
            steps = int(np.clip(epochs * count // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
        dropout = min(_DROPOUT / minority_count**0.5, _MAX_DROPOUT)
        batches = torch.randint(count, (steps, _BATCH_SIZE), generator=generator, device="cpu")
        # Each step's dropout mask is a sliding window on one table, so no step samples or copies a mask.
        masks = torch.rand(steps + _BATCH_SIZE, width, generator=generator, device="cpu") >= dropout
        is_column = torch.tensor([bool(get_column_part(name)) for name in examples.names], device="cpu")
        prior = head.scale * head.scale.new_tensor([_PRIOR_WEIGHTS.get(name, 0.0) for name in examples.names])
        if is_column.any():  # They passed a significance test, so they decay towards their marginal effect.
            inputs, signs = head.standardise(sample)[:, is_column].numpy(), examples.sign[::stride]
            prior[is_column] = torch.from_numpy(fit_logistic(inputs, signs, 0.0, 1.0)[0]).float()
        features = head.to(self.device).standardise(features)
        labels, batches, masks = (
            labels.to(features),
            batches.to(self.device),
            masks.to(features) / (1 - dropout),
        )
        masks, prior = masks.masked_fill_(is_column.to(self.device), 1.0), prior.to(features)
        if is_warm:
            head.linear.detach().sub_(prior)

        def compute_loss(step: int) -> Tensor:
            inputs = features.index_select(0, batches[step]).mul_(masks[step : step + _BATCH_SIZE])
            return binary_cross_entropy_with_logits(head(inputs) + inputs @ prior, labels[batches[step]])

        train_head(
            head,
            compute_loss,
            steps=steps,
            learning_rate=_LEARNING_RATE,
            weight_decay=min(_WEIGHT_DECAY / minority_count**0.5, _MAX_WEIGHT_DECAY),
            decay_parameters=(head.linear, head.inner, head.outer),
            callback=callback,
        )
        head.linear.detach().add_(prior)
        return head
