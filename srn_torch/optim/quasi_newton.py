"""L-BFGS with a diagonal preconditioner."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

type LossTerms = dict[str, float]

HISTORY_SIZE = 3  # Each stored step costs two copies of the parameters.
MAX_BACKTRACK_STEPS = 8
TOLERANCE = 1e-6  # A smaller relative decrease is lost in single precision.
_SLOPE_KEY, _CURVATURE_KEY = "<slope>", "<curvature>"  # No loss term has such a name.


class Closure(Protocol):
    def __call__(self, *, extra_scalars: Mapping[str, Tensor] = ...) -> LossTerms:
        """Recompute the gradients, and fetch the loss terms and `extra_scalars` in one synchronisation."""


class _SecantPair(NamedTuple):
    step: Tensor
    gradient_change: Tensor
    curvature: Tensor  # The dot product of the two.


class QuasiNewton:
    """L-BFGS whose initial Hessian is a given diagonal, which `torch.optim.LBFGS` does not support.

    It has no learning rate, and the loss never rises. Each evaluation synchronises with the host once.

    Args:
        module: Its trainable parameters are optimised.
        estimate_diagonal: Maps a parameter's name and value to a new tensor of the loss's second derivatives.
            Rows with two ratings and with a million then converge at the same rate.
    """

    def __init__(self, module: nn.Module, estimate_diagonal: Callable[[str, Tensor], Tensor]) -> None:
        self.weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.estimate_diagonal = estimate_diagonal
        self.history: list[_SecantPair] = []
        # The buffers of an evicted pair are reused, since allocation costs more than the arithmetic.
        self._evicted: _SecantPair | None = None

    @torch.no_grad()
    def step(self, loss: float, closure: Closure) -> LossTerms | None:
        """Step from the current `loss` and gradients. Return the new terms, or None at convergence."""
        weights, evicted = self.weights.values(), self._evicted
        gradient = torch.cat(
            [_get_gradient(weight).flatten() for weight in weights],
            out=None if evicted is None else evicted.gradient_change,
        )
        step = torch.empty_like(gradient) if evicted is None else evicted.step
        slope, terms = self._try_full_step(gradient, step, TOLERANCE * abs(loss), closure)
        self._evicted = self.history.pop(0) if len(self.history) == HISTORY_SIZE else None
        if not slope:
            return None
        for attempt in range(MAX_BACKTRACK_STEPS):
            if attempt:
                terms = closure()
            loss_change = sum(terms.values()) - loss
            if loss_change <= 1e-4 * slope:  # The Armijo condition.
                break
            # The minimum of the interpolating parabola, clamped. A NaN gives the lower bound.
            fraction = min(0.5, max(0.1, -slope / (2 * (loss_change - slope))))
            self._add_step(step, fraction - 1)
            step *= fraction
            slope *= fraction
        else:
            self._add_step(step, -1.0)
            return None
        for view, weight in zip(self._unflatten(gradient), weights, strict=True):
            torch.sub(_get_gradient(weight), view, out=view)
        self.history.append(_SecantPair(step, gradient, step @ gradient))
        return terms

    def state_dict(self) -> dict[str, Any]:
        return {"history": [list(pair) for pair in self.history]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = next(iter(self.weights.values())).device
        self.history = [_SecantPair(*(tensor.to(device) for tensor in pair)) for pair in state["history"]]

    def _try_full_step(
        self, gradient: Tensor, step: Tensor, min_decrease: float, closure: Closure
    ) -> tuple[float, LossTerms]:
        """Write the search direction into `step` and apply it. Return the slope along it and the new terms.

        If the predicted decrease is at most `min_decrease`, zero `step` and the slope on the device, to avoid
        a host synchronisation.
        """
        self._apply_inverse_hessian(torch.neg(gradient, out=step))
        slope = step @ gradient
        curvature = self.history[-1].curvature if self.history else torch.ones_like(slope)
        is_skipped = (-slope <= min_decrease) | ~(curvature > 0)
        self._add_step(step.masked_fill_(is_skipped, 0), 1.0)
        terms = closure(
            extra_scalars={_SLOPE_KEY: slope.masked_fill(is_skipped, 0), _CURVATURE_KEY: curvature}
        )
        if not terms.pop(_CURVATURE_KEY) > 0:  # The last pair violates the curvature condition.
            self.history.pop()
            return self._try_full_step(gradient, step, min_decrease, closure)
        return terms.pop(_SLOPE_KEY), terms

    def _apply_inverse_hessian(self, vector: Tensor) -> None:
        """Nocedal's two-loop recursion, in place."""
        alphas = []
        for pair in reversed(self.history):
            alphas.append(pair.step @ vector / pair.curvature)
            vector.addcmul_(pair.gradient_change, alphas[-1], value=-1)
        latest, estimates = self.history[-1] if self.history else None, []
        views = self._unflatten(vector)
        changes = views if latest is None else self._unflatten(latest.gradient_change)
        for (name, weight), view, change in zip(self.weights.items(), views, changes, strict=True):
            diagonal = self.estimate_diagonal(name, weight)
            view.div_(diagonal)
            if latest is not None:
                buffer = diagonal if diagonal.shape == change.shape else None
                estimates.append(torch.div(change, diagonal, out=buffer).flatten() @ change.flatten())
        # Rescale the diagonal to match the latest pair. Halve the first step, as users and items both move.
        vector *= 0.5 if latest is None else latest.curvature / torch.stack(estimates).sum()
        for pair in self.history:
            vector.addcmul_(pair.step, alphas.pop() - pair.gradient_change @ vector / pair.curvature)

    def _add_step(self, step: Tensor, scale: float) -> None:
        for view, weight in zip(self._unflatten(step), self.weights.values(), strict=True):
            weight.add_(view, alpha=scale)

    def _unflatten(self, vector: Tensor) -> list[Tensor]:
        """Views of `vector` in the shapes of the parameters."""
        weights = self.weights.values()
        chunks = vector.split([weight.numel() for weight in weights])
        return [chunk.view_as(weight) for chunk, weight in zip(chunks, weights, strict=True)]


def _get_gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
