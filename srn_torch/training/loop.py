"""The full-batch training loop, with early stopping, snapshots and a check for divergence."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from srn_torch._utils.distributed import average_across_processes
from srn_torch.callback import SILENT, Callback
from srn_torch.errors import DivergedError, format_setting
from srn_torch.optim.quasi_newton import Closure, LossTerms, QuasiNewton

type Loss = Callable[[Any], Mapping[str, Tensor]]  # From a module to the named terms of its loss.

MAX_LOSS_GROWTH = 1e6  # A finite loss of this multiple of the initial loss has diverged too.


@dataclass(frozen=True)
class Validation:
    """The early-stopping rule of `train`.

    Args:
        name: The metric's name, which is logged as `validation/<name>`.
        measure: Maps the module to its score on held-out data. It is called without gradients.
        higher_is_better: The metric's direction.
        patience: The number of validations without improvement after which training stops.
        min_steps: Training does not stop before this step.
        min_delta: The smallest improvement that counts, as a fraction of the gain since the first score.
    """

    name: str
    measure: Callable[[Any], float]
    higher_is_better: bool = True
    patience: int = 4
    min_steps: int = 0
    min_delta: float = 0.0


class TrainResult(NamedTuple):
    steps: int  # The step of the best weights, and so the step count for a refit.
    score: float | None  # Their validation score.
    last_score: float | None = None  # That of the last step, which is worse where training overfits.


@dataclass
class _TrainState:
    """A cost is the loss, or the validation score with the sign that makes lower better."""

    step: int = 0
    initial_loss: float | None = None
    initial_cost: float | None = None
    improvement_threshold: float = math.inf
    stale_validation_count: int = 0
    last_score: float | None = None
    best_step: int = 0
    best_cost: float = math.inf
    best_score: float | None = None
    best_weights: dict[str, Tensor] | None = None


def train(
    module: nn.Module,
    loss: Loss,
    optimizer: torch.optim.Optimizer | QuasiNewton,
    *,
    steps: int,
    validation: Validation | None = None,
    validation_interval: int = 10,
    callback: Callback = SILENT,
) -> TrainResult:
    """Train `module` on full batches, and leave its best weights in it.

    Args:
        module: The module to train in place.
        loss: Maps the module to the named terms of its loss, as an `Objective` does.
        optimizer: Any `torch.optim` optimiser of the module's parameters.
        steps: The maximum number of steps.
        validation: Selects the best weights and stops early. Without it the lowest loss selects them.
        validation_interval: The steps between evaluations. The first and last steps are evaluated too.
        callback: Receives each term and `loss/total` at each step, and stores snapshots to resume from.

    Returns:
        A named tuple of the best weights' `steps` and validation `score`, and the `last_score`.

    Raises:
        DivergedError: The loss diverged. The best weights are restored, and `last_good` is the module.
    """
    closure = partial(_backpropagate, module, loss)
    state = _TrainState()
    if (snapshot := callback.restore_snapshot()) is not None:
        state = _TrainState(**snapshot["state"])
        module.load_state_dict(snapshot["weights"])
        optimizer.load_state_dict(snapshot["optimizer"])
    terms, last_step = closure(), steps
    if state.initial_loss is None:
        state.initial_loss = sum(terms.values())
    while True:
        callback.offer_snapshot(
            lambda: {
                "state": dict(vars(state)),
                "weights": module.state_dict(),
                "optimizer": optimizer.state_dict(),
            }
        )
        step, total = state.step, sum(terms.values())
        if not math.isfinite(total) or total > MAX_LOSS_GROWTH * (abs(state.initial_loss) + 1):
            raise _handle_divergence(module, state, total, not isinstance(optimizer, QuasiNewton))
        scalars = {f"loss/{name}": value for name, value in terms.items()} | {"loss/total": total}
        if step % validation_interval == 0 or step == last_step:
            scalars |= _validate_and_track_best(module, state, total, validation)
        callback.scalars(step, scalars)
        callback.progress(step, steps)
        if step == last_step or (
            validation is not None
            and state.stale_validation_count >= validation.patience
            and step >= validation.min_steps
        ):
            break
        if (new_terms := _take_step(optimizer, total, closure)) is None:
            last_step = step
        else:
            terms, state.step = new_terms, step + 1
    module.zero_grad()
    module.load_state_dict(state.best_weights or {})
    return TrainResult(state.best_step, state.best_score, state.last_score)


@contextmanager
def wrap_last_good(build_model: Callable[[Any], Any]) -> Iterator[None]:
    """Within this block, a `DivergedError` carries `build_model(module)`, which can be saved."""
    try:
        yield
    except DivergedError as error:
        if error.last_good is not None and not hasattr(error.last_good, "save"):
            error.last_good = build_model(error.last_good)
        raise


def _take_step(
    optimizer: torch.optim.Optimizer | QuasiNewton, loss: float, closure: Closure
) -> LossTerms | None:
    """The gradients are current before and after the step. None means that it has converged."""
    if isinstance(optimizer, QuasiNewton):
        return optimizer.step(loss, closure)
    cached = [loss]  # The first call is at the current weights. Only optimisers such as LBFGS make more.
    optimizer.step(lambda: cached.pop() if cached else sum(closure().values()))
    return closure()


def _backpropagate(
    module: nn.Module, loss: Loss, extra_scalars: Mapping[str, Tensor] | None = None
) -> LossTerms:
    module.zero_grad()
    with torch.enable_grad():
        terms = loss(module)
        values = torch.stack(list(terms.values()))
        values.sum().backward()
    values = values.detach()
    average_across_processes([values, *(each.grad for each in module.parameters() if each.grad is not None)])
    extra_scalars = extra_scalars or {}
    return dict(
        zip([*terms, *extra_scalars], torch.hstack([values, *extra_scalars.values()]).tolist(), strict=True)
    )


def _validate_and_track_best(
    module: nn.Module, state: _TrainState, loss: float, validation: Validation | None
) -> LossTerms:
    """Keep the weights if they are the best so far."""
    score, cost = None, loss
    if validation is not None:
        module.eval()
        with torch.no_grad():
            score = float(validation.measure(module))
        module.train()
        cost = -score if validation.higher_is_better else score
    # A NaN score, such as the AUC of one class, must not stop training.
    if state.best_weights is None or not cost >= state.best_cost:
        state.best_weights = None  # Free the old copy first.
        state.best_weights = {name: weight.clone() for name, weight in module.state_dict().items()}
        state.best_step, state.best_cost, state.best_score = state.step, cost, score
    state.last_score = score
    if state.initial_cost is None:
        state.initial_cost = cost
    if cost >= state.improvement_threshold:
        state.stale_validation_count += 1
    else:
        min_delta = 0.0 if validation is None else validation.min_delta
        state.improvement_threshold, state.stale_validation_count = (
            cost - min_delta * (state.initial_cost - cost),
            0,
        )
    return {} if validation is None or score is None else {f"validation/{validation.name}": score}


def _handle_divergence(module: nn.Module, state: _TrainState, loss: float, has_rate: bool) -> DivergedError:
    """Restore the best weights, and build the error."""
    keys = ["learning_rate"] * has_rate + ["rating_weight", "link_weight", "label_weight"]
    error = DivergedError(
        f"Training diverged: the loss is {loss:.3g} at step {state.step}. "
        f"Lower one of {', '.join(format_setting(f'model.{key}') for key in keys)}."
    )
    if state.best_weights is not None:
        module.zero_grad()
        module.load_state_dict(state.best_weights)
        error.last_good = module
    return error
