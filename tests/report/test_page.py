import pandas as pd
import pytest

from srn_torch.report.content import Chart, Section, Table, format_number
from srn_torch.report.page import render_page
from srn_torch.report.plotting import render_png


def test_users_text_stays_text():
    text = "<b>bold</b> & {{ 7 * 7 }}"
    rows = pd.DataFrame({text: [text, "007"], "id": [2**53 + 1, 5], "score": [0.123456, float("nan")]})
    page = render_page(text, [Section(text, [text, Table(text, rows)])], {})
    assert "<b>" not in page
    assert "&lt;b&gt;bold&lt;/b&gt; &amp; {{ 7 * 7 }}" in page
    assert all(f">{cell}</td>" in page for cell in ("007", "9007199254740993", "0.1235", ""))


def test_charts_are_inside_the_page():
    chart = Chart("line", "A line.", lambda figure: figure.subplots().plot([0, 1]))
    page = render_page("title", [Section("Charts", [chart])], {"line": render_png(chart)})
    assert 'src="data:image/png;base64,iVBOR' in page
    assert "http" not in page.split("base64,")[0]


@pytest.mark.parametrize(
    ("value", "shown"), [(0.5, "0.5000"), (3.0, "3"), (-2345678.9, "-2,345,679"), (1e48, "1.000e+48")]
)
def test_numbers_are_short(value, shown):
    assert format_number(value) == shown
