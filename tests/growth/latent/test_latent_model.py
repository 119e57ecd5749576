from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.checkpoint.migrations.growth import upgrade_format_3
from srn_torch.growth.fitting.adjusted import compute_adjusted_shares
from srn_torch.growth.fitting.study import study_growth
from srn_torch.growth.latent.classes import USERS
from srn_torch.growth.latent.inference import infer_latent_values
from srn_torch.growth.latent.offsets import infer_offsets, match_offset_moments
from srn_torch.growth.latent.signs import fit_negative_rates
from srn_torch.growth.likelihood.kernel_parameters import NO_CONTEXT, encode_sign_context
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.settings import GrowthSettings
from tests.growth.support import NETWORK_TYPES, random_network

USER_COUNT, ITEM_COUNT, ACTION_COUNT = 150, 300, 5000


@cache
def simulate_tables(affinity=20.0, copying=0.0):
    """Return links and ratings of three communities. Most links to the third are negative."""
    rng, community = np.random.default_rng(0), np.arange(ITEM_COUNT) % 3
    weights = np.where(np.arange(3)[:, None] == community, affinity, 1)
    links, ratings, friends, rated = [], [], *([[] for _ in range(USER_COUNT)] for _ in range(2))
    item_offsets = rng.normal(size=ITEM_COUNT)
    for time, u in enumerate(rng.integers(USER_COUNT, size=ACTION_COUNT)):
        is_link = rng.random() < 0.3
        candidates = weights[u % 3, : USER_COUNT if is_link else ITEM_COUNT].copy()
        if not is_link and friends[u] and rng.random() < copying:
            candidates = 1e-9 + np.bincount(
                np.array([i for v in friends[u] for i in rated[v]], int), minlength=ITEM_COUNT
            )
        candidates[[u, *friends[u]] if is_link else rated[u]] = 0
        target = rng.choice(len(candidates), p=candidates / candidates.sum())
        (friends if is_link else rated)[u].append(target)
        if is_link:
            sign = -1 if rng.random() < (0.8 if target % 3 == 2 and not copying else 0.02) else 1
            links.append((f"secret{u}", f"secret{target}", sign, time))
        else:
            ratings.append(
                (
                    f"secret{u}",
                    target,
                    np.clip(round(3 + item_offsets[target] + rng.normal(0, 0.7)), 1, 5),
                    time,
                )
            )
    return pd.DataFrame(links, columns=["source", "target", "sign", "time"]), pd.DataFrame(
        ratings, columns=["user", "item", "rating", "time"]
    )


def simulate_log(**options):
    return build_action_log(srn.read_network(*simulate_tables(**options)), keep_distrust=True)


@cache
def fit_study():
    network = srn.read_network(*simulate_tables())
    return network, study_growth(
        network, GrowthSettings("latent", max_steps=25, tolerance=0.5), test=0.2, errors=False
    )


def test_fit_recovers_the_communities_and_improves_held_out_likelihood():
    _, study = fit_study()
    matrices = study.model.class_matrices().query("choice == 'target'")
    is_diagonal = matrices["actor_class"] == matrices["target_class"]
    assert is_diagonal.sum() == 3
    assert matrices["ratio"][is_diagonal].mean() / matrices["ratio"][~is_diagonal].mean() == pytest.approx(
        20, rel=0.4
    )
    assert sorted(matrices["negative"][is_diagonal]) == pytest.approx([0.02, 0.02, 0.8], abs=0.06)
    held_out = study.comparison["test_log_likelihood_per_action"]
    assert held_out["latent"] > held_out["full"] + 0.3
    assert len(study.models["full"].table) == 28
    np.testing.assert_allclose(study.attribution()[study.model.mechanisms].sum(axis=1), 1)


def test_unstructured_log_has_one_class_and_no_leak_into_its_own_scores():
    log = simulate_log(affinity=1.0)
    log = replace(log, sign=np.ones_like(log.sign))
    values = infer_latent_values(log)
    assert values.structure.class_count == 1
    counts = values.add_columns(srn.growth.replay(log), log)
    rows = ~counts["new_target"]
    assert (counts["target_latent"] * counts["popular_size"])[rows].log().mean() == pytest.approx(0, abs=0.02)


def test_held_out_scores_do_not_depend_on_later_actions():
    _, study = fit_study()
    model, test = study.model, study.test
    scores = model.log_prob(test)
    assert scores.mean().item() == pytest.approx(study.comparison["test_log_likelihood_per_action"]["latent"])
    torch.testing.assert_close(model.log_prob(test.head(test.start + 50)), scores[:50])
    assert model.sign_log_prob(test).mean() > -0.4  # A constant rate gives -0.59.


def test_checkpoint_reproduces_the_fit_and_stores_no_node(tmp_path):
    _, study = fit_study()
    study.model.save(tmp_path / "model.pt")
    model = srn.load(tmp_path / "model.pt")
    assert b"secret" not in (tmp_path / "model.pt").read_bytes()
    assert model.log_prob(study.train).sum().item() == pytest.approx(model.verdict.log_likelihood)
    state = model.to_state()["latent"]
    tensors = [
        x for part in (state, state["users"], state["items"]) for x in part.values() if torch.is_tensor(x)
    ]
    assert max(size for tensor in tensors for size in tensor.shape) < USER_COUNT / 3


def test_samples_have_the_fitted_signs_offsets_and_classes():
    network, study = fit_study()
    sample = study.model.sample(ACTION_COUNT)
    assert (sample.links["sign"] < 0).mean() == pytest.approx((network.links["sign"] < 0).mean(), abs=0.1)
    log = study.model.action_log(sample)
    assert infer_offsets(log).prior.stds == pytest.approx(study.model.latent.offsets.stds, rel=0.3, abs=0.15)
    # The sample's classes are inferred again, and must be matched to the model's.
    assert study.model.sign_log_prob(log).mean() > -0.35
    assert study.model.log_prob(log).mean() > study.models["full"].log_prob(log).mean() + 0.2
    pd.testing.assert_frame_equal(*(next(study.model.sample_logs(1, n)).to_frame()[:200] for n in (200, 400)))
    assert len(study.model.sample(300, network=network).links)


@pytest.mark.parametrize("stds", [(0.0, 0.0), (0.5, 1.0)])
def test_moment_matching_recovers_the_offset_prior(stds):
    rng, (user, item) = np.random.default_rng(0), np.divmod(np.arange(40_000), 4)[::-1]
    user = 4 * rng.integers(1000, size=len(item)) + user  # Four distinct raters per item.
    sums = rng.normal(0, stds[0], 4000)[user] + rng.normal(0, stds[1], 10_000)[item]
    logits = np.array([-2.0, -1, 0, 1, 1]) + sums[:, None] * np.arange(5)
    ratings = pd.DataFrame({"user": user, "item": item, "time": np.arange(len(item))})
    ratings["rating"] = 1 + (logits + rng.gumbel(size=logits.shape)).argmax(1)
    log = build_action_log(srn.read_network(ratings=ratings))
    prior = match_offset_moments(log, infer_offsets(log).prior)
    level_step = prior.values[1] - prior.values[0]
    assert prior.stds * level_step == pytest.approx(stds, abs=0.1)
    assert np.diff(prior.logits, 2) == pytest.approx([0, 0, -1], abs=0.1)


def test_independent_signs_give_a_constant_negative_rate():
    log, rng = simulate_log(), np.random.default_rng(0)
    log = replace(log, sign=rng.choice(np.int8([-1, 1]), len(log), p=[0.2, 0.8]))
    rates = fit_negative_rates(
        log, np.eye(3)[[int(user.removeprefix("secret")) % 3 for user in log.users.ids]]
    )
    # The printed rates of classes that link often. Sparse cells follow their prior, and scatter more.
    assert rates[NO_CONTEXT].diagonal() == pytest.approx([0.2] * 3, abs=0.06)


def test_format_3_sign_contexts_keep_their_rates():
    latent = {"negative_rates": torch.arange(6), "level_logits": torch.zeros(5), "offset_stds": torch.ones(2)}
    upgrade_format_3({"latent": latent})
    reverse, is_new, forward, backward = np.mgrid[-1:2, 0:2, -4:5, -2:3].reshape(4, -1)
    is_new = (is_new > 0) & (reverse == 0)
    expected = np.select([reverse > 0, reverse < 0, is_new, forward > 0, forward < 0], range(5), 5)
    actual = latent["negative_rates"][encode_sign_context(reverse, is_new, forward, backward)]
    assert actual.tolist() == expected.tolist()
    assert encode_sign_context(0, False, 0, 0) == NO_CONTEXT


def test_given_attributes_are_the_classes():
    users = pd.DataFrame(
        {"user": [f"secret{u}" for u in range(USER_COUNT)], "role": np.resize(["a", "b", "c"], USER_COUNT)}
    )
    network = srn.read_network(simulate_tables()[0], user_attributes=users)
    model = srn.fit(network, "growth", "latent", max_steps=10, tolerance=0.5)
    ratios = (
        model.class_matrices().query("choice == 'target'").set_index(["actor_class", "target_class"])["ratio"]
    )
    assert ratios["a", "a"] > 10 * ratios["a", "b"]
    sample = model.sample(1500)
    source, target = (
        sample.user_attributes["role"][sample.links[end]].to_numpy() for end in ("source", "target")
    )
    assert (source == target).mean() == pytest.approx(20 / 22, abs=0.07)


def test_attribute_combinations_that_identify_users_raise():
    columns = np.random.default_rng(0).integers(4, size=(USER_COUNT, 5))
    users = pd.DataFrame(columns, columns=list("abcde"))
    users.insert(0, "user", [f"secret{u}" for u in range(USER_COUNT)])
    with pytest.raises(srn.UserError, match="fewer attribute columns"):
        infer_latent_values(build_action_log(srn.read_network(simulate_tables()[0], user_attributes=users)))


@pytest.mark.parametrize(("copying", "low", "high"), [(0.0, 0, 0.02), (0.2, 0.15, 0.25)])
def test_adjusted_share_is_the_fraction_of_copied_ratings(copying, low, high):
    assert low <= compute_adjusted_shares(simulate_log(copying=copying))["social_influence"] < high


@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_no_class_has_fewer_than_five_members(network_type):
    log = build_action_log(random_network(0, 300, users=40, items=30, **NETWORK_TYPES[network_type]))
    values = infer_latent_values(log, replace(infer_latent_values(log).structure, class_count=16))
    assert np.bincount(values.classes.logits[USERS].argmax(1)).min() >= 5
    counts = values.add_columns(srn.growth.replay(log), log)
    assert all(
        ((counts[name] >= 0) & (counts[name] <= 1)).all() for name in counts.columns if "latent" in name
    )
