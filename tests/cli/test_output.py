"""What a run shows in the terminal and in TensorBoard."""

import json
import logging

import pandas as pd
from tensorboard.backend.application import TensorBoardWSGIApp
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import BasicLoader
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from tensorboard.program import TensorBoard
from werkzeug.test import Client

from srn_torch.cli.console import Console
from srn_torch.report.content import Table


def open_tensorboard(output_directory):
    """A client of TensorBoard's own web application, with no socket."""
    program = TensorBoard(plugins=None, assets_zip_provider=lambda: None)
    program.configure([None, "--logdir", str(output_directory)])
    runs = EventMultiplexer().AddRunsFromDirectory(str(output_directory)).Reload()
    provider = MultiplexerDataProvider(runs, str(output_directory))
    loaders = [BasicLoader(HParamsPlugin), BasicLoader(ProjectorPlugin)]
    return Client(TensorBoardWSGIApp(program.flags, loaders, provider))


def test_hparams_show_what_was_chosen_and_the_metrics_of_every_task(cli, own_files, tmp_path):
    signs = cli("task=signs", "model=random", *own_files, output_directory="logs/signs")
    ratings = cli("task=ratings", "model=auto", "model.steps=2", *own_files, output_directory="logs/ratings")
    client = open_tensorboard(tmp_path / "logs")

    columns = client.get("/data/plugin/hparams/experiment?request={}").json["metricInfos"]
    written = {name for run in (signs, ratings) for name in json.loads((run / "metrics.json").read_text())}
    assert {"test/auc", "test/rmse"} <= {column["name"]["tag"] for column in columns} <= written
    request = json.dumps({"sliceSize": 9, "allowedStatuses": ["STATUS_UNKNOWN"]})
    rows = client.post("/data/plugin/hparams/session_groups", data=request).json["sessionGroups"]
    by_task = {row["hparams"]["task"]: row["hparams"] for row in rows}
    assert by_task["signs"]["model.name"] == "random"
    assert by_task["ratings"]["model.name"] == "bri"
    assert by_task["ratings"]["model.regularisation"] > 0

    (users,) = client.get("/data/plugin/projector/info?run=ratings").json["embeddings"]
    assert users["tensorShape"][1] == by_task["ratings"]["model.dimensions"]


def test_the_summary_opens_with_the_headline_and_puts_intervals_beside_their_metrics(capsys):
    table = Table("By staleness:", pd.DataFrame({"age": ["a day"], "auc": [0.91234]}))
    Console().print_summary(
        ["No influence.", table], {"auc": 0.75, "auc_low": 0.7, "auc_high": 0.8, "too_low": 1}
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line]
    assert lines == [
        *("No influence.", "By staleness:", "age auc", "a day 0.9123"),
        *("auc 0.7500 (0.7000 to 0.8000)", "too_low 1"),
    ]


def test_outer_progress_bar_persists_across_stages(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    console = Console()
    with console.capture_logs():
        for done in range(2):
            console.update_progress("", done, 5)
            console.update_progress(f"part {done}/", 1, 9)
            now[0] += 60
    assert "1/5, 01:00 so far, 04:00 left" in capsys.readouterr().err


def test_compilation_notice_is_excluded_from_the_report(capsys):
    console, logger = Console(), logging.getLogger("srn_torch.any")
    with console.capture_logs():
        logger.info("Compiling.", extra={"exclude_from_report": True})
        logger.info("Read 3 links.")
    assert console.notes == ["Read 3 links."]
    assert capsys.readouterr().err == "Compiling.\nRead 3 links.\n"
