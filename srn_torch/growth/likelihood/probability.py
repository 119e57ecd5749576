"""The probability of each action given its counts: vectorised, in float64, on any device.

An action factorises into choices of actor, type, and target or item, which share no parameter. The
probability of an undirected link is the sum over its two orientations.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from srn_torch.growth.likelihood import formulas, ratios
from srn_torch.growth.likelihood.attributes import Attributes
from srn_torch.growth.likelihood.counts import POOLS, Counts
from srn_torch.growth.likelihood.effects import Effect
from srn_torch.growth.likelihood.parameters import CEILINGS, Params, get_law, get_law_parameters
from srn_torch.growth.likelihood.votes import unpack_votes, weigh_votes

type Terms = dict[str, Tensor]  # Summands of a probability, by mechanism.
LATENT_MECHANISM = "latent_classes"


class Choice(NamedTuple):
    """The columns and parameters of one choice. Tuples follow the order of `POOLS`."""

    name: str
    new_column: str  # Whether a new node was chosen.
    count_column: str  # The number of existing nodes, which is the argument of `arrival_law`.
    arrival_law: int
    mechanisms: tuple[str, ...]
    smoothing: tuple[str, ...]
    popularity_law: int = 0
    split: str = ""  # The weight of the social pool against the similar pool.
    value_smoothing: tuple[str, ...] = ()

    def get_arrival_parameters(self, ceilings: bool) -> tuple[str, ...]:
        ceiling = [CEILINGS[self.arrival_law]] if ceilings and self.arrival_law in CEILINGS else []
        return *get_law_parameters(self.arrival_law), *ceiling

    def get_pool_parameters(self, attributes: Attributes) -> tuple[str, ...]:
        mixture = (self.split, *get_law_parameters(self.popularity_law)) if self.split else ()
        ratio_names = (name for effect in attributes.get_effects(self.name) for name in effect.parameters)
        return *self.smoothing, *self.value_smoothing, *mixture, *ratio_names

    def get_row_mask(self, counts: Counts) -> Tensor:
        is_link = counts["is_link"]
        return {"target": is_link, "item": ~is_link}.get(self.name, torch.ones_like(is_link))

    def get_candidate_counts(self, counts: Counts) -> Tensor:
        return counts["users" if self is ACTOR else "popular_size"]

    def get_column_names(self, effects: Sequence[Effect], attributes: Attributes) -> list[str]:
        names = [self.new_column, self.count_column, "actions"]
        names += [f"{effect.name}_{part}" for effect in effects for part in ("chosen", "open")]
        names += ratios.get_attribute_columns(attributes, self.name)
        if self is ACTOR:
            return [*names, "actor_weight"]
        parts = ("weight", "total", "size", "agree")[: 4 if self is ITEM else 3]
        return [*names, "level", "is_repeat", *(f"{pool}_{part}" for pool in POOLS for part in parts)]

    def get_latent_names(self) -> dict[str, str]:
        """Return the column that each of the latent model's mixture weights applies to."""
        names = {f"latent_{self.name}": "actor_latent" if self is ACTOR else "target_latent"}
        return names | ({"latent_value": "value_latent"} if self is ITEM else {})

    def filter_effects(self, effects: Sequence[Effect]) -> list[Effect]:
        return [effect for effect in effects if effect.choice == self.name]


ACTOR = Choice("actor", "new_actor", "users", 1, ("activity",), ("eps0",))
TARGET = Choice(
    "target",
    new_column="new_target",
    count_column="users",
    arrival_law=2,
    mechanisms=("popularity", "transitivity", "selection"),
    smoothing=("eps3", "eps1", "eps2"),
    popularity_law=3,
    split="phi_t1",
)
ITEM = Choice(
    "item",
    new_column="new_target",
    count_column="items",
    arrival_law=4,
    mechanisms=("popularity", "social_influence", "correlational_influence"),
    smoothing=("eps8", "eps4", "eps6"),
    popularity_law=5,
    split="phi_r1",
    value_smoothing=("eps9", "eps5", "eps7"),
)


class _Mixture(NamedTuple):
    """The components of one choice. A vote tensor is [chosen candidate or all open candidates, rows].

    P = (new + existing * (pools + shared) / (1 + all shared) + personal) / (1 + all personal)
    """

    new: Tensor
    existing: Tensor
    pools: Terms
    shared_votes: Terms
    personal_votes: Terms
    vote_value: Tensor | None = None  # The probability of the rating value after a vote for an item.

    @classmethod
    def from_votes(
        cls, new: Tensor, existing: Tensor, pools: Terms, votes: dict[Effect, Tensor]
    ) -> "_Mixture":
        shared = {effect.name: weight for effect, weight in votes.items() if not effect.is_personal}
        personal = {effect.name: weight for effect, weight in votes.items() if effect.is_personal}
        return cls(new, existing, pools, shared, personal)

    def split_by_mechanism(self) -> Terms:
        terms = self._add_votes(self.pools, self.shared_votes)
        terms = {"new": self.new} | {name: self.existing * term for name, term in terms.items()}
        return self._add_votes(terms, self.personal_votes)

    def sum(self) -> Tensor:
        """Sum each group before normalising it, which takes fewer operations than splitting by mechanism."""
        groups = {name: getattr(self, name) for name in ("pools", "shared_votes", "personal_votes")}
        sums = {name: {name: sum_terms(group)} for name, group in groups.items() if group}
        return sum_terms(self._replace(**sums).split_by_mechanism())  # type: ignore[arg-type]

    def _add_votes(self, terms: Terms, votes: Terms) -> Terms:
        total: Tensor | float = 1.0
        for name, (chosen, all_open) in votes.items():
            terms = terms | {name: chosen if self.vote_value is None else chosen * self.vote_value}
            total = total + all_open
        return {name: term / total for name, term in terms.items()} if votes else terms


def compute_log_probabilities(
    params: Params, counts: Counts, prior: Tensor, effects: Sequence[Effect]
) -> Tensor:
    """Return the log-probability of each action, [rows]."""
    if "has_flip" in counts.columns:
        return _compute_both_orientations(params, counts, prior, effects).logsumexp(0)
    return _compute_oriented(params, counts, prior, effects)


def weigh_orientations(
    params: Params, counts: Counts, prior: Tensor, effects: Sequence[Effect]
) -> list[tuple[Tensor, Counts]]:
    """Return the posterior probability [rows] and the counts of each orientation. Directed links have one."""
    if "has_flip" not in counts.columns:
        return [(prior.new_ones(len(counts)), counts)]
    weights = _compute_both_orientations(params, counts, prior, effects).softmax(0)
    return list(zip(weights, (counts, counts.flip()), strict=True))


def _compute_both_orientations(
    params: Params, counts: Counts, prior: Tensor, effects: Sequence[Effect]
) -> Tensor:
    stored, flipped = (_compute_oriented(params, rows, prior, effects) for rows in (counts, counts.flip()))
    return torch.stack([stored, flipped.where(counts["has_flip"], -torch.inf)])


def _compute_oriented(params: Params, counts: Counts, prior: Tensor, effects: Sequence[Effect]) -> Tensor:
    result = compute_type_probability(params, counts).log()
    for choice, index, rows in _split_by_choice(counts, effects):
        probability = compute_choice_probability(params, rows, choice, prior, effects)
        result = result.index_add(0, index, probability.log())
    return result


def compute_posterior(
    params: Params, counts: Counts, prior: Tensor, effects: Sequence[Effect], mechanisms: list[str]
) -> Tensor:
    """Return each mechanism's posterior probability, [rows, mechanisms]. `new` is a new target or item."""
    by_orientation = [
        weight[:, None] * _compute_oriented_posterior(params, rows, prior, effects, mechanisms)
        for weight, rows in weigh_orientations(params, counts, prior, effects)
    ]
    return sum(by_orientation[1:], by_orientation[0])


def _compute_oriented_posterior(
    params: Params, counts: Counts, prior: Tensor, effects: Sequence[Effect], mechanisms: list[str]
) -> Tensor:
    shares = prior.new_zeros(len(counts), len(mechanisms))
    for choice, index, rows in _split_by_choice(counts, effects):
        terms = compute_mechanism_terms(params, rows, choice, prior, effects)
        total = sum_terms(terms)
        if counts.attributes.get_effects(choice.name):
            by_pool = ratios.split_pool_shares(params, rows, choice.name, params[choice.smoothing[0]])
            for pool, fractions in zip(choice.mechanisms, by_pool, strict=False):
                terms |= {name: terms[pool] * fraction for name, fraction in fractions.items()}
                terms[pool] = terms[pool] * (1 - sum_terms(fractions))
        _write_shares(shares, index, mechanisms, choice, {name: term / total for name, term in terms.items()})
    return shares


def compute_expected_shares(
    params: Params, counts: Counts, effects: Sequence[Effect], mechanisms: list[str]
) -> Tensor:
    """Return each mechanism's prior probability, [rows, mechanisms]. Attribute effects stay in their pool."""
    shares = params["phi"].new_zeros(len(counts), len(mechanisms))
    for choice, index, rows in _split_by_choice(counts, effects):
        arrival = _compute_new_probability(params, rows, choice)
        weights = (torch.ones_like(arrival),) if choice is ACTOR else _weigh_pools(params, rows, choice)
        pools = _split_off_latent(
            params, choice, dict(zip(choice.mechanisms, weights, strict=True)), weights[0]
        )
        votes = weigh_votes(params, rows, choice.filter_effects(effects))
        votes = {effect: all_open.expand(2, -1) for effect, (_, all_open) in votes.items()}
        terms = _Mixture.from_votes(arrival, 1 - arrival, pools, votes).split_by_mechanism()
        _write_shares(shares, index, mechanisms, choice, terms)
    return shares


def _write_shares(shares: Tensor, index: Tensor, mechanisms: list[str], choice: Choice, terms: Terms) -> None:
    for name, term in terms.items():
        if choice is not ACTOR or name not in ("new", LATENT_MECHANISM, *ACTOR.mechanisms):
            shares[index, mechanisms.index(name)] = term


def _split_by_choice(counts: Counts, effects: Sequence[Effect]) -> Iterator[tuple[Choice, Tensor, Counts]]:
    """Yield each choice with the indices and the counts of its rows."""
    for choice in (ACTOR, TARGET, ITEM):
        index, choice_effects = choice.get_row_mask(counts).nonzero()[:, 0], choice.filter_effects(effects)
        names = choice.get_column_names(choice_effects, counts.attributes)
        names += [name for name in choice.get_latent_names().values() if name in counts.columns]
        rows = counts.select_columns(names).take(index)
        yield choice, index, unpack_votes(rows, choice_effects)


def sum_terms(terms: Terms) -> Tensor:
    first, *others = terms.values()
    return sum(others, first)


def compute_type_probability(params: Params, counts: Counts) -> Tensor:
    return torch.where(counts["is_link"], params["phi"], 1 - params["phi"])


def compute_arrival_probability(params: Params, counts: Counts, choice: Choice) -> Tensor:
    """Return the probability of a new node, given that an existing one is open."""
    node_count, ceiling = counts[choice.count_column].clamp(min=1), CEILINGS.get(choice.arrival_law, "")
    arrival = formulas.compute_power_law(get_law(params, choice.arrival_law), node_count)
    return (
        arrival * formulas.compute_saturation(node_count, params[ceiling]) if ceiling in params else arrival
    )


def compute_mechanism_terms(
    params: Params, counts: Counts, choice: Choice, prior: Tensor, effects: Sequence[Effect]
) -> Terms:
    """Return the probability of the observed choice, split by mechanism. `counts` has unpacked votes."""
    return _build_mixture(params, counts, choice, prior, effects).split_by_mechanism()


def compute_choice_probability(
    params: Params, counts: Counts, choice: Choice, prior: Tensor, effects: Sequence[Effect]
) -> Tensor:
    return _build_mixture(params, counts, choice, prior, effects).sum()


def _build_mixture(
    params: Params, counts: Counts, choice: Choice, prior: Tensor, effects: Sequence[Effect]
) -> _Mixture:
    is_new, arrival = counts[choice.new_column], _compute_new_probability(params, counts, choice)
    pools = compute_pool_terms(params, counts, choice, prior)
    votes = weigh_votes(params, counts, choice.filter_effects(effects))
    # The target of a repeated link is in no pool, so only personal votes can choose it.
    is_open = ~(is_new | counts["is_repeat"]) if choice is TARGET else ~is_new
    mixture = _Mixture.from_votes(arrival * is_new, (1 - arrival) * is_open, pools, votes)
    if choice is not ITEM:
        return mixture
    vote_value = (
        _mix_offsets(params, counts, _compute_value(params, counts, "popular", prior)) if votes else None
    )
    new_value = _mix_offsets(params, counts, prior[counts["level"]])
    return mixture._replace(new=mixture.new * new_value, vote_value=vote_value)


def _compute_new_probability(params: Params, counts: Counts, choice: Choice) -> Tensor:
    has_candidates = choice.get_candidate_counts(counts) > 0
    return torch.where(has_candidates, compute_arrival_probability(params, counts, choice), 1.0)


def compute_pool_terms(params: Params, counts: Counts, choice: Choice, prior: Tensor) -> Terms:
    """As `compute_mechanism_terms`, without votes and given that an existing node was chosen."""
    # Zero denominators are clamped before masking, since a mask does not keep NaN out of the gradients.
    smoothing = [params[name] for name in choice.smoothing]
    has_attributes = bool(counts.attributes.get_effects(choice.name))
    if choice is ACTOR:
        if has_attributes:
            return {"activity": ratios.compute_weighted_share(params, counts, choice.name, smoothing[0])}
        weight, total, size = counts["actor_weight"], counts["actions"], counts["users"].clamp(min=1)
        activity = {"activity": formulas.compute_share(weight, total, size, smoothing[0])}
        return _split_off_latent(params, choice, activity, counts.columns.get("actor_latent"))

    terms, pool_weights = [], _weigh_pools(params, counts, choice)
    for pool, pool_weight, eps in zip(POOLS, pool_weights, smoothing, strict=True):
        weight, size = counts[f"{pool}_weight"], counts[f"{pool}_size"].clamp(min=1)
        if has_attributes and pool == "popular":
            share = ratios.compute_weighted_share(params, counts, choice.name, eps)
        elif has_attributes and pool == "social" and choice is TARGET:
            share = ratios.compute_closing_share(params, counts, eps)
        else:
            share = formulas.compute_share(weight, counts[f"{pool}_total"], size, eps)
        terms.append(pool_weight * share if pool == "popular" else pool_weight * share * weight.sign())
    latent = pool_weights[0] * counts["target_latent"] if f"latent_{choice.name}" in params else None
    if choice is ITEM:
        popular = _compute_value(params, counts, "popular", prior)
        values = [popular, *(_compute_value(params, counts, pool, prior, popular) for pool in POOLS[1:])]
        values = [_mix_offsets(params, counts, value) for value in values]
        terms = [term * value for term, value in zip(terms, values, strict=True)]
        latent = None if latent is None else latent * values[0]
    return _split_off_latent(params, choice, dict(zip(choice.mechanisms, terms, strict=True)), latent)


def _split_off_latent(params: Params, choice: Choice, terms: Terms, latent: Tensor | None) -> Terms:
    """In the latent model, replace a part of the first mechanism's term by the term `latent`."""
    if (weight := params.get(f"latent_{choice.name}")) is None or latent is None:
        return terms
    first = choice.mechanisms[0]
    return terms | {first: (1 - weight) * terms[first], LATENT_MECHANISM: weight * latent}


def _mix_offsets(params: Params, counts: Counts, value: Tensor) -> Tensor:
    weight = params.get("latent_value")
    return value if weight is None else weight * counts["value_latent"] + (1 - weight) * value


def _weigh_pools(params: Params, counts: Counts, choice: Choice) -> tuple[Tensor, Tensor, Tensor]:
    social, similar = counts["social_size"], counts["similar_size"]
    law = get_law(params, choice.popularity_law)
    local = 1 - formulas.compute_power_law(law, (social + similar).clamp(min=1))
    return formulas.compute_pool_weights(local, params[choice.split], social.sign(), similar.sign())


def _compute_value(
    params: Params, counts: Counts, pool: str, prior: Tensor, base: Tensor | None = None
) -> Tensor:
    """Return the probability of the rating value in `pool`, which backs off to `base` or else to `prior`."""
    eps = params[ITEM.value_smoothing[POOLS.index(pool)]]
    matches, raters = counts[f"{pool}_agree"], counts[f"{pool}_weight"]
    base = prior[counts["level"]] if base is None else base
    return formulas.compute_value_probability(matches, raters, len(prior), eps, base)
