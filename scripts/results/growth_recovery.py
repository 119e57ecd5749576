"""Does the fit recover planted parameters, and do its 95% intervals cover them 95% of the time?

python -m scripts.results.growth_recovery  # one sample of 200,000 actions, then 200 of 20,000
python -m scripts.results.growth_recovery --model extended
"""

import argparse
import json
from pathlib import Path

import pandas as pd

from srn_torch.growth import EXTENDED, GrowthModel, GrowthSettings, fit_growth

EXAMPLE = Path(__file__).parents[2] / "tests" / "growth" / "examples" / "graded" / "model.json"


def build_planted_model(name: str) -> GrowthModel:
    example = json.loads(EXAMPLE.read_text())
    if name == "extended":
        for effect in EXTENDED:
            example["parameters"] |= dict(zip(effect.parameters, (0.2, 5.0, -1.2), strict=True))
    return GrowthModel.from_parameters(**example)


def fit_sample(truth: GrowthModel, actions: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summary and the curves of a fit to one sample, each with `covered` where there is an interval."""
    model = fit_growth(truth.sample(actions, seed=seed), GrowthSettings(truth.name))
    values, curves = truth.values(), model.curves(points=10)
    curves = curves[curves["law"].str.startswith("power")]
    a, b, c = (curves["law"].str.replace("power_", part).map(values) for part in "abc")
    tables = model.summary().assign(truth=pd.Series(values)), curves.assign(truth=a * (curves["x"] - b) ** c)
    for table in tables:
        table["covered"] = table["truth"].between(table["low"], table["high"]).astype(float)
        table.loc[table["low"].isna(), "covered"] = None
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", choices=["full", "extended"], default="full")
    parser.add_argument("--actions", type=int, default=200_000, help="in the one large sample")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--repeat-actions", type=int, default=20_000)
    options = parser.parse_args()
    truth = build_planted_model(options.model)

    summary, _ = fit_sample(truth, options.actions, seed=0)
    print(summary[["truth", "estimate", "standard_error", "covered", "note"]].round(4).to_string())

    repeats = [fit_sample(truth, options.repeat_actions, seed) for seed in range(1, options.repeats + 1)]
    summaries, curves = (pd.concat(tables) for tables in zip(*repeats, strict=True))
    for table, key in ((summaries, "parameter"), (curves, "law")):
        coverage = table.groupby(key, sort=False)["covered"].agg(intervals="count", coverage="mean")
        print(f"\n{coverage.round(3).to_string()}")
        print(f"All: {table['covered'].mean():.3f} of {table['covered'].count():,}")


if __name__ == "__main__":
    main()
