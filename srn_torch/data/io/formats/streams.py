"""Decompressed file streams, size limits, and the translation of I/O errors."""

__lazy_modules__ = ["srn_torch._utils.resources"]

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from srn_torch._utils.resources import require_memory
from srn_torch.data.settings import format_option
from srn_torch.errors import UserError

MAX_LINE_BYTES = 128 * 1024
MAX_COLUMNS = 1000
MAX_DECOMPRESSED_BYTES = 16 * 1024**3
# Tables compress by a factor of 3 to 20. The ratio applies only above `MIN_CHECKED_BYTES`.
MAX_COMPRESSION_RATIO = 200
MIN_CHECKED_BYTES = 32 * 1024**2


def _require_limit(path: Path, size: int) -> None:
    if size > MAX_DECOMPRESSED_BYTES:
        raise UserError(f"{path} exceeds the decompressed size limit of {MAX_DECOMPRESSED_BYTES >> 30} GiB.")


def _require_ratio(path: Path, size: int, file_size: int) -> None:
    if size > max(MIN_CHECKED_BYTES, MAX_COMPRESSION_RATIO * file_size):
        problem = f"decompresses to over {MAX_COMPRESSION_RATIO} times its size, which is the limit"
        raise UserError(f"{path} {problem}. If it is a real table, decompress it first, or save it as CSV.")


def require_size(path: Path, size: int, memory_per_byte: int = 2) -> None:
    """Reject a file whose decompressed `size` exceeds the limit or the free memory."""
    _require_limit(path, size)
    if memory_per_byte * size > 2 * 1024**3:
        require_memory(memory_per_byte * size, f"Reading {path}", "Use a part of it, or a larger machine.")


def require_archive_size(path: Path) -> None:
    """Apply the size limits to a zip-based format. zipfile never extracts more than the declared size."""
    with translate_io_errors(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    _require_ratio(path, size, path.stat().st_size)
    require_size(path, size)


def require_width(origin: str, width: int) -> None:
    if width > MAX_COLUMNS:
        problem = f"has {width:,} columns, and the limit is {MAX_COLUMNS:,}"
        raise UserError(f"{origin} {problem}. Give a table with one row per link or rating.")


class CheckedStream(io.RawIOBase):
    """A stream that counts lines and raises `UserError` as soon as a limit is exceeded."""

    def __init__(self, path: Path, stream: Any, limit_lines: bool = True) -> None:
        self._path, self._stream, self._limit_lines = path, stream, limit_lines
        self._file_size = path.stat().st_size
        self._bytes = self._line_feeds = self._partial_line_bytes = 0

    @property
    def line_count(self) -> int:
        return self._line_feeds + (self._partial_line_bytes > 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # A line inside a chunk of this size is within the limit, so only the first and last need a check.
        chunk = self._stream.read(min(len(buffer), MAX_LINE_BYTES))
        buffer[: len(chunk)] = chunk
        self._bytes += len(chunk)
        _require_limit(self._path, self._bytes)
        _require_ratio(self._path, self._bytes, self._file_size)
        end = b"\n" if b"\n" in chunk else b"\r"
        first = chunk.find(end)
        line_bytes = self._partial_line_bytes + (len(chunk) if first < 0 else first)
        if self._limit_lines and line_bytes > MAX_LINE_BYTES:
            raise UserError(
                f"{self._path}, line {self._line_feeds + 1}: the line is longer than the limit of "
                f"{MAX_LINE_BYTES >> 10} KiB. Give a table with one link or rating on each line."
            )
        self._partial_line_bytes = self._partial_line_bytes * (first < 0) + len(chunk) - 1 - chunk.rfind(end)
        self._line_feeds += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
        return len(chunk)


@contextmanager
def translate_io_errors(path: Path, encoding: str | None = None) -> Iterator[None]:
    """Re-raise I/O, decompression and decoding errors as `UserError`."""
    try:
        yield
    except UnicodeError as error:
        raise build_encoding_error(path, encoding) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read: {error}. Check its integrity and its extension.") from error


@contextmanager
def translate_parser_errors(
    path: Path, format_name: str, advice: str = "Check that it is complete.", encoding: str | None = None
) -> Iterator[None]:
    """Re-raise any exception of a third-party parser as `UserError`."""
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError as error:
        raise build_encoding_error(path, encoding) from error
    except Exception as error:  # Parsers raise any type for a corrupt file.
        cause = str(error)[:200].rstrip(".") or "it ends too early"
        raise UserError(f"{path} cannot be read as {format_name}: {cause}. {advice}") from error


def build_encoding_error(path: Path, encoding: str | None = None) -> UserError:
    return UserError(
        f"{path} is not {encoding or 'UTF-8'} text. Save it as CSV in UTF-8, or set its encoding, as in "
        f"{format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}."
    )


def get_format_suffix(path: Path) -> str:
    """Return the extension of `path`, without that of any compression."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _OPENERS else name.suffix


@contextmanager
def open_bytes(
    path: Path, content: bytes | None = None, limit_lines: bool = True
) -> Iterator[io.BufferedReader]:
    """Open the decompressed file, or `content` derived from it. The `raw` stream is a `CheckedStream`."""
    with translate_io_errors(path):
        opener = _OPENERS.get(path.suffix.lower(), io.FileIO)
        with opener(path) if content is None else io.BytesIO(content) as stream:
            yield io.BufferedReader(CheckedStream(path, stream, limit_lines))


def read_bytes(path: Path, content: bytes | None = None, limit_lines: bool = True) -> bytes:
    with open_bytes(path, content, limit_lines) as stream:
        return b"".join(iter(lambda: stream.read(MAX_LINE_BYTES), b""))


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise UserError(f"{path} contains {len(names)} files. Extract it, and give the path of one.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # An encrypted member, or an unknown compression method.
            raise zipfile.BadZipFile(str(error)) from error


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}
