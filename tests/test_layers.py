"""Imports run one way, also those inside a function or only for types."""

import ast
import subprocess
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [path for path in (ROOT / "srn_torch").rglob("*.py") if not path.name.startswith("__")]
# Lowest first. Parts that are joined by | do not import each other.
ORDER = {
    "srn_torch": (
        "errors|callback _utils checkpoint|metrics|registry data nn|optim features|training models|growth "
        "evaluation bri report api tasks experiments cli"
    ),
    "srn_torch.models": "base recommend signs",
    "srn_torch.growth": (
        "likelihood latent kernels counting sampling forecasting model fitting criteria causes"
    ),
    "srn_torch.data": "vocabulary network io datasets",
}
HYDRA_LAYERS = ("cli", "experiments", "tasks")
MAX_FILES = 15


def get_module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


@cache
def list_imports(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


@cache
def build_sibling_graphs():
    """By package, then by each file or directory in it: the others in it that this one imports."""
    graphs = defaultdict(lambda: defaultdict(set))
    for path in SOURCES:
        parts_of_path = get_module_name(path).split(".")
        for other in (name.split(".") for name in list_imports(path) if name.startswith("srn_torch.")):
            depth = next(
                (n for n, pair in enumerate(zip(parts_of_path, other, strict=False)) if len(set(pair)) > 1),
                None,
            )
            assert depth is not None, f"{path} imports its parts_of_path package, which can hide a cycle"
            graphs[".".join(parts_of_path[:depth])][parts_of_path[depth]].add(other[depth])
    return graphs


def test_imports_are_acyclic():
    assert len(build_sibling_graphs()) > 10
    for graph in build_sibling_graphs().values():
        TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("package", ORDER)
def test_a_part_imports_only_from_those_below_it(package):
    level = {part: n for n, layer in enumerate(ORDER[package].split()) for part in layer.split("|")}
    parts = {path.stem: path for path in ROOT.joinpath(*package.split(".")).glob("[!.]*")}
    required = {name for name, path in parts.items() if path.is_dir() or package == "srn_torch"}
    assert {name for name in required if not name.startswith(("__", "py"))} <= level.keys() <= parts.keys()
    upward = [
        (part, other)
        for part, others in build_sibling_graphs()[package].items()
        for other in others
        if {part, other} <= level.keys() and level[other] >= level[part]
    ]
    assert upward == []


def test_only_the_top_layers_import_hydra():
    for path in SOURCES:
        if get_module_name(path).split(".")[1] not in HYDRA_LAYERS:
            assert not {name.partition(".")[0] for name in list_imports(path)} & {"hydra", "omegaconf"}, path


def test_directories_have_at_most_max_files():
    directories = [path.parent for path in SOURCES]
    assert [directory for directory in set(directories) if directories.count(directory) > MAX_FILES] == []


LOADING = """
import sys, srn_torch as srn
def loaded(*heavy): print(*set(heavy) & sys.modules.keys())
srn.load("format1_growth.pt").summary()
loaded("scipy", "sympy")
for path in sys.argv[1:]: srn.load(path)
loaded("hydra", "matplotlib", "numba", "tensorboard", "torch_geometric", "torch._dynamo")
"""


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_loading_a_checkpoint_imports_nothing_heavy():
    directory = ROOT / "tests/checkpoints"
    # Loading this one trains the risk head that its format lacks.
    paths = set(directory.glob("*.pt")) - {directory / "format2_signs_in_time.pt"}
    command = [sys.executable, "-c", LOADING, *paths]
    assert subprocess.check_output(command, cwd=directory, text=True).split() == []
