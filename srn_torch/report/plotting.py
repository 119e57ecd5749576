"""The shared style of all charts."""

__lazy_modules__ = ["matplotlib", "matplotlib.backends.backend_agg", "matplotlib.figure"]

import io
from typing import Any

from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from srn_torch.report.content import Chart

# Okabe and Ito's palette, which colour-blind readers can tell apart. Charts name these C0, C1, ...
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666", "#000000"]
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
}
DOTS_PER_INCH = 130


def render_png(chart: Chart) -> bytes:
    with rc_context(_STYLE):
        figure = Figure(figsize=chart.inches, dpi=DOTS_PER_INCH, layout="constrained")
        chart.draw(figure)
        png = io.BytesIO()
        # `savefig` would draw it twice.
        FigureCanvasAgg(figure).print_png(png, pil_kwargs={"compress_level": 3})
    return png.getvalue()
