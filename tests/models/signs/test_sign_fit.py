"""Every sign model on planted signs, on null signs and on edge cases."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.bri import BRI, SignSettings, StatusHead, sign_splits, try_signs
from srn_torch.data import Ratings, load_network, settle, split_links
from srn_torch.data.settings import DataSettings, SplitSettings
from srn_torch.errors import DivergedError, UserError
from srn_torch.models.signs.folds import Folds
from srn_torch.registry import MODEL_NAMES
from srn_torch.tasks.configs.signs import SignsConfig
from srn_torch.tasks.signs import run

QUICK = {"steps": 10, "dimensions": 4}


@pytest.fixture(scope="module")
def planted_network():
    return settle(srn.synthetic_network(200, seed=2))


@pytest.fixture(scope="module")
def deduplicated(small_network):
    return settle(small_network)


def evaluate_model(network, name="auto", protocol="edge", labels=None, **settings):
    split = split_links(network, SplitSettings(protocol=protocol, labels=labels), seed=0)
    return try_signs([split], SignSettings(name, **settings))


def to_undirected(network):
    once = network.links[network.coded_links.source < network.coded_links.target]
    return settle(srn.read_network(links=once, undirected=True))


@pytest.mark.parametrize(
    ("name", "min_auc"),
    [("bri_evidence", 0.8), ("bri", 0.7), ("bri_status", 0.7), ("correlation", 0.75), ("triads", 0.55)],
)
def test_models_find_the_planted_signs(planted_network, name, min_auc):
    assert evaluate_model(planted_network, name, steps=40).metrics["auc"] > min_auc


def test_default_model_works_without_labels_and_improves_with_few(planted_network, caplog):
    with caplog.at_level(logging.INFO, "srn_torch"):
        unlabelled = evaluate_model(planted_network, protocol="natural", labels=0, negative_share=0.3)
    assert "30% of the unsigned links" in caplog.text
    assert np.isnan(unlabelled.probability).all()
    assert (unlabelled.sign < 0).mean() == pytest.approx(0.3, abs=0.05)
    few_labels = evaluate_model(planted_network, protocol="natural", labels=200)
    assert 0.6 < unlabelled.metrics["auc"] < few_labels.metrics["auc"]
    assert few_labels.metrics["calibration_error"] < 0.1


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_checkpoint_round_trip_and_parts_sum_to_score(deduplicated, name, tmp_path):
    model = srn.fit(deduplicated, model=name, evidence_steps=10, **QUICK)
    pairs = [*deduplicated.links[["source", "target"]].to_numpy()[:20].tolist(), ["nobody", 3], ["no", "one"]]
    result = model.predict_signs(pairs)
    assert name == "random" or ((result["probability"] > 0.5) == (result["sign"] > 0)).all()
    model.save(tmp_path / "model.pt")
    loaded = srn.load(tmp_path / "model.pt")
    pd.testing.assert_frame_equal(loaded.predict_signs(pairs), result)
    parts = loaded.explain(pairs).drop(columns=["source", "target", "score", "known"])
    np.testing.assert_allclose(parts.sum(axis=1), result["score"], atol=1e-9)
    np.testing.assert_allclose(loaded.predict_signs(pairs[3:4])["score"], result["score"][3], atol=1e-5)
    assert loaded.predict_signs([]).empty


@pytest.mark.parametrize("protocol", ["edge", "pair", "natural"])
@pytest.mark.parametrize("directed", [True, False])
def test_test_labels_change_no_prediction(deduplicated, protocol, directed):
    network = deduplicated if directed else to_undirected(deduplicated)
    links, settings = network.coded_links, SplitSettings(protocol=protocol)
    test = split_links(network, settings, seed=0).test
    is_test = np.isin(links.source * 1000 + links.target, test.source * 1000 + test.target)
    flipped = network.with_signs(np.where(is_test, -links.sign, links.sign))
    first, second = (
        evaluate_model(each, protocol=protocol, evidence_steps=10, steps=3, dimensions=4)
        for each in (network, flipped)
    )
    np.testing.assert_array_equal(first.labels, -second.labels)
    for column in ("score", "probability", "sign"):
        np.testing.assert_array_equal(getattr(first, column), getattr(second, column))


@pytest.mark.parametrize(
    ("protocol", "directed"), [("edge", True), ("natural", True), ("edge", False), ("natural", False)]
)
def test_random_signs_are_predicted_at_chance(protocol, directed):
    network = settle(srn.synthetic_network(400, links=8000, ratings=0, seed=3))
    draws = []
    # One draw of a few hundred validation signs can exceed chance, so three are averaged.
    for signs in np.random.default_rng(0).choice([-1, 1], (3, len(network.coded_links))):
        drawn = network.with_signs(signs)
        result = evaluate_model(
            drawn if directed else to_undirected(drawn), protocol=protocol, steps=10, evidence_steps=100
        )
        draws.append(
            [result.metrics["auc"], result.model.summary["validation/auc"], result.probability.std()]
        )
    auc, validation_auc, confidence = np.mean(draws, axis=0)
    assert auc == pytest.approx(0.5, abs=0.045)
    # A label that leaked into training would show here, as false confidence.
    assert validation_auc < 0.6
    assert confidence < 0.08


@pytest.mark.parametrize("name", ["bri_evidence", "bri_status", "triads"])
def test_undirected_score_is_symmetric(deduplicated, name):
    network = to_undirected(deduplicated)
    model, links = srn.fit(network, model=name, evidence_steps=10, **QUICK), network.coded_links
    forward, backward = (
        model.predict_codes(links.source, links.target),
        model.predict_codes(links.target, links.source),
    )
    np.testing.assert_array_equal(forward.score, backward.score)


def test_fit_is_deterministic_and_preserves_global_rng(deduplicated):
    before = torch.get_rng_state()
    first, second = (evaluate_model(deduplicated, **QUICK).score for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert torch.equal(before, torch.get_rng_state())


def test_folds_partition_labels_and_are_stratified(deduplicated):
    folds = Folds.from_network(deduplicated, "natural", 0.1, seed=0)
    links = deduplicated.coded_links
    assert sorted(np.concatenate(folds.indices)) == list(range(len(links)))
    assert np.ptp([(links.sign[part] < 0).sum() for part in folds.indices]) <= 1
    assert not folds.hide_fold(folds.indices[0]).coded_links.sign[folds.indices[0]].any()
    removed = Folds.from_network(deduplicated, None, 0.1, seed=0)
    assert len(removed.hide_fold(removed.indices[0]).coded_links) == len(links) - len(removed.indices[0])


def test_undirected_tie_is_one_sample(deduplicated):
    folds = Folds.from_network(to_undirected(deduplicated), "natural", 0.1, seed=0)
    is_test = folds.validation_links
    assert len(folds.average_by_tie(is_test.sign)) == len(is_test) / 2 == folds.network.label_count
    assert set(folds.average_by_tie(is_test.sign)) == {-1, 1}
    np.testing.assert_array_equal(folds.average_by_tie(is_test.source), folds.average_by_tie(is_test.target))


def test_few_labels_are_cross_validated_and_none_are_not_scored(deduplicated):
    survey = split_links(deduplicated, SplitSettings(protocol="natural", labels=100), seed=0).train
    assert [
        len(sign_splits(each, SplitSettings(), 0))
        for each in (survey, deduplicated, deduplicated.with_signs(0))
    ] == [
        5,
        1,
        0,
    ]
    assert sum(len(split.test) for split in sign_splits(survey, SplitSettings(), 0)) == 100


@pytest.mark.parametrize("name", ["bri_evidence", "bri", "correlation"])
@pytest.mark.parametrize("sign", [1, -1])
def test_labels_of_one_class(deduplicated, name, sign):
    links = deduplicated.coded_links
    result = srn.fit(deduplicated.with_signs(sign), model=name, evidence_steps=10, **QUICK).predict_codes(
        links.target, links.source
    )
    assert (result.sign == sign).all()
    partly_labelled = deduplicated.with_signs(sign * (np.arange(len(links)) % 20 == 0))
    result = srn.fit(partly_labelled, model=name, **QUICK).predict_codes(links.source, links.target)
    assert np.isnan(result.probability).all()
    assert (result.sign < 0).mean() == pytest.approx(0.15, abs=0.07)


@pytest.mark.parametrize("name", ["bri_evidence", "bri", "bri_status", "balance", "status", "fip"])
@pytest.mark.parametrize("signs", [[0], [1], [-1], [1, -1]])
def test_one_or_two_links(name, signs):
    links = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})[: len(signs)]
    network = settle(srn.read_network(links=links)).with_signs(np.array(signs))
    result = srn.fit(network, model=name, **QUICK).predict_signs(links)
    assert np.isfinite(result["score"]).all()
    if len(signs) == 1:
        assert result["sign"].tolist() == [signs[0] or 1]


@pytest.mark.parametrize("feedback", ["counts", "likes"])
def test_counts_and_likes_are_used_as_ratings(planted_network, feedback):
    assert (
        evaluate_model(replace(planted_network, feedback=feedback), steps=20, evidence_steps=0).metrics["auc"]
        > 0.65
    )


@pytest.mark.parametrize("name", ["status", "bri_evidence"])
def test_without_labels_status_rises_with_in_degree(name):
    rng = np.random.default_rng(0)
    links = pd.DataFrame({"source": rng.integers(10, 60, 300), "target": rng.integers(0, 10, 300)})
    status = srn.fit(srn.read_network(links=links), model=name).status()
    assert status["status"][:10].mean() > status["status"][10:].mean() + 0.1


@pytest.mark.parametrize("seed", range(3))
def test_links_point_to_higher_status_with_ratings_and_no_labels(deduplicated, seed):
    links, model = deduplicated.coded_links, srn.fit(deduplicated.with_signs(0), seed=seed, **QUICK)
    status = model.status()["status"].to_numpy()
    assert (status[links.target] - status[links.source]).mean() > 0
    assert not model.explain(deduplicated.links)["status"].any()


def test_custom_module_is_trained_in_place(deduplicated):
    module = BRI(len(deduplicated.users), len(deduplicated.items), 4, head=StatusHead(4))
    before = module.user_factors.detach().clone()
    assert srn.fit(deduplicated, model=module, steps=10).module is module
    assert not torch.equal(module.user_factors, before)


def test_diverged_fit_keeps_saveable_model(deduplicated, tmp_path):
    with pytest.raises(DivergedError) as caught:
        srn.fit(deduplicated, learning_rate=1e6)
    caught.value.last_good.save(tmp_path / "model.pt")
    assert np.isfinite(srn.load(tmp_path / "model.pt").predict_signs(deduplicated.links)["score"]).all()


def test_missing_data_raises_user_error(deduplicated):
    with pytest.raises(UserError, match="needs ratings"):
        srn.fit(replace(deduplicated, coded_ratings=Ratings.empty()), model="correlation")
    with pytest.raises(UserError, match="both signs"):
        srn.fit(deduplicated.with_signs(0), model="triads")
    with pytest.raises(UserError, match="no links"):
        srn.fit(srn.read_network(ratings=deduplicated.ratings))
    with pytest.raises(UserError, match="macro_f1 or balanced_error"):
        srn.fit(deduplicated, threshold_metric="f1")


def test_quality_on_real_data(data_dir):
    bitcoin = evaluate_model(load_network(DataSettings(name="bitcoin-otc"))).metrics
    assert bitcoin["auc"] > 0.96
    assert bitcoin["calibration_error"] < 0.02
    assert (
        evaluate_model(load_network(DataSettings(name="epinions-core")), "bri", "balanced", 0).metrics[
            "accuracy"
        ]
        > 0.69
    )


@pytest.mark.cuda
def test_gpu_model_predicts_alike_on_cpu(deduplicated, tmp_path):
    model = srn.fit(deduplicated, device="cuda", **QUICK)
    model.save(tmp_path / "model.pt")
    scores = [
        each.predict_signs(deduplicated.links)["score"] for each in (model, srn.load(tmp_path / "model.pt"))
    ]
    np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_single_class_test_set_gives_no_auc_warning(tmp_path, caplog):
    (tmp_path / "ties.csv").write_text("source,target,sign\n1,2,1\n2,1,-1\n")
    data = srn.data.DataSettings(links=str(tmp_path / "ties.csv"))
    outcome = run(SignsConfig(data=data), srn.Callback())
    assert outcome.tables["signs.csv"]["sign"].tolist() == [1, -1]
    assert "no better than chance" not in caplog.text


@pytest.mark.parametrize("name", ["bri_evidence", "bri_status"])
def test_warm_start_initialises_factors_without_leaking_into_validation(deduplicated, name):
    network = deduplicated.with_signs(np.random.default_rng(0).choice([-1, 1], len(deduplicated.coded_links)))
    options = {"protocol": "edge", "evidence_steps": 0, "dimensions": 8}
    previous, cold = (srn.fit(network, model=name, steps=steps, **options) for steps in (20, 0))
    warm = srn.fit(network, warm_start=previous, steps=0, **options)
    assert torch.equal(warm.module.user_factors, previous.module.user_factors)
    assert warm.summary == pytest.approx(cold.summary, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_bri_status_without_labels_rises_along_links(deduplicated, seed):
    network = replace(deduplicated.with_signs(0), coded_ratings=Ratings.empty())
    status = srn.fit(network, model="bri_status", seed=seed, steps=2).status()["status"].to_numpy()
    assert (status[network.coded_links.target] - status[network.coded_links.source]).mean() > 0
