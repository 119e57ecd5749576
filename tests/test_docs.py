"""The examples of the README, the manual and the notebooks run as they are written."""

import re
import shlex
from pathlib import Path

import matplotlib
import nbformat
import pytest
from hydra import compose, initialize_config_module

from scripts import make_api_reference
from srn_torch.cli.arguments import prepare_arguments
from srn_torch.cli.schemas import build_job
from srn_torch.optim.trust_region import maximize_in_box
from srn_torch.training.head import train_head

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MAX_STEPS = 8


@pytest.fixture
def short_training(monkeypatch):
    """Cap the optimiser steps of heads and growth models: the examples must run, at any accuracy."""

    def train_briefly(*arguments, steps, **options):
        train_head(*arguments, steps=min(steps, MAX_STEPS), **options)

    def maximize_briefly(evaluate, start, bounds, unit, max_steps, *arguments):
        return maximize_in_box(evaluate, start, bounds, unit, min(max_steps, MAX_STEPS), *arguments)

    for package in ("signs.temporal", "signs.evidence", "recommend.evidence"):
        monkeypatch.setattr(f"srn_torch.models.{package}.head.train_head", train_briefly)
    monkeypatch.setattr("srn_torch.growth.fitting.maximize.maximize_in_box", maximize_briefly)


def extract_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def extract_commands(page):
    """The arguments of each `srn-torch` command that stands on a line of its own."""
    lines = re.findall(r"^    srn-torch( .*)?$", page.read_text().replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run_in_order(blocks, name):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, name, "exec"), namespace)


def get_test_id(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.usefixtures("short_training", "blank_charts")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_python_blocks(page)], ids=get_test_id)
def test_python_examples_run(page, cli, own_files, small_network):
    if page.name == "README.md":  # Its Python loads what its first command on the user's files has made.
        links = small_network.links
        links.head(5).assign(time=links["time"].max() + 3600).to_csv("today.csv", index=False)
        cli(
            *next(arguments for arguments in extract_commands(page) if "data.links=ties.csv" in arguments),
            output_directory=None,
        )
    run_in_order(extract_python_blocks(page), page.name)


@pytest.mark.parametrize("page", PAGES, ids=get_test_id)
def test_commands_are_valid_and_links_lead_somewhere(page):
    for arguments in extract_commands(page):
        if not any(word.startswith(("-", "resume=")) for word in arguments):
            overrides = prepare_arguments(arguments)
            with initialize_config_module("srn_torch.conf", version_base="1.3"):
                assert build_job(compose("config", overrides)).ignored == []
    targets = re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_api_reference_is_current():
    assert make_api_reference.PAGE.read_text(encoding="utf-8") == make_api_reference.render_page()


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=get_test_id)
def test_notebooks_run(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    book = nbformat.read(notebook, as_version=4)
    nbformat.validate(book)
    run_in_order([cell.source for cell in book.cells if cell.cell_type == "code"], notebook.name)
