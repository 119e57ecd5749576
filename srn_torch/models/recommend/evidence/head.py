"""The learned scorer of an evidence ranker, and its listwise training."""

import re
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from srn_torch.callback import Callback
from srn_torch.checkpoint.schema import State, read_array, read_tensor, read_value, require_state, to_tensor
from srn_torch.nn.evidence import EvidenceHead
from srn_torch.training.head import train_head

BATCH_SIZE, EPOCHS, MAX_STEPS, LEARNING_RATE = 64, 14, 2400, 0.02
# A list is cut to this many candidates: its positives, those with the best prior scores, and a random sample.
SAMPLED_WIDTH, HARD_NEGATIVES = 64, 32
WEIGHT_DECAY, MAX_WEIGHT_DECAY = 300, 10.0  # The decay is divided by the number of lists, as a prior's is.
PRIOR_STD = 0.1  # Of a linear weight, in log odds per standard deviation of its feature.
MIN_FEATURE_STD = 0.05  # Limits the amplification of a nearly constant feature.
ITEM_TIME_FEATURES = re.compile("(first|mean|last)_age|popularity_(short|medium|long)")
# These keep their prior weight and skip the hidden layer, so cold items stay in the content head's order.
FIXED_FEATURES = ("content_cold_score", "content_count_")
FALLBACK_FEATURES = (
    "popularity",
    "popularity_short",
    "popularity_medium",
    "popularity_long",
    "friends_count",
)


class TrainingLists(NamedTuple):
    """Padded candidate lists, each with at least one held-out positive."""

    features: np.ndarray  # [lists, candidates, features]
    mask: np.ndarray  # [lists, candidates]: false for padding.
    targets: np.ndarray  # [lists, candidates]: the weight of a held-out positive, or 0.
    items: np.ndarray | None = None  # [lists, candidates]

    def select_cells(self, is_kept: np.ndarray) -> "TrainingLists":
        """Turn the candidates outside the mask `is_kept` into padding."""
        return self._replace(mask=self.mask & is_kept, targets=self.targets * is_kept)


class RankingHead(nn.Module):
    """Maps raw [pairs, feature_names] features to log odds.

    Attributes:
        bounds: The [2, features] range of the training lists, to which inputs are clipped.
        fallback: The weights of this score and of the `FALLBACK_FEATURES` in the ranker's final score, as
            one row for users with data and one for cold-start users. None uses this score alone.
    """

    def __init__(
        self, feature_names: list[str], mlp: EvidenceHead, fallback: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.feature_names, self.mlp, self.fallback = feature_names, mlp, fallback
        self.bounds = nn.Buffer(
            torch.tensor([[-torch.inf], [torch.inf]], device="cpu").float().repeat(1, len(feature_names))
        )

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.bounds.device)
        inputs = self.mlp.standardise(features.clamp(*self.bounds))
        scores = self.mlp(inputs)
        if "first_age" in self.feature_names:
            # For an item newer than all in training, time features are extrapolated and may only add.
            column = self.feature_names.index("first_age")
            is_new = features[:, column] < self.bounds[0, column]
            is_timeless = inputs.new_tensor(
                [not ITEM_TIME_FEATURES.search(name) for name in self.feature_names]
            )
            scores[is_new] = scores[is_new].maximum(self.mlp(inputs[is_new] * is_timeless))
        return scores

    def to_state(self) -> State:
        return {
            "feature_names": self.feature_names,
            "weights": self.mlp.to_state(),
            "bounds": self.bounds.cpu(),
            "fallback": to_tensor(self.fallback),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        names = read_value(state, "feature_names", list)
        require_state(all(isinstance(name, str) for name in names), "'feature_names' are not strings")
        for key, weight in state["weights"].items():
            read_tensor(state["weights"], key, (len(names), None) if key == "inner" else weight.shape)
        shape = 2, 1 + len(FALLBACK_FEATURES)
        fallback = None if state["fallback"] is None else read_array(state, "fallback", np.float32, shape)
        head = cls(names, EvidenceHead.from_state(state["weights"]).float(), fallback)
        head.bounds.copy_(read_tensor(state, "bounds", (2, len(names)), finite=False))
        require_state((head.bounds[0] <= head.bounds[1]).all(), "'bounds' is not a range")
        return head


def fit_ranking_head(
    lists: TrainingLists,
    feature_names: list[str],
    prior_weights: np.ndarray,
    *,
    hidden_size: int,
    steps: int | None,
    seed: int,
    device: torch.device,
    callback: Callback,
) -> RankingHead:
    """Minimise the softmax cross-entropy of `lists`, with the linear term centred on `prior_weights`.

    With `steps=None`, the steps grow with the number of lists.
    """
    generator, list_count = torch.Generator().manual_seed(seed), len(lists.targets)
    mlp = EvidenceHead(len(feature_names), hidden_size, generator).float()
    stride = 1 + list_count // 500
    sample = torch.from_numpy(lists.features[::stride][lists.mask[::stride]])
    std = sample.std(0, correction=0)
    is_learnt = torch.tensor([not name.startswith(FIXED_FEATURES) for name in feature_names], device="cpu")
    with torch.no_grad():
        mlp.centre.copy_(sample.mean(0))
        mlp.scale.copy_(std.clamp_min(MIN_FEATURE_STD))
        mlp.linear.copy_(torch.from_numpy(prior_weights) * mlp.scale)
        # A feature that is constant in training, such as friends without links, keeps its prior weight.
        mlp.inner[(std == 0) | ~is_learnt] = 0
    sampled = _sample_negatives(lists, prior_weights, np.random.default_rng(seed))
    features, logit_offsets, targets = (torch.from_numpy(array).to(device) for array in sampled)
    head = RankingHead(feature_names, mlp).to(device)
    bounds = torch.stack(features[logit_offsets >= 0].aminmax(dim=0))
    is_learnt, prior = is_learnt.to(device), mlp.linear.detach().clone()
    head.bounds.copy_(bounds.where((bounds[0] < bounds[1]) & is_learnt, head.bounds))
    features.sub_(mlp.centre).div_(mlp.scale)
    # A zero input has zero gradient, so the fixed features enter through the offsets instead.
    logit_offsets += features[..., ~is_learnt] @ prior[~is_learnt]
    features[..., ~is_learnt] = 0
    targets /= targets.sum(1).mean()
    if steps is None:
        steps = min(30 + EPOCHS * list_count // BATCH_SIZE, MAX_STEPS)
    shape = steps, min(BATCH_SIZE, list_count)
    batches = torch.randint(list_count, shape, generator=generator, device="cpu").to(device)

    def compute_loss(step: int) -> Tensor:
        rows = batches[step]
        logits = mlp(features.index_select(0, rows).flatten(0, 1)).view(len(rows), -1) + logit_offsets[rows]
        cross_entropy = -(logits.log_softmax(1) * targets[rows]).sum() / len(rows)
        return cross_entropy + (mlp.linear - prior).square().sum() / (2 * PRIOR_STD**2 * list_count)

    train_head(
        mlp,
        compute_loss,
        steps=steps,
        learning_rate=LEARNING_RATE,
        weight_decay=min(WEIGHT_DECAY / list_count, MAX_WEIGHT_DECAY),
        decay_parameters=(mlp.inner, mlp.outer),
        callback=callback,
    )
    return head


def _sample_negatives(
    lists: TrainingLists, prior_weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, logit offsets and targets of a sampled softmax over `lists`.

    A random negative's offset is minus the log of its sampling rate, so the partition sum stays unbiased.
    """
    ranks = np.where(lists.mask, -(lists.features @ prior_weights), np.inf).argsort(1).argsort(1)
    is_random = lists.mask & (lists.targets == 0) & (ranks >= HARD_NEGATIVES)
    priorities = np.select([lists.targets > 0, is_random, lists.mask], [-2, rng.random(ranks.shape), -1], 2)
    cells = np.arange(len(ranks))[:, None], priorities.argsort(1, kind="stable")[:, :SAMPLED_WIDTH]
    log_rates = np.log(is_random[cells].sum(1).clip(1) / is_random.sum(1).clip(1))[:, None]
    offsets = np.where(lists.mask[cells], -log_rates * is_random[cells], -1e4).astype(np.float32)
    return lists.features[cells], offsets, lists.targets[cells]
