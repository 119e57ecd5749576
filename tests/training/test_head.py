import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.nn.functional import binary_cross_entropy_with_logits

from srn_torch.callback import Callback
from srn_torch.training.head import train_head


def test_train_head_matches_scipy_on_logistic_regression():
    torch.manual_seed(0)
    features, head = torch.randn(200, 3), torch.nn.Linear(3, 1, bias=False)
    labels = torch.bernoulli(torch.sigmoid(features @ torch.tensor([1.0, -2.0, 0.0])))
    margins = ((2 * labels - 1)[:, None] * features).double().numpy()
    expected = minimize(lambda weights: np.logaddexp(0, -margins @ weights).mean(), np.zeros(3)).x
    train_head(
        head,
        lambda step: binary_cross_entropy_with_logits(head(features)[:, 0], labels),
        steps=200,
        learning_rate=0.2,
    )
    assert head.weight[0].tolist() == pytest.approx(expected, abs=1e-2)


def test_train_head_decays_only_decay_parameters_and_reports_total_loss():
    class Losses(Callback):
        def scalars(self, step, values):
            losses[step] = values["loss/total"]

    losses, head = {}, torch.nn.Linear(1, 1)
    weight, bias = head.weight.item(), head.bias.item()
    train_head(
        head,
        lambda step: 0 * head(torch.ones(1)).sum() + step,
        steps=30,
        learning_rate=0.1,
        weight_decay=0.5,
        decay_parameters=[head.weight],
        callback=Losses(),
    )
    assert head.weight.item() == pytest.approx(
        weight * np.prod(1 - 0.05 * (1 - np.arange(30) / 30)), rel=1e-4
    )
    assert head.bias.item() == bias
    assert losses == {0: 0, 20: 20}
