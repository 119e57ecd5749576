"""A run's output directory: a lock, protection of existing files, and the record that a resume must match."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from srn_torch._utils.files import expand_path, write_text
from srn_torch.cli.config_files import CONFIG_FILE, save_config
from srn_torch.cli.schemas import Job
from srn_torch.cli.tensorboard import PROJECTOR_FILES
from srn_torch.data.datasets.loading import list_source_files
from srn_torch.data.io.formats.sources import list_table_files
from srn_torch.errors import UserError

METRICS_FILE = "metrics.json"  # Written last, so it marks a finished run.
REPORT_FILE = "report.html"
SNAPSHOT_DIRECTORY = Path(".hydra/snapshots")
_RECORD_FILE = Path(".hydra/run.json")
_OVERRIDES_FILE = Path(".hydra/overrides.yaml")  # Informative only. A resume needs only the config.
_LOCK_FILE = ".srn-torch.lock"
# These keys and the paths of the inputs may change on a resume.
_MUTABLE_ON_RESUME = ("device", "direction", "resume", "save_every")


class OutputDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._preexisting_files: list[str] = []

    @property
    def is_finished(self) -> bool:
        return (self.path / METRICS_FILE).exists()

    @contextmanager
    def acquire(self, job: Job, overrides: Iterable[str]) -> Iterator[None]:
        """Lock the directory for this run. A `UserError` before any work is saved leaves it unchanged."""
        with self._lock():
            resume = job.config.resume
            is_resuming = resume is not None and Path(resume).resolve() == self.path.resolve()
            is_new = not (self.path / _RECORD_FILE).exists()
            self._begin(job, overrides, is_resuming and not is_new)
            # With absolute paths, so that the run can be resumed from any working directory.
            save_config(self.path, job.resolve_paths(Path.cwd()).to_config() | {"resume": None})
            try:
                yield
            except UserError:
                if is_new and not self._has_saved_work():
                    self._remove_created_files()
                raise
            shutil.rmtree(self.path / SNAPSHOT_DIRECTORY, ignore_errors=True)

    def require_unused(self, names: Iterable[str]) -> None:
        """Refuse to write over files that were here before the run."""
        if clashes := [name for name in names if self._is_preexisting(name) and (self.path / name).exists()]:
            kept = f"The work is kept: continue it with resume={self.path} and"
            raise UserError(
                f"{self.path} already holds {', '.join(clashes)}, which this run would overwrite. "
                f"{kept if self._has_saved_work() else 'Choose'} another hydra.run.dir."
            )

    def _is_preexisting(self, name: str | Path) -> bool:
        return Path(name).parts[0] in self._preexisting_files

    def _has_saved_work(self) -> bool:
        saved = (self.path / "model.pt").exists() and not self._is_preexisting("model.pt")
        return saved or any((self.path / SNAPSHOT_DIRECTORY).glob("*.pt"))

    @contextmanager
    def _lock(self) -> Iterator[None]:
        try:
            lock = FileLock(self.path / _LOCK_FILE).acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Choose another hydra.run.dir.") from None
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows deletes no open file.
                    (self.path / _LOCK_FILE).unlink()

    def _begin(self, job: Job, overrides: Iterable[str], is_resuming: bool) -> None:
        if self.is_finished:
            raise UserError(f"{self.path} holds a finished run. Choose another hydra.run.dir.")
        if (self.path / _RECORD_FILE).exists() and not is_resuming:
            raise UserError(
                f"{self.path} holds an unfinished run. Continue it with resume={self.path}, "
                "or choose another hydra.run.dir."
            )
        record: dict[str, Any] = {"settings": job.get_settings(), "inputs": _hash_inputs(job)}
        if job.config.resume is not None and (previous := Path(job.config.resume) / _RECORD_FILE).exists():
            mutable_keys = {*_MUTABLE_ON_RESUME, *job.get_input_files()}
            _require_same_run(record, json.loads(previous.read_text()), job.config.resume, mutable_keys)
        if is_resuming:
            self._preexisting_files = json.loads((self.path / _RECORD_FILE).read_text())["preexisting_files"]
            for leftover in self.path.rglob(".partial-*"):
                if not self._is_preexisting(leftover.relative_to(self.path)):
                    leftover.unlink()
            return

        if (self.path / CONFIG_FILE).exists():
            raise UserError(f"{self.path} holds a run of another program. Choose another hydra.run.dir.")
        internal_names = (_LOCK_FILE, _OVERRIDES_FILE.parent.name)
        self._preexisting_files = [
            entry.name for entry in self.path.iterdir() if entry.name not in internal_names
        ]
        self.require_unused(["model.pt", REPORT_FILE, *PROJECTOR_FILES])
        write_text(self.path / _OVERRIDES_FILE, OmegaConf.to_yaml(list(overrides)))
        write_text(
            self.path / _RECORD_FILE, json.dumps({**record, "preexisting_files": self._preexisting_files})
        )

    def _remove_created_files(self) -> None:
        for name in (CONFIG_FILE, _RECORD_FILE, _OVERRIDES_FILE):
            (self.path / name).unlink()
        with suppress(OSError):  # It holds something else.
            (self.path / _RECORD_FILE).parent.rmdir()
        for events in self.path.glob("events.out.tfevents.*"):
            if not self._is_preexisting(events.name):
                events.unlink()


def _hash_inputs(job: Job) -> list[str]:
    paths = list_source_files(job.config.data) if hasattr(job.config, "data") else []
    for key, name in job.get_input_files().items():
        if not key.startswith("data."):
            paths += list_table_files(expand_path(name))
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def _require_same_run(
    record: dict[str, Any], previous: dict[str, Any], directory: str, mutable_keys: Collection[str]
) -> None:
    for key, value in record["settings"].items():
        if key not in mutable_keys and value != (before := previous["settings"].get(key)):
            raise UserError(
                f"The run in {directory} began with {key}={before}, not {value}. "
                "Resume with the same settings, or start a new run without resume."
            )
    if record["inputs"] != previous["inputs"]:
        raise UserError(
            f"The run in {directory} began on different data: an input file has changed or is missing. "
            "Resume with the same files, or start a new run without resume."
        )
