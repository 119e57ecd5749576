"""Assignment of roles to columns, from a `*_columns` setting, the header or the position."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from srn_torch.data.io.names import is_known_name, is_row_number, match_role, normalize_name
from srn_torch.data.io.options import ATTRIBUTES, LINKS, ReadOptions, TableKind
from srn_torch.data.io.table import Column, Table
from srn_torch.data.io.values.categories import normalize_value
from srn_torch.data.io.values.numbers import MISSING_WORDS
from srn_torch.data.network import FittedSchema
from srn_torch.data.settings import DataSettings, format_option, to_list
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

SKIP = "_"
THIRD = "third"  # The role of an unnamed third column, until its values decide the real one.


class ColumnSpec:
    """The settings that describe the columns of one table.

    Attributes:
        listed: A `*_columns` list: roles in the table's order, or header names in the order of the roles.
        named: A `*_columns` mapping from roles to header names.
        features: The names in `link_features`.
    """

    def __init__(self, kind: TableKind, settings: DataSettings) -> None:
        self.kind, self.settings = kind, settings
        self.setting_name = f"{kind.setting_prefix}_columns"
        self.key = format_option(self.setting_name)
        self.layout: str | None = getattr(settings, f"{kind.setting_prefix}_layout", None)
        self.features = [str(name) for name in to_list(settings.link_features)] if kind is LINKS else []
        self.named: dict[str, str] = {}
        self.listed: list[str] = []
        setting = getattr(settings, self.setting_name, None)
        if isinstance(setting, Mapping):
            self.named = {str(role): SKIP if name is None else str(name) for role, name in setting.items()}
            if unknown := self.named.keys() - {*kind.roles, "event"}:
                raise UserError(f"{self.key} has no role '{min(unknown)}'. Use: {', '.join(kind.roles)}.")
        elif setting is not None:
            entries = setting.strip("[]").split(",") if isinstance(setting, str) else to_list(setting)
            self.listed = [str(entry).strip() for entry in entries]

    @property
    def is_set(self) -> bool:
        return bool(self.listed or self.named)

    @property
    def is_attributes(self) -> bool:
        return self.kind in ATTRIBUTES.values()

    def skips(self, role: str) -> bool:
        """Test whether the setting rules out any further column for `role`."""
        return bool(self.listed) or self.named.get(role) == SKIP

    def is_role_specified(self, role: str) -> bool:
        return bool(self.listed) or role in self.named

    def format_columns(self, value: Any) -> str:
        return format_option(self.setting_name, value)

    def format_layout(self, layout: str) -> str:
        return format_option(f"{self.kind.setting_prefix}_layout", layout)

    def format_role(self, role: str, name: str) -> str:
        """Spell the setting that gives `role` to the column `name`, and keeps the roles already named."""
        return self.format_columns(self.named | {role: name})

    @property
    def column_advice(self) -> str:
        if not self.kind.value_role:
            return f"Give the file the header {','.join(self.kind.id_roles)}."
        return f"Name the columns in order, as in {self.format_columns(list(self.kind.roles))}; _ skips one."

    @property
    def layout_advice(self) -> str:
        if self.layout or not self.kind.value_role:
            return ""
        return f" For a matrix or adjacency lists, set {self.format_layout('matrix')} or lists."

    @property
    def header_advice(self) -> str | None:
        """How to resolve a first row that may be a header or data. None if the setting resolves it."""
        if self.is_set or len(self.kind.id_roles) == 1:
            return None
        if not self.kind.value_role:
            return self.column_advice
        return (
            f"If it is data, set {self.format_columns(list(self.kind.id_roles))}. If it is a header, list "
            f"its names for the {' and the '.join(self.kind.id_roles)} there instead.{self.layout_advice}"
        )

    def has_id_names(self, names: Sequence[str]) -> bool:
        return not self.is_attributes and all(match_role(role, names) for role in self.kind.id_roles)

    def is_header(self, cells: Sequence[str]) -> bool:
        expected = {normalize_name(name) for name in (*self.named.values(), *self.listed) if name != SKIP}
        present = {normalize_name(cell) for cell in cells}
        if expected and expected <= present:
            return True
        if self.is_attributes:  # Any names are valid.
            return sum(bool(cell.strip()) for cell in cells) > 1 or (len(cells) == 2 and not cells[0])
        if len(self.kind.id_roles) == 1:
            return "id" in present or any(match_role(role, cells) for role in (*self.kind.id_roles, "source"))
        has_numbers = any(re.fullmatch(r"\s*[-+]?[\d.]+\s*", cell) for cell in cells)
        has_known_names = sum(map(is_known_name, present)) >= 2 and not has_numbers
        return has_known_names or present >= set(self.kind.id_roles)

    def find_features(self, origin: str, names: list[str] | None) -> dict[str, int]:
        """Return the column index of each link feature. Without a header, `listed` names the columns."""
        key = format_option("link_features")
        return {name: find_column(origin, names or self.listed, name, key) for name in self.features}

    def assign_roles(self, origin: str, names: list[str] | None, width: int) -> dict[str, int]:
        """Return the column index of each role that has one."""
        if width < len(self.kind.id_roles):
            advice = (
                f"Separate {' and '.join(self.kind.id_roles)} with a comma, a tab, a semicolon or spaces."
            )
            raise UserError(f"{origin} has fewer than 2 columns. {advice}")
        features = list(self.find_features(origin, names).values())
        if self.listed:
            columns = self._assign_from_list(origin, names, width)
        elif names is not None:
            columns = self._assign_from_header(origin, names, features)
        elif self.named:
            raise UserError(f"{origin} has no header with the names in {self.key}. {self.column_advice}")
        else:
            columns = self._assign_by_position(origin, list(range(width)))
        if missing := [role for role in self.kind.id_roles if role not in columns]:
            among = f" among {', '.join(names[:12])}" if names else ""
            advice = self.column_advice + self.layout_advice
            raise UserError(f"{origin} has no {missing[0]} column{among}. {advice}")
        if len({*columns.values(), *features}) < len(columns) + len(features):
            raise UserError(f"{origin}: one column is given two roles. {self.column_advice}")
        return columns

    def _assign_by_position(self, origin: str, indices: list[int]) -> dict[str, int]:
        if len(indices) > len(self.kind.roles):
            problem = f"has {len(indices)} columns and no header of known names"
            raise UserError(f"{origin} {problem}. {self.column_advice}{self.layout_advice}")
        return dict(zip((*self.kind.id_roles, THIRD, "time"), indices, strict=False))

    def _assign_from_list(self, origin: str, names: list[str] | None, width: int) -> dict[str, int]:
        roles, listed = self.kind.roles, [SKIP if entry in self.features else entry for entry in self.listed]
        entries = [entry for entry in listed if entry != SKIP]
        header, requested = [normalize_name(name) for name in names or ()], set(map(normalize_name, entries))
        # Entries are roles by position, unless they select columns from the header.
        is_selection = entries == listed and requested != set(header[: len(entries)])
        if names and requested <= set(header) and (is_selection or not set(entries) <= {*roles, "event"}):
            if len(listed) > len(roles):
                raise UserError(f"{self.key} lists more names than there are roles. {self.column_advice}")
            # A conventional name keeps its role at any position, except that links can be reversed.
            fixed = {entries[i]: r for r in roles if r not in LINKS.id_roles for i in match_role(r, entries)}
            fixed |= {entry: entry for entry in entries if entry in (*roles, "event")}
            pairs = [(role, name) for role, name in zip(roles, listed, strict=False) if name != SKIP]
            return {fixed.get(name, role): find_column(origin, names, name, self.key) for role, name in pairs}
        if len(listed) > width:
            raise UserError(f"{self.key} lists {len(listed)} columns, and {origin} has {width}.")
        columns = {role: indices[0] for role in roles if (indices := match_role(role, listed))}
        columns |= {"event": listed.index("event")} if "event" in listed else {}
        if invalid := [e for index, e in enumerate(listed) if e != SKIP and index not in columns.values()]:
            problem = f"is repeated, or is neither a role nor in the header of {origin}"
            raise UserError(f"'{invalid[0]}' in {self.key} {problem}. {self.column_advice}")
        return columns

    def _assign_from_header(self, origin: str, names: list[str], features: list[int]) -> dict[str, int]:
        columns = {
            role: find_column(origin, names, n, self.key) for role, n in self.named.items() if n != SKIP
        }

        def get_free_names() -> list[str]:
            return ["" if i in (*features, *columns.values()) else name for i, name in enumerate(names)]

        for role in self.kind.roles:
            indices = [] if role in self.named else match_role(role, get_free_names())
            if len(indices) > 1:
                first, second = (names[index] for index in indices[:2])
                advice = f"Set {self.format_role(role, second)}." if self.kind.value_role else "Remove one."
                raise UserError(f"{origin}: both '{first}' and '{second}' could be the {role}. {advice}")
            columns |= {role: indices[0]} if indices else {}
        free, id_roles = [normalize_name(name) for name in get_free_names()], self.kind.id_roles
        # statnet's links run from tail to head, whereas a knowledge graph's triples start with the head.
        if not columns.keys() & id_roles and "tail" in free and "head" in free[free.index("tail") :]:
            columns |= dict(zip(id_roles, (free.index("tail"), free.index("head")), strict=False))
        exact_roles = {role for role, index in columns.items() if normalize_name(names[index]) == role}
        if "time" in exact_roles and "time" not in self.named and "date" in free:
            columns["date"] = free.index("date")
        strengths = [index for index, name in enumerate(free) if name in ("strength", "weight")]
        if "sign" in exact_roles and strengths:
            columns["strength"] = strengths[0]
        rest = [index for index, name in enumerate(get_free_names()) if not is_row_number(name)]
        missing = [role for role in id_roles if role not in columns]
        is_other_kind = match_role("item" if "source" in id_roles else "target", get_free_names())
        if missing and not is_other_kind and (not columns or len(rest) == len(missing)):
            columns |= zip(missing, rest, strict=True) if columns else self._assign_by_position(origin, rest)
            guesses = ", ".join(
                f"'{names[i]}' as the {role}" for role, i in columns.items() if role in missing
            )
            logger.warning("Took %s in %s, by position.", guesses, origin)
        return columns


@dataclass
class Inference:
    """A table, the `options` inferred for it so far, and the `schema` of the fit if it is an update."""

    table: Table
    spec: ColumnSpec
    options: ReadOptions
    schema: FittedSchema | None

    def __contains__(self, role: str) -> bool:
        return role in self.options.columns

    def __getitem__(self, role: str) -> Column:
        return self.load(self.options.columns[role])

    def load(self, index: int) -> Column:
        return self.table.load([index])[0]

    def get_name(self, role: str) -> str:
        """Return the normalised header name of the column of `role`; "" without a header."""
        return normalize_name(self.table.names[self.options.columns[role]]) if self.table.names else ""

    def get_unused_columns(self, role: str | None = None) -> dict[str, int]:
        """Return the named columns without a role; none if the setting rules them out for `role`."""
        if role and self.spec.skips(role):
            return {}
        used = {*self.options.columns.values(), *(index for index, _ in self.options.features.values())}
        return {n: i for i, n in enumerate(self.table.names or ()) if i not in used and not is_row_number(n)}

    def get_head_values(self, index: int) -> list[float | str]:
        """Return the first values of a column, normalised and without missing ones."""
        cells = self.table.get_head(index)
        return [normalize_value(cell) for cell in cells if cell.strip().lower() not in MISSING_WORDS]


def find_column(origin: str, names: list[str], name: str, key: str) -> int:
    """Return the index of the column `name`, which the setting `key` refers to."""
    indices = [index for index, other in enumerate(names) if other == name]
    indices = indices or [i for i, other in enumerate(names) if normalize_name(other) == normalize_name(name)]
    if len(indices) != 1:
        among = ", ".join(names[:12]) or "its unnamed columns"
        count = len(indices) or "no"
        raise UserError(f"{origin} has {count} columns named '{name}' among {among}. Check {key}.")
    return indices[0]
