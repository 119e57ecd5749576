from itertools import product

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from srn_torch.growth.causes.conformity import contrast_values
from srn_torch.growth.causes.contrast import (
    CONTROLS,
    DEGREE_EXPONENT,
    DEGREE_OFFSET,
    Choices,
    contrast_choices,
)
from tests.growth.small_logs import log_of, random_actions


def compute_reference_contrast(log, of_links, social):
    """The sums `after`, `before` and `caused` of each link, from lists and sets. A short log has stride 1."""
    choices, links = (list(zip(*Choices.from_log(log, kind), strict=True)) for kind in (of_links, True))
    scored = [index for index, choice in enumerate(choices) if choice[3] >= log.start]
    index_of = {choice[:2]: index for index, choice in enumerate(choices)}
    matches = [[] for _ in links]  # (weight, its share in the mean, timing, is after, social or None)
    for own in scored:
        u, _, now, action = choices[own]
        link_times = {
            k: link[2] if link[3] >= log.start else -np.inf for k, link in enumerate(links) if link[0] == u
        }
        dated = [time < now for time in link_times.values() if time not in (now, -np.inf)]
        excluded = {chosen for user, chosen, time, _ in choices if user == u and time <= now} | {
            u if of_links else -1
        }
        nearby = set(range(own - CONTROLS + 1, own + CONTROLS, 2)) & set(scored)
        controls = [index for index in nearby if choices[index][0] != u and choices[index][1] not in excluded]
        for query in [own, *controls] if dated and controls else []:
            theirs = {
                k: index_of.get((links[k][1], choices[query][1]), query)
                for k in link_times
                if link_times[k] != now
            }
            matched = [k for k, at in theirs.items() if at != query and link_times[k] != choices[at][2] < now]
            for k in (k for k in matched if link_times[k] > -np.inf):
                weight = (
                    sum(time < now for time in link_times.values()) + DEGREE_OFFSET
                ) ** -DEGREE_EXPONENT / len(matched)
                part = 1 / CONTROLS if query == own else 1 / len(controls)
                sources = sum(
                    links[j][3] < action and index_of.get((links[j][1], choices[own][1]), own) < own
                    for j in link_times
                )
                probability = social[action - log.start] / max(sources, 1) if query == own else None
                matches[k].append(
                    (
                        weight,
                        weight * part,
                        (link_times[k] < now) - np.mean(dated),
                        link_times[k] < now,
                        probability,
                    )
                )
    sums = np.zeros((3, len(links)))
    for k, link_matches in enumerate(matches):
        for weight, _, timing, after, probability in (
            match for match in link_matches if match[4] is not None
        ):
            residual = weight * (
                timing - np.average([m[2] for m in link_matches], weights=[m[1] for m in link_matches])
            )
            sums[:, k] += residual * after, -residual * (not after), residual * after * probability
    return sums


@given(st.integers(0, 1000), st.booleans(), st.booleans(), st.sampled_from([1, 15]), st.sampled_from([0, 37]))
def test_choice_contrast_matches_reference(seed, of_links, undirected, period, start):
    actions = random_actions(160, users=14, items=20, undirected=undirected, seed=seed)
    log = log_of(actions, start, undirected, np.arange(len(actions)) // period)
    social = np.random.default_rng(seed).random(len(log) - start)
    expected = compute_reference_contrast(log, of_links, social)
    assert expected.any()
    np.testing.assert_allclose(
        contrast_choices(log, Choices.from_log(log, True), of_links, social)[:3], expected, atol=1e-12
    )


def test_value_contrast_matches_two_way_fixed_effects_regression():
    log = log_of(random_actions(400, users=25, items=12, levels=(1, 2), seed=0))
    links, ratings = (Choices.from_log(log, is_link) for is_link in (True, False))
    link_times = {(u, v): time for u, v, time, _ in zip(*links, strict=True)}
    rated = {(u, item): (time, log.level[action]) for u, item, time, action in zip(*ratings, strict=True)}
    rows = []
    for (u, v), item in product(link_times, range(len(log.items))):
        if (u, item) in rated and (v, item) in rated:
            (own_time, own), (their_time, theirs) = rated[u, item], rated[v, item]
            if their_time < max(own_time, link_times.get((v, u), np.inf)):
                rows.append(
                    (own == theirs, own_time > max(their_time, link_times[u, v]), f"{u} {v}", f"{u} {item}")
                )
    table = pd.DataFrame(rows, columns=["agrees", "exposed", "link", "rating"])
    design = pd.get_dummies(table[["link", "rating"]]).to_numpy(float)
    weight = table["exposed"] - design @ np.linalg.lstsq(design, table["exposed"].astype(float))[0]
    expected = (weight * table["agrees"]).groupby(table["exposed"]).sum()
    sums = contrast_values(log, links)
    np.testing.assert_allclose([-sums.before.sum(), sums.after.sum()], expected, rtol=1e-3)
