"""The sentences of the growth reports, on tables with known results."""

import numpy as np
import pandas as pd
import pytest

from srn_torch.experiments.jamali2011 import evaluate_claims
from srn_torch.growth.causes.check import EFFECTS, Finding
from srn_torch.growth.forecasting.evaluation import evaluate_methods
from srn_torch.growth.settings import VARIANTS
from srn_torch.report.growth import effects as effect_report
from srn_torch.report.growth.attributes import build_attribute_sections
from srn_torch.report.growth.causes import describe_verdicts
from srn_torch.report.growth.compare import describe_match
from srn_torch.report.growth.fit import describe_best_variant, tabulate_laws
from srn_torch.report.growth.forecast import build_forecast_section


def make_causes(influence, transitivity):
    return pd.DataFrame([influence, transitivity], index=["social_influence", "transitivity"])


ABSENT = Finding(0.99, 0.9, 1.09, -0.2, 1.45, 0.139, "not found", "such an effect would have been detected")
PRESENT = Finding(1.5, 1.4, 1.61, 9.04, 1.55, 0.5, "found", "similarity does not explain it", 1.02, 7.0)


def make_effects(causes_table):
    shares = pd.DataFrame(
        [
            ("link", "popularity", 0.2, 0.19, 0.21),
            ("link", "transitivity", 0.5, 0.48, 0.52),
            ("link", "same_a|b_%", 0.3, np.nan, np.nan),
            ("rating", "social_influence", 0.139, 0.13, 0.15),
            ("rating", "new", 0.861, 0.85, 0.87),
        ],
        columns=["kind", "mechanism", "estimate", "low", "high"],
    )
    return effect_report.build_effect_table(
        shares.set_index(["kind", "mechanism"]), causes_table, {"same_a|b_%": "own a|b_%"}
    )


def test_verdict_paragraph_starts_with_verdict_and_lists_statistics():
    absent, present = describe_verdicts(make_causes(ABSENT, PRESENT))
    assert absent == (
        "Social influence: not found. Users rated an item that a friend had rated 0.99 times as often after "
        "they linked to that friend as before (95% interval 0.90 to 1.09; z = -0.2). If the unadjusted share "
        "of 13.9% were causal, the ratio would be about 1.45. Such an effect would have been detected."
    )
    assert present.startswith("Transitivity: found. Users linked to someone whom a friend had linked 1.50")
    assert "z = 9.0; 1.02 with time reversed" in present
    assert "much of that share is similarity" not in present


def test_verdict_paragraph_leads_with_adjusted_share():
    _, text = describe_verdicts(make_causes(ABSENT, PRESENT._replace(adjusted_share=0.094)))
    assert text.startswith("Transitivity: found. Adjusted for latent classes, 9.4% of the links")
    assert "(50.0% unadjusted)" in text


def test_found_effect_below_expected_ratio_is_flagged():
    untestable, weak = describe_verdicts(
        make_causes(Finding(note="no link has a time"), PRESENT._replace(expected_ratio=3))
    )
    assert untestable == "Social influence: untestable, because no link has a time."
    assert "would be about 3.00, so much of that share is similarity" in weak


@pytest.mark.parametrize("verdict", ["found", "not found", "inconclusive", "untestable"])
def test_share_is_never_labelled_as_its_cause(verdict):
    finding = PRESENT._replace(verdict=verdict)
    table = make_effects(make_causes(finding, finding))
    links, ratings = effect_report.describe_shares(table, {"link": 1200, "rating": 7}, "full")
    assert links.startswith("Of the 1,200 links, the full model attributes 50.0% to friends of friends; ")
    assert ratings.endswith("attributes 86.1% to new items; 13.9% to items that a friend had rated.")
    assert not table["label"].str.contains("influence|transitivity").any()


def test_effect_table_escapes_markup():
    table = effect_report.format_effects(make_effects(make_causes(ABSENT, PRESENT)))
    markdown, latex = effect_report.to_markdown(table).splitlines(), effect_report.to_latex(table)
    note = "includes similarity; transitivity: found"
    assert markdown[2] == f"| links | friends of friends | 50.0% | 48.0% to 52.0% | {note} |"
    assert markdown[3] == r"| links | own a\|b\_% | 30.0% |  |  |"
    assert (
        r"ratings & items that a friend had rated & 13.9\% & 13.0\% to 15.0\% & includes similarity" in latex
    )


def test_best_variant_needs_minimum_bic_difference():
    clear = describe_best_variant(pd.Series({"full": 500.0, "cross": 100.0, "baseline": 2100.0}))
    assert clear.startswith(
        "By BIC the best model is cross. It is higher for full by 400, baseline by 2,000."
    )
    close = describe_best_variant(pd.Series({"full": 104.0, "cross": 100.0, "baseline": 200.0}))
    assert close.startswith(
        "BIC cannot tell these models apart: cross, full. It is higher for baseline by 100."
    )


def test_law_table_lists_three_values():
    x = np.array([10.0, 100.0, 10_000.0])
    curve = pd.DataFrame(
        {"law": "power_1", "meaning": "new", "x": x, "estimate": 5 / x, "low": 4 / x, "high": 6 / x}
    )
    assert tabulate_laws(curve).iloc[0].tolist()[2:] == [
        "0.5 (0.4 to 0.6) at 10",
        "0.05 (0.04 to 0.06) at 100",
        "0.0005 (0.0004 to 0.0006) at 10,000",
    ]


def test_mismatch_must_exceed_tolerance_and_two_deviations():
    names = ["effective_diameter", "link_distance", "answered_links", "item_adoption"]
    means = pd.DataFrame({"real": [4.0, 3.0, 0.5, 1.0], "full": [4.3, 2.0, 0.1, np.nan]}, index=names)
    deviations = pd.DataFrame({"full": [0.01, 0.6, 0.01, np.nan]}, index=names)
    text = describe_match(means, deviations, "full")
    assert "match 2 of 4 criteria" in text
    assert (
        "differ in: share of answered links (0.1000 against 0.5000); slope of item adoption (undefined"
        in text
    )


def make_ranks(top, seed, count=2000):
    """Ranks of a method that places the true candidate uniformly among the `top` of 100."""
    higher = np.random.default_rng(seed).integers(top, size=count)
    return pd.DataFrame(
        {"action": range(count), "is_link": True, "higher": higher, "tied": 1, "candidates": 100}
    )


@pytest.mark.parametrize(
    ("model_top", "baseline_top", "expected"),
    [
        (5, 20, "is better than the best baseline, rival"),
        (20, 5, "is worse than the best baseline, rival"),
        (20, 20, "is level with the best baseline, rival"),
        (100, 100, "cannot be told from a random order (0.052)"),
    ],
)
def test_forecast_sentence_claims_only_significant_lead(model_top, baseline_top, expected):
    baselines = {"poor": make_ranks(100, 1).assign(higher=99), "rival": make_ranks(baseline_top, 2)}
    measures = evaluate_methods("extended", make_ranks(model_top, 3), baselines, np.arange(2000) % 300)
    assert expected in build_forecast_section(measures, "extended").blocks[0]
    own = measures.iloc[0]
    assert own["mrr_low"] < np.mean(1 / np.arange(1, model_top + 1)) < own["mrr_high"]


def test_too_few_held_out_actions_give_no_metrics():
    assert evaluate_methods("extended", make_ranks(5, 0, count=19), {}, np.arange(19)).empty


def get_claim_results(verdict, phi_r1=0.6, full=-10.0, std=0.01):
    ours = pd.DataFrame(
        [[np.nan, full, -12, -11, -13, -14], [4, 4.1, 5, 5, 5, 5], [0.3, 0.2, 0.1, 0.29, 0.5, 0.6]],
        index=["log_likelihood", "effective_diameter", "link_similarity"],
        columns=["real", *VARIANTS],
    )
    shares, verdicts = pd.Series({"phi_t1": 0.9, "phi_r1": phi_r1}), pd.Series(verdict, list(EFFECTS))
    miss = ours.loc["link_similarity", list(VARIANTS)] - 0.3
    errors = pd.concat({"link_similarity": pd.DataFrame([miss - std, miss + std], index=[0, 1])})
    return evaluate_claims(ours, shares, verdicts, errors)["holds"].tolist()


def test_causal_claims_depend_on_verdicts():
    assert get_claim_results("found") == ["yes", "yes", "yes", "yes", "no"]
    assert get_claim_results("found", std=0.1)[-1] == "not shown"
    assert get_claim_results("found", phi_r1=0.9, full=-20.0)[:3] == ["no", "yes", "no"]
    assert get_claim_results("not found")[1:3] == ["no", "no"]
    assert get_claim_results("inconclusive", phi_r1=0.9)[1:3] == ["not shown", "no"]


def test_only_clear_ratios_of_attributes_are_stated():
    ratios = pd.DataFrame(
        {"kind": ["2B", "", ""], "clear": [True, False, True], "sentence": ["A.", "B.", "C."]}
    )
    comparison = pd.DataFrame(
        {"bic": [100.0, 1300.0], "test_log_likelihood_per_action": [-9.5, -9.0]},
        ["full", "without_attributes"],
    )
    (section,) = build_attribute_sections(ratios, comparison, "full")
    assert section.blocks[:2] == ["C.", "A."]
    assert "lower the BIC by 1,200, and lower the held-out likelihood by 0.500 nats" in section.blocks[2]


def test_latex_escapes_comparison_operators():
    assert r"age \textless{} 18" in effect_report.to_latex(pd.DataFrame({"Effect": ["age < 18"]}))
