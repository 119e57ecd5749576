"""What Hydra's users expect: config groups, their own files, its sweep grammar, and its flags."""

import json
import os
from importlib.resources import files
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from srn_torch.cli import run
from srn_torch.cli.arguments import prepare_arguments
from srn_torch.cli.schemas import build_job
from srn_torch.growth.settings import MODEL_NAMES as GROWTH_MODELS
from srn_torch.registry import MODEL_NAMES, get_model_spec

CONF = files("srn_torch.conf")
FLAT = "task: signs\nmodel: random\nseed: 3\ndata:\n  links: ties.csv\n"
OWN = """# @package _global_
defaults:
  - override /task: signs
  - override /model: random
seed: 3
data:
  links: ties.csv
"""


def list_choices(group):
    return sorted(path.name.removesuffix(".yaml") for path in (CONF / group).iterdir())


def compose_config(*arguments, **options):
    overrides = prepare_arguments(list(arguments))
    with initialize_config_module("srn_torch.conf", version_base="1.3"):
        return compose("config", overrides, **options)


def read_saved_config(output_directory):
    return OmegaConf.load(output_directory / ".hydra/config.yaml")


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    "choice", [f"{g}={name}" for g in ("task", "experiment") for name in list_choices(g)]
)
def test_every_config_composes_and_takes_a_named_set(choice):
    takes_data = choice not in ("task=demo", "task=predict", "task=update")
    job = build_job(compose_config(choice, *["data=filmtrust"] * takes_data))
    assert job.ignored == []
    assert not takes_data or job.config.data.name == "filmtrust"
    assert choice == f"task={job.config.task}" or choice.startswith("experiment=")


def test_each_model_has_a_file_with_what_its_name_fixes():
    assert list_choices("model") == sorted({*MODEL_NAMES, *GROWTH_MODELS})
    for name in list_choices("model"):
        fixed = get_model_spec(name).fixed if name in MODEL_NAMES else {}
        assert OmegaConf.load(CONF / f"model/{name}.yaml") == {"name": name, **fixed}


def test_cfg_job_shows_the_real_defaults_of_the_task_alone(cli, capsys):
    with pytest.raises(SystemExit, match=r"Did you mean model\.dimensions"):
        cli("task=signs", "model.dimension=3", "--cfg", "job")
    cli("task=signs", "--cfg", "job", "seed=4")
    shown = OmegaConf.create(capsys.readouterr().out)
    assert (shown.seed, shown.model.name, shown.model.learning_rate) == (4, "bri_evidence", 0.1)
    assert "actions" not in shown


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("mine.yaml", FLAT, ["--config-name", "mine"]),
        ("config.yaml", FLAT, ["-cn", "config.yaml"]),
        ("experiment/mine.yaml", OWN, ["experiment=mine"]),
        ("mine.yaml", OWN.replace("defaults:", "defaults:\n  - config\n  - _self_"), ["-cn", "mine"]),
    ],
    ids=["flat", "called config", "experiment", "defaults list"],
)
def test_a_users_own_file_runs_and_resumes_without_it(cli, own_files, monkeypatch, name, text, arguments):
    write_file(f"mine/{name}", text)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):  # noqa: PT012
        patch.setattr(run, "_run_task", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        cli("--config-dir", "mine", *arguments, "refit=false")
    Path("mine", name).unlink()
    os.chdir("mine")
    cli("resume=../run", output_directory=None)
    config = read_saved_config(Path("../run"))
    assert (config.task, config.model.name, config.seed, config.refit) == ("signs", "random", 3, False)
    assert Path("../run/signs.csv").exists()


def test_a_runs_saved_config_repeats_it_and_takes_overrides(cli, own_files):
    first = cli("task=signs", "model=random", *own_files)
    again = cli("-cd", "run/.hydra", "-cn", "config", output_directory="again")
    assert (again / "signs.csv").read_bytes() == (first / "signs.csv").read_bytes()
    other = cli("-cd", "run/.hydra", "-cn", "config", "model=correlation", "~seed", output_directory="other")
    assert read_saved_config(other).model.name == "correlation"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine.yaml", "task: signs\nmodel:\n  dimensons: 3\n", "Did you mean model.dimensions"),
        ("mine.yaml", "task: signs\nmodel:\n  dimensions: many\n", "model.dimensions.*many"),
        ("mine.yaml", "task: signs\n  seed: 1\n", r"mine\.yaml.*line 2"),
        ("mine.yaml", "task: signs\nseed: ${sead}\n", "seed.*sead"),
        ("mine.yaml", "task: signs\ndata.links: ties.csv\n", "data.links. Nest it"),
        ("mine.yaml", "task: signs\nsplit: 0.2\n", "such as split.test"),
        ("mine.yaml", "experiment: bri_table2\nlabels: 0.5\n", "labels: it must be a list"),
        ("mine.yaml", "- signs\n", "key: value"),
        ("other.yaml", FLAT, "no config at"),
        ("experiment/mine.yaml", "seed: 1\n", "@package _global_"),
        ("experiment/mine.yaml", "# @package _global_\ntask: signs\n", "override /task: signs"),
        ("experiment/mine.yaml", OWN + "sede: 1\n", "Did you mean seed"),
        ("experiment/mine.yaml", OWN + "_target_: absent.run\n", "PYTHONPATH"),
        ("experiment/mine.yaml", OWN + "_target_: json.loads\n", "TaskConfig"),
    ],
)
def test_a_mistake_in_a_file_is_named(cli, name, text, message):
    write_file(name, text)
    with pytest.raises(SystemExit, match=message) as stop:
        cli("-cd", ".", *(["experiment=mine"] if "/" in name else ["-cn", "mine"]))
    assert "\n" not in stop.value.code


def test_the_manuals_own_function_runs_with_keys_of_its_own(cli, own_files, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/guide/experiments.md").read_text()
    for name in ("my_study.py", "my_conf/experiment/by_size.yaml"):
        write_file(name, manual.split(f"# In {name}\n")[1].split("```")[0])
    monkeypatch.syspath_prepend(".")
    output_directory = cli(
        "--config-dir", "my_conf", "experiment=by_size", *own_files, "sizes=[2,3]", "model.steps=2"
    )
    assert list(json.loads((output_directory / "metrics.json").read_text())) == ["2/auc", "3/auc"]


def test_sweep_functions_chdir_and_keys_of_other_tasks_work_together(cli, own_files, tmp_path):
    write_file("more ties.csv", Path("ties.csv").read_text())
    sweeps = ["data.links=choice(ties.csv,'more ties.csv')", "seed=range(2)"]
    cli(
        "-m",
        "task=signs",
        "model=random",
        "split.test=0",
        *sweeps,
        "hydra.job.chdir=true",
        "actions=3",
        output_directory=None,
    )
    jobs = [read_saved_config(path.parent) for path in tmp_path.glob("multirun/*/*/*/signs.csv")]
    assert sorted((Path(job.data.links).name, job.seed) for job in jobs) == [
        (name, seed) for name in ("more ties.csv", "ties.csv") for seed in (0, 1)
    ]


@pytest.mark.parametrize(
    ("line", "offered"), [("task=si", "task=signs"), ("task=signs model.dim", "model.dimensions=")]
)
def test_tab_completion(cli, monkeypatch, capsys, line, offered):
    monkeypatch.setenv("COMP_LINE", f"srn-torch {line}")
    cli("-sc", "query=bash", output_directory=None)
    assert capsys.readouterr().out.split() == [offered]


@pytest.mark.parametrize(
    ("task", "metric", "select_best"), [("signs", "validation/auc", max), ("ratings", "validation/rmse", min)]
)
def test_optuna_sweep_reports_the_best_trial(cli, own_files, tmp_path, task, metric, select_best):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    sweeper = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.seed=0"]
    search = ["model=bri", "model.steps=10", "model.regularisation=interval(0.01,10)", "refit=false"]
    cli("-m", *sweeper, f"task={task}", *own_files, *search, "hydra.sweep.dir=sweep", output_directory=None)

    values = [json.loads(path.read_text())[metric] for path in tmp_path.glob("sweep/*/metrics.json")]
    assert len(set(values)) == 3
    result = OmegaConf.load(tmp_path / "sweep/optimization_results.yaml")
    assert result.best_value == pytest.approx(select_best(values))
