"""The fitted growth model: likelihood, attribution, sampling, forecasts and uncertainty."""

__lazy_modules__ = [  # Loading a model does not import numba.
    "srn_torch.growth.counting.driver",
    "srn_torch.growth.forecasting.driver",
    "srn_torch.growth.sampling.driver",
]

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from srn_torch.callback import SILENT, Callback
from srn_torch.checkpoint.io import write_checkpoint
from srn_torch.checkpoint.schema import (
    State,
    read_array,
    read_value,
    require_sorted,
    require_state,
    to_tensor,
)
from srn_torch.data.network import Network
from srn_torch.errors import UserError
from srn_torch.growth import uncertainty
from srn_torch.growth.actions import ActionLog, FitScope
from srn_torch.growth.counting.driver import replay
from srn_torch.growth.forecasting.driver import Forecasts
from srn_torch.growth.latent.arrays import set_known_nodes
from srn_torch.growth.latent.inference import infer_latent_values
from srn_torch.growth.latent.structure import LatentStructure
from srn_torch.growth.latent.values import LatentValues
from srn_torch.growth.likelihood import probability as likelihood
from srn_torch.growth.likelihood.attributes import NO_ATTRIBUTES, Attributes
from srn_torch.growth.likelihood.counts import Counts
from srn_torch.growth.likelihood.effects import EXTENDED, RECENT_CONTACT, Effect
from srn_torch.growth.likelihood.kernel_parameters import KernelParameters, build_kernel_parameters
from srn_torch.growth.likelihood.parameters import (
    ParameterSpec,
    build_parameter_table,
    get_pinned_coordinates,
    has_ceilings,
    require_in_bounds,
    to_coordinates,
    to_paper_values,
    to_params,
)
from srn_torch.growth.likelihood.probability import ITEM, TARGET
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.sampling.driver import sample_logs
from srn_torch.growth.uncertainty import Estimates, FisherInformation, FitVerdict
from srn_torch.growth.waiting import WaitingTimes

type Time = float | str | None


class _ForecastCache(NamedTuple):
    """The last forecast network, replayed under the parameter values in `state`."""

    network: Network | ActionLog
    state: tuple[list[float], list[float]]
    forecasts: "Forecasts"


# Stored outside the models, so that a copy or pickle of a model contains no data.
_FORECAST_CACHES: "WeakKeyDictionary[GrowthModel, _ForecastCache]" = WeakKeyDictionary()


class GrowthModel(nn.Module):
    """The distribution of the next action given the previous ones. It stores no ids and no actions.

    Its one `nn.Parameter`, `coordinates`, follows the order of `table`. `values()` gives the paper's form.

    Attributes:
        verdict: The convergence status and likelihood of the fit, or None if the parameters were given.
        waiting: The model of action times.
        from_scratch_laws: Coordinates of the arrival laws fitted to all actions, including the initial state,
            for samples that start from an empty network.
        attributes: The attributes of users and items that have ratios in the model.
        latent: The distributions of the latent values, if the model is `latent`.
    """

    levels: np.ndarray
    rating_prior: Tensor

    def __init__(
        self,
        coordinates: Mapping[str, float],
        levels: Sequence[float] | np.ndarray,
        rating_prior: Tensor,
        *,
        name: str = "full",
        static: bool = False,
        effects: Sequence[Effect] = (),
        attributes: Attributes = NO_ATTRIBUTES,
        undirected: bool = False,
        keep_distrust: bool = False,
        waiting: WaitingTimes | None = None,
        verdict: FitVerdict | None = None,
        information: FisherInformation | None = None,
        scope: FitScope | None = None,
        from_scratch_laws: Mapping[str, float] | None = None,
        latent: LatentStructure | None = None,
    ) -> None:
        super().__init__()
        self.name, self.static, self.effects = name, static, tuple(effects)
        self.attributes, self.undirected, self.keep_distrust = attributes, undirected, keep_distrust
        self.has_ceilings, self.latent = has_ceilings(coordinates), latent
        point = {**coordinates, **get_pinned_coordinates(name, static)}
        self.coordinates = nn.Parameter(rating_prior.new_tensor([point[key] for key in self.table]))
        self.levels = np.array(levels, np.float64)
        self.register_buffer("rating_prior", rating_prior)
        self.waiting, self.from_scratch_laws = waiting or WaitingTimes(), dict(from_scratch_laws or {})
        self.verdict, self.information, self.scope = verdict, information, scope

    @classmethod
    def from_parameters(
        cls,
        parameters: Mapping[str, float],
        rating_prior: Mapping[Any, float],
        name: str | None = None,
        *,
        effects: Sequence[Effect] = EXTENDED,
        attributes: Attributes = NO_ATTRIBUTES,
        undirected: bool = False,
        waiting: WaitingTimes | None = None,
    ) -> Self:
        """Build a model from given parameters.

        Args:
            parameters: By name, as `values()` returns them.
            rating_prior: Each rating value's probability.
            name: A variant, whose pinned values override `parameters`. The default is `extended` if
                `parameters` has those of `effects`, and otherwise `full`.
            effects: The effects of an extended model.
            attributes: The attributes whose ratios are in `parameters`.
            undirected: Whether a sampled link adds both arcs.
            waiting: The model of sampled times. By default actions are numbered.

        Returns:
            A model without standard errors.

        Raises:
            UserError: If a parameter is missing, unknown or out of range.
        """
        name = name or ("extended" if any(e.parameters[0] in parameters for e in effects) else "full")
        if name == "latent":
            raise UserError("The latent model needs its class matrices, so it can only be fitted or loaded.")
        effects = effects if name == "extended" else ()
        prior = dict(
            sorted((float(value), float(probability)) for value, probability in rating_prior.items())
        )
        if not prior or min(prior.values()) <= 0 or not abs(sum(prior.values()) - 1) < 1e-6:
            raise UserError("rating_prior must give each rating value a positive probability, summing to 1.")
        return cls(
            to_coordinates(parameters, build_parameter_table(effects, attributes, has_ceilings(parameters))),
            list(prior),
            torch.from_numpy(np.array(list(prior.values()))),
            name=name,
            effects=effects,
            attributes=attributes,
            undirected=undirected,
            waiting=waiting,
        )

    @property
    def table(self) -> dict[str, ParameterSpec]:
        """Rebuilt on access, since transforms are compared by identity, which a copy would not preserve."""
        return build_parameter_table(self.effects, self.attributes, self.has_ceilings, bool(self.latent))

    def named_coordinates(self) -> dict[str, Tensor]:
        """Return the differentiable coordinates by parameter name."""
        return dict(zip(self.table, self.coordinates, strict=True))

    def get_params(self) -> dict[str, Tensor]:
        """Return the differentiable inputs of the formulas by parameter name."""
        return to_params(self.named_coordinates(), self.table)

    def get_coordinates(self) -> dict[str, float]:
        return dict(zip(self.table, self.coordinates.tolist(), strict=True))

    def values(self) -> dict[str, float]:
        """Return the parameters as `from_parameters` takes them."""
        return {
            name: value.item()
            for name, value in to_paper_values(self.named_coordinates(), self.table).items()
        }

    def get_kernel_parameters(
        self, log: ActionLog | None = None, known: int | None = None
    ) -> KernelParameters:
        """Return the parameters with which the sampler or the forecasts run on `log`.

        An empty log gets `from_scratch_laws`. Latent values come from its first `known` actions, or all.
        """
        from_scratch = log is not None and not len(log)
        params = self.named_coordinates()
        params |= {
            name: params[name].new_tensor(value)
            for name, value in self.from_scratch_laws.items()
            if from_scratch
        }
        result = build_kernel_parameters(
            to_params(params, self.table), self.levels, self.rating_prior, self.effects, self.attributes
        )
        if self.latent and log:
            values = infer_latent_values(log.head(known or len(log)), self.latent)
            return result._replace(latent=set_known_nodes(result.latent, values, log))
        return result

    def get_estimates(self) -> Estimates:
        pinned = list(get_pinned_coordinates(self.name, self.static))
        point = self.coordinates.detach().cpu()
        return Estimates(
            self.table, point, pinned, self.effects, self.attributes, bool(self.verdict), self.information
        )

    def forward(self, counts: Counts) -> Tensor:
        """Return the log-probability of each row of `counts`."""
        params, prior = self.get_params(), self.rating_prior
        chunks = self._prepare_counts(counts).iter_chunks()
        return torch.cat(
            [likelihood.compute_log_probabilities(params, rows, prior, self.effects) for rows in chunks]
        )

    @property
    def keep_repeats(self) -> bool:
        """Whether the model scores, samples and forecasts links that repeat a pair."""
        return RECENT_CONTACT in self.effects

    def action_log(
        self, network: Network | ActionLog, *, start: Time = None, seed: int | None = None
    ) -> ActionLog:
        """Order a network's actions with this model's rating levels, attributes and link filter.

        Args:
            network: A network with times, or an ordered log.
            start: A number or a date. Earlier actions are not scored. For the fitted network, with or
                without later actions, the default is the fit's.
            seed: Breaks ties in time. The default is the fit's.

        Returns:
            The actions in time order.

        Raises:
            UserError: If the rating levels or attributes do not match the model's.
        """
        attributes = self._log_attributes
        if isinstance(network, ActionLog):
            if start is not None or seed not in (None, network.seed):
                raise UserError("A log already has its start and its order. Pass the network to change them.")
            log = network if attributes or not network.attributes else network.drop_attributes()
            if not np.array_equal(log.levels, self.levels) or log.attributes != attributes:
                raise UserError(
                    "This log has other rating levels or attributes than the model. "
                    "Make it with model.action_log(network)."
                )
            return replace(log, keep_repeats=True) if self.keep_repeats else log.drop_repeats()
        log = build_action_log(
            network,
            start=start,
            seed=seed if seed is not None else self.scope.seed if self.scope else 0,
            keep_distrust=self.keep_distrust,
            keep_repeats=self.keep_repeats,
            levels=self.levels,
            attributes=attributes,
            fitted=self.scope,
        )
        if self.verdict and log.undirected != self.undirected and log.is_link.any():
            labels = ("directed", "undirected")
            logging.getLogger(__name__).warning(
                f"These links are {labels[log.undirected]}, and the model was fitted to "
                f"{labels[self.undirected]} ones."
            )
        return log

    def log_prob(
        self, network: Network | ActionLog, *, start: Time = None, seed: int | None = None
    ) -> Tensor:
        """Return the float64 log-probability of each scored action. The arguments are as in `action_log`."""
        log = self.action_log(network, start=start, seed=seed)
        return self(self._add_latent_columns(replay(log, self.effects), log))

    def sign_log_prob(
        self, network: Network | ActionLog, *, start: Time = None, seed: int | None = None
    ) -> Tensor:
        """Return the log-probability of each scored link's sign. The arguments are as in `action_log`.

        Raises:
            UserError: Unless this is a latent model that was fitted to signed links.
        """
        if not self.latent or self.latent.negative_rates is None:
            raise UserError("Only a latent model that was fitted to signed links has a model of signs.")
        log = self.action_log(network, start=start, seed=seed)
        probabilities = self._infer_latent_values(log).compute_sign_probabilities(
            log, self.latent.negative_rates
        )
        return torch.from_numpy(np.log(probabilities[log.is_link[: log.start].sum() :]))

    def class_matrices(self) -> pd.DataFrame:
        """Return how strongly each class of users prefers each class of targets and of items.

        Returns:
            One row per pair of classes. Columns: choice (target or item), actor_class, target_class, their
            actor_share and target_share of the nodes, ratio (1 is no preference), and negative, the
            probability that a first link between the two is negative.

        Raises:
            UserError: Unless this is a latent model.
        """
        if not self.latent:
            raise UserError(f"The {self.name} model has no classes. Fit the latent model.")
        return self.latent.to_frame()

    def summary(self) -> pd.DataFrame:
        """Return each parameter's estimate, standard_error, 95% interval (low, high), note and meaning."""
        return uncertainty.summarize_parameters(self.get_estimates())

    def curves(self, points: int = 100) -> pd.DataFrame:
        """Return each power law at `points` values of x: law, meaning, x, estimate, low, high (95% band)."""
        return uncertainty.compute_curves(self.get_estimates(), points)

    def attribute_effects(self) -> pd.DataFrame:
        """Return each attribute ratio, where 1 means no effect.

        Returns:
            Columns: effect, attribute, kind, estimate, low and high (a 95% interval), clear, sentence.
            A ratio is `clear` if it differs from 1 after Bonferroni correction.
        """
        return uncertainty.tabulate_attribute_effects(self.get_estimates())

    def get_mechanism_table(self) -> pd.DataFrame:
        """Return the `choice` and `meaning` of each mechanism column of `attribution`."""
        rows = {"new": ("both", ""), "popularity": ("both", "")}
        if self.latent:
            rows[likelihood.LATENT_MECHANISM] = "both", "a candidate's fitness and class"
        rows |= {name: (choice.name, "") for choice in (TARGET, ITEM) for name in choice.mechanisms[1:]}
        rows |= {effect.name: (effect.choice, effect.meaning) for effect in self.effects}
        rows |= {effect.name: (effect.choice, effect.meaning) for effect in self.attributes.get_effects()}
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["choice", "meaning"])
        return table.sort_values("choice", key=lambda choice: choice == "actor", kind="stable")

    @property
    def mechanisms(self) -> list[str]:
        """The columns of `attribution` that sum to 1 for each action."""
        table = self.get_mechanism_table()
        return table.index[table["choice"] != "actor"].tolist()

    @torch.no_grad()
    def attribution(
        self,
        network: Network | ActionLog,
        counts: Counts | Iterable[Counts] | None = None,
        *,
        start: Time = None,
        seed: int | None = None,
        expected: bool = False,
    ) -> pd.DataFrame:
        """Attribute each scored action's choice of target or item to the mechanisms.

        Args:
            network: A network with times, or an ordered log.
            counts: The log's replay, whole or by shard, to avoid recomputing it.
            start: As in `action_log`.
            seed: As in `action_log`.
            expected: Return prior instead of posterior probabilities. Attribute effects stay in their pool.

        Returns:
            The actions, with one column of probabilities per mechanism, including effects on the actor.
        """
        log = self.action_log(network, start=start, seed=seed)
        counts = replay(log, self.effects) if counts is None else counts
        names, params, prior = self.get_mechanism_table().index.tolist(), self.get_params(), self.rating_prior
        shares = np.empty((len(log) - log.start, len(names)), order="F")
        for shard in [counts] if isinstance(counts, Counts) else counts:
            for rows in self._prepare_counts(self._add_latent_columns(shard, log)).iter_chunks():
                shares[rows["actions"].long().cpu().numpy() - log.start] = (
                    likelihood.compute_expected_shares(params, rows, self.effects, names)
                    if expected
                    else likelihood.compute_posterior(params, rows, prior, self.effects, names)
                ).cpu()
        return log.to_frame(log.start).join(pd.DataFrame(shares, columns=names, copy=False))

    def sample(
        self,
        actions: int | None = None,
        *,
        days: float | None = None,
        seed: int = 0,
        network: Network | ActionLog | None = None,
    ) -> Network:
        """Sample a network.

        Args:
            actions: The number of actions. Give this or `days`.
            days: The duration in days, or in the log's time unit if its times are not dates.
            seed: Determines the sample.
            network: The network to continue. By default the sample starts from an empty one.

        Returns:
            The new actions only.

        Raises:
            UserError: Unless exactly one of `actions` and `days` is given.
        """
        initial = None if network is None else self.action_log(network)
        (log,) = self.sample_logs(1, actions, days=days, seed=seed, initial=initial)
        return log.to_network(log.start)

    def sample_logs(
        self,
        count: int,
        actions: int | None = None,
        *,
        days: float | None = None,
        seed: int = 0,
        initial: ActionLog | None = None,
        callback: Callback = SILENT,
    ) -> Iterator[ActionLog]:
        """Yield `count` samples that continue `initial`, drawn in parallel. See `sample`."""
        empty = ActionLog.create_empty(
            self.levels, self.undirected, self.waiting.time_unit, self._log_attributes
        )
        initial_log = self.action_log(empty if initial is None else initial)
        return sample_logs(
            self.get_kernel_parameters(initial_log),
            self.waiting,
            initial_log,
            count,
            actions,
            days=days,
            seed=seed,
            callback=callback,
            structure=self.latent,
        )

    def forecast_links(self, network: Network | ActionLog, users: Any = None, k: int = 10) -> pd.DataFrame:
        """Predict each user's next link targets.

        Args:
            network: The actions so far. Its replay is cached for later calls.
            users: User ids, by default all. An unknown user is treated as a new actor.
            k: The number of targets per user.

        Returns:
            Columns: source, rank, target, probability, known.
        """
        return self._forecast(network, users, k, links=True)

    def forecast_items(self, network: Network | ActionLog, users: Any = None, k: int = 10) -> pd.DataFrame:
        """As `forecast_links`, for items. Columns: user, rank, item, probability, known."""
        return self._forecast(network, users, k, links=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the checkpoint that `srn.load` reads to `path`."""
        write_checkpoint(path, "growth", self.to_state())

    def to_state(self) -> State:
        return {
            "name": self.name,
            "static": self.static,
            "undirected": self.undirected,
            "keep_distrust": self.keep_distrust,
            "coordinates": self.get_coordinates(),
            "levels": to_tensor(self.levels),
            "rating_prior": self.rating_prior.cpu(),
            "effects": [effect.to_state() for effect in self.effects],
            "attributes": self.attributes.to_state(),
            "from_scratch_laws": self.from_scratch_laws,
            "latent": self.latent and self.latent.to_state(),
            "scope": self.scope and self.scope.to_state(),
            "waiting": self.waiting.to_state(),
            "verdict": self.verdict and self.verdict.to_state(),
            "information": self.information and self.information.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        levels = read_array(state, "levels", np.float64)
        require_sorted(levels, "levels", unique=True)
        prior = read_array(state, "rating_prior", np.float64, (len(levels),))
        require_state(
            (prior > 0).all() and np.isclose(prior.sum(), 1), "'rating_prior' is not a distribution"
        )
        model = cls(
            state["coordinates"],
            levels,
            torch.from_numpy(prior),
            name=read_value(state, "name", str),
            **{key: read_value(state, key, bool) for key in ("static", "undirected", "keep_distrust")},
            effects=[Effect.from_state(effect) for effect in state["effects"]],
            attributes=Attributes.from_state(state["attributes"]),
            latent=state["latent"] and LatentStructure.from_state(state["latent"], len(levels)),
            scope=state["scope"] and FitScope.from_state(state["scope"]),
            from_scratch_laws=read_value(state, "from_scratch_laws", dict),
            waiting=WaitingTimes.from_state(state["waiting"]),
            verdict=state["verdict"] and FitVerdict.from_state(state["verdict"]),
            information=state["information"] and FisherInformation.from_state(state["information"]),
        )
        require_state((model.name == "latent") == bool(model.latent), "'latent' does not match 'name'")
        require_state(not (model.latent and model.attributes), "A latent model has no attribute ratios")
        # The sampler's rejection loops terminate only for parameters within their bounds.
        for overrides in ({}, model.from_scratch_laws):
            require_in_bounds(model.get_coordinates() | overrides, model.table)
        require_state(
            not model.information or {*model.information.parameters} <= model.table.keys(),
            "'information' names an unknown parameter",
        )
        return model

    def _forecast(self, network: Network | ActionLog, users: Any, k: int, links: bool) -> pd.DataFrame:
        state = self.coordinates.tolist(), self.rating_prior.tolist()
        cached = _FORECAST_CACHES.get(self)
        if cached is None or cached.network is not network or cached.state != state:
            log = self.action_log(network)
            cached = _FORECAST_CACHES[self] = _ForecastCache(
                network, state, Forecasts(self.get_kernel_parameters(log), log)
            )
        return cached.forecasts.predict_top_k(users, k, links)

    @property
    def _log_attributes(self) -> Attributes:
        return self.latent.attributes if self.latent else self.attributes

    def _infer_latent_values(self, log: ActionLog) -> LatentValues:
        """Infer from the training actions alone if `log` extends them, and otherwise from all of `log`."""
        is_fitted = self.scope and self.scope.is_prefix_of(log.time)
        return infer_latent_values(
            log.head(self.scope.actions) if self.scope and is_fitted else log, self.latent
        )

    def _add_latent_columns(self, counts: Counts, log: ActionLog) -> Counts:
        if not self.latent or "actor_latent" in counts.columns:
            return counts
        return self._infer_latent_values(log).add_columns(counts, log)

    def _prepare_counts(self, counts: Counts) -> Counts:
        """Move `counts` to the model's device, with the model's attributes."""
        if self.attributes and counts.attributes != self.attributes:
            raise UserError("These counts lack the model's attributes. Replay model.action_log(network).")
        if self.latent and "actor_latent" not in counts.columns:
            raise UserError("These counts lack the latent values. Use model.log_prob(network).")
        return (counts if self.attributes else counts.drop_attributes()).to(self.rating_prior.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Apply only the device of a cast, since the likelihood needs float64."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)

    def extra_repr(self) -> str:
        return f"{self.name}, {len(self.table)} parameters, {len(self.levels)} rating levels"
