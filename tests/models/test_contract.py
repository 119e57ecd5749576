"""What every model promises, on the synthetic network with its planted answer."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.evaluation.recommend.compare import compare_ranking_models, compare_rating_models
from srn_torch.registry import MODELS

# Signs are planted mostly by taste, which a head alone cannot see: those have a network of their own below.
AUC_FLOORS = {"random": 0.4, "balance": 0.4, "status": 0.4, "triads": 0.6, "fip": 0.6, "correlation": 0.7}
CASES = [(task, spec.name) for spec in MODELS if not spec.temporal for task in spec.tasks]
# Given, so that only the default model pays for a whole search.
CHOSEN = {
    "signs": {"protocol": "edge", "steps": 40, "dimensions": 8},
    "ratings": {"dimensions": 4, "regularisation": 0.5, "link_weight": 0.1, "steps": 20},
    "ranking": {"dimensions": 8, "unobserved_weight": 0.05, "regularisation": 1.0, "link_weight": 0.1},
}
DEFAULTS = {("signs", "bri_evidence"): {"protocol": "edge"}, ("ratings", "bri"): {}, ("ranking", "bri"): {}}


@cache
def fitted(task, name):
    network = srn.synthetic_network()
    if task == "signs":
        split = srn.data.split_links(network, srn.data.SplitSettings(protocol="edge"), seed=0)
        train, test = split.train, split.test
    else:
        train, test = srn.data.split_ratings(network, 0.2, seed=0)
    chosen = DEFAULTS.get((task, name), CHOSEN[task])
    return srn.fit(train, task, name, **chosen), train, test


def ask(model, pairs):
    if model.task == "ranking":
        return model.recommend([user for user, _ in pairs], k=1)
    return (model.predict_signs if model.task == "signs" else model.predict_ratings)(pairs)


@pytest.mark.parametrize(("task", "name"), CASES)
def test_contract(task, name, tmp_path):
    model, train, test = fitted(task, name)
    if task == "signs":
        pairs = {"source": train.users.decode(test.source), "target": train.users.decode(test.target)}
        answer, parts = model.predict_signs(pairs), model.explain(pairs)
        assert srn.metrics.auc(test.sign, answer["score"]) > AUC_FLOORS.get(name, 0.8)
        assert set(answer["sign"]) <= {-1, 1}
        total = parts.drop(columns=["source", "target", "score", "known"]).sum(axis=1)
        np.testing.assert_allclose(total, answer["score"], atol=1e-9)
    elif task == "ratings":
        scores = compare_rating_models({name: model}, train, test)
        assert scores.estimate(name).value < 0.7 * scores.estimate("overall mean").value
    else:
        # Who rates what is planted by popularity alone.
        scores = compare_ranking_models({name: model}, train, test)
        assert scores.estimate(name).value > 0.8 * scores.estimate("most popular").value

    pairs = [(5, 3), ("nobody", 2), (1, 2), (5, 3)]
    answer = ask(model, pairs)
    assert answer.iloc[:, 0].tolist() == [5, "nobody", 1, 5]
    assert answer["known"].tolist() == [True, False, True, True]
    assert answer.notna().all().all() or name in ("random", "correlation")
    pd.testing.assert_frame_equal(ask(model, pairs[::-1])[::-1].reset_index(drop=True), answer, atol=1e-5)
    assert ask(model, []).empty

    model.save(tmp_path / "model.pt")
    loaded = srn.load(tmp_path / "model.pt")
    pd.testing.assert_frame_equal(ask(loaded, pairs), answer, check_exact=True)
    assert loaded.settings == model.settings
    assert f"{name} for {task}" in repr(loaded)


@pytest.mark.parametrize(
    ("task", "name", "question", "fix"),
    [
        ("signs", "triads", lambda model: model.recommend([1]), "task=ranking"),
        ("signs", "bri", lambda model: model.status(), "model=bri_status"),
        ("signs", "bri", lambda model: model.predict_signs(pd.DataFrame({"a": [1]})), "no column 'source'"),
        ("signs", "bri", lambda model: model.predict_signs([(1, 2, 3)]), "not pairs"),
        ("ranking", "bri", lambda model: model.recommend([1], k=0), "at least 1"),
    ],
)
def test_a_question_that_cannot_be_answered_names_the_fix(task, name, question, fix):
    with pytest.raises(srn.UserError, match=fix):
        question(fitted(task, name)[0])


@pytest.mark.parametrize("name", ["balance", "status"])
def test_a_head_alone_learns_signs_that_follow_its_theory(name):
    random = np.random.default_rng(0)
    trait, (source, target) = random.normal(size=40), random.integers(40, size=(2, 900))
    planted = trait[source] * trait[target] if name == "balance" else trait[target] - trait[source]
    links = pd.DataFrame({"source": source, "target": target, "sign": np.sign(planted)})
    model = srn.fit(srn.read_network(links=links[:600]), "signs", name)
    assert srn.metrics.auc(planted[600:], model.predict_signs(links[600:])["score"]) > 0.9
    if name == "status":
        assert np.corrcoef(model.status().sort_values("user")["status"], trait)[0, 1] > 0.8


def test_a_question_keeps_its_index_and_other_columns():
    question = pd.DataFrame({"note": ["a", "b"], "item": ["3", "2"], "user": [5.0, 1.0]}, index=[9, 4])
    model = fitted("ratings", "bri")[0]
    answer = model.predict_ratings(question)
    pd.testing.assert_frame_equal(answer[question.columns], question)
    assert answer["prediction"].tolist() == model.predict_ratings([(5, 3), (1, 2)])["prediction"].tolist()
