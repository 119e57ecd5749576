"""Tables of user or item attributes: a column of ids and any other columns."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from srn_torch.data.attributes import merge_repeated_rows
from srn_torch.data.ids import normalize_unicode
from srn_torch.data.io.formats.sources import Source, open_source
from srn_torch.data.io.infer.options import infer_read_options
from srn_torch.data.io.names import is_id_name, is_row_number, match_role, normalize_name
from srn_torch.data.io.options import ATTRIBUTES
from srn_torch.data.io.table import Column
from srn_torch.data.io.values.ids import encode_ids, parse_id_column
from srn_torch.data.io.values.numbers import clean_text, match_pattern, parse_numbers
from srn_torch.data.io.write import unescape_formulas
from srn_torch.data.network import Network
from srn_torch.data.settings import DataSettings, format_option
from srn_torch.data.vocabulary import UNKNOWN, Vocabulary
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)


def read_attributes(
    source: Source, vocabulary: Vocabulary, entity: str, settings: DataSettings, *, is_update: bool = False
) -> pd.DataFrame:
    """Return a row per id of the table. Unless `is_update`, `vocabulary` must have one of the ids."""
    opened = open_source(source, ATTRIBUTES[entity], settings)
    table = opened.get_table(infer_read_options(opened, ATTRIBUTES[entity], settings))
    origin, names = table.origin, table.names
    if not len(vocabulary):
        key, ratings = format_option(f"{entity}_attributes"), format_option("ratings")
        raise UserError(f"{key} needs {entity}s, and the network has none. Give {ratings}.")
    if names is None or len(names) < 2 or vocabulary.encode(names[:1])[0] != UNKNOWN:
        raise UserError(f"{origin} needs a header that names its columns, as in {entity},group,age.")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"{origin} has several columns named '{repeated[0]}'. Give each its own name.")
    columns = dict(zip(names, table.load(range(len(names))), strict=True))
    id_column = columns.pop(_find_key_column(columns, vocabulary, entity, settings))
    ids = parse_id_column(id_column)
    listed, (codes,) = Vocabulary.from_columns([ids])
    is_known = vocabulary.encode(listed.ids) != UNKNOWN
    if not is_known.any() and not is_update:
        raise UserError(
            f"No id in {id_column.title} of {origin} is among the network's {entity}s, with ids such as "
            f"{vocabulary.ids.tolist()[0]!r}. Check their spelling, and name the column of ids '{entity}'."
        )
    # Beside another key, `id` identifies the row and describes nothing.
    frame = pd.DataFrame(
        {n: _parse_values(c) for n, c in columns.items() if not is_row_number(n) and n.lower() != "id"}
    )
    if frame.columns.empty:
        raise UserError(f"{origin} has no named column beside its ids. Add one, as in {entity},group,age.")
    logger.info(
        f"Read {', '.join(frame.columns[:12])} from {origin}, for {is_known.sum():,} of {len(vocabulary):,} "
        f"{entity}s and {(~is_known).sum():,} other ids."
    )
    return merge_repeated_rows(frame.set_axis(listed.decode(codes).rename(entity)))


def with_attributes(network: Network, user_source: Source | None, item_source: Source | None) -> Network:
    """Read the tables, which replace a graph's attributes. Unrated items are added to the network."""
    users, items, settings = network.users, network.items, network.read_settings
    if user_source is not None:
        frame = read_attributes(user_source, users, "user", settings)
        network = replace(
            network, user_attributes=align_attributes(frame, users.encode(frame.index), users, "user")
        )
    if item_source is not None:
        frame = read_attributes(item_source, items, "item", settings)
        items, codes = items.extend(Vocabulary(frame.index))
        network = replace(network, items=items, item_attributes=align_attributes(frame, codes, items, "item"))
    return network


def align_attributes(
    frame: pd.DataFrame, codes: np.ndarray, vocabulary: Vocabulary, entity: str
) -> pd.DataFrame:
    """Reindex `frame`, whose rows belong to `codes`, by the ids of `vocabulary`."""
    frame = frame.set_axis(codes)
    frame = frame[~frame.index.duplicated() & (codes != UNKNOWN)].reindex(range(len(vocabulary)))
    return frame.set_axis(vocabulary.ids.rename(entity))


def _find_key_column(
    columns: dict[str, Column], vocabulary: Vocabulary, entity: str, settings: DataSettings
) -> str:
    """Prefer the name of the ratings' own key, then `entity`, then `id`, and then the first column."""
    names, fitted = list(columns), settings.rating_columns
    for expected in (fitted.get(entity, entity) if isinstance(fitted, Mapping) else entity, entity):
        if found := [name for name in names if normalize_name(name) == normalize_name(expected)]:
            return found[0]
    if not (found := [name for name in names if normalize_name(name) == "id"]):
        return names[1] if is_row_number(names[0]) and match_role(entity, names[:2]) == [1] else names[0]

    # `id` may be a database's row number, beside a foreign key such as `customer_id`.
    for name in (name for name in names if name != found[0] and is_id_name(name)):
        ids, is_conventional = encode_ids(columns[name]), match_role(entity, [name])
        known_count = np.count_nonzero(vocabulary.encode(ids.distinct) != UNKNOWN)
        is_key = len(ids.distinct) == len(ids.codes) and 2 * known_count >= min(
            len(vocabulary), len(ids.codes)
        )
        if is_key and is_conventional:
            return name
        if is_key or is_conventional:
            problem = f"both '{found[0]}' and '{name}' could identify the {entity}s"
            raise UserError(f"{columns[name].origin}: {problem}. Rename the right column to '{entity}'.")
    return found[0]


def _parse_values(column: Column) -> pd.Series:
    """Keep typed columns. Text from a file becomes numbers if every value is one."""
    if not column.from_text and not pa.types.is_struct(column.values.type):
        return column.values.to_pandas()
    text = clean_text(column, keep_none=True)
    if not match_pattern(text, r"^0\d").any():  # A leading zero marks a code, such as a postcode.
        with suppress(UserError):
            numbers = pd.Series(parse_numbers(column))
            are_integers = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
            return numbers.astype(np.int64) if are_integers else numbers
    return normalize_unicode(unescape_formulas(text.combine_chunks())).to_pandas()
