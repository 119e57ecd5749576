"""Write docs/reference/api.md from the docstrings of the exported names.

python -m scripts.make_api_reference
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from srn_torch import UserError

PAGE = Path(__file__).parents[1] / "docs/reference/api.md"
MODULES = (
    *("srn_torch", "srn_torch.data", "srn_torch.bri", "srn_torch.growth", "srn_torch.metrics"),
    "srn_torch.tasks.outcome",
)
INTRODUCTION = """# API reference

Every public name. `python -m scripts.make_api_reference` generates this page from the docstrings.
"""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
# Methods that other modules of the package call, and that may change in any release.
_INTERNAL_METHODS = {
    *("to_state", "from_state", "extra_repr", "from_network", "read_batch", "apply_batch", "update_from"),
    *("evaluate_on", "select_unseen_rows", "copy_factors", "withhold", "ranker", "catalog_mask", "encoder"),
    *(
        "rate_codes",
        "recommend_codes",
        "score_codes",
        "predict_codes",
        "predict_links",
        "predict_training_signs",
    ),
    *("named_coordinates", "get_params", "get_kernel_parameters", "get_mechanism_table", "sample_logs"),
    *("compute_hashes", "friend_weights", "spec", "sum_by_row", "sum_by_column", "zero_unobserved_rows"),
}


def list_exports(module_name: str) -> dict[str, Any]:
    module = importlib.import_module(module_name)
    exports = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in exports.items() if not inspect.ismodule(value)}


def list_methods(cls: type, exported: list[Any]) -> Iterator[tuple[str, Any]]:
    """The documented members of `cls` and of its bases in the package, apart from the exported bases."""
    inherited = {base for parent in cls.__mro__[1:] if parent in exported for base in parent.__mro__}
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("srn_torch") and base not in inherited:
            members |= vars(base)
    for name, member in members.items():
        is_method = inspect.isroutine(member) or isinstance(member, property | cached_property)
        if is_method and not name.startswith("_") and name not in _INTERNAL_METHODS and member.__doc__:
            yield name, getattr(cls, name)


def abbreviate_default(default: Any) -> Any:
    is_short = default is inspect.Parameter.empty or re.fullmatch("[^<]{1,30}", repr(default))
    return default if is_short else ...


def format_signature(name: str, value: Any) -> str:
    is_fitted_model = inspect.isclass(value) and hasattr(value, "save")  # Built by `fit` and `load`.
    if not callable(value) or is_fitted_model or value is UserError:
        return f"`{name}`"
    parameters = [
        parameter.replace(annotation=parameter.empty, default=abbreviate_default(parameter.default))
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{str(inspect.Signature(parameters)).replace('Ellipsis', '...')}`"


def format_docstring(value: Any) -> str:
    """Convert the Google-style sections of a docstring to Markdown."""

    def format_section(match: re.Match[str]) -> str:
        body = re.sub(r"\n {8,}", " ", match[2]).strip("\n")
        if match[1] == "Returns":
            return f"**Returns:** {' '.join(body.split())}\n"
        return (
            f"**{match[1]}:**\n\n" + re.sub(r"^    ([\w*, ]+):", r"- `\1`:", body, flags=re.MULTILINE) + "\n"
        )

    return _SECTION.sub(format_section, inspect.getdoc(value) or "").strip()


def render_page() -> str:
    blocks, rendered = [INTRODUCTION.strip()], []
    exported = [value for module_name in MODULES for value in list_exports(module_name).values()]
    for module_name in MODULES:
        blocks.append(f"## {module_name}")
        for name, value in list_exports(module_name).items():
            if any(value is other for other in rendered):
                blocks.append(f"### {name}\n\nAs in `srn_torch`.")
            elif not callable(value):
                blocks.append(f"### {name}\n\nA constant of type `{type(value).__name__}`.")
            else:
                blocks += [f"### {name}", format_signature(name, value), format_docstring(value)]
                for method_name, method in list_methods(value, exported) if inspect.isclass(value) else ():
                    blocks += [f"#### {name}.{method_name}", format_signature(method_name, method)]
                    blocks.append(format_docstring(method))
            rendered.append(value)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
