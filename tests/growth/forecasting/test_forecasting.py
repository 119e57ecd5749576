from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from srn_torch import UserError, read_network
from srn_torch.growth.actions import LINK
from srn_torch.growth.forecasting.driver import compute_held_out_ranks
from srn_torch.growth.forecasting.scores import Forecaster, _select_top_keys
from srn_torch.growth.ordering import build_action_log
from tests.growth.support import NETWORK_TYPES, build_model, enumerate_next_actions, random_network


@pytest.mark.parametrize("name", ["full", "extended"])
@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_forecasts_equal_conditional_likelihood(network_type, name):
    log, actions, counts = enumerate_next_actions(network_type)
    model = build_model(log, name)
    joint = pd.DataFrame({"actor": actions[:, 0], "target": actions[:, 1], "p": model(counts).exp().detach()})
    query_ids = [*log.users.ids, 999]
    for links, ids, forecast in (
        (True, log.users, model.forecast_links),
        (False, log.items, model.forecast_items),
    ):
        probability = joint[(actions[:, 2] == LINK) == links].groupby(["actor", "target"])["p"].sum()
        probability = (probability / probability.groupby("actor").sum())[
            probability.index.get_level_values(1) < len(ids)
        ]
        answer = forecast(log, query_ids, k=100)
        actor = np.where(answer["known"], log.users.encode(answer.iloc[:, 0]), len(log.users))
        actual = answer["probability"].set_axis(
            pd.MultiIndex.from_arrays([actor, ids.encode(answer.iloc[:, 2])])
        )
        assert actual.to_dict() == pytest.approx(probability.to_dict(), abs=1e-12)


def test_select_top_keys_breaks_ties_by_index():
    key, best = np.random.default_rng(0).integers(-500, 900, size=9000), np.zeros(9000, np.int32)
    assert set(best[: _select_top_keys(key, 15, best)]) == set(np.argsort(-key, kind="stable")[:15])


def test_forecasts_are_ranked_in_query_order():
    network = random_network(0)
    model = build_model(build_action_log(network))
    answer = model.forecast_links(network, [7, "stranger", "3"], k=2)
    assert answer["source"].tolist() == [7, 7, "stranger", "stranger", "3", "3"]
    assert answer["rank"].tolist() == [1, 2] * 3
    assert answer["known"].tolist() == [True, True, False, False, True, True]
    assert (answer["probability"][::2].to_numpy() >= answer["probability"][1::2]).all()
    assert model.forecast_items(network, []).empty
    for users in (7, torch.tensor([7]), pd.DataFrame({"user": [7]})):
        assert model.forecast_links(network, users, k=2)["target"].equals(answer["target"][:2])
    with pytest.raises(UserError, match="k must"):
        model.forecast_items(network, k=0)


def test_forecast_cache_is_invalidated_by_new_network_or_parameters(monkeypatch):
    network, other = random_network(0), random_network(1)
    model = build_model(build_action_log(network))
    first = model.forecast_links(network, [7])
    with monkeypatch.context() as patch:
        patch.delattr(Forecaster, "move_to")
        model.forecast_items(network, [3])
        pd.testing.assert_frame_equal(model.forecast_links(network, [7]), first)
    pd.testing.assert_frame_equal(model.forecast_links(other), deepcopy(model).forecast_links(other))
    model.load_state_dict(build_model(build_action_log(network), phi_t1=0.0).state_dict())
    pd.testing.assert_frame_equal(model.forecast_links(other), deepcopy(model).forecast_links(other))


def test_held_out_ranks_match_forecasts():
    log = replace(build_action_log(random_network(5, users=40)), start=90)
    model = build_model(log, "extended")
    ranks, table = compute_held_out_ranks(model.get_kernel_parameters(), log), log.to_frame()
    existing = log.target < np.where(
        log.is_link, log.count_users_before()[:-1], log.count_items_before()[:-1]
    )
    assert ranks["action"].tolist() == [a for a in range(90, len(log)) if existing[a]]
    for row in ranks.itertuples():
        forecast = model.forecast_links if row.is_link else model.forecast_items
        answer = forecast(log.head(row.action), [table["actor"][row.action]], k=100)
        probability = answer["probability"]
        own = probability[answer.iloc[:, 2] == table["target"][row.action]].item()
        assert (row.higher, row.tied, row.candidates) == (
            (probability > own).sum(),
            (probability == own).sum(),
            len(answer),
        )


@pytest.mark.parametrize("name", ["full", "extended"])
def test_later_actions_change_no_earlier_score_or_forecast(name):
    def build_log_with_future(seed):
        past, future = random_network(0, 900, 40, 30), random_network(seed, 900, 50, 40)
        tables = [
            pd.concat([a[a["time"] < 600], b[b["time"] >= 600]]).eval("time = time // 20")
            for a, b in ((past.links, future.links), (past.ratings, future.ratings))
        ]
        return build_action_log(read_network(*tables))

    one, other = build_log_with_future(1), build_log_with_future(2)
    model, cut = build_model(one, name), int((one.time < 30).sum())
    assert torch.equal(model.log_prob(one)[:cut], model.log_prob(other)[:cut])
    ranks = [compute_held_out_ranks(model.get_kernel_parameters(), log) for log in (one, other)]
    pd.testing.assert_frame_equal(*(table[table["action"] < cut] for table in ranks))
    assert not ranks[0].equals(ranks[1])
    pd.testing.assert_frame_equal(*(model.forecast_links(log.head(cut)) for log in (one, other)))
