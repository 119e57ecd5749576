import gc
import io
import logging
import os
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

# Test processes run side by side, and threads that compete for cores are slower than one.
# OpenBLAS reads this when NumPy is imported.
os.environ["OMP_NUM_THREADS"] = "1"

import pooch
import pytest
import torch
from hydra.core.config_store import ConfigStore
from hypothesis import settings
from PIL import Image

import srn_torch as srn
from srn_torch.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """Put tests/growth first: one xdist worker compiles its kernels, and the other finds them cached."""
    items.sort(key=lambda item: not item.path.is_relative_to(Path(__file__).parent / "growth"))


def pytest_collection_finish():
    """Every full garbage collection would otherwise traverse the objects of all imported modules."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def only_warnings_are_logged():
    logging.getLogger().setLevel(logging.WARNING)  # Hydra, in an earlier test, leaves it at INFO.


@pytest.fixture(scope="session", autouse=True)
def no_real_downloads():
    download = pooch.HTTPDownloader.__call__

    def on_loopback_only(self, url, *arguments):
        if urlsplit(url).hostname != "127.0.0.1":
            pytest.skip(f"needs {url}: put the data set in SRN_DATA_DIR")
        return download(self, url, *arguments)

    with mock.patch.object(pooch.HTTPDownloader, "__call__", on_loopback_only):
        yield


@pytest.fixture(scope="session", autouse=True)
def share_config_store():
    """Hydra deep-copies its whole store for each composition, though `load` copies the node it returns."""
    with mock.patch.object(ConfigStore, "__deepcopy__", lambda self, memo: self, create=True):
        yield


@pytest.fixture(scope="session")
def data_dir():
    directory = os.environ.get("SRN_DATA_DIR")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the real data sets: set SRN_DATA_DIR to their directory")
    return Path(directory)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `srn-torch` in this process, in `tmp_path`, and returns the run's output directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")

    def run(*arguments, output_directory="run"):
        overrides = [] if output_directory is None else [f"hydra.run.dir={output_directory}"]
        monkeypatch.setattr(sys, "argv", ["srn-torch", *map(str, arguments), *overrides])
        main()
        return None if output_directory is None else tmp_path / output_directory

    return run


@pytest.fixture
def blank_charts(monkeypatch):
    """Rendering the charts takes longer than a small fit."""
    Image.new("RGB", (1, 1)).save(png := io.BytesIO(), "png")
    monkeypatch.setattr("srn_torch.cli.run.render_png", lambda chart: png.getvalue())


@pytest.fixture(scope="session")
def small_network():
    return srn.synthetic_network(users=80, seed=1)


@pytest.fixture
def own_files(tmp_path, small_network):
    """`ties.csv` and `ratings.csv` in `tmp_path`, as the keys that name them."""
    srn.data.write_table(small_network.links, tmp_path / "ties.csv")
    srn.data.write_table(small_network.ratings, tmp_path / "ratings.csv")
    return ["data.links=ties.csv", "data.ratings=ratings.csv"]
