from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from srn_torch import Callback, GrowthModel, UserError, load, read_network
from srn_torch.data import DataSettings, load_network
from srn_torch.growth import EXTENDED, GrowthSettings, fit_growth, replay, study_growth
from srn_torch.growth.fitting.fitter import Fitter
from srn_torch.growth.fitting.maximize import reinitialize_decayed_effects
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.settings import VARIANTS
from tests.growth.support import PARAMETERS, VOTES, random_network

PRIOR = dict.fromkeys([1, 2, 3], 1 / 3)


@cache
def fit_planted(name="full"):
    votes = (
        {key: VOTES[key] for effect in EXTENDED for key in effect.parameters} if name == "extended" else {}
    )
    truth = GrowthModel.from_parameters(PARAMETERS | votes, PRIOR)
    network = truth.sample(15_000, seed=0)
    return truth, network, study_growth(network, GrowthSettings(name), test=0.2)


@pytest.mark.parametrize("name", ["full", "extended"])
def test_planted_parameters_are_recovered(name):
    truth, _, study = fit_planted(name)
    summary = study.model.summary().assign(truth=pd.Series(truth.values())).dropna()
    assert study.model.verdict.converged
    assert len(summary) > len(truth.table) / 2
    assert summary["truth"].between(summary["low"], summary["high"]).mean() > 0.8
    assert summary.loc["phi", "standard_error"] == pytest.approx((0.45 * 0.55 / 12_000) ** 0.5, rel=0.01)
    assert study.model.verdict.log_likelihood >= truth.log_prob(study.train).sum().item() - 3

    assert "regular_actor_strength" not in summary.index  # None of its votes counts at age 1.

    curves = study.model.curves()
    law = curves[curves["law"] == "power_4"]
    true_curve = PARAMETERS["a4"] * (law["x"] - PARAMETERS["b4"]) ** PARAMETERS["c4"]
    assert true_curve.between(law["low"], law["high"]).mean() > 0.7
    assert curves["law"].nunique() == 5 + len(truth.effects)


def test_eps9_interval_includes_prior_shift():
    truth = GrowthModel.from_parameters(PARAMETERS, {1: 0.05, 2: 0.15, 3: 0.8})
    model = fit_growth(truth.sample(15_000, seed=0))
    inflated = model.summary().loc["eps9"]
    model.information = replace(model.information, prior_shift=0.0)
    assert model.summary().loc["eps9", "high"] < PARAMETERS["eps9"] < inflated["high"]


def test_variants_are_pinned_and_compared():
    _, _, study = fit_planted()
    table = study.comparison
    assert table.index.tolist() == list(VARIANTS)
    assert table["parameters"].tolist() == [28, 23, 23, 23, 14]
    assert table["aic"].idxmin() == table["bic"].idxmin() == "full"
    held_out = study.models["cross"].log_prob(study.test).mean().item()
    assert table.loc["cross", "test_log_likelihood_per_action"] == pytest.approx(held_out)
    assert [study.models["cross"].values()[name] for name in ("phi_t1", "phi_r1")] == [0, 1]
    assert study.tie_spread is None
    frequencies = np.bincount(study.train.level[~study.train.is_link])
    np.testing.assert_allclose(study.model.rating_prior, (frequencies + 1) / (frequencies.sum() + 3))


@pytest.mark.parametrize("seed", range(3))
def test_nested_model_never_has_higher_likelihood(seed):
    study = study_growth(
        random_network(seed, 300), GrowthSettings("extended", keep_repeats=False, max_steps=2 + 10 * seed)
    )
    fits = study.comparison["log_likelihood"]
    assert fits["extended"] >= fits["full"] - 1e-8
    assert fits["full"] >= fits[list(VARIANTS)].max() - 1e-8


def test_static_pins_the_exponents():
    summary = fit_growth(random_network(0), GrowthSettings(static=True, max_steps=3)).summary()
    assert summary.loc[["c3", "c5"], ["estimate", "note"]].to_numpy().tolist() == [[0, "pinned"]] * 2


def test_unidentified_parameters_have_no_standard_error():
    _, network, _ = fit_planted()
    study = study_growth(read_network(network.links))
    summary = study.model.summary()
    inactive = ["eps2", "phi_r1", *(f"eps{j}" for j in range(4, 10)), "a4", "b4", "c4", "a5", "b5", "c5"]
    assert summary.loc[inactive, "note"].str.contains("no effect").all()
    assert summary.loc["phi", ["estimate", "note"]].tolist() == [1, "at its upper bound"]
    assert summary["standard_error"].isna().equals(summary["note"] != "")
    assert study.comparison.loc[["cross", "similarity_only", "baseline"], "aic"].nunique() == 1


@pytest.mark.parametrize("name", ["full", "extended"])
def test_the_smallest_logs_fit(name):
    link = pd.DataFrame({"source": ["a"], "target": ["b"], "time": [1]})
    equal = pd.DataFrame({"user": ["a", "b", "b"], "item": ["x", "x", "y"], "rating": 4, "time": [1, 2, 3]})
    likes = random_network(0, values=[1])
    for network in (read_network(link), read_network(ratings=equal), likes):
        model = fit_growth(network, GrowthSettings(name))
        assert model.log_prob(network).isfinite().all()
        assert model.summary()["estimate"].notna().all()
        assert list(model.curves()) == ["law", "meaning", "x", "estimate", "low", "high"]
        assert len(build_action_log(model.sample(50))) == 50


def make_degenerate_network(shape, size):
    steps = np.arange(size)
    source, target = {
        "star": (steps + 1, steps * 0),
        "fan": (steps * 0, steps + 1),
        "chain": (steps, steps + 1),
    }[shape]
    links = pd.DataFrame({"source": source, "target": target, "time": steps // 3})
    return read_network(links, pd.DataFrame({"user": [1], "item": ["x"], "time": [steps[-1] // 3]}))


@pytest.mark.parametrize("name", ["full", "extended"])
@pytest.mark.parametrize(("shape", "size"), [("star", 59), ("fan", 5), ("chain", 26)])
def test_stars_and_chains_fit(shape, size, name):
    study = study_growth(make_degenerate_network(shape, size), GrowthSettings(name), test=0.1)
    for model in (study.model, study.refit()):
        assert np.isfinite(model.verdict.log_likelihood)
        assert model.summary()["note"].str.contains("not identified").any()


def test_sample_from_scratch_uses_arrival_laws_of_whole_log():
    steep = {"a1": 0.9 * 300**8, "b1": -299, "c1": -8, "a2": 0.9 * 300**8, "b2": -299, "c2": -8}
    network = GrowthModel.from_parameters(PARAMETERS | steep, PRIOR).sample(4000, seed=0)
    model = GrowthModel.from_state(fit_growth(network, start=3700).to_state())
    early = build_action_log(network).head(500)
    assert len(model.sample(500).users) == pytest.approx(len(early.users), rel=0.2)


def test_refit_equals_fit_to_whole_log():
    _, network, study = fit_planted()
    refitted, fresh_fit = study.refit(), fit_growth(network)
    assert refitted.verdict.log_likelihood == pytest.approx(fresh_fit.verdict.log_likelihood, abs=0.1)
    assert refitted.verdict.actions == 15_000


def test_unconverged_fit_logs_warning(caplog):
    assert not fit_growth(random_network(0), GrowthSettings(max_steps=1)).verdict.converged
    assert "has not converged" in caplog.text
    assert "Raise max_steps" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"name": "bri"}, "social_only"), ({"max_steps": -1}, "max_steps"), ({"tolerance": np.nan}, "positive")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        fit_growth(random_network(0), GrowthSettings(**settings))


def test_callback_receives_losses_and_final_estimates():
    last = {}

    class Recorder(Callback):
        def scalars(self, step, values):
            assert np.isfinite(values["loss/total"])
            last.update(values)

    model = fit_growth(random_network(0), callback=Recorder())
    assert {name: last[f"parameters/{name}"] for name in PARAMETERS} == pytest.approx(model.values())
    assert {"loss/actor", "loss/target", "loss/item"} <= set(last)
    # The loss omits one constant: the prior probability of new items' rating values.
    assert last["loss/total"] == pytest.approx(-model.verdict.log_likelihood / model.verdict.actions, 0.02)


def test_errors_include_variance_over_tie_orders():
    log = build_action_log(fit_planted()[1]).head(3000)
    study = study_growth(replace(log, time=log.time // 90).to_network())
    spread = study.tie_spread
    assert spread.loc["phi", "std"] < 1e-3 < spread.loc["eps0", "std"]
    assert pd.Series(study.model.values()).between(spread["low"], spread["high"]).all()

    single_order = fit_growth(study.train).summary().loc["eps0", "standard_error"]
    inflated = np.hypot(single_order, spread.loc["eps0", "std"])
    assert study.model.summary().loc["eps0", "standard_error"] == pytest.approx(inflated, rel=0.05)

    sparse_ties = replace(log.head(300), time=np.arange(300.0) * 0.75 // 1)
    assert (sparse_ties.tied_fraction, sparse_ties.mean_tie_count) == (0.5, 0.5)
    assert study_growth(sparse_ties.to_network(), GrowthSettings(max_steps=1)).tie_spread is None


def test_block_derivatives_match_model_autograd():
    log = build_action_log(random_network(0))
    model = GrowthModel.from_parameters(
        fit_planted("extended")[0].values(), dict(zip(log.levels, PRIOR.values(), strict=True))
    )
    counts, names = replay(log, EXTENDED), list(model.table)
    point = model.get_coordinates()
    (gradient,) = torch.autograd.grad(model(counts).sum(), model.coordinates, create_graph=True)
    fitter = Fitter(log, counts, GrowthSettings("extended"), EXTENDED)
    fitter.prior.copy_(model.rating_prior)
    for block in fitter.get_blocks("extended"):
        rows = [names.index(name) for name in block.parameters]
        np.testing.assert_allclose(
            block.compute_derivatives(point, block.parameters)[1], gradient[rows].detach(), atol=1e-9
        )
        (curvature,) = torch.autograd.grad(gradient[rows[-1]], model.coordinates, retain_graph=True)
        np.testing.assert_allclose(
            -block.compute_information(point, block.parameters)[1][-1], curvature[rows], atol=1e-9
        )


def test_no_tensor_is_made_on_the_default_device():
    network = random_network(0)
    with torch.device("meta"):
        study = study_growth(network, GrowthSettings("extended", max_steps=3), test=0.2)
        results = (
            study.attribution(),
            study.model.summary(),
            study.model.curves(),
            study.model.sample(9).links,
        )
        assert study.model.log_prob(network).is_cpu
    assert all(len(result) for result in results)


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(tmp_path):
    _, _, study = fit_planted("extended")
    model = fit_growth(study.train, GrowthSettings("extended"), device=torch.device("cuda"))
    assert model.verdict.log_likelihood == pytest.approx(study.model.verdict.log_likelihood, abs=0.1)
    model.save(tmp_path / "model.pt")
    on_cpu, on_gpu = load(tmp_path / "model.pt"), model.log_prob(study.test)
    assert on_gpu.is_cuda
    torch.testing.assert_close(on_gpu.cpu(), on_cpu.log_prob(study.test))
    pd.testing.assert_frame_equal(model.summary(), on_cpu.summary())
    pd.testing.assert_frame_equal(model.attribution(study.test), on_cpu.attribution(study.test))


def test_epinions_ranks_the_variants_as_the_paper_does(data_dir):
    study = study_growth(load_network(DataSettings(name="epinions-growth")), tie_orders=False)
    fits = study.comparison["log_likelihood"].sort_values(ascending=False)
    assert fits.index.tolist() == ["full", "social_only", "cross", "similarity_only", "baseline"]
    assert study.comparison["converged"].all()


def test_decayed_effect_is_reinitialized():
    truth, _, _ = fit_planted("extended")
    decayed = GrowthModel.from_parameters(
        truth.values() | {"friends_item_scale": 0.002, "friends_item_decay": -9.5}, PRIOR
    )
    assert reinitialize_decayed_effects(truth.get_coordinates(), EXTENDED) == {}
    assert tuple(reinitialize_decayed_effects(decayed.get_coordinates(), EXTENDED)) == EXTENDED[-1].parameters


def test_held_out_likelihood_excludes_unseen_action_type(caplog):
    links = random_network(0).links.drop_duplicates(["source", "target"]).query("source != target")
    links = links.assign(time=np.arange(len(links)))
    ratings = pd.DataFrame({"user": links["source"].iloc[0], "item": ["a", "b"], "time": len(links) - 2.5})
    study = study_growth(read_network(links, ratings), test=0.2, tie_orders=False)
    of_links = study.model.log_prob(study.test)[study.test.is_link[study.test.start :]].mean().item()
    assert study.comparison.loc["full", "test_log_likelihood_per_action"] == pytest.approx(of_links)
    assert "All 2 scored ratings are in the held-out tail" in caplog.text
