import copy
import subprocess
import sys
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.checkpoint.io import read_checkpoint, write_checkpoint
from srn_torch.checkpoint.migrations.table import FORMAT_VERSION, MIGRATIONS
from srn_torch.models.base import BRIModel
from tests.checkpoints.cases import CASES, FITTED_CASES, FIXTURE_DIRECTORY

FIXTURES = sorted(FIXTURE_DIRECTORY.glob("*.pt"))
MUTATIONS_PER_MODEL = 15


def get_case(path):
    return CASES[path.stem.partition("_")[2]]


def list_key_paths(state, prefix=()):
    """The key path of each value in `state`. A list of plain values counts as one value."""
    if isinstance(state, list) and any(isinstance(value, dict) or torch.is_tensor(value) for value in state):
        state = dict(enumerate(state))
    if not isinstance(state, dict):
        return [prefix]
    return [path for key, value in state.items() for path in list_key_paths(value, (*prefix, key))]


def list_mutations(value):
    """Invalid replacements for `value`: other types, shapes and dtypes, and indices out of range."""
    mutations = [None, "text"]
    if torch.is_tensor(value) and value.ndim and value.numel():
        mutations += [value[:-1], value[None], value.flip(0), value.half()]
        if value.dtype in (torch.int32, torch.int64):
            mutations += [value + 10**6, value - 10**6, torch.where(value == value.max(), value + 1, value)]
    elif isinstance(value, list):
        mutations += [value[:-1], value[:1] + value[:-1]]
    elif type(value) is int:
        mutations += [value + 1, value - 1, -1]
    return mutations


def check_mutation(content, key_path, mutation, query, path):
    """The mutated file must be rejected with a `UserError`, or else load and run `query`."""
    parent, key = reduce(getitem, key_path[:-1], content), key_path[-1]
    original, parent[key] = parent[key], mutation
    torch.save(content, path)
    parent[key] = original
    with suppress(srn.UserError):
        query(srn.load(path))


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.pt"
    path.write_bytes((FIXTURE_DIRECTORY / "format1_signs.pt").read_bytes())
    return path


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_released_checkpoint_gives_saved_results(path, tmp_path):
    srn.load(path).save(tmp_path / "migrated.pt")
    expected = pd.read_csv(path.with_suffix(".csv"))
    for source in (path, tmp_path / "migrated.pt"):
        result = get_case(path).query(srn.load(source))
        pd.testing.assert_frame_equal(result, expected, check_dtype=False, rtol=1e-4, atol=1e-5)


def test_migrations_are_ordered_and_each_has_a_fixture():
    versions = [migration.source_version for migration in MIGRATIONS]
    assert versions == sorted(versions)
    assert set(versions) == set(range(1, FORMAT_VERSION))
    assert {f"format{version}" for version in versions} <= {path.stem.partition("_")[0] for path in FIXTURES}


def test_base_state_has_pinned_keys():
    state = BRIModel.to_state(CASES["ratings"].fit())
    expected = (
        "model_type settings summary input_format users items known_users known_items rated scale module "
        "count_events user_attributes item_attributes batch_log"
    )
    assert list(state) == expected.split()


@pytest.mark.parametrize(
    "path", [path for path in FIXTURES if f"format{FORMAT_VERSION}_" in path.name], ids=lambda path: path.stem
)
def test_saved_keys_match_current_fixture(path):
    """A difference needs a new format version and a migration."""
    states = get_case(path).fit().to_state(), read_checkpoint(path)[1]
    actual, expected = ({keys for keys in list_key_paths(state) if keys[0] != "summary"} for state in states)
    assert actual == expected


@pytest.mark.parametrize("name", FITTED_CASES)
def test_mutated_state_is_rejected_or_usable(name, tmp_path):
    path, (query, fit) = tmp_path / "model.pt", CASES[name]
    fit().save(path)
    pd.testing.assert_frame_equal(query(srn.load(path)), query(copy.deepcopy(fit())), check_exact=True)
    content = torch.load(path)
    mutations = [
        (key_path, mutation)
        for key_path in list_key_paths(content)
        if "settings" not in key_path
        for mutation in list_mutations(reduce(getitem, key_path, content))
    ]
    for index in np.random.default_rng(0).choice(len(mutations), MUTATIONS_PER_MODEL, replace=False):
        check_mutation(content, *mutations[index], query, path)


def test_out_of_range_item_code_is_rejected(tmp_path):
    state = CASES["ratings"].fit().to_state()
    state["history"]["ratings"]["item"][-1] = 10**6
    write_checkpoint(tmp_path / "model.pt", "bri", state)
    with pytest.raises(srn.UserError, match=r"model\.pt is damaged .*'item' contains an index outside"):
        srn.load(tmp_path / "model.pt")


def test_flipped_bit_is_rejected_or_harmless(saved):
    content, expected = saved.read_bytes(), srn.load(saved).to_state()["module"]["weights"]
    rng, rejected_count = np.random.default_rng(0), 0
    # The first and the last bytes are the archive's headers, which have no checksum.
    for offset in rng.integers(-2500, 100, 150).tolist() + rng.integers(len(content), size=50).tolist():
        damaged = bytearray(content)
        damaged[offset] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged)
        try:
            torch.testing.assert_close(
                srn.load(saved).to_state()["module"]["weights"], expected, rtol=0, atol=0
            )
        except srn.UserError:
            rejected_count += 1
    assert rejected_count > 50


def test_checkpoint_predicts_the_same_in_new_process(tmp_path):
    model, pairs = CASES["signs_in_time"].fit(), srn.synthetic_network(users=40).links
    model.save(tmp_path / "model.pt")
    pairs.to_parquet(tmp_path / "pairs.parquet")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["format_version"] == FORMAT_VERSION

    program = (
        "import pandas as pd, srn_torch as srn;"
        "srn.load('model.pt').predict_signs(pd.read_parquet('pairs.parquet')).to_parquet('result.parquet')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    result = pd.read_parquet(tmp_path / "result.parquet")
    pd.testing.assert_frame_equal(result, model.predict_signs(pairs), check_exact=True)


@pytest.mark.parametrize("kept_fraction", [0, 0.1, 0.99])
def test_truncated_checkpoint_is_rejected(saved, kept_fraction):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(srn.UserError, match="truncated"):
        srn.load(saved)


def test_newer_format_is_rejected(saved):
    torch.save({"format_version": FORMAT_VERSION + 1}, saved)
    with pytest.raises(srn.UserError, match="Upgrade"):
        srn.load(saved)


def test_plain_state_dict_is_rejected(saved):
    torch.save(torch.nn.Linear(2, 2).state_dict(), saved)
    with pytest.raises(srn.UserError, match="not an srn_torch checkpoint"):
        srn.load(saved)


def test_numpy_scalars_round_trip(saved):
    write_checkpoint(
        saved, "snapshot", {"flags": [np.True_], "pair": (np.float64(1), 2), "inner": {"step": np.int64(3)}}
    )
    assert read_checkpoint(saved) == ("snapshot", {"flags": [True], "pair": (1.0, 2), "inner": {"step": 3}})


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_failed_write_reports_cause_and_keeps_old_file(saved):
    import resource

    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*model\.pt: File too large"):
            write_checkpoint(saved, "bri", {"weights": torch.zeros(10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_loading_runs_no_code(saved, tmp_path):
    class MaliciousPayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"format_version": 1, "kind": "bri", "state": MaliciousPayload()}, saved)
    with pytest.raises(srn.UserError, match="not an srn_torch checkpoint"):
        srn.load(saved)
    assert not (tmp_path / "touched").exists()
