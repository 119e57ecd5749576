import numpy as np
import pytest

from scripts.results.simulated_logs import simulate_ward
from srn_torch.growth import GrowthSettings, replay
from srn_torch.growth.actions import LINK
from srn_torch.growth.fitting.fitter import Fitter
from srn_torch.growth.fitting.maximize import compute_multimodal_covariance
from srn_torch.growth.likelihood.counts import Shard
from srn_torch.growth.ordering import build_action_log
from srn_torch.metrics import Z95
from srn_torch.optim.trust_region import OptimResult
from tests.growth.support import EFFECTS, append_action, build_model, enumerate_next_actions, random_network


def test_link_probability_is_the_sum_over_both_orientations():
    log, actions, counts = enumerate_next_actions("undirected")
    model = build_model(log, "extended")
    oriented = dict(zip(map(tuple, actions.tolist()), model(counts).exp().tolist(), strict=True))
    links = [action for action in oriented if action[2] == LINK]
    for u, v, _ in (*links[::20], *links[-2:]):
        expected = oriented[u, v, LINK] + oriented.get((v, u, LINK), 0)
        assert model.log_prob(append_action(log, u, v, LINK)).exp().item() == pytest.approx(expected)


def test_scores_and_shares_do_not_depend_on_orientation():
    log = build_action_log(random_network(0, undirected=True, attributes=True))
    model, flipped = build_model(log), log.flip_links()
    np.testing.assert_allclose(model.log_prob(log).detach(), model.log_prob(flipped).detach())
    np.testing.assert_allclose(*(model.attribution(each)[model.mechanisms] for each in (log, flipped)))


def test_shard_holds_its_rows_of_both_orientations():
    log = build_action_log(random_network(0, undirected=True))
    whole, shard = replay(log), replay(log, shard=Shard(1, 2))
    assert all(shard[name].equal(whole[name][shard["actions"]]) for name in whole.columns)


def test_joint_block_has_the_models_gradient():
    log = build_action_log(random_network(0, undirected=True))
    model, counts = build_model(log, "extended"), replay(log, EFFECTS)
    model(counts).sum().backward()
    expected = dict(zip(model.table, model.coordinates.grad.tolist(), strict=True))
    blocks = Fitter(log, counts, GrowthSettings("extended"), EFFECTS).get_blocks("extended")
    (block,) = (block for block in blocks if "phi_t1" in block.table)
    _, gradient, _ = block.compute_derivatives(model.get_coordinates(), block.parameters)
    np.testing.assert_allclose(gradient, [expected[name] for name in block.parameters], atol=1e-9)


def test_starting_points_reach_both_optima_of_a_dense_network():
    log = build_action_log(simulate_ward())
    fitter = Fitter(log, replay(log), GrowthSettings("social_only", tolerance=0.1))
    block = fitter.get_blocks("social_only")[-1]
    best, *_, worst = fitter._find_local_optima(block, "social_only")
    assert best.value > worst.value + 10
    assert best.point["closing_same_role"] < 0 < worst.point["closing_same_role"]


def test_interval_covers_only_optima_that_are_nearly_as_likely():
    optima = [OptimResult({"x": x}, value, 0, True) for x, value in ((0.0, 0.0), (3.0, -1.0), (50.0, -20.0))]
    assert Z95 * compute_multimodal_covariance(optima, ["x"]).item() ** 0.5 == pytest.approx(3)
