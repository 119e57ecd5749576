import importlib
import sys

import numba

from srn_torch._utils import jit

HELPER = "from numba.extending import register_jitable\n@register_jitable\ndef amount():\n    return {}\n"
MIDDLE = "from made_up import helper\namount = helper.amount\n"
KERNEL = (
    "from srn_torch._utils.jit import kernel\nfrom made_up.middle import amount\n"
    "@kernel\ndef answer():\n    return amount()\n"
)


def test_a_cached_kernel_follows_a_change_to_a_helper_in_another_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package := tmp_path / "made_up").mkdir()
    for name, source in {"__init__": "", "middle": MIDDLE, "kernels": KERNEL}.items():
        (package / f"{name}.py").write_text(source)

    def run_as_new_process(amount):
        (package / "helper.py").write_text(HELPER.format(amount))
        for name in [name for name in sys.modules if name.startswith("made_up")]:
            del sys.modules[name]
        jit._hash_sources.cache_clear()
        jit._read_source.cache_clear()
        answer = importlib.import_module("made_up.kernels").answer
        return answer(), bool(answer.stats.cache_hits)

    assert [run_as_new_process(amount) for amount in (1, 1, 2)] == [(1, False), (1, True), (2, False)]


def test_other_code_can_compile_a_function_that_has_no_module():
    assert numba.njit(eval("lambda: 1", {}))() == 1
