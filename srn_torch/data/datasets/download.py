"""The files of named data sets: found in `$SRN_DATA_DIR`, or else downloaded to a cache."""

import logging
import os
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from srn_torch._utils.files import expand_path, write_atomically
from srn_torch.data.datasets.registry import DataFile
from srn_torch.data.io.formats.streams import open_bytes, require_size, translate_io_errors
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30


def locate_files(dataset_name: str, files: list[DataFile]) -> list[Path]:
    """Return the path of each of `files`, downloading the missing ones."""
    return [_find_file(dataset_name, file) or _download_file(dataset_name, file, files) for file in files]


def _get_cache_directory(dataset_name: str) -> Path:
    import pooch

    return expand_path(os.environ.get("SRN_CACHE_DIR") or pooch.os_cache("srn_torch")) / dataset_name


def _get_data_directory(dataset_name: str) -> Path | None:
    root = os.environ.get("SRN_DATA_DIR")
    return expand_path(root) / dataset_name if root else None


def _find_file(dataset_name: str, file: DataFile) -> Path | None:
    for get_directory in (_get_data_directory, _get_cache_directory):
        directory = get_directory(dataset_name)
        for name in (file.name, file.name.removesuffix(".gz")):
            if directory and (directory / name).is_file():
                return directory / name
    return None


def _download_file(dataset_name: str, file: DataFile, files: list[DataFile]) -> Path:
    import pooch

    cache = _get_cache_directory(dataset_name)
    location = f"{file.name} in {_get_data_directory(dataset_name) or cache}"
    if file.url is None:
        raise UserError(
            f"The data set {dataset_name} has no public URL. Put {location}, or set SRN_DATA_DIR to the "
            f"directory that contains {dataset_name}/."
        )
    logger.info("Downloading %s to %s.", file.url, cache)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache) as temporary:
            downloaded = Path(temporary) / PurePosixPath(file.url).name
            download = pooch.HTTPDownloader(
                progressbar=True,
                timeout=TIMEOUT_SECONDS,
                headers={"Accept-Encoding": "identity"},
                hooks={"response": [_disable_decompression] if downloaded.suffix == ".gz" else []},
            )
            download(file.url, str(downloaded), None)
            if downloaded.suffix == ".zip":
                _extract_files(downloaded, [other.name for other in files if other.url == file.url], cache)
            else:
                _verify_gzip(downloaded)
                downloaded.replace(cache / file.name)
    except (OSError, UserError) as error:  # The errors of requests are OSErrors.
        action = "unpack it" if file.url.endswith(".zip") else "keep its name"
        raise UserError(
            f"Could not download {file.url} ({type(error.__cause__ or error).__name__}). {file.download_note}"
            f"Fetch it another way, {action}, and put {location}, or set SRN_DATA_DIR to a directory that "
            f"contains {dataset_name}/{file.name}."
        ) from error
    return cache / file.name


def _disable_decompression(response: Any, **_: Any) -> None:
    """Some servers send a .gz file with a Content-Encoding header, and requests would decompress it."""
    response.raw.headers.pop("Content-Encoding", None)


def _verify_gzip(path: Path) -> None:
    # No checksums are published, but gzip has its own: it catches a truncated file and an error page.
    with open_bytes(path) as stream:
        while stream.read(1 << 20):
            pass


def _extract_files(path: Path, names: list[str], directory: Path) -> None:
    with translate_io_errors(path), zipfile.ZipFile(path) as archive:
        members = {PurePosixPath(member.filename).name: member for member in archive.infolist()}
        for name in names:
            if name not in members:
                raise FileNotFoundError(name)
            require_size(path, members[name].file_size)
            with write_atomically(directory / name) as temporary, temporary.open("wb") as file:
                shutil.copyfileobj(archive.open(members[name]), file)
