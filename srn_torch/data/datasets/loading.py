"""Loading of the network that `DataSettings` select: files, a named data set or the synthetic network."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from srn_torch.data.attributes import BUNDLED_KEY, merge_repeated_rows
from srn_torch.data.datasets.download import locate_files
from srn_torch.data.datasets.registry import NAMED_SETS, SYNTHETIC, NamedSet
from srn_torch.data.datasets.synthetic import synthetic_network
from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.io.attributes import align_attributes, with_attributes
from srn_torch.data.io.formats.sources import list_table_files, open_source, resolve_path
from srn_torch.data.io.infer.options import infer_read_options
from srn_torch.data.io.options import RATINGS
from srn_torch.data.io.read import read_sources
from srn_torch.data.io.values.numbers import parse_numbers
from srn_torch.data.network import Network
from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)


def load_network(settings: DataSettings) -> Network:
    """Load a named data set, files, or the synthetic network if `settings` give neither.

    Args:
        settings: What to read, and how. A path beside a `name` replaces that table of the data set.

    Returns:
        The network.

    Raises:
        UserError: The name is unknown, a download fails, or a table is invalid or ambiguous.
    """
    return with_attributes(_load_tables(settings), settings.user_attributes, settings.item_attributes)


def list_source_files(settings: DataSettings) -> list[Path]:
    """List the files that `load_network` reads, downloading them if needed."""
    resolved = settings if _is_synthetic(settings) else _resolve_settings(settings)
    paths = (
        resolved.links,
        resolved.ratings,
        resolved.signs,
        resolved.user_attributes,
        resolved.item_attributes,
    )
    return [file for path in paths if path is not None for file in list_table_files(resolve_path(path))]


def _load_tables(settings: DataSettings) -> Network:
    if _is_synthetic(settings):
        logger.info("The data are synthetic: a built-in network with a planted answer.")
        network = synthetic_network()
        if replace(settings, name=None, user_attributes=None, item_attributes=None) == DataSettings():
            return network
        return read_sources(network.links, network.ratings, None, settings)
    dataset, resolved = _get_named_set(settings), _resolve_settings(settings)
    rating_values = dataset.rating_values if settings.ratings is None else None
    network = read_sources(resolved.links, resolved.ratings, resolved.signs, resolved, rating_values)
    if settings.name:
        logger.info("The set %s is from %s.", settings.name, dataset.credit)
    if dataset.category_column is not None and settings.ratings is None:
        network = replace(
            network, item_attributes=_read_categories(network, resolved, dataset.category_column)
        )
    return _keep_first_duplicates(network) if dataset.newest_first and settings.links is None else network


def _read_categories(network: Network, settings: DataSettings, column: int) -> pd.DataFrame:
    """Read the items' categories from a table of ratings whose second column is the numeric item id."""
    assert settings.ratings is not None
    source = open_source(settings.ratings, RATINGS, settings)
    table = source.get_table(infer_read_options(source, RATINGS, settings))
    items, categories = (parse_numbers(each).astype(np.int64) for each in table.load([1, column]))
    frame = merge_repeated_rows(pd.DataFrame({"category": categories}, pd.Index(items, name="item")))
    frame = align_attributes(frame, network.items.encode(frame.index), network.items, "item")
    frame.attrs[BUNDLED_KEY] = True
    return frame


def _is_synthetic(settings: DataSettings) -> bool:
    has_paths = (settings.links, settings.ratings, settings.signs) != (None, None, None)
    if settings.name == SYNTHETIC and has_paths:
        raise UserError("data=synthetic takes no files. Leave it out to read your own.")
    return settings.name in (None, SYNTHETIC) and not has_paths


def _get_named_set(settings: DataSettings) -> NamedSet:
    if settings.name is None:
        return NamedSet(credit="")
    if settings.name not in NAMED_SETS:
        raise UserError(f"Unknown data set '{settings.name}'. Use one of: {', '.join(NAMED_SETS)}.")
    return NAMED_SETS[settings.name]


def _resolve_settings(settings: DataSettings) -> DataSettings:
    """Fill in the unset paths, columns and feedback from the named data set."""
    dataset = _get_named_set(settings)
    links = dataset.links if settings.links is None else None
    ratings = dataset.ratings if settings.ratings is None else None
    paths = locate_files(settings.name or "", [file for file in (links, ratings) if file])
    if links:
        settings = replace(settings, links=str(paths[0]), link_columns=settings.link_columns or links.columns)
    if ratings:
        columns, feedback = settings.rating_columns or ratings.columns, settings.feedback or dataset.feedback
        settings = replace(settings, ratings=str(paths[-1]), rating_columns=columns, feedback=feedback)
    return settings


def _keep_first_duplicates(network: Network) -> Network:
    links = network.coded_links
    _, rows = np.unique(encode_pairs(links.source, links.target, len(network.users)), return_index=True)
    logger.info("Dropped %s repeated links, keeping the latest of each.", f"{len(links) - len(rows):,}")
    return replace(network, coded_links=links.take(np.sort(rows)))
