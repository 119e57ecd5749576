"""The self-contained `report.html`."""

import base64
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from numbers import Real

import jinja2
import pandas as pd

from srn_torch.report.content import Chart, Section, Table, format_number

_MAX_ROWS = 200


def render_page(title: str, sections: Sequence[Section], pngs: Mapping[str, bytes]) -> str:
    """`pngs` holds the image of each chart, by its name."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.tests |= {
        "table": lambda block: isinstance(block, Table),
        "chart": lambda block: isinstance(block, Chart),
        "numeric": pd.api.types.is_numeric_dtype,
    }
    templates.filters |= {"cell": _format_cell, "base64": lambda png: base64.b64encode(png).decode()}
    return templates.get_template("page.html").render(
        title=title, sections=sections, pngs=pngs, max_rows=_MAX_ROWS, version=version("srn-torch")
    )


def _format_cell(value: object) -> str:
    if value is None or value is pd.NA:
        return ""
    # Integers may be ids, so they stay as they are.
    return (
        format_number(float(value))
        if isinstance(value, Real) and pd.api.types.is_float(value)
        else str(value)
    )
