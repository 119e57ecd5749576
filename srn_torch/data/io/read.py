"""Reading of a `Network`, or of an update to one, from the caller's tables."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.data.io.attributes import with_attributes
from srn_torch.data.io.formats.sources import Source, open_source
from srn_torch.data.io.infer.columns import SKIP
from srn_torch.data.io.infer.options import infer_read_options
from srn_torch.data.io.join import join_tables, validate_and_log
from srn_torch.data.io.options import LINKS, RATINGS, SIGNS, TableKind
from srn_torch.data.io.parse import Rows, parse_rows
from srn_torch.data.io.table import EmptyTableError
from srn_torch.data.io.time_range import reject_time_outliers
from srn_torch.data.network import FittedSchema, Network
from srn_torch.data.settings import DataSettings, format_option, to_list, validate_data_settings
from srn_torch.data.vocabulary import UNKNOWN, Vocabulary
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

_SETTINGS_BY_TABLES = {
    ("links",): ("link_columns", "link_layout", "no_link", "link_features"),
    ("ratings",): ("rating_columns", "rating_layout", "feedback", "rating_scale", "event_values"),
    ("signs",): ("sign_columns", "sign_layout"),
    ("links", "signs"): ("sign_values", "undirected"),
}


class Update(NamedTuple):
    """The result of `read_update`. Apply the removals first: `network` has the links that follow them."""

    network: Network
    removed_links: pd.DataFrame  # The `no_link` rows: source, target and time.


def read_network(
    links: Source | None = None,
    ratings: Source | None = None,
    signs: Source | None = None,
    *,
    user_attributes: Source | None = None,
    item_attributes: Source | None = None,
    link_features: Sequence[str] | None = None,
    link_columns: Any = None,
    rating_columns: Any = None,
    sign_columns: Any = None,
    link_layout: str | None = None,
    rating_layout: str | None = None,
    sign_layout: str | None = None,
    no_link: Any = None,
    sign_values: Mapping[Any, int] | None = None,
    event_values: Mapping[Any, str] | None = None,
    undirected: bool | None = None,
    feedback: str | None = None,
    rating_scale: tuple[float, float] | list[float] | None = None,
    drop_missing_ids: bool | None = None,
    drop_missing_times: bool | None = None,
    max_gap: float | None = None,
    encoding: str | None = None,
    day_first: bool | None = None,
) -> Network:
    """Read a network. Each table is a path, a DataFrame, a networkx graph or a scipy sparse matrix.

    Args:
        links: Links from user to user, with optional signs and times.
        ratings: Ratings, counts or likes of items by users, with optional times.
        signs: Signs for some of the links.
        user_attributes: A table of user ids and any other columns.
        item_attributes: A table of item ids and any other columns.
        link_features: Columns of `links`, numbers or categories, that are known before a link's sign is.
        link_columns: Roles in the table's order, such as `["source", "target", "_", "time"]`, or header
            names by role, such as `{"source": "giver"}`. "_" skips a column or a role.
        rating_columns: The same for `ratings`.
        sign_columns: The same for `signs`.
        link_layout: "rows", "matrix" or "lists" (adjacency lists). By default "rows", or "matrix" if the rows
            and the columns have the same names.
        rating_layout: The same for `ratings`.
        sign_layout: The same for `signs`.
        no_link: The value, or a list of values, that marks a row whose pair has no link (any more).
        sign_values: The sign of each value, such as `{0: -1, 1: 1}`.
        event_values: "like", "dislike" or "ignore" for each event type in `ratings`.
        undirected: By default what the source declares, or else whether every link has its reverse.
        feedback: "graded", "counts" or "likes". Inferred from the header and the values by default.
        rating_scale: The minimum and the maximum rating. Rows with other values are dropped.
        drop_missing_ids: Drop rows without an id, which are otherwise rejected.
        drop_missing_times: Whether to drop rows without a time from a dated table. By default up to 5% are
            dropped, and more are rejected.
        max_gap: The longest accepted gap between the first or last few rows and the others, in days for
            dates. By default it depends on the spacing of the log, and is at least 180 days.
        encoding: The encoding of text files, such as "cp1252". UTF-8 by default.
        day_first: The order in dates such as 01/02/2020, if the column does not show it.

    Returns:
        The network, with its duplicates and self-links.

    Raises:
        UserError: A table is malformed or ambiguous. The message names the setting that decides.
    """
    keywords = locals() | dict.fromkeys(("links", "ratings", "signs", "user_attributes", "item_attributes"))
    settings = DataSettings(**keywords)  # Every argument but the tables.
    return with_attributes(read_sources(links, ratings, signs, settings), user_attributes, item_attributes)


def read_sources(
    links: Source | None,
    ratings: Source | None,
    signs: Source | None,
    settings: DataSettings,
    rating_values: Mapping[float, float] | None = None,
) -> Network:
    """Read a network without attributes. `rating_values` maps ratings to others, or to NaN to drop them."""
    sources = {"links": links, "ratings": ratings, "signs": signs}
    for names, keys in _SETTINGS_BY_TABLES.items():
        for key in keys if all(sources[name] is None for name in names) else ():
            if getattr(settings, key) is not None:
                tables = " or ".join(map(format_option, names))
                logger.warning("%s has no effect without %s.", format_option(key), tables)
    parsed = _read_tables(links, ratings, signs, settings, None, rating_values)
    feedback = parsed["ratings"].options.feedback if "ratings" in parsed else "graded"
    network, _ = join_tables(parsed, feedback, settings.undirected)
    if "signs" in parsed and settings.drop_missing_times is not False:
        network = _drop_undated_labels(network, parsed["signs"].origin, settings)
    reject_time_outliers(network, settings.max_gap)
    validate_and_log(network, parsed)
    pa.default_memory_pool().release_unused()  # Arrow would keep memory that training needs.
    formats = {name: rows.options.time_format for name, rows in parsed.items()}
    zoned = {name: time_format.zoned for name, time_format in formats.items() if time_format}
    return replace(network, read_settings=_build_read_settings(settings, parsed), zoned_times=zoned)


def read_update(
    links: Source | None,
    ratings: Source | None,
    signs: Source | None,
    settings: DataSettings,
    schema: FittedSchema,
    users: Vocabulary | None = None,
    items: Vocabulary | None = None,
) -> Update:
    """Read further rows of a fitted network. The tables may be empty, and need not share a user.

    Args:
        links: As in `read_network`.
        ratings: As in `read_network`.
        signs: As in `read_network`.
        settings: The `read_settings` of the fitted network.
        schema: The schema of the fitted network.
        users: The fitted user ids, against which the padding of new ids is checked.
        items: The fitted item ids.

    Returns:
        The rows, with their own vocabularies, and the links that they remove.

    Raises:
        UserError: A table is malformed, or contradicts the fit.
    """
    settings = replace(settings, link_features=list(schema.link_features))
    parsed = _read_tables(links, ratings, signs, settings, schema)
    if links is not None and signs is None and "links" in parsed:
        _require_sign_column(parsed["links"], settings, schema)
    feedback = parsed["ratings"].options.feedback if "ratings" in parsed else schema.feedback or "graded"
    network, removals = join_tables(parsed, feedback, settings.undirected)
    for entity, fitted, new in (("user", users, network.users), ("item", items, network.items)):
        if fitted is not None:
            _reject_other_padding(entity, fitted, new)
    removed_links = replace(network, coded_links=removals).links[["source", "target", "time"]]
    return Update(network, removed_links)


def _read_tables(
    links: Source | None,
    ratings: Source | None,
    signs: Source | None,
    settings: DataSettings,
    schema: FittedSchema | None,
    rating_values: Mapping[float, float] | None = None,
) -> dict[str, Rows]:
    if links is None and ratings is None and signs is None:
        raise UserError("There is nothing to read. Give links, ratings or both.")
    validate_data_settings(settings)
    parsed: dict[str, Rows] = {}

    def read_table(name: str, source: Source, kind: TableKind, settings: DataSettings) -> None:
        try:
            opened = open_source(source, kind, settings)
            options = infer_read_options(opened, kind, settings, schema, rating_values)
            parsed[name] = parse_rows(opened, options)
        except EmptyTableError:
            if schema is None:
                raise

    if links is not None and signs is not None and settings.sign_values is not None:
        # Beside a table of signs, `sign_values` applies to the links only if they are rejected without it.
        with suppress(UserError):
            read_table("links", links, LINKS, replace(settings, sign_values=None))
    if links is not None and "links" not in parsed:
        read_table("links", links, LINKS, settings)
    if signs is not None:
        read_table("signs" if "links" in parsed else "links", signs, SIGNS, settings)
    if ratings is not None:
        read_table("ratings", ratings, RATINGS, settings)
    return parsed


def _build_read_settings(settings: DataSettings, parsed: dict[str, Rows]) -> DataSettings:
    """Return the settings that read an update of the `parsed` tables, as plain data for a checkpoint."""
    links, ratings = (parsed[name].options if name in parsed else None for name in ("links", "ratings"))
    orders = [rows.options.time_format.day_first for rows in parsed.values() if rows.options.time_format]
    sign_values = settings.sign_values if links and links.sign_values is settings.sign_values else None
    event_values = ratings.event_values if ratings else None
    return DataSettings(
        link_features=list(links.features) if links and links.features else None,
        # An empty mapping records that the links had no sign column of their own.
        link_columns=links and (links.column_setting or (None if "sign" in links.columns else {})),
        rating_columns=ratings and ratings.column_setting,
        no_link=[str(value) for value in to_list(settings.no_link)] or None,
        sign_values=sign_values and {str(value): int(sign) for value, sign in sign_values.items()},
        event_values=event_values and {str(event): str(meaning) for event, meaning in event_values.items()},
        feedback="likes" if settings.feedback == "likes" else None,
        rating_scale=settings.rating_scale and [float(end) for end in settings.rating_scale],
        drop_missing_ids=settings.drop_missing_ids,
        drop_missing_times=settings.drop_missing_times,
        encoding=settings.encoding,
        day_first=next((order for order in orders if order is not None), settings.day_first),
    )


def _drop_undated_labels(network: Network, origin: str, settings: DataSettings) -> Network:
    """Keep new pairs from a sign table from turning the default split by time into a random one."""
    links = network.coded_links
    if links.time is None or not links.sign.all() or not (count := np.isnan(links.time).sum()):
        return network
    if not settings.drop_missing_times:
        drop, keep = (format_option("drop_missing_times", value) for value in (True, False))
        problem = f"adds {count:,} pairs without a time to dated links"
        raise UserError(
            f"{origin} {problem}. Drop them with {drop}, or keep them and split at random with {keep}."
        )
    logger.warning("Dropped the new pairs of %s, which have no time: %s.", origin, f"{count:,}")
    return replace(network, coded_links=links.take(~np.isnan(links.time)))


def _require_sign_column(rows: Rows, settings: DataSettings, schema: FittedSchema) -> None:
    fitted = settings.link_columns
    # The signs of the fit may have come from a separate table.
    is_skipped = isinstance(fitted, Mapping) and fitted.get("sign") == SKIP
    had_column = fitted is None or ("sign" in fitted and not is_skipped)
    only_removes = rows.is_removal is not None and rows.is_removal.all()
    if schema.signed and had_column and "sign" not in rows.options.columns and not only_removes:
        advice = "Add it, with empty values where a sign is unknown."
        raise UserError(f"{rows.origin} has no sign column, and the fit's links had one. {advice}")


def _reject_other_padding(entity: str, fitted: Vocabulary, new: Vocabulary) -> None:
    """Reject a new id that is a known one with more or fewer leading zeros, as after a spreadsheet."""
    if fitted.ids.dtype == new.ids.dtype == np.int64 or not len(fitted):
        return
    unknown = pa.array(new.ids[fitted.encode(new.ids) == UNKNOWN].astype(str), pa.string())
    if not len(unknown := unknown.filter(pc.ascii_is_decimal(unknown))):
        return
    widths = [1] if fitted.ids.dtype == np.int64 else fitted.ids.str.len().unique()
    for width in widths:
        codes = fitted.encode(pc.utf8_lpad(pc.utf8_ltrim(unknown, "0"), int(width), "0"))
        if len(matches := np.flatnonzero(codes != UNKNOWN)):
            raise UserError(
                f"The {entity} '{unknown[matches[0]]}' is new, but the model has "
                f"'{fitted.ids[codes[matches[0]]]}'. "
                "Write ids with the same leading zeros as in the fit, and load them as text."
            )
