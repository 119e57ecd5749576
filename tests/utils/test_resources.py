import pytest
import torch

from srn_torch import UserError
from srn_torch._utils import resources

V2 = {"memory.max": "3000", "memory.current": "2500", "memory.stat": "anon 7\ninactive_file 500"}
V1 = {"memory.limit_in_bytes": "3000", "memory.usage_in_bytes": "2000", "memory.stat": "rss 7"}


@pytest.mark.parametrize(
    ("own", "directory", "files"),
    [
        ("0::/", "", V2),
        ("0::/batch/job/step", "batch/job", V2),
        ("5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc", "memory", V1),
    ],
)
def test_the_memory_check_sees_the_limit_of_a_container_or_job(own, directory, files, tmp_path, monkeypatch):
    (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (tmp_path / directory / name).write_text(text + "\n")
    (tmp_path / "own").write_text(own + "\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", tmp_path / "own")
    resources.require_memory(1000, "Work", "Advice.")
    with pytest.raises(UserError, match="Work needs"):
        resources.require_memory(1001, "Work", "Advice.")


def test_memory_in_use_on_a_gpu_is_not_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (100, 1000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 900)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 850)
    assert resources.get_free_memory(torch.device("cuda")) == 150
