"""Draw the pictures of docs/benchmarks/growth.md from two finished runs of `task=compare model=extended`.

python -m scripts.results.growth_pictures <run on epinions-growth> <run on bitcoin-otc>
"""

import argparse
from pathlib import Path

import pandas as pd

import srn_torch as srn
from srn_torch.growth import Comparison
from srn_torch.report.content import Chart
from srn_torch.report.growth.compare import CHARTS, build_curve_chart
from srn_torch.report.growth.waiting import build_waiting_sections
from srn_torch.report.plotting import render_png

IMAGES = Path(__file__).parents[2] / "docs" / "images"
CURVES = ["out_degree", "link_distance", "outside_links"]
LABELS = {curve: labels for _, curves in CHARTS.values() for curve, labels in curves.items()}
MODELS = ["baseline", "full", "extended"]


def save_chart(chart: Chart, name: str) -> None:
    (IMAGES / name).write_bytes(render_png(chart))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("epinions", type=Path)
    parser.add_argument("bitcoin", type=Path)
    runs = parser.parse_args()
    IMAGES.mkdir(exist_ok=True)

    comparison = Comparison(
        *(pd.read_csv(runs.epinions / name) for name in ("criteria_samples.csv", "curves.csv"))
    )
    save_chart(
        build_curve_chart(comparison, "growth", "", {curve: LABELS[curve] for curve in CURVES}, MODELS),
        "growth.png",
    )

    model = srn.load(runs.bitcoin / "model.pt")
    log = model.action_log(srn.data.load_network(srn.data.DataSettings(name="bitcoin-otc")))
    (section,) = build_waiting_sections(model.waiting, log, seed=0)
    save_chart(section.blocks[-1], "waiting.png")


if __name__ == "__main__":
    main()
