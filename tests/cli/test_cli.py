import json
import subprocess
import sys
from importlib.resources import files

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import srn_torch as srn

PENALTIES = [f"model.{part}regularisation=3" for part in ("", "offset_", "item_offset_")]
QUICK = ["task=ratings", "model=svd", "model.steps=5", "model.dimensions=4", *PENALTIES]


def list_choices(group):
    return sorted(path.name.removesuffix(".yaml") for path in (files("srn_torch.conf") / group).iterdir())


def test_the_demo_trains_both_models_and_fills_tensorboard(cli, capsys):
    output_directory = cli()
    metrics = json.loads((output_directory / "metrics.json").read_text())
    assert metrics["test/auc"] > 0.8
    assert metrics["train/log_likelihood"] < 0
    assert isinstance(srn.load(output_directory / "signs/model.pt"), srn.bri.BRIModel)
    assert isinstance(srn.load(output_directory / "growth/model.pt"), srn.GrowthModel)
    assert "synthetic" in (output_directory / "report.html").read_text()
    assert str(output_directory) in capsys.readouterr().out

    events = EventAccumulator(str(output_directory)).Reload()
    scalars = " ".join(events.Tags()["scalars"])
    assert all(name in scalars for name in ("loss/", "validation/", "test/auc", "eps0", "phi_t1", "c5"))
    assert events.Tags()["images"]
    assert (output_directory / "projector_config.pbtxt").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task=sign"], "Did you mean signs.*growth"),
        (["task=signs", "model=brii"], "Did you mean bri.*bri_status"),
        (["task=signs", "model=full"], "bri_status"),
        (["task=growth", "model=bri"], "social_only"),
        (["task=signs", "data=ties.csv"], "filmtrust.*data.links="),
        (["experiment=table1"], "bri_table1"),
        (["sede=1"], "Did you mean seed"),
        (["task=signs", "data.link=ties.csv"], "Did you mean data.links"),
        (["task=signs", "seed=one"], "value of seed.*one"),
        (["task=signs", "seed=1,2"], "add -m"),
        (["task=signs", "device=gpu"], "auto, cpu or cuda"),
        (["task=ranking", "k=0"], "at least 1"),
        (["task=signs", "data.links=absent.csv"], "absent.csv"),
        (["task=signs", "data.links=~$ties.csv"], "no file"),
        (["task=signs", f"seed={2**64}"], "at most"),
        (["experiment=bri_table1", "task=growth"], "Leave out task=growth"),
        (["task=null", "data=filmtrust"], "Name a task"),
        (["data=filmtrust"], "Name a task"),
        (["model=bri"], "Name a task"),
        (["-m", "hydra/sweeper=optuna", "experiment=a,b"], "direction=minimize"),
        (["signs"], "key=value"),
        (["resume=nowhere"], "no run to resume"),
    ],
)
def test_usage_error_prints_one_message(cli, capsys, arguments, message):
    with pytest.raises(SystemExit, match=message) as stop:
        cli(*arguments)
    assert "\n" not in stop.value.code
    assert "Error" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    ["Friends (1).csv", "données/amis.csv", "date=2024/[a],b.csv", "it's.csv", "~/home.csv", "${x}.csv"],
)
def test_paths_need_no_quoting(cli, own_files, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / name.removeprefix("~/")
    path.parent.mkdir(exist_ok=True)
    (tmp_path / "ratings.csv").rename(path)
    output_directory = cli(*QUICK, f"data.ratings={name}", output_directory="résultats (1)")
    assert "test/rmse" in json.loads((output_directory / "metrics.json").read_text())


def test_special_ids_round_trip_through_output_files(cli, tmp_path):
    ids = ["=1+1", "007", "7", "NA", "$x$", "日本語", "<b>"]
    ties = pd.DataFrame({"source": ids, "target": [*ids[1:], ids[0]], "sign": [1, -1, 1, 1, -1, 1, 1]})
    srn.data.write_table(ties, "ties.csv")
    answer = cli("task=signs", "model=random", "data.links=ties.csv", "split.test=0") / "signs.csv"
    expected = srn.data.settle(srn.read_network(ties)).links
    assert srn.read_network(answer).links.equals(expected)
    assert srn.read_network(expected[["source", "target"]], signs=answer).links.equals(expected)

    asked = cli("task=predict", "checkpoint=run/model.pt", f"pairs={answer}", output_directory="asked")
    assert json.loads((asked / "metrics.json").read_text())["predictions/unknown"] == 0
    report = (asked / "report.html").read_text(encoding="utf-8")
    assert all(f">{text}</td>" in report for text in [*ids[:-1], "&lt;b&gt;"])


def test_keys_that_the_task_does_not_read_are_reported(cli, own_files, capsys):
    output_directory = cli(*QUICK, *own_files, "split.test=0.3", "start=3", "actions=5")
    assert "no use for start or actions," in capsys.readouterr().err
    report = (output_directory / "report.html").read_text()
    assert ">split.test<" in report
    assert ">repeats<" not in report


def test_a_sweep_keeps_out_of_the_output_directory_of_another(cli, tmp_path):
    (tmp_path / "multirun").mkdir()
    (tmp_path / "multirun/multirun.yaml").touch()
    with pytest.raises(SystemExit, match="another sweep"):
        cli("-m", "hydra.sweep.dir=multirun", output_directory=None)
    with pytest.raises(SystemExit, match="k=0"):
        cli("-m", "task=ranking", "k=0", output_directory=None)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_help_lists_every_task_without_importing_torch():
    program = "import sys, srn_torch.cli.main as cli; sys.modules['torch'] = None; cli.main()"
    shown = subprocess.run(
        [sys.executable, "-c", program, "--help"], capture_output=True, text=True, check=True
    )
    assert all(f"task={task}" in shown.stdout for task in list_choices("task") if task != "demo")


def test_a_parallel_sweep_gives_each_job_an_output_directory(cli, own_files, tmp_path):
    cli(
        "-m",
        *QUICK,
        *own_files,
        "seed=0,1",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        output_directory=None,
    )
    results = [
        json.loads(path.read_text())["test/rmse"] for path in tmp_path.glob("multirun/*/*/*/metrics.json")
    ]
    assert len(set(results)) == 2


def test_a_task_returns_its_validation_metric_to_the_sweeper(cli, own_files, monkeypatch):
    from srn_torch.cli import main, run

    returned, run_job = [], run.run_job
    monkeypatch.setattr(main, "run_job", lambda *arguments: returned.append(run_job(*arguments)))
    output_directory = cli("task=ratings", "model.steps=2", "model.dimensions=4", *PENALTIES, *own_files)
    assert returned == [json.loads((output_directory / "metrics.json").read_text())["validation/rmse"]]


def test_under_torchrun_one_rank_writes_what_one_process_would(cli, own_files, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *loopback, "-m", "srn_torch", *QUICK, *own_files], cwd=tmp_path, check=True)
    (output_directory,) = tmp_path.glob("outputs/*/*")
    assert len(list(output_directory.glob("events.*"))) == 1
    shared, alone = (
        json.loads((f / "metrics.json").read_text()) for f in (output_directory, cli(*QUICK, *own_files))
    )
    assert shared["test/rmse"] == pytest.approx(alone["test/rmse"], abs=1e-3)
