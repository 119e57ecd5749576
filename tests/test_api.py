import numpy as np
import pytest
import torch

import srn_torch as srn


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "sign"}, "signs, ratings, ranking, growth"),
        ({"model": "full"}, "bri_status"),
        ({"task": "growth", "model": "bri"}, "social_only"),
        ({"dimension": 4}, "dimensions"),
        ({"task": "growth", "model": srn.bri.BRI(2, 2)}, "not a module"),
        ({"model": torch.nn.Linear(1, 1)}, "not a Linear"),
        ({"dimensions": 8.0}, "must be int"),
        ({"regularisation": "high"}, "must be float"),
        ({"fixed_mixing": "false"}, "must be bool"),
        ({"seed": None}, "an integer"),
        ({"device": "cuda:99"}, "device=cpu"),
    ],
)
def test_fit_rejects_invalid_argument(small_network, options, message):
    with pytest.raises(srn.UserError, match=message):
        srn.fit(small_network, **options)


def test_fit_rejects_path_as_network():
    with pytest.raises(srn.UserError, match="read_network"):
        srn.fit("ties.csv")


def test_fit_passes_settings_to_model(small_network):
    model = srn.fit(
        small_network, "ratings", "svd", seed=np.int64(1), dimensions=np.int64(3), rating_weight=1
    )
    assert model.user_factors()[1].shape[1] == 3
    median_time = small_network.ratings["time"].median()
    assert srn.fit(small_network, "growth", start=median_time, max_steps=2).verdict.actions < len(
        small_network.ratings
    )


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("signs", {"steps": 3, "evidence_steps": 3}),
        ("signs", {"protocol": "edge", "steps": 3, "evidence_steps": 3}),
        ("ratings", {"steps": 3}),
        ("ranking", {"evidence_steps": 3}),
        ("growth", {"max_steps": 3}),
    ],
)
def test_every_training_step_reports_the_total_loss(small_network, task, settings):
    class Losses(srn.Callback):
        def scalars(self, step, values):
            losses.append(values["loss/total"])

    losses = []
    srn.fit(small_network, task, callback=Losses(), **settings)
    assert losses
    assert np.isfinite(losses).all()
