"""The BRI loss of a network. Our copy of the paper lacks its Eq. 6, so this follows the text around it."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from srn_torch._utils.distributed import get_local_shard, get_world_size
from srn_torch.data.network import Network
from srn_torch.data.splits import sample_non_links
from srn_torch.data.targets import LikeRule, RatingScale
from srn_torch.nn import losses
from srn_torch.nn.bri import BRI
from srn_torch.nn.pairs import Pairs
from srn_torch.training.settings import BRISettings


class Batch(NamedTuple):
    """This process's shard of some pairs, with a value for each: a rating, a like's target, or a sign."""

    pairs: Pairs
    values: Tensor


class Objective:
    """`objective(module)` gives the weighted terms of the loss, whose sum training minimises.

    Args:
        network: Without repeats (see `settle`). A link with a sign of 0 is unlabelled.
        settings: The weights of the terms.
        likes: Fit graded ratings as likes and dislikes, for a ranking. Counts and likes always are.
        seed: Seeds the non-links that `fip` samples.
        device: The device of the module.
    """

    def __init__(
        self,
        network: Network,
        settings: BRISettings,
        *,
        likes: bool = False,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.settings, self.device = _fill_defaults(settings), device
        ratings, links = network.coded_ratings, network.coded_links
        self.shape = users, items = get_factor_shape(network)
        self.likes = likes or network.feedback != "graded"
        self.batches: dict[str, Batch] = {}
        self.item_prior_means: Tensor | None = None  # [items]: the prior mean of the items' first dimension.
        if len(ratings):
            if not self.likes:
                values = RatingScale.from_values(ratings.value, settings.scaling).encode(ratings.value)
            else:
                values = np.ones(1)
                if network.feedback != "likes":
                    values = LikeRule.from_values(ratings.value, network.feedback).compute_strengths(ratings)
            self._add_batch("ratings", ratings.user, ratings.item, values, items)
        if settings.spec.link_term == "existence" and len(links):
            self._add_batch("links", links.source, links.target, np.ones(1), users)
            non_links = sample_non_links(network, len(links), seed=seed)
            self._add_batch("non_links", non_links.source, non_links.target, np.zeros(1), users)
        elif settings.spec.link_term == "signs":
            for name, subset in (
                ("unlabelled", links.take(links.sign == 0)),
                ("labelled", links.take(links.sign != 0)),
            ):
                self._add_batch(name, subset.source, subset.target, subset.sign, users)
        self.has_links = len(links) > 0
        self.user_counts = self._count_codes(ratings.user, users)
        self.item_counts = self._count_codes(ratings.item, items)
        self.out_degrees, self.in_degrees = (
            self._count_codes(links.source, users),
            self._count_codes(links.target, users),
        )

    def __call__(self, module: BRI) -> dict[str, Tensor]:
        # Gradients are averaged across processes, so each shard is scaled to the full data.
        terms = {
            name: get_world_size() * weight * self._compute_data_term(name, module, batch)
            for name, batch in self.batches.items()
            if (weight := self.get_weight(name))
        }
        if self.likes and "ratings" in terms:
            terms["ratings"] = terms["ratings"] + self.get_weight("unobserved") * losses.all_pairs_loss(
                module
            )
        terms["regularisation"] = sum(  # type: ignore[assignment]
            losses.squared_norm(weight, self.get_penalty(name)) for name, weight in module.named_parameters()
        )
        if (means := self.item_prior_means) is not None:
            weighted_means = self.get_penalty("item_factors") * means
            terms["regularisation"] += weighted_means @ (means - 2 * module.item_factors[:, 0])
        return terms

    def with_settings(self, settings: BRISettings) -> Self:
        """Copy the objective with other term weights. The sorted pairs are shared."""
        objective = copy.copy(self)
        objective.settings = _fill_defaults(settings)
        return objective

    def get_weight(self, term: str) -> float:
        """The lambda of a term."""
        settings: Any = self.settings
        return {
            "ratings": settings.rating_weight,
            "unobserved": settings.rating_weight * settings.unobserved_weight,
            "unlabelled": settings.link_weight,
            "labelled": settings.label_weight,
            "links": settings.link_weight,
            "non_links": settings.link_weight * settings.non_link_weight,
        }[term]

    def get_penalty(self, name: str) -> Tensor | float:
        """The lambda of the module's parameter `name`: [rows], or one number for all of them."""
        settings: Any = self.settings
        if name == "rating_offsets.columns":
            return settings.item_offset_regularisation
        if "_offsets." in name:
            return 0.0 if name.endswith("overall") else settings.offset_regularisation
        counts = {"user_factors": self.user_counts, "item_factors": self.item_counts}.get(name)
        if counts is None or not settings.count_exponent:
            return settings.regularisation
        return settings.regularisation * counts.clamp_min(1) ** settings.count_exponent

    @torch.no_grad()
    def zero_unobserved_rows(self, module: BRI) -> None:
        """Set the factors of users and items without data to the prior. They get no gradient."""
        module.user_factors[self.user_counts + self.out_degrees + self.in_degrees == 0] = 0
        if self.shape[1]:
            module.item_factors[self.item_counts == 0] = 0

    def _compute_data_term(self, name: str, module: BRI, batch: Batch) -> Tensor:
        if name == "unlabelled":
            return losses.unlabelled_loss(module.tie(batch.pairs))
        if name != "ratings":
            return losses.squared_loss(module.tie(batch.pairs), batch.values)
        if self.likes:
            return losses.likes_loss(
                module.rate(batch.pairs), batch.values, self.settings.unobserved_weight or 0
            )
        return losses.squared_loss(module.rate(batch.pairs), batch.values)

    def _add_batch(
        self, name: str, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
    ) -> None:
        """`values` has one number for each pair, or one for all."""
        if not len(rows):
            return
        shard, is_shared = get_local_shard(len(rows)), len(values) < len(rows)
        pairs = Pairs(rows[shard], columns[shard], (self.shape[0], width), self.device)
        self.batches[name] = Batch(pairs, self._to_tensor(values if is_shared else values[shard]))

    def _count_codes(self, codes: np.ndarray, length: int) -> Tensor:
        return self._to_tensor(np.bincount(codes, minlength=length))

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        """Use the default dtype, as a new module does."""
        return torch.tensor(values, dtype=torch.get_default_dtype(), device=self.device)


def _fill_defaults(settings: BRISettings) -> BRISettings:
    """Fill the fields that are None with the base class's defaults."""
    return settings.with_defaults(**vars(BRISettings()))


def get_factor_shape(network: Network) -> tuple[int, int]:
    """The users and items of a module for this network. Without ratings there are no item factors."""
    return len(network.users), len(network.items) if len(network.coded_ratings) else 0
