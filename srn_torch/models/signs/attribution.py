"""Feature attributions of a sign model's score, grouped into the topics that reasons describe."""

import re

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from srn_torch.nn.evidence import EvidenceHead

BASELINE = "baseline"  # The score of a pair whose features all have their mean. It is never a reason.
# A feature's topic is given by the first pattern that matches the start of its name.
_TOPIC_PATTERNS = (
    (r"(?s)((link|user|item):.*):", r"\1"),  # A `ColumnFeature`.
    (r"(source|target)_(out|in)_recent", r"\1_\2_recent"),
    (r"(source|target)_activity", r"\1_activity"),
    (r"(source_|target_)?status", "status"),
    (r"(source|target)_(ratings|shared_rating)|rating_|behavioural_agreement", "ratings"),
    (r"(source|target)_common|triad|common_neighbours", "common_partners"),
    (
        r"(source|target)_(partners|neighbours|\w*(mutual|negatives_|log_degree))",
        r"\1_partners",
    ),
    (r"(source|target)_(out|in)", r"\1_\2"),
    (r"(reverse|repeat|network|staleness|prior_impression)", r"\1"),
)
_COLUMN_PARTS = {"link": "link_features", "user": "attributes", "item": "attributes"}
_SWAPS = {"source": "target", "target": "source", "reverse": "repeat", "repeat": "reverse"}
_CHUNK_SIZE = 1024  # Pairs. Their intermediate tensors fit in the CPU cache.


def get_topic(feature: str) -> str:
    """Return the topic of a feature, or of a term of the factor score."""
    matches = ((re.match(pattern, feature), topic) for pattern, topic in _TOPIC_PATTERNS)
    return next((match.expand(topic) for match, topic in matches if match), BASELINE)


def get_column_part(feature: str) -> str | None:
    """Return the column of `SignModel.explain` that a `ColumnFeature` adds to, or None for other features."""
    return _COLUMN_PARTS.get(feature.partition(":")[0]) if ":" in feature else None


def swap_direction(topic: str) -> str:
    """Return the name of `topic` for the pair with source and target swapped."""
    return re.sub(f"^({'|'.join(_SWAPS)})", lambda match: _SWAPS[match[0]], topic)


def build_membership(groups: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct `groups` and the one-hot matrix [inputs, groups]."""
    distinct = list(dict.fromkeys(groups))
    return distinct, (np.array(groups)[:, None] == np.array(distinct)).astype(float)


def sum_by_topic(names: list[str], attributions: np.ndarray) -> dict[str, np.ndarray]:
    """Sum `attributions` [pairs, names] over the features of each topic."""
    topics, membership = build_membership([get_topic(name) for name in names])
    return dict(zip(topics, (attributions @ membership).T, strict=True))


@torch.no_grad()
def compute_attributions(head: EvidenceHead, inputs: Tensor, membership: np.ndarray) -> np.ndarray:
    """Compute integrated gradients from the mean pair, summed by group: float64 [groups, pairs].

    They have a closed form for one hidden layer: each unit's change in output is divided among the
    standardised `inputs` [pairs, features] in proportion to their part in its pre-activation. `membership` is
    [features + 1, groups], and its last row is that of the baseline score.
    """
    bias, outer, linear = head.inner_bias[:, None], head.outer[:, None], head.linear[:, None]
    baseline = float(silu(head.inner_bias) @ head.outer + head.intercept)
    sums = np.repeat(baseline * membership[-1, :, None], len(inputs), axis=1)
    groups = torch.from_numpy(membership[:-1].argmax(1))
    for chunk, chunk_sums in zip(
        inputs.T.split(_CHUNK_SIZE, 1), torch.from_numpy(sums).split(_CHUNK_SIZE, 1), strict=True
    ):
        shift = head.inner.T @ chunk
        slopes = ((silu(shift + bias) - silu(bias)) / shift).nan_to_num_(0, 0, 0)
        attributions = torch.addmm(linear, head.inner, slopes * outer).mul_(chunk)
        chunk_sums.index_add_(0, groups, attributions.cpu().double())
    return sums
