"""The shared runner of the sign experiments: accuracy under the paper's protocol, and its report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from srn_torch._utils.resources import resolve_device
from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.deduplicate import settle
from srn_torch.data.settings import SplitSettings
from srn_torch.data.splits import LinkSplit, split_links
from srn_torch.evaluation.signs import try_signs
from srn_torch.experiments.configs import SignStudyConfig, get_shared_settings
from srn_torch.models.signs.settings import SignSettings
from srn_torch.registry import get_model_spec
from srn_torch.report.content import Chart, Section, Table
from srn_torch.tasks.outcome import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Labels = int | float  # A count or a fraction.
Claims = dict[str, bool | None]  # None where the grid or the data do not allow a test.


class Cell(NamedTuple):
    """One table cell: a model, its number of training labels, and its setting overrides."""

    model: str
    labels: Labels
    settings: dict[str, Any]

    @property
    def key(self) -> str:
        parts = {"labels": self.labels, **self.settings}
        return "_".join([self.model, *(f"{name}_{value}" for name, value in parts.items())])


class SignStudy:
    """Accuracies on one network, as means over `config.repeats` seeds."""

    def __init__(self, config: SignStudyConfig, callback: Callback) -> None:
        self.config, self.callback = config, callback
        self.network = settle(load_network(config.data))
        self.has_ratings = len(self.network.coded_ratings) > 0
        self.balanced_link_count = len(self._split_links(0, config.seed).train.coded_links)
        self.shared = get_shared_settings(asdict(config.model), default=SignSettings.name)
        self.metrics: dict[str, float] = {}

    def compute_accuracies(self, cells: Sequence[Cell]) -> pd.DataFrame:
        """Return a row for each cell: the model, the mean and standard deviation, and the test size."""
        distinct = {cell.key: cell for cell in cells}
        results_by_key: dict[str, dict[str, Any]] = {}
        for key, cell in distinct.items():
            self.callback.progress(len(results_by_key), len(distinct))
            results_by_key[key] = {"model": cell.model, **self._compute_accuracy(cell)}
        return pd.DataFrame(results_by_key[cell.key] for cell in cells)

    def _compute_accuracy(self, cell: Cell) -> dict[str, float]:
        """Return NaN if the data have too few labels, or lack ratings that the model needs."""
        (name, labels, settings), key = cell, cell.key
        too_many = isinstance(labels, int) and labels >= self.network.count_ties(self.balanced_link_count)
        if too_many or (get_model_spec(name, "signs").needs_ratings and not self.has_ratings):
            return {"accuracy": np.nan, "sd": np.nan, "ties": np.nan}
        config = self.config
        model_settings = replace(SignSettings(name, **self.shared), negative_share=0.5, **settings)

        def evaluate_seeds(stage: Callback) -> list[float]:
            return [
                try_signs(
                    [self._split_links(labels, seed)],
                    model_settings,
                    seed=seed,
                    device=resolve_device(config.device),
                    callback=stage.stage(f"seed_{seed}"),
                ).metrics["accuracy"]
                for seed in range(config.seed, config.seed + config.repeats)
            ]

        values = pd.Series(self.callback.run_cached(key, evaluate_seeds))
        self.metrics[f"test/accuracy/{key}"] = values.mean()
        ties = self.network.count_ties(len(self._split_links(labels, config.seed).test))
        return {"accuracy": values.mean(), "sd": values.std(), "ties": ties}

    def build_outcome(
        self, title: str, rows: pd.DataFrame, claims: Claims, *blocks: str | Table | Chart
    ) -> Outcome:
        """`title` is such as "Table 1"."""
        verdict_table = build_verdict_table(claims, rows)
        caption = "The paper's claims, judged by the means."
        if (verdict_table["holds here"] == "no signal").any():
            caption += " BRI does no better than a coin on these data, so no claim is confirmed."
        table = Table(caption, verdict_table)
        return Outcome(
            self.metrics,
            tables={f"{title.lower().replace(' ', '')}.csv": rows, "claims.csv": verdict_table},
            sections=[Section(f"{title} of Yang et al. (2012)", [self._describe_data(), *blocks, table])],
            headline=[table],
        )

    def _split_links(self, labels: Labels, seed: int) -> LinkSplit:
        return split_links(self.network, SplitSettings(protocol="balanced", labels=labels), seed)

    def _describe_data(self) -> str:
        network, repeats = self.network, self.config.repeats
        seeds = f"a mean over {repeats} seeds" if repeats > 1 else "from one seed"
        return (
            "The paper used all of extended Epinions: 132,000 users, 850,000 links and 13.6 million ratings. "
            f"These data have {len(network.users):,} users, {len(network.coded_links):,} links and "
            f"{len(network.coded_ratings):,} ratings. Unless they are that set, our figures stand beside the "
            f"paper's and do not reproduce them. Accuracy is on {self.balanced_link_count:,} links, "
            f"half of each sign, less those whose signs were used; each figure is {seeds}."
        )


def format_labels(labels: Labels) -> str:
    return str(labels) if isinstance(labels, int) else f"{100 * labels:g}%"


def build_verdict_table(claims: Claims, rows: pd.DataFrame) -> pd.DataFrame:
    """Confirm no claim unless BRI beats chance: "changes BRI by less than a point" also holds on noise."""
    bri = rows[rows["model"] == "bri"]
    # Three standard errors above chance, because this takes the maximum over many cells.
    beats_chance = (bri["accuracy"] > 0.5 + 3 * 0.5 / np.sqrt(bri["ties"])).any()
    labels_by_result = {None: "not tested", False: "no", True: "yes" if beats_chance else "no signal"}
    return pd.DataFrame(
        {"claim": list(claims), "holds here": [labels_by_result[holds] for holds in claims.values()]}
    )


def exceeds(first: Any, second: Any) -> bool | None:
    """Whether `first` is above `second` throughout, or None if a value is missing."""
    gap = np.asarray(first) - np.asarray(second)
    return None if not gap.size or np.isnan(gap).any() else bool((gap > 0).all())


def build_accuracy_chart(name: str, caption: str, rows: pd.DataFrame, x_column: str = "labels") -> Chart:
    """Plot a line for each model, over the evenly spaced values of the column `x_column`."""

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for model, group in rows.groupby("model", sort=False):
            axes.errorbar(
                group[x_column].astype(str), group["accuracy"], group["sd"].fillna(0), marker="o", label=model
            )
        axes.set(xlabel=x_column, ylabel="accuracy")
        figure.legend(loc="outside upper right", ncols=3)

    return Chart(name, f"{caption} Bars are standard deviations over seeds.", draw)
