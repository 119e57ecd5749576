import json
import multiprocessing
import os
import signal

import pytest
import torch
from filelock import FileLock

import srn_torch as srn
from srn_torch.cli import run as run_module
from srn_torch.cli.snapshots import Snapshots

# With nothing left to search for.
PENALTIES = [f"model.{part}regularisation=3" for part in ("", "offset_", "item_offset_")]
RATINGS = ["task=ratings", "model=svd", "model.steps=12", "model.dimensions=4", *PENALTIES]


class Killed(BaseException):
    pass


def raise_killed():
    raise Killed


def record_snapshot_offers(monkeypatch, at=None, then=None):
    """The stages that offered a snapshot, in order; `then` happens just before offer number `at`."""
    offers, offer_snapshot = [], Snapshots.offer_snapshot

    def record_offer(self, stage, snapshot):
        offers.append(stage)
        if len(offers) == at:
            then()
        offer_snapshot(self, stage, snapshot)

    monkeypatch.setattr(Snapshots, "offer_snapshot", record_offer)
    return offers


def assert_same_result(output_directory, expected):
    assert json.loads((output_directory / "metrics.json").read_text()) == json.loads(
        (expected / "metrics.json").read_text()
    )
    actual, existing = (srn.load(path / "model.pt").state_dict() for path in (output_directory, expected))
    torch.testing.assert_close(actual, existing, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def killed(cli, own_files, monkeypatch):
    record_snapshot_offers(monkeypatch, at=3, then=raise_killed)
    with pytest.raises(Killed):
        cli(*RATINGS, *own_files, "save_every=0")


@pytest.mark.parametrize(
    "task",
    [["task=ratings", "model.steps=4", "model.dimensions=4"], ["task=signs", "model=bri", "model.steps=5"]],
)
def test_a_killed_run_resumes_to_the_same_result(cli, own_files, monkeypatch, task):
    offers = record_snapshot_offers(monkeypatch)
    uninterrupted = cli(*task, *own_files, output_directory="uninterrupted")
    total = len(offers)
    for offer_index in (total // 2, total - 1):
        record_snapshot_offers(monkeypatch, at=offer_index, then=raise_killed)
        with pytest.raises(Killed):
            cli(*task, *own_files, "save_every=0", output_directory=f"run{offer_index}")
        offers.clear()
        resumed = cli(f"resume=run{offer_index}", "save_every=30", output_directory=f"run{offer_index}")
        assert_same_result(resumed, uninterrupted)
        assert not (resumed / ".hydra/snapshots").exists()
    assert len(offers) < total / 2, "the last resume repeated finished work"


def test_a_run_killed_while_writing_its_results_resumes(cli, own_files, monkeypatch):
    task = ["task=growth", "model.tie_orders=1", "model.max_steps=3"]
    uninterrupted = cli(*task, *own_files, output_directory="uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(run_module, "render_page", lambda *_: raise_killed())
        cli(*task, *own_files, "save_every=0")
    assert_same_result(cli("resume=run/model.pt"), uninterrupted)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_in_the_middle_of_a_save_loses_only_that_save(cli, own_files, tmp_path):
    saves, save = [], torch.save

    def save_and_kill(content, file):
        save(content, file)
        saves.append(file)
        if len(saves) == 4:
            file.truncate(100)
            os.kill(os.getpid(), signal.SIGKILL)

    def run_until_killed():
        torch.save = save_and_kill
        cli(*RATINGS, *own_files, "device=cpu", "save_every=0")

    uninterrupted = cli(*RATINGS, *own_files, "device=cpu", output_directory="uninterrupted")
    # A fork, as a new interpreter would import torch again.
    process = multiprocessing.get_context("fork").Process(target=run_until_killed, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == -signal.SIGKILL
    assert list(tmp_path.glob("run/**/.partial-*"))
    assert_same_result(cli("resume=run"), uninterrupted)
    assert not list(tmp_path.glob("run/**/.partial-*"))


def test_ctrl_c_saves_first(cli, own_files, tmp_path, monkeypatch, capsys):
    uninterrupted = cli(*RATINGS, *own_files, output_directory="uninterrupted")
    record_snapshot_offers(monkeypatch, at=3, then=lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        cli(*RATINGS, *own_files)
    assert "resume=" in capsys.readouterr().err
    assert list(tmp_path.glob("run/.hydra/snapshots/*.pt"))

    (tmp_path / "elsewhere").mkdir()
    os.chdir(tmp_path / "elsewhere")
    cli("resume=../run", output_directory=None)
    assert_same_result(tmp_path / "run", uninterrupted)


def test_a_resume_on_other_data_or_settings_is_refused(cli, killed, tmp_path):
    with pytest.raises(SystemExit, match="began with seed=0"):
        cli("resume=run", "seed=1")
    ratings = tmp_path / "ratings.csv"
    ratings.write_text("".join(ratings.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(SystemExit, match="different data"):
        cli("resume=run")
    assert list(tmp_path.glob("run/.hydra/snapshots/*.pt"))


def test_an_unfinished_run_is_not_started_over(cli, killed):
    with pytest.raises(SystemExit, match="unfinished run"):
        cli(*RATINGS)


def test_a_finished_run_is_left_untouched(cli, own_files):
    output_directory = cli(*RATINGS, *own_files)

    def read_files():
        return {path: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}

    before = read_files()
    with pytest.raises(SystemExit, match="finished run"):
        cli(*RATINGS, "seed=1")
    cli("resume=run")
    assert read_files() == before


def test_two_runs_never_share_an_output_directory(cli, own_files, tmp_path):
    with FileLock(tmp_path / "run/.srn-torch.lock"), pytest.raises(SystemExit, match="Another run"):
        cli(*RATINGS, *own_files)
    for _ in range(2):
        cli(*RATINGS, *own_files, output_directory=None)
    assert len(list(tmp_path.glob("outputs/*/*/model.pt"))) == 2


def test_the_users_own_files_are_not_overwritten(cli, own_files, tmp_path):
    before = (tmp_path / "ratings.csv").read_bytes()
    with pytest.raises(SystemExit, match=r"already holds ratings\.csv"):
        cli("task=generate", "checkpoint=epinions-growth", "actions=100", output_directory=".")
    assert (tmp_path / "ratings.csv").read_bytes() == before


@pytest.mark.parametrize("name", [".hydra/config.yaml", "projector_config.pbtxt"])
def test_another_programs_files_are_not_overwritten(cli, tmp_path, name):
    (path := tmp_path / "run" / name).parent.mkdir(parents=True)
    path.write_text("existing")
    with pytest.raises(SystemExit, match="Choose another"):
        cli(*RATINGS)
    assert path.read_text() == "existing"


def test_the_model_is_kept_when_an_answers_name_is_taken(cli, own_files, tmp_path):
    (tmp_path / "signs.csv").write_text("mine")
    with pytest.raises(SystemExit, match=r"already holds signs\.csv.*resume="):
        cli("task=signs", "model=random", *own_files, output_directory=".")
    assert (tmp_path / "model.pt").exists()
    assert (cli("resume=.") / "signs.csv").exists()
    assert (tmp_path / "signs.csv").read_text() == "mine"


def test_a_user_error_leaves_the_output_directory_as_it_was(cli, own_files, tmp_path):
    (tmp_path / "run").mkdir()
    (existing := tmp_path / "run/weights.pt").touch()
    with pytest.raises(SystemExit, match="no target column"):
        cli(*RATINGS, "data.links=ratings.csv")
    assert list(existing.parent.iterdir()) == [existing]
    assert len(list(cli(*RATINGS, *own_files).glob("events.*"))) == 1


def test_a_diverged_run_keeps_its_last_good_model(cli, own_files, tmp_path, small_network):
    with pytest.raises(SystemExit, match="last good model"):
        cli("task=signs", "model=bri", *own_files, "model.learning_rate=1e30")
    predicted = srn.load(tmp_path / "run/model.pt").predict_signs(small_network.links)
    assert predicted["score"].abs().max() < 100
