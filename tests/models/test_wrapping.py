import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch import bri


def build_module(network, **options):
    generator = torch.Generator().manual_seed(0)
    return bri.BRI(len(network.users), len(network.items), 4, generator=generator, **options)


def to_edge_index(rows, columns):
    return torch.tensor(np.stack([rows, columns])).long()


@pytest.mark.parametrize("head", [None, bri.StatusHead(4), bri.BalanceHead(80)])
def test_tie_accepts_edge_index(head, small_network):
    module, links = build_module(small_network, head=head), small_network.coded_links
    pairs = bri.Pairs(links.source, links.target, (80, 80))
    assert torch.equal(module.tie(to_edge_index(links.source, links.target)), module.tie(pairs))
    assert torch.equal(pairs.edge_index, to_edge_index(links.source, links.target))
    with pytest.raises(ValueError, match=r"\[2, pairs\]"):
        module.tie(pairs.edge_index.T)


@pytest.mark.parametrize("task", ["ratings", "ranking"])
def test_wrapped_module_recommends_and_saves(task, small_network, tmp_path):
    module, ratings = build_module(small_network), small_network.coded_ratings
    model = bri.from_module(module, small_network, task)
    model.save(tmp_path / "model.pt")
    lists = model.recommend(k=3)
    pd.testing.assert_frame_equal(srn.load(tmp_path / "model.pt").recommend(k=3), lists)
    assert len(lists) == 3 * 80
    assert lists.merge(small_network.ratings, on=["user", "item"]).empty
    if task == "ratings":
        expected = bri.RatingScale.from_values(ratings.value).decode(
            module.rate(to_edge_index(ratings.user, ratings.item)).detach().numpy()
        )
        np.testing.assert_allclose(
            model.predict_ratings(small_network.ratings)["prediction"], expected, rtol=1e-5
        )


def test_held_out_signs_calibrate_probabilities(small_network):
    split = srn.data.split_links(small_network, srn.data.SplitSettings(protocol="edge"), seed=0)
    module, pairs = build_module(small_network), small_network.links[["source", "target"]]
    uncalibrated = bri.from_module(module, split.train, "signs").predict_signs(pairs)
    assert uncalibrated["probability"].isna().all()
    assert ((uncalibrated["sign"] > 0) == (uncalibrated["score"] > 0)).all()
    untrained = bri.from_module(module, split.train, "signs", held_out=split.test).predict_signs(pairs)
    np.testing.assert_allclose(untrained["probability"], (split.test.sign > 0).mean(), atol=0.05)


def test_from_module_rejects_wrong_shape(small_network):
    with pytest.raises(srn.UserError, match="does not fit"):
        bri.from_module(bri.BRI(3, 3), small_network, "ranking")


class ShiftedBRI(bri.BRI):
    """Adds 100 to each tie, and gives item 0 the highest rating by far."""

    def tie(self, pairs):
        return super().tie(pairs) + 100

    def rate(self, pairs):
        items = (pairs if torch.is_tensor(pairs) else pairs.edge_index)[1]
        return super().rate(pairs) + 100 * (items == 0)


@pytest.mark.parametrize("task", ["signs", "ratings", "ranking"])
def test_subclass_methods_are_served_after_load_and_update(task, small_network, tmp_path):
    shape, item = (len(small_network.users), len(small_network.items), 4), small_network.items.ids[0]
    bri.from_module(ShiftedBRI(*shape), small_network, task).save(tmp_path / "model.pt")
    model = srn.load(tmp_path / "model.pt", ShiftedBRI(*shape))
    model.update(small_network.links[:1].assign(source=999))
    if task == "signs":
        np.testing.assert_allclose(model([(1, 2), (999, 2)])["score"], 100, atol=1)
    elif task == "ratings":
        assert model([(1, item)])["prediction"].item() == 5
    else:
        assert model(999, k=1)["item"].item() == item
        assert model.score([(1, item)])["score"].item() == pytest.approx(100, abs=1)
