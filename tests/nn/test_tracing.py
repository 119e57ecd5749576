"""`BRI` and its heads under `torch.compile`, `torch.export` and autocast."""

import pytest
import torch
from torch import nn

from srn_torch import bri
from srn_torch.training.build import build_module

EDGE_INDEX = torch.tensor([[3, 0, 3, 1, 5], [2, 5, 2, 0, 4]])
NAMES = ["bri", "bri_balance", "bri_status"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


class Scores(nn.Module):
    """Every entry point that takes an `edge_index`."""

    def __init__(self, name):
        super().__init__()
        self.module = build_module(bri.BRISettings(name, 4, rating_offsets=True, tie_offsets=True), 6, 9)
        for weight in self.parameters():
            weight.data.normal_(generator=torch.Generator().manual_seed(0))

    def forward(self, edge_index):
        module = self.module
        head = [] if module.head is None else [module.head(module.user_factors, edge_index)]
        return torch.stack([module(edge_index), module.rate(edge_index), *head])


def compute_gradients(module, scores):
    return torch.autograd.grad(scores.float().sin().sum(), list(module.parameters()))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", DEVICES)
def test_fullgraph_compile_matches_eager(name, device):
    module, edge_index = Scores(name).to(device), EDGE_INDEX.to(device)
    # On the CPU, inductor's C++ build would take most of a minute.
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    actual, expected = compiled(edge_index), module(edge_index)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        compute_gradients(module, actual), compute_gradients(module, expected), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", NAMES)
def test_exported_program_matches_eager_for_any_pair_count(name):
    module = Scores(name)
    program = torch.export.export(module, (EDGE_INDEX,), dynamic_shapes=({1: torch.export.Dim("pairs")},))
    torch.testing.assert_close(program.module()(EDGE_INDEX[:, :3]), module(EDGE_INDEX[:, :3]))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", DEVICES)
def test_autocast_is_close_to_single_precision(name, dtype, device):
    module, edge_index = Scores(name).to(device), EDGE_INDEX.to(device)
    expected, expected_loss = module(edge_index), bri.all_pairs_loss(module.module)
    with torch.autocast(device, dtype):
        actual, loss = module(edge_index), bri.all_pairs_loss(module.module)
    torch.testing.assert_close(actual.float(), expected, atol=0.05, rtol=0.02)
    torch.testing.assert_close(loss, expected_loss)
    assert all(gradient.isfinite().all() for gradient in compute_gradients(module, actual + loss))


def test_subclass_scores_are_used_for_known_codes():
    class Shifted(bri.BRI):
        def rate(self, pairs):
            return super().rate(pairs) + 100

        def tie(self, pairs):
            return super().tie(pairs) - 50

    module, (rows, columns) = Shifted(6, 9, 4), EDGE_INDEX.numpy()
    torch.testing.assert_close(module.rate_codes(rows, columns), module.rate(EDGE_INDEX))
    torch.testing.assert_close(sum(module.compute_tie_terms(rows, columns).values()), module(EDGE_INDEX))
    assert module(EDGE_INDEX).max() < -49
