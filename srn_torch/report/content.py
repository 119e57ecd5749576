"""What a report is made of. All text is plain: it is escaped when it is shown."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Shown without its index."""

    caption: str
    rows: pd.DataFrame


@dataclass(frozen=True)
class Chart:
    """`draw` fills an empty figure, which goes to the report and, under `name`, to TensorBoard."""

    name: str
    caption: str
    draw: Callable[["Figure"], None]
    inches: tuple[float, float] = (5.0, 3.6)


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, tables and charts."""

    title: str
    blocks: Sequence[str | Table | Chart]


def format_number(value: float) -> str:
    """About four significant digits; nothing for a missing value."""
    if math.isnan(value):
        return ""
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.0f}" if abs(value) < 1000 and value == int(value) else f"{value:#.4g}"
