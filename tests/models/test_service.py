"""A model in operation: sequences of updates, removals, checkpoints and failures, and concurrent threads."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from tests.checkpoints.cases import CASES, FACTORS, HEAD, build_network

KEYS = {"links": ["source", "target"], "ratings": ["user", "item"]}
FITS = {
    "temporal_signs": {"task": "signs", **HEAD},
    "static_signs": {"task": "signs", "protocol": "edge", **FACTORS, **HEAD},
    "ratings": {"task": "ratings", **FACTORS},
    "ranking": {"task": "ranking", **FACTORS, **HEAD},
}
# The largest mean absolute difference from the reference, as a fraction of the predictions' standard
# deviation. Fold-in is approximate and depends on the order of the rows.
TOLERANCES = {"temporal_signs": 0, "static_signs": 1e-5, "ratings": 0.05, "ranking": 0.08}
USER_IDS = [f"user-{number:03}" for number in range(60)]
ITEM_IDS = [f"item-{number:03}" for number in range(40)]


@cache
def build_tables():
    """The rows of the fit and the later ones. The last 10 users and 5 items occur only in the later rows."""
    network, fitted, later = srn.synthetic_network(users=60, seed=2), {}, {}
    for name, (first, second) in KEYS.items():
        table = getattr(network, name)
        is_later = (
            (table["time"] > 1.637e9)
            | (table[first] >= 50)
            | (table[second] >= (50 if name == "links" else 35))
        )
        table[first] = np.take(USER_IDS, table[first])
        table[second] = np.take(USER_IDS if name == "links" else ITEM_IDS, table[second])
        fitted[name], later[name] = table[~is_later], table[is_later]
    return fitted, later


@cache
def fit_once(name):
    tables = dict(build_tables()[0])
    if name == "temporal_signs":
        del tables["ratings"]
    return srn.fit(srn.read_network(**tables), device="cpu", **FITS[name])


def build_model(name):
    return copy.deepcopy(fit_once(name))


def get_later_tables(name):
    later = build_tables()[1]
    return {"links": later["links"]} if name == "temporal_signs" else dict(later)


def predict_all(model):
    """A score for every pair of ids, known or not."""
    if model.task == "signs":
        pairs = pd.MultiIndex.from_product([USER_IDS[::2], USER_IDS], names=KEYS["links"]).to_frame(
            index=False
        )
        return model.predict_signs(pairs)["score"].to_numpy()
    pairs = pd.MultiIndex.from_product([USER_IDS, ITEM_IDS], names=KEYS["ratings"]).to_frame(index=False)
    return (model.score(pairs)["score"] if model.task == "ranking" else model(pairs)["prediction"]).to_numpy()


def compute_relative_difference(model, reference):
    expected = predict_all(reference)
    return np.abs(predict_all(model) - expected).mean() / expected.std()


def run_with_interrupt(operation, call_number):
    """Raise `KeyboardInterrupt` at call `call_number` inside the package. Return whether it was reached."""
    calls = count()

    def trace(frame, event, argument):
        if frame.f_globals["__name__"].startswith("srn_torch.") and next(calls) == call_number:
            raise KeyboardInterrupt

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        operation()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous_trace)
    return False


def drop_empty(tables):
    return {name: table for name, table in tables.items() if len(table)}


def run_state_machine(name, seed, step_count, path):
    """Apply random operations, and yield the difference from the reference model after each."""
    rng, model, later = np.random.default_rng(seed), build_model(name), get_later_tables(name)
    is_stored = {table_name: pd.Series(False, table.index) for table_name, table in later.items()}
    removed_ids = {"users": [], "items": []}  # Of the fit. The reference never gets their later rows.

    for _ in range(step_count):
        action = rng.choice(["update", "update", "remove_id", "remove_rows", "reload"])
        selected = {key: table[rng.random(len(table)) < 0.2] for key, table in later.items()}
        if action == "update":
            operation = partial(model.update, **drop_empty(selected))
        elif action == "remove_rows":
            operation = partial(model.remove, **selected)
        elif action == "remove_id":
            side, ids = (
                ("items", ITEM_IDS) if "ratings" in later and rng.random() < 0.4 else ("users", USER_IDS)
            )
            removed_id = rng.choice(ids[-20:])
            operation = partial(model.remove, **{side: removed_id})
            removed_ids[side].append(removed_id)
            later = {key: table[~table[KEYS[key]].eq(removed_id).any(axis=1)] for key, table in later.items()}
        else:
            model.save(path)
            assert not any(each.encode() in path.read_bytes() for ids in removed_ids.values() for each in ids)
            model = srn.load(path) if rng.random() < 0.7 else pickle.loads(pickle.dumps(model))

        if action != "reload":
            before = predict_all(model)
            if run_with_interrupt(operation, int(2 ** rng.uniform(3, 10))):
                np.testing.assert_array_equal(predict_all(model), before)
                operation()
        if action in ("update", "remove_rows"):
            for key, table in selected.items():
                is_stored[key][table.index] = action == "update"

        reference = build_model(name).remove(**removed_ids)
        if surviving := drop_empty({key: table[is_stored[key][table.index]] for key, table in later.items()}):
            reference.update(**surviving)
        known_ids = [set(each.users.ids[each.known_users]) for each in (model, reference)]
        assert known_ids[0] == known_ids[1]
        assert [model.count_rows()[key] for key in KEYS] == [reference.count_rows()[key] for key in KEYS]
        yield compute_relative_difference(model, reference)


@pytest.mark.parametrize("name", FITS)
def test_random_operations_match_model_of_surviving_rows(name, tmp_path):
    assert max(run_state_machine(name, 0, 12, tmp_path / "model.pt")) <= TOLERANCES[name]


def test_removed_and_restored_user_leaves_temporal_model_unchanged():
    model, links = build_model("temporal_signs"), build_tables()[0]["links"]
    user = links["target"].mode()[0]
    assert compute_relative_difference(model.remove(users=user), fit_once("temporal_signs")) > 0
    assert not model.predict_signs([(user, USER_IDS[1])])["known"].item()
    model.update(links[links[KEYS["links"]].eq(user).any(axis=1)])
    assert compute_relative_difference(model, fit_once("temporal_signs")) == 0


@pytest.mark.parametrize("name", FITS)
def test_concurrent_writers_lose_no_row_and_readers_see_no_error(name):
    model, later = build_model(name), get_later_tables(name)
    batches = [{key: table[index::6] for key, table in later.items()} for index in range(6)]
    batches = [
        {key: table[~table[KEYS[key]].eq(USER_IDS[3]).any(axis=1)] for key, table in batch.items()}
        for batch in batches
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(5) as pool:

            def read_until_done():
                while not all(writer.done() for writer in writers):
                    assert np.isfinite(predict_all(model)).all()

            writers = []
            writers += [pool.submit(model.update, **batch) for batch in batches[:2]]
            readers = [pool.submit(read_until_done) for _ in range(2)]
            writers += [pool.submit(model.remove, users=USER_IDS[3])]
            writers += [pool.submit(model.update, **batch) for batch in batches[2:]]
            for future in writers + readers:
                future.result()
    finally:
        sys.setswitchinterval(interval)
    reference = build_model(name).remove(users=USER_IDS[3])
    for batch in batches:
        reference.update(**batch)
    assert set(model.users.ids) == set(reference.users.ids)
    assert model.count_rows() == reference.count_rows()
    assert compute_relative_difference(model, reference) <= TOLERANCES[name]


@pytest.mark.parametrize("name", FITS)
def test_evaluate_scores_new_rows_without_changing_model(name, caplog):
    model, later = build_model(name), get_later_tables(name)
    metrics = model.evaluate(**later)
    assert not caplog.records
    assert compute_relative_difference(model, fit_once(name)) == 0
    assert len(model.users) == len(fit_once(name).users)
    if model.task == "signs":
        scores = model(later["links"][KEYS["links"] + ["time"] * model.has_risk])["score"]
        assert metrics["auc"] == pytest.approx(srn.metrics.auc(later["links"]["sign"], scores))
    elif model.task == "ratings":
        predictions = model(later["ratings"])["prediction"]
        assert metrics["rmse"] == pytest.approx(srn.metrics.rmse(later["ratings"]["rating"], predictions))
    else:
        assert 0 < metrics["ndcg@10"] < 1
    model.evaluate(**{key: pd.concat([table, build_tables()[0][key][:5]]) for key, table in later.items()})
    assert "already has 5 of these" in caplog.text


@pytest.mark.parametrize("name", ["signs", "ratings", "ranking"])
def test_warm_start_begins_from_weights_matched_by_id(name):
    previous, network = CASES[name].fit(), build_network()
    newcomer = network.links[:1].assign(source=-1)  # It sorts first, and so shifts every code.
    network = srn.read_network(pd.concat([newcomer, network.links]), network.ratings)
    protocol = "edge" if name == "signs" else None
    model = srn.fit(network, name, warm_start=previous, steps=0, protocol=protocol, device="cpu")
    assert model.settings.dimensions == previous.settings.dimensions
    np.testing.assert_allclose(model.user_factors()[1][1:], previous.user_factors()[1], atol=1e-6)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda model: model.remove(users=USER_IDS), "without data"),
        (lambda model: model.remove(links=[("a", "b", "c")]), "pairs"),
        (lambda model: model.evaluate(links=build_tables()[1]["links"]), "Give ratings="),
        (lambda model: model.update(**build_tables()[1], counts="add"), "model of counts"),
        (lambda model: model.update(**build_tables()[1], max_gap=-1), "above 0"),
        (lambda model: srn.fit(build_network(), "signs", warm_start=model), "model of ratings"),
        (lambda model: srn.fit(build_network(), "ratings", "svd", warm_start=model), "not 'svd'"),
        (lambda model: srn.fit(build_network(), "ratings", warm_start="model.pt"), "srn.load"),
    ],
)
def test_invalid_operation_is_rejected_and_changes_nothing(operation, message):
    model = build_model("ratings")
    with pytest.raises(srn.UserError, match=message):
        operation(model)
    assert compute_relative_difference(model, fit_once("ratings")) == 0


def test_remove_warns_of_ids_and_pairs_that_the_model_lacks(caplog):
    build_model("ratings").remove(users=["typo", USER_IDS[0]], links=[(USER_IDS[1], USER_IDS[1])])
    assert "1 of the 2 users to remove" in caplog.text
    assert "links to remove are not in the model" in caplog.text
