import numpy as np
import pytest
import torch
from torch import nn

import srn_torch as srn
from srn_torch import bri
from srn_torch.nn.losses import softabs
from srn_torch.training.build import build_module

USERS, ITEMS = 6, 9


def build_all_pairs(rows, columns):
    return bri.Pairs(*np.divmod(np.arange(rows * columns), columns), (rows, columns))


def randomise_weights(module):
    generator = torch.Generator().manual_seed(0)
    for weight in module.double().parameters():
        weight.data.normal_(generator=generator)
    return module


def compute_reference_mixing(table):
    return table.T @ table / table.square().sum()


@pytest.mark.parametrize("name", ["bri", "bri_balance", "bri_status", "balance", "status", "fip"])
def test_scores_follow_the_formulas(name):
    settings = bri.BRISettings(
        name, dimensions=4, p=0.3, q=0.6, q3=0.25, rating_offsets=True, tie_offsets=True
    )
    module = randomise_weights(build_module(settings, USERS, ITEMS))
    phi, psi, eye = module.user_factors, module.item_factors, torch.eye(4).double()
    p = 1 if name == "fip" else 0.3
    q1, q2, q3 = {"bri": (0.6, 0.4, 0), "fip": (1, 0, 0), "balance": (0, 0, 1), "status": (0, 0, 1)}.get(
        name, (0.45, 0.3, 0.25)
    )
    head = 0
    if "balance" in name:
        head = module.head.beta @ module.head.beta.T
    if "status" in name:
        head = (phi[:, None] - phi[None]) @ module.head.theta
    rating = phi @ (p * eye + (1 - p) * compute_reference_mixing(phi)) @ psi.T
    tie = phi @ (q1 * eye + q2 * compute_reference_mixing(psi)) @ phi.T + q3 * head
    rating, tie = (
        table + offsets.overall + offsets.rows[:, None] + offsets.columns
        for table, offsets in ((rating, module.rating_offsets), (tie, module.tie_offsets))
    )
    links = build_all_pairs(USERS, USERS)
    torch.testing.assert_close(module.rate(build_all_pairs(USERS, ITEMS)), rating.flatten())
    torch.testing.assert_close(module.tie(links), tie.flatten())
    parts = module.compute_tie_terms(links.rows.numpy(), links.columns.numpy())
    torch.testing.assert_close(sum(parts.values()), tie.flatten())


def test_without_items_agreement_drops_out_and_the_other_weights_are_rescaled():
    module = bri.BRI(USERS, 0, 4, q=0.5, q3=0.5, head=bri.StatusHead(4))
    assert module.tie_weights == pytest.approx((1 / 3, 0, 2 / 3))
    assert bri.BRI(USERS, 0, 4, q=0.0).tie_weights == (1, 0, 0)


@pytest.mark.parametrize("fixed", [False, True])
def test_gradients_flow_through_the_mixing_unless_it_is_fixed(fixed):
    module = bri.BRI(USERS, ITEMS, 4, fixed_mixing=fixed)
    module.tie(build_all_pairs(USERS, USERS)).sum().backward()
    assert (module.item_factors.grad is None) == fixed


@pytest.mark.parametrize("offsets", [False, True])
def test_the_likes_loss_equals_the_sum_over_all_pairs(offsets):
    module = randomise_weights(bri.BRI(USERS, ITEMS, 4, rating_offsets=offsets))
    liked = torch.arange(USERS * ITEMS) % 4 == 0
    scores = module.rate(build_all_pairs(USERS, ITEMS))
    expected = (1 - scores[liked]).square().sum() + 0.1 * scores[~liked].square().sum()
    fused = bri.likes_loss(scores[liked], 1.0, 0.1) + 0.1 * bri.all_pairs_loss(module)
    torch.testing.assert_close(fused, expected)
    weights = list(module.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(x, weights, retain_graph=True) for x in (fused, expected))
    )


def test_softabs_is_close_to_abs_and_does_not_overflow():
    x = torch.tensor([-1e6, -0.5, 0.0, 0.5, 1e6], requires_grad=True)
    torch.testing.assert_close(softabs(x), x.abs(), atol=0.007, rtol=1e-6)
    assert torch.autograd.grad(softabs(x).sum(), x)[0].tolist() == pytest.approx([-1, -1, 0, 1, 1])


def test_the_weighted_norm_passes_gradcheck():
    table, weights = torch.randn(5, 3).double().requires_grad_(), torch.rand(5).double()
    assert torch.autograd.gradcheck(lambda x: bri.squared_norm(x, weights), [table])


@pytest.mark.parametrize(("scaling", "encoded"), [("range", [-1, 0, 0.5, 1]), ("paper", [-1, -1, 0, 1])])
def test_scales(scaling, encoded):
    ratings = np.array([1.0, 3, 4, 5])
    scale = bri.RatingScale.from_values(ratings, scaling)
    assert scale.encode(ratings).tolist() == encoded
    assert scale.decode(np.array([*encoded[1:], 9])).tolist() == [3, 4, 5, 5]


@pytest.mark.parametrize("ratings", [[0.2, 1.0], [2.0, 10.0]])
def test_the_papers_scaling_refuses_other_scales(ratings):
    with pytest.raises(srn.UserError, match="from 1 to 5"):
        bri.RatingScale.from_values(np.array(ratings), "paper")


class Reputation(nn.Module):
    part = "reputation"

    def __init__(self, users):
        super().__init__()
        self.reputation = nn.Parameter(torch.zeros(users))

    def forward(self, user_factors, pairs):
        return self.reputation[pairs.columns]


def build_reputation_module(network):
    users, generator = len(network.users), torch.Generator().manual_seed(0)
    return bri.BRI(users, len(network.items), 8, p=1.0, head=Reputation(users), generator=generator)


def test_a_new_head_trains_in_a_plain_loop():
    split = srn.data.split_links(srn.synthetic_network(), srn.data.SplitSettings(), seed=0)
    links, ratings, module = (
        split.train.coded_links,
        split.train.coded_ratings,
        build_reputation_module(split.train),
    )
    square = (module.shape[0], module.shape[0])
    rated, linked = (
        bri.Pairs(ratings.user, ratings.item, module.shape),
        bri.Pairs(links.source, links.target, square),
    )
    stars = torch.tensor(bri.RatingScale.from_values(ratings.value).encode(ratings.value)).float()
    optimiser = torch.optim.Adam(module.parameters(), lr=0.05)
    for _ in range(80):
        optimiser.zero_grad()
        loss = bri.squared_loss(module.rate(rated), stars) + sum(map(bri.squared_norm, module.parameters()))
        (loss + bri.squared_loss(module.tie(linked), torch.tensor(links.sign))).backward()
        optimiser.step()
    scores = module.tie(bri.Pairs(split.test.source, split.test.target, square))
    assert srn.metrics.auc(split.test.sign, scores.detach().numpy()) > 0.8
    assert module.head.reputation.abs().mean() > 0.1


@pytest.mark.parametrize("task", ["signs", "ratings", "ranking"])
def test_a_custom_module_is_fitted_saved_and_loaded(task, small_network, tmp_path):
    module, path = build_reputation_module(small_network), tmp_path / "model.pt"
    model = srn.fit(small_network, task, model=module, steps=10)
    assert module.head.reputation.any()
    model.save(path)
    loaded = srn.load(path, model=build_reputation_module(small_network))
    assert loaded.recommend().equals(model.recommend())
    if task == "signs":
        assert loaded.explain(small_network.links)["reputation"].any()
    with pytest.raises(srn.UserError, match="custom module"):
        srn.load(path)
    with pytest.raises(srn.UserError, match="does not fit the checkpoint"):
        srn.load(path, model=bri.BRI(2, 2))
    with pytest.raises(srn.UserError, match="does not fit this network"):
        srn.fit(small_network, task, model=bri.BRI(2, 2))
