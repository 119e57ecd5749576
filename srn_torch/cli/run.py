"""One run: lock the output directory, run the task, and write its outcome."""

import json
import logging
import math
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.distributed as dist
from hydra.conf import HydraConf
from hydra.types import RunMode

from srn_torch._utils.files import write_text
from srn_torch._utils.resources import resolve_device
from srn_torch.cli.console import Console, drop_intervals
from srn_torch.cli.distributed import join_process_group
from srn_torch.cli.monitor import Monitor
from srn_torch.cli.output_directory import METRICS_FILE, REPORT_FILE, SNAPSHOT_DIRECTORY, OutputDirectory
from srn_torch.cli.schemas import Job
from srn_torch.cli.snapshots import Snapshots
from srn_torch.cli.tensorboard import TensorBoardLogger
from srn_torch.data.io.write import write_table
from srn_torch.errors import DivergedError, UserError
from srn_torch.report.content import Chart, Section, Table
from srn_torch.report.page import render_page
from srn_torch.report.plotting import render_png
from srn_torch.tasks.outcome import Outcome

logger = logging.getLogger(__name__)


def run_job(job: Job, hydra: HydraConf) -> float | None:
    """Returns the task's validation metric, for a sweeper."""
    if hydra.job.chdir:
        job = job.resolve_paths(Path(hydra.runtime.cwd))
    if job.config.resume is not None:
        job.config.resume = str(Path(hydra.runtime.cwd, job.config.resume))
        if OutputDirectory(Path(job.config.resume)).is_finished:
            print(f"The run in {job.config.resume} has already finished.")
            return None

    device, directory = resolve_device(job.config.device), OutputDirectory(Path(hydra.runtime.output_dir))
    with (
        join_process_group(str(directory.path), device) if dist.is_torchelastic_launched() else nullcontext()
    ):
        if dist.is_initialized() and dist.get_rank() > 0:
            logging.getLogger("srn_torch").setLevel(logging.ERROR)  # Only rank 0 logs.
            outcome = _run_task(job, Monitor(_open_snapshots(job, None)))
        else:
            with directory.acquire(job, hydra.overrides.task):
                outcome = _run_and_write(job, directory)
            print(f"\nResults are in {directory.path}")

    score = outcome.metrics.get(outcome.objective or "")
    if score is None and hydra.runtime.choices["hydra/sweeper"] != "basic" and hydra.mode is RunMode.MULTIRUN:
        raise UserError(
            f"This run of task={job.config.task} has no validation score, so the sweeper cannot choose. "
            "Leave out hydra/sweeper to run every combination."
        )
    return score


def _open_snapshots(job: Job, directory: Path | None) -> Snapshots:
    resume_directory = None if job.config.resume is None else Path(job.config.resume) / SNAPSHOT_DIRECTORY
    return Snapshots(directory, resume_directory, job.config.save_every)


def _run_and_write(job: Job, directory: OutputDirectory) -> Outcome:
    console, snapshots = Console(), _open_snapshots(job, directory.path / SNAPSHOT_DIRECTORY)
    resume = f"srn-torch {shlex.quote(f'resume={directory.path}')}"
    try:
        with (
            console.capture_logs(),
            TensorBoardLogger(directory.path) as tensorboard,
            snapshots.defer_interrupts(),
        ):
            if job.ignored:
                logger.warning("This task has no use for %s, which it ignores.", " or ".join(job.ignored))
            outcome = _run_task(job, Monitor(snapshots, console, tensorboard))
            _write_outcome(outcome, job, directory, tensorboard, console.notes)
    except OSError as error:
        cause = str(error).rstrip(".")
        raise OSError(f"{cause}. Once that is fixed, continue with: {resume}") from error
    except DivergedError as error:
        if error.last_good is None:
            raise
        error.last_good.save(directory.path / "model.pt")
        raise DivergedError(f"{error} The last good model is in {directory.path / 'model.pt'}.") from error
    except KeyboardInterrupt:
        print(f"\nStopped. Continue with: {resume}", file=sys.stderr)
        raise
    console.print_summary(outcome.headline, outcome.metrics)
    return outcome


def _run_task(job: Job, monitor: Monitor) -> Outcome:
    try:
        outcome: Outcome = job.function(job.config, monitor)
    except (MemoryError, RuntimeError) as error:
        # Only PyTorch's own GPU allocator has an error class for it.
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise UserError("The machine ran out of memory. Use fewer data, or a smaller model.") from error
        if isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error):
            raise UserError("The GPU ran out of memory. Use device=cpu, or a smaller model.") from error
        raise
    monitor.snapshots.check_interrupt(None)
    return outcome


def _write_outcome(
    outcome: Outcome, job: Job, directory: OutputDirectory, tensorboard: TensorBoardLogger, notes: list[str]
) -> None:
    # Models first, since they cost the most to compute again.
    directory.require_unused(outcome.models)
    for name, model in outcome.models.items():
        model.save(directory.path / name)
    directory.require_unused([*outcome.tables, *outcome.texts])
    for name, table in outcome.tables.items():
        write_table(table, directory.path / name)
    for name, text in outcome.texts.items():
        write_text(directory.path / name, text)

    settings = {key: value for key, value in job.get_settings().items() if value is not None}
    settings_table = pd.DataFrame(
        {"key": list(settings), "value": [str(value) for value in settings.values()]}
    )
    sections = [*outcome.sections, Section("About this run", [*notes, Table("Settings.", settings_table)])]
    blocks = [block for section in sections for block in section.blocks]
    pngs = {block.name: render_png(block) for block in blocks if isinstance(block, Chart)}
    write_text(directory.path / REPORT_FILE, render_page(_format_title(job), sections, pngs))

    metrics = {name: float(value) for name, value in outcome.metrics.items() if math.isfinite(value)}
    tensorboard.log_charts(pngs)
    tensorboard.log_scalars(0, metrics)
    tensorboard.log_hparams(settings | _get_fitted_settings(job, outcome), drop_intervals(metrics))
    if outcome.user_factors is not None:
        tensorboard.log_user_factors(*outcome.user_factors)
    tensorboard.close()
    write_text(directory.path / METRICS_FILE, json.dumps(metrics, indent=2) + "\n")


def _get_fitted_settings(job: Job, outcome: Outcome) -> dict[str, Any]:
    """The `model.*` keys of the fitted model, including those that the fit searched or took from the data."""
    model = outcome.models.get("model.pt")
    holder = getattr(model, "settings", model)
    values = {
        key: getattr(holder, key.removeprefix("model."), None)
        for key in job.get_settings()
        if key.startswith("model.")
    }
    return {key: value for key, value in values.items() if isinstance(value, int | float | str)}


def _format_title(job: Job) -> str:
    settings = job.get_settings()
    files = [Path(path).name for key in ("data.links", "data.ratings") if (path := settings.get(key))]
    data = settings.get("data.name") or " and ".join(files)
    name = job.experiment or job.config.task
    return f"srn_torch: {name}" + (f" on {data}" if data else "")
