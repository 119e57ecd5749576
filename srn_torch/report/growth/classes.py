"""Report section on the class-to-class matrices of the latent model."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from srn_torch.report.content import Chart, Section, Table
from srn_torch.report.growth.axes import add_panels

MAX_TABLE_CLASSES = 8  # Larger matrices are shown in the chart alone.
MAX_TICK_LABELS = 24
MAX_PLOTTED_RATIO = 30.0
NODE_NAMES = {"target": "linked user", "item": "rated item"}


def build_class_section(class_matrices: pd.DataFrame) -> Section:
    """Report the result of `GrowthModel.class_matrices`."""
    matrices = {
        str(choice): rows.pivot_table("ratio", "actor_class", "target_class", sort=False)
        for choice, rows in class_matrices.groupby("choice", sort=False)
        if len(rows) > 1
    }
    if not matrices:
        return Section("Classes", ["The log supports only one class of users and of items."])

    def draw(figure: Figure) -> None:
        norm = LogNorm(1 / MAX_PLOTTED_RATIO, MAX_PLOTTED_RATIO, clip=True)
        for axes, (choice, matrix) in zip(add_panels(figure, len(matrices)), matrices.items(), strict=True):
            image = axes.imshow(matrix, cmap="RdBu_r", norm=norm, aspect="auto")
            for axis, labels, rotation in ((axes.xaxis, matrix.columns, 90), (axes.yaxis, matrix.index, 0)):
                ticks = np.arange(0, len(labels), -(-len(labels) // MAX_TICK_LABELS))
                axis.set_ticks(ticks, labels[ticks], rotation=rotation, parse_math=False)
            axes.set(xlabel=f"class of the {NODE_NAMES[choice]}", ylabel="class of the actor")
        figure.colorbar(image, ax=figure.axes, label="ratio", format="%g")

    text = (
        "Each ratio is how strongly a class of actors prefers a class of targets; 1 is no preference. The "
        "ratios describe this log and have no intervals. class_matrices.csv lists them."
    )
    tables = [
        Table(f"By the class of the actor (rows) and of the {NODE_NAMES[choice]}.", matrix.reset_index())
        for choice, matrix in matrices.items()
        if max(matrix.shape) <= MAX_TABLE_CLASSES
    ]
    chart = Chart("growth/classes", "The class-to-class ratios.", draw, (1.5 + 4 * len(matrices), 4.2))
    return Section("Classes", [text, chart, *tables])
