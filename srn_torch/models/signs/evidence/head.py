"""Train the static head: prior weights without labels, a linear model with few, and an MLP with many."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from srn_torch.callback import Callback
from srn_torch.data.network import Network
from srn_torch.features.signs.columns import ColumnData
from srn_torch.features.signs.links import Features, SignedGraph
from srn_torch.features.signs.selection import fit_column_encoder
from srn_torch.models.signs.attribution import get_column_part
from srn_torch.models.signs.calibration import fit_logistic
from srn_torch.models.signs.evidence.scorer import EvidenceScorer, iter_features, stack_features
from srn_torch.models.signs.factors import FactorTrainer
from srn_torch.nn.evidence import EvidenceHead
from srn_torch.training.head import train_head

# Prior log odds per standard deviation of the label-free features, from scripts/choose_cue_weights.py.
CUE_WEIGHTS = {
    "reverse": 0.63,
    "source_neighbours": -0.34,
    "target_in_mutual_share": 0.13,
    "target_out_mutual_share": 0.19,
    "rating_overlap_share": 0.37,
    "rating_agreement": 1.28,
}
# Prior log odds per unit of the features that come from labels: signs repeat around a user and a pair.
_LABEL_WEIGHTS = {
    "source_out_negative_share": -3.0,
    "target_in_negative_share": -3.0,
    "reverse_negative": -3.0,
}
_PRIOR_STD, _CUE_PRIOR_STD = 0.1, 0.3  # Wider for cues, whose effect varies between networks.
_COLUMN_PRIOR_STD = 1.0  # The features of the user's columns have passed a significance test.
MIN_STD = 0.05  # Keeps standardisation from amplifying a nearly constant feature.
MIN_MLP_LABELS = 500  # With fewer, the hidden layer is not trained.
_MAX_LABELS, _MAX_LINEAR_LABELS, _SAMPLE_SIZE = 400_000, 10_000, 20_000
_BATCH_SIZE, _EPOCHS, _MAX_STEPS, _LEARNING_RATE = 512, 20, 2500, 0.01
_WEIGHT_DECAY, _MAX_WEIGHT_DECAY = 15_000, 7.5  # The first is divided by the number of labels.


def fit_local_scorer(
    network: Network, graph: SignedGraph, data: ColumnData, trainer: FactorTrainer
) -> EvidenceScorer:
    """Fit the scorer with a `factor_weight` of 0. The head trains only if both signs occur."""
    links, rng = network.coded_links, np.random.default_rng(trainer.seed)
    is_usable = (links.sign != 0) & (links.sign.min(initial=0) < 0 < links.sign.max(initial=0))
    if network.undirected:  # One sample per tie, in a direction that is independent of the code order.
        is_usable &= (links.source < links.target) == ((links.source + links.target) % 2 == 0)
    train = rng.permutation(np.flatnonzero(is_usable))[:_MAX_LABELS]
    sample = rng.choice(len(links), min(len(links), _SAMPLE_SIZE), replace=False)
    rows = np.union1d(train, sample)
    encoder = fit_column_encoder(data.select(links.take(train)), links.sign[train], network.undirected)
    selected = links.take(rows)
    batches = iter_features(
        graph, data.ratings, selected.source, selected.target, encoder.transform(data.select(selected))
    )
    names, table = _build_table(batches, len(rows), trainer.callback)
    head = _create_prior_head(names, table[np.searchsorted(rows, sample)], trainer)
    table = table.sub_(head.centre).div_(head.scale).to(trainer.device)
    head.to(trainer.device)
    if len(train):
        _train(head, names, table, links.sign[rows], np.searchsorted(rows, train), trainer)
    return EvidenceScorer(graph, data.ratings, encoder, names, head, factor_weight=0.0)


def _build_table(batches: Iterable[Features], row_count: int, callback: Callback) -> tuple[list[str], Tensor]:
    done = 0
    for features in batches:
        batch = stack_features(features, names := list(features))
        if not done:
            table = batch.new_empty(row_count, len(names))
        table[done : done + len(batch)] = batch
        callback.progress(done := done + len(batch), row_count)
    return names, table


@torch.no_grad()
def _create_prior_head(names: list[str], sample: Tensor, trainer: FactorTrainer) -> EvidenceHead:
    """Create the untrained head, standardised by the features `sample` [links, names]."""
    generator = torch.Generator().manual_seed(trainer.seed)
    head = EvidenceHead(len(names), trainer.settings.evidence_hidden, generator)
    if len(sample):
        head.centre.copy_(sample.mean(0))
        head.scale.copy_(sample.std(0, correction=0).clamp_min(MIN_STD))
    for index, name in enumerate(names):
        head.linear[index] = CUE_WEIGHTS.get(name, 0.0) + _LABEL_WEIGHTS.get(name, 0.0) * head.scale[index]
    return head


def _train(
    head: EvidenceHead,
    names: list[str],
    table: Tensor,
    sign: np.ndarray,
    rows: np.ndarray,
    trainer: FactorTrainer,
) -> None:
    """Fit the linear weights under their prior, freeze them, and fit the hidden layer to the residual.

    `table` [links, names] is standardised, `sign` is [links], and the training `rows` are shuffled.
    """
    linear_rows, prior_mean = rows[:_MAX_LINEAR_LABELS], head.linear.detach().cpu().numpy()
    prior_std = [
        _COLUMN_PRIOR_STD if get_column_part(name) else _CUE_PRIOR_STD if name in CUE_WEIGHTS else _PRIOR_STD
        for name in names
    ]
    weights, intercept = fit_logistic(
        table[linear_rows].cpu().numpy(), sign[linear_rows], prior_mean, prior_std
    )
    head.linear.requires_grad_(False).copy_(torch.from_numpy(weights))
    head.intercept.detach().fill_(intercept)
    steps = trainer.settings.evidence_steps
    if steps is None:
        steps = min(_EPOCHS * len(rows) // _BATCH_SIZE, _MAX_STEPS) if len(rows) >= MIN_MLP_LABELS else 0
    if not steps:
        return
    labels, rng = table.new_tensor(sign > 0), np.random.default_rng(trainer.seed)
    batches = torch.from_numpy(rows[rng.integers(len(rows), size=(steps, _BATCH_SIZE))]).to(table.device)

    def compute_loss(step: int) -> Tensor:
        return binary_cross_entropy_with_logits(
            head(table.index_select(0, batches[step])), labels[batches[step]]
        )

    train_head(
        head,
        compute_loss,
        steps=steps,
        learning_rate=_LEARNING_RATE,
        weight_decay=min(_WEIGHT_DECAY / len(rows), _MAX_WEIGHT_DECAY),
        decay_parameters=(head.inner, head.outer),
        callback=trainer.callback,
    )
