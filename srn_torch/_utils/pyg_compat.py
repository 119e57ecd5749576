"""A workaround for PyG 2.8, whose `MessagePassing` layers cannot be constructed on Python 3.15."""

import sys
from types import SimpleNamespace
from typing import Any, get_type_hints


def patch_pyg_inspector() -> None:
    """Replace `inspector.eval_type`, which calls `typing._eval_type` without the required `type_params`."""
    if sys.version_info >= (3, 15):
        from torch_geometric import inspector

        inspector.eval_type = _evaluate_type


def _evaluate_type(annotation: Any, namespace: dict[str, Any]) -> Any:
    return get_type_hints(SimpleNamespace(__annotations__={"value": annotation}), namespace)["value"]
