import logging

import pytest


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def info_log(caplog):
    caplog.set_level(logging.INFO, logger="srn_torch")
    return caplog
