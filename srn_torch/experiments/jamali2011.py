"""Tables 1 to 5 and Figures 2 to 7 of Jamali, Haffari and Ester (WWW 2011), on any dated network."""

from dataclasses import replace

import numpy as np
import pandas as pd

from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.growth.causes.check import check_study, is_share_overstated
from srn_torch.growth.criteria.compare import REAL, Comparison
from srn_torch.growth.fitting.study import GrowthStudy
from srn_torch.growth.settings import VARIANTS
from srn_torch.metrics import Z95
from srn_torch.report.content import Section, Table, format_number
from srn_torch.report.growth.causes import build_causes_section, describe_verdicts
from srn_torch.report.growth.compare import CRITERIA, build_curve_section
from srn_torch.tasks.compare import study_and_compare
from srn_torch.tasks.configs.growth import CompareConfig
from srn_torch.tasks.outcome import Outcome

TABLES = {
    1: ("log-likelihood", ["log_likelihood"]),
    2: ("structure", [key for key in CRITERIA if key.endswith(("exponent", "diameter"))]),
    3: ("adoption of friends' items and ratings", ["item_adoption", "rating_adoption"]),
    4: ("distance at link time", ["link_distance"]),
    5: ("similarity at link time", ["link_similarity", "similarity_defined"]),
}
# The paper's figures on its Epinions and its Flickr, for the real network and then in the order of VARIANTS.
PAPER: dict[str, tuple[list[float | None], list[float | None]]] = {
    "log_likelihood": (
        [None, -2.914e6, -2.994e6, -2.977e6, -3.031e6, -3.122e6],
        [None, -2.732e6, -2.791e6, -2.764e6, -2.807e6, -2.829e6],
    ),
    "out_degree_exponent": ([2.132, 2.164], [1.382, 1.368]),
    "ratings_per_user_exponent": ([1.901, 1.904], [1.718, 1.665]),
    "ratings_per_item_exponent": ([2.76, 2.68], [1.969, 1.998]),
    "effective_diameter": ([6.0] * 6, [4.8] * 6),
    "item_adoption": ([2.1436, 2.186, 1.170, 0.966, 1.951, 0.687], [1.41, 1.32, 1.14, 1.21, 1.56, 0.74]),
    "rating_adoption": ([2.195, 2.252, 1.314, 1.079, 2.008, 0.820], []),
    "link_distance": ([3.93, 4.05, 5.59, 3.24, 5.59, 5.21], [2.73, 2.86, 3.636, 2.68, 3.64, 4.76]),
    "link_similarity": (
        [0.381, 0.375, 0.524, 0.365, 0.558, 0.253],
        [0.618, 0.627, 0.703, 0.716, 0.681, 0.728],
    ),
    "similarity_defined": (
        [0.0307, 0.0321, 0.1178, 0.0201, 0.1203, 0.0240],
        [0.062, 0.054, 0.168, 0.043, 0.157, 0.0509],
    ),
}
PAPER_SHARES = {"phi": (0.52, 0.83), "phi_t1": (0.91, 0.9), "phi_r1": (0.59, 0.54)}
# Each claim needs the verdict `found`, and the parameter within the range.
CAUSAL_CLAIMS = [
    ("Transitivity far outweighs selection", "transitivity", "phi_t1", 0.75, 1.0),
    ("Social influence is a little stronger than correlational", "social_influence", "phi_r1", 0.5, 0.65),
]
SOURCES = ["paper, Epinions", "paper, Flickr"]
TOLERANCE = 0.05  # The paper's own exponents have errors of up to 3%.


def run(config: CompareConfig, callback: Callback) -> Outcome:
    config = replace(config, model=replace(config.model, keep_repeats=False))  # The paper has no repeats.
    outcome, study, comparison, _ = study_and_compare(load_network(config.data), config, callback)
    ours = comparison.table()
    ours.loc["log_likelihood"] = study.comparison["log_likelihood"]
    tables = {number: _add_paper_rows(ours, keys) for number, (_, keys) in TABLES.items()}
    shares = pd.DataFrame(PAPER_SHARES, index=SOURCES).T.rename_axis("parameter")
    shares.insert(0, "ours", pd.Series(study.models["full"].values()))
    causes = check_study(study)
    # The claims are about the shares, so a cause that is much weaker than its share does not support them.
    is_weak = (causes["verdict"] == "found") & is_share_overstated(causes)
    verdicts = causes["verdict"].mask(is_weak, "found, but weaker than its share")
    claims = evaluate_claims(ours, shares["ours"], verdicts, _compute_errors(comparison))

    outcome.tables |= {f"table{number}.csv": table for number, table in tables.items()}
    outcome.tables |= {"claims.csv": claims, "causes.csv": causes.reset_index()}
    outcome.tables |= _build_figure_tables(comparison)
    shown = [Table(f"Table {number}: {TABLES[number][0]}.", table) for number, table in tables.items()]
    outcome.headline = [*describe_verdicts(causes), Table("The paper's claims.", claims[["claim", "holds"]])]
    outcome.sections = [
        Section("The paper's claims", [_describe_data(study), Table("Claim by claim.", claims)]),
        build_causes_section(causes),
        Section("Tables", [*shown, Table("The full model's shares (section 5.1).", shares.reset_index())]),
        build_curve_section(comparison),
    ]
    return outcome


def _add_paper_rows(ours: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    rows = []
    for key in keys:
        measure = CRITERIA.get(key, "log-likelihood")
        rows.append({"measure": measure, "source": "ours", **ours.reindex([key]).loc[key]})
        for source, values in zip(SOURCES, PAPER[key], strict=True):
            by_network = dict(zip((REAL, *VARIANTS), values, strict=False))
            rows += [{"measure": measure, "source": source, **by_network}] * bool(values)
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _build_figure_tables(comparison: Comparison) -> dict[str, pd.DataFrame]:
    """Figures 6 and 7 are one curve, on the paper's two networks."""
    prefixes = {2: "new_", 3: "outside_", 4: "social_only_", 5: "rating_value_", "6_7": "similarity_growth"}
    curves = comparison.curves.groupby(["curve", "network", "x"], sort=False)["y"]
    bands = curves.agg(["mean", "min", "max"]).reset_index()
    figures = {f"figure{n}.csv": bands[bands["curve"].str.startswith(start)] for n, start in prefixes.items()}
    return {name: rows for name, rows in figures.items() if len(rows)}


def _describe_data(study: GrowthStudy) -> str:
    log = study.log
    return (
        "These are not the paper's data, so our figures stand beside its own and do not reproduce them. Its "
        "Epinions has 22K users, 30K items, 117K links and 108K ratings, its Flickr 5.2K users, 5K items, "
        f"150K links and 30K favourites. This log has {len(log.users):,} users, {len(log.items):,} items, "
        f"{log.is_link.sum():,} links and {(~log.is_link).sum():,} ratings. Its first {log.start:,} actions "
        "are an initial state that is not scored and that all samples share, where the paper grows networks "
        "from nothing. Likelihoods can be compared within a row only."
    )


def _compute_errors(comparison: Comparison) -> pd.DataFrame:
    """Return sampled minus real criteria. For similarity growth, return the mean distance between curves."""
    values = comparison.criteria.pivot(index=["criterion", "sample"], columns="network", values="value")
    errors = values[list(VARIANTS)].sub(values[REAL].groupby("criterion").transform("first"), axis=0)
    curves = comparison.curves[comparison.curves["curve"] == "similarity_growth"]
    real = comparison.get_band("similarity_growth", REAL)["mean"]
    distances = (curves["y"] - curves["x"].map(real)).abs()
    means = distances.groupby([curves["sample"], curves["network"]]).mean().unstack()
    errors.loc["similarity_growth"] = means.reindex_like(errors.loc["similarity_growth"]).to_numpy(float)
    return errors


def evaluate_claims(
    ours: pd.DataFrame, shares: pd.Series, verdicts: pd.Series, errors: pd.DataFrame
) -> pd.DataFrame:
    """Evaluate each claim of the paper as `yes`, `no` or `not shown`.

    `ours` holds the criteria and log-likelihoods by network, `shares` the full model's parameters, `verdicts`
    those of `check_causes`, and `errors` the result of `_compute_errors`.
    """
    order = list(ours.loc["log_likelihood", list(VARIANTS)].sort_values(ascending=False, kind="stable").index)
    expected = ["full", "social_only", "cross", "similarity_only", "baseline"]
    rows: list[tuple[str, bool | None, str]]
    rows = [("Likelihoods fall in the order " + ", ".join(expected), order == expected, ", ".join(order))]
    if "link_similarity" in ours.index:  # The log has both links and ratings.
        for claim, effect, parameter, min_weight, max_weight in CAUSAL_CLAIMS:
            verdict, weight = verdicts[effect], shares[parameter]
            in_range = min_weight < weight <= max_weight
            is_supported = {"found": in_range, "not found": False}.get(verdict, None if in_range else False)
            evidence = f"{parameter} is {weight:.2f}; the check of {effect.replace('_', ' ')}: {verdict}"
            rows.append((claim, is_supported, evidence))

    for key in ours.index.intersection(TABLES[2][1]):
        evidence = f"{format_number(ours.loc[key, 'full'])} against {format_number(ours.loc[key, REAL])}"
        close = abs(ours.loc[key, "full"] - ours.loc[key, REAL]) <= TOLERANCE * ours.loc[key, REAL]
        rows.append((f"The full model matches the {CRITERIA[key]}, within {TOLERANCE:.0%}", close, evidence))

    names = CRITERIA | {"similarity_growth": "curve of similarity growth"}
    for key in (*TABLES[3][1], "similarity_growth", *TABLES[4][1], *TABLES[5][1]):
        if key in ours.index and "full" in (bias := errors.loc[key].mean().abs().dropna()) and len(bias) > 1:
            runner_up = bias.drop("full").idxmin()
            error = np.hypot(*errors.loc[key][["full", runner_up]].sem())
            is_significant = abs(bias["full"] - bias[runner_up]) > Z95 * error  # False for a single sample.
            evidence = f"full is off by {bias['full']:.3g}, {runner_up} by {bias[runner_up]:.3g}"
            closest = bias["full"] < bias[runner_up] if is_significant else None
            rows.append((f"The full model is closest in the {names[key]}", closest, evidence))
    answers = {True: "yes", False: "no", None: "not shown"}
    table = [(claim, answers[is_supported], evidence) for claim, is_supported, evidence in rows]
    return pd.DataFrame(table, columns=["claim", "holds", "found"])
