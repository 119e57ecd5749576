"""Downloads, tested against a loopback server."""

import gzip
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from srn_torch import UserError
from srn_torch.data import DataSettings, load_network
from srn_torch.data.datasets.registry import NAMED_SETS, DataFile, NamedSet

COMPRESSED = gzip.compress(b"1,2,-1\n2,3,1\n")
SETTINGS = DataSettings(name="local")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.lost_bytes))
        if self.server.encoding:
            self.send_header("Content-Encoding", self.server.encoding)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SRN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("SRN_DATA_DIR", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.lost_bytes, server.requests = COMPRESSED, 200, 0, 0
        server.encoding = None
        server.url = f"http://127.0.0.1:{server.server_port}/"
        file = DataFile("links.csv.gz", url=server.url + "links.csv.gz")
        monkeypatch.setitem(NAMED_SETS, "local", NamedSet("a test", file))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def list_cached_files(tmp_path):
    return sorted(path.name for path in (tmp_path / "local").iterdir())


def test_downloads_once_with_progress(server, tmp_path, capsys):
    assert len(load_network(SETTINGS).links) == len(load_network(SETTINGS).links) == 2
    assert (server.requests, list_cached_files(tmp_path)) == (1, ["links.csv.gz"])
    assert "100%" in capsys.readouterr().err


def test_gzip_with_content_encoding_header_stays_compressed(server, tmp_path):
    server.encoding = "gzip"
    assert len(load_network(SETTINGS).links) == 2
    assert (tmp_path / "local/links.csv.gz").read_bytes() == COMPRESSED


def test_dead_host_error_names_data_directory(server, monkeypatch):
    server.status = 404
    file = replace(NAMED_SETS["epinions-extended"].links, url=server.url + "user_rating.txt.gz")
    monkeypatch.setitem(NAMED_SETS, "local", NamedSet("a test", file))
    with pytest.raises(UserError, match=r"reported dead.* SRN_DATA_DIR .* local/user_rating\.txt\.gz"):
        load_network(SETTINGS)


def test_archive_is_fetched_once_for_both_tables(server, tmp_path, monkeypatch):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in ("set/trust.txt", "set/ratings.txt", "../readme.txt"):
            archive.writestr(name, "1 2 1\n")
    server.body, url = content.getvalue(), server.url + "set.zip"
    files = DataFile("trust.txt", url=url), DataFile("ratings.txt", url=url)
    monkeypatch.setitem(NAMED_SETS, "local", NamedSet("a test", *files))
    assert len(load_network(SETTINGS).ratings) == 1
    assert (server.requests, list_cached_files(tmp_path)) == (1, ["ratings.txt", "trust.txt"])


@pytest.mark.parametrize(
    "fault",
    [
        {"body": COMPRESSED[:20], "lost_bytes": 14},
        {"body": COMPRESSED[:20]},
        {"body": b"<html>"},
        {"status": 404},
    ],
)
def test_failed_download_leaves_nothing(server, tmp_path, fault):
    vars(server).update(fault)
    with pytest.raises(UserError, match="Could not download"):
        load_network(SETTINGS)
    assert list_cached_files(tmp_path) == []


def test_offline_error_names_expected_path(server, tmp_path, monkeypatch):
    server.shutdown()
    server.server_close()
    monkeypatch.setenv("SRN_DATA_DIR", str(tmp_path / "mine"))
    with pytest.raises(UserError) as error:
        load_network(SETTINGS)
    assert f"put links.csv.gz in {tmp_path / 'mine' / 'local'}" in str(error.value)


def test_dataset_without_url(server, monkeypatch):
    monkeypatch.setitem(NAMED_SETS, "local", NamedSet("a test", DataFile("links.csv")))
    with pytest.raises(UserError, match=r"Put links\.csv in"):
        load_network(SETTINGS)
