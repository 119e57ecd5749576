"""The envelope of `model.pt`: a format version, the checkpoint kind, and the state as plain data."""

import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from srn_torch._utils.files import expand_path, write_atomically
from srn_torch.checkpoint.migrations.table import FORMAT_VERSION, migrate_state
from srn_torch.checkpoint.schema import InvalidStateError, State
from srn_torch.errors import UserError

_RECOVERY_HINT = "Restore it from a backup, or fit the model again."


def write_checkpoint(path: str | os.PathLike[str], kind: str, state: State) -> None:
    """Write atomically. `state` contains only tensors, numbers, strings, None, lists and dicts."""
    content = {"format_version": FORMAT_VERSION, "kind": kind, "state": _convert_numpy_scalars(state)}
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        # After a failed write, torch raises its own error about the incomplete archive.
        causes = [cause for cause in (error, error.__context__) if isinstance(cause, OSError)]
        if not causes:
            raise
        raise OSError(f"Cannot write {path}: {causes[0].strerror or causes[0]}.") from error


def read_checkpoint(path: str | os.PathLike[str]) -> tuple[str, State]:
    """Return the kind and the state, migrated and on the CPU. No code in the file is executed."""
    path = expand_path(path)
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. Give the path of a run's model.pt.")
    not_a_checkpoint = f"{path} is not an srn_torch checkpoint. Give the path of a run's model.pt."
    with path.open("rb") as file, translate_state_errors(path):
        _verify_checksums(file, path)
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UserError(not_a_checkpoint) from error
        if not isinstance(content, dict) or not isinstance(version := content.get("format_version"), int):
            raise UserError(not_a_checkpoint)
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {version}, and this release reads formats up to {FORMAT_VERSION}. "
                "Upgrade srn_torch."
            )
        return content["kind"], migrate_state(content["state"], content["kind"], version)


@contextmanager
def translate_state_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report a missing key or an invalid value in the state at `path` as a `UserError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        if isinstance(error, UserError) and not isinstance(error, InvalidStateError):
            raise
        cause = error if isinstance(error, InvalidStateError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{path} is damaged ({cause}). {_RECOVERY_HINT}") from error


def _convert_numpy_scalars(value: Any) -> Any:
    """`torch.load(weights_only=True)` rejects NumPy scalars."""
    if isinstance(value, dict):
        return {key: _convert_numpy_scalars(entry) for key, entry in value.items()}
    if type(value) in (list, tuple) and not (value and isinstance(value[0], str)):  # Skip long lists of ids.
        return type(value)(map(_convert_numpy_scalars, value))
    return value.item() if isinstance(value, np.generic) else value


def _verify_checksums(file: BinaryIO, path: Path) -> None:
    """`torch.load` ignores the archive's checksums, so a damaged weight would load silently."""
    message = f"{path} is truncated, damaged or not a checkpoint. {_RECOVERY_HINT}"
    try:
        with zipfile.ZipFile(file) as archive:
            damaged_member = archive.testzip()
    except Exception as error:  # A damaged header can select any decompressor, each with its own errors.
        raise UserError(message) from error
    if damaged_member is not None:
        raise UserError(message)
    file.seek(0)
