"""Encoding of attribute columns as categories. No category is small enough to identify a user."""

import logging
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from srn_torch.data.attributes import BUNDLED_KEY, MERGED_COLUMNS_KEY
from srn_torch.errors import UserError, format_setting
from srn_torch.growth.likelihood.attributes import OTHER, OTHER_LABEL, Attribute

logger = logging.getLogger(__name__)

MIN_CATEGORY_SIZE = 5
MAX_CATEGORIES = 50
MAX_DISCRETE_VALUES = 12  # A numeric column with at most this many distinct values is not binned.
MAX_MISSING_MARKERS = 3  # Distinct strings that a numeric column may contain as missing values.
QUANTILES = (0.25, 0.5, 0.75)
QUANTILE_TOLERANCE = 0.02  # The fraction of values by which an edge may move to become round.


def infer_attributes(table: pd.DataFrame | None, node_type: str) -> tuple[Attribute, ...]:
    """Return the columns of `table` that divide its rows into categories."""
    if table is None or table.attrs.get(BUNDLED_KEY):  # Attributes change the model, so they are opt-in.
        return ()
    if merged := table.attrs.get(MERGED_COLUMNS_KEY):
        raise UserError(
            f"Some {node_type} have several rows for '{merged[0]}'. The growth model takes one each."
        )
    attributes = []
    for name, values in table.items():
        attribute = _infer_attribute(str(name), values)
        if attribute is None or not attribute.compared:
            logger.warning(
                f"The {node_type}' column '{name}' is left out: it does not divide them into "
                f"groups of at least {MIN_CATEGORY_SIZE}."
            )
            continue
        attributes.append(attribute)
        ranges = f" ({'; '.join(attribute.categories)})" if attribute.edges else ""
        logger.info(
            f"The {node_type}' {name} has {len(attribute.categories)} categories{ranges}. "
            f"{(_encode_values(attribute, values) == OTHER).sum():,} {node_type} have none, or a rare one."
        )
    return tuple(attributes)


def encode_categories(
    attributes: Sequence[Attribute], table: pd.DataFrame | None, row_count: int, node_type: str
) -> np.ndarray:
    """Return the category codes, [row_count, attributes]."""
    columns = {} if table is None else {str(name): values for name, values in table.items()}
    categories = np.empty((row_count, len(attributes)), np.int32)
    for column, attribute in enumerate(attributes if row_count else ()):
        key = f"{node_type[:-1]}_attributes"
        if attribute.name not in columns:
            raise UserError(
                f"The model was fitted with the {node_type}' '{attribute.name}', and these data lack it. "
                f"Give it with {format_setting(f'data.{key}')}."
            )
        categories[:, column] = _encode_values(attribute, columns[attribute.name])
        if columns[attribute.name].count() >= MIN_CATEGORY_SIZE and (categories[:, column] == OTHER).all():
            raise UserError(
                f"No value of '{attribute.name}' in these {key} is one that the model knows: "
                f"{', '.join(attribute.categories)}. Use those, or fit a model to these data."
            )
    return categories


def decode_categories(
    attributes: Sequence[Attribute], categories: np.ndarray, ids: pd.Index
) -> pd.DataFrame | None:
    """Return the table of category labels, in the form that `Network` stores."""
    columns = {
        attribute.name: pd.Categorical.from_codes(codes, list(attribute.categories)).to_numpy()
        for attribute, codes in zip(attributes, categories.T, strict=True)
    }
    return pd.DataFrame(columns, index=ids) if columns else None


def _infer_attribute(name: str, values: pd.Series) -> Attribute | None:
    values = _coerce_numeric(values)
    edges = _choose_edges(values.dropna().to_numpy(float)) if _is_continuous(values) else ()
    if edges:
        inner_labels = (f"{low:.12g} to under {high:.12g}" for low, high in pairwise(edges))
        categories = [f"under {edges[0]:.12g}", *inner_labels, f"{edges[-1]:.12g} or more"]
        sizes = np.bincount(np.searchsorted(edges, values.dropna(), side="right"))
    else:
        counts = _format_values(values).value_counts().drop(OTHER_LABEL, errors="ignore").sort_index()
        counts = counts[counts >= MIN_CATEGORY_SIZE].nlargest(MAX_CATEGORIES).sort_index()
        categories, sizes = counts.index.tolist(), counts.to_numpy()
    if not categories:
        return None
    # A small `OTHER` would publish ratios for a few users, so it joins the reference category.
    total = len(values) if len(values) - sizes.sum() >= MIN_CATEGORY_SIZE else sizes.sum()
    return Attribute(name, tuple(categories), tuple((sizes / total).tolist()), edges)


def _is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(values)


def _is_continuous(values: pd.Series) -> bool:
    """Return whether `values` are numbers that take many values and are not consecutive codes from 0 or 1."""
    if not _is_numeric(values):
        return False
    distinct = np.unique(values.dropna().to_numpy(float))
    if len(distinct) <= MAX_DISCRETE_VALUES:
        return False
    return not (len(distinct) <= MAX_CATEGORIES and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all())


def _coerce_numeric(values: pd.Series) -> pd.Series:
    """Parse numbers mixed with missing-value markers such as "unknown". A leading 0 indicates codes."""
    if _is_numeric(values):
        return values
    labels = _format_values(values)
    numbers = pd.to_numeric(labels, errors="coerce")
    marker_count = labels[numbers.isna()].nunique()
    has_codes = labels.dropna().astype(str).str.match(r"0\d").any()
    return (
        numbers
        if 0 < marker_count <= MAX_MISSING_MARKERS and not has_codes and _is_continuous(numbers)
        else values
    )


def _choose_edges(numbers: np.ndarray) -> tuple[float, ...]:
    """Return round bin edges near the quartiles, with at least `MIN_CATEGORY_SIZE` values per bin."""
    numbers, edges, previous_index = np.sort(numbers), [], 0
    for quantile in QUANTILES:
        value = np.quantile(numbers, quantile, method="higher")
        if value == numbers[previous_index] < numbers[-1]:  # The minimum is frequent: give it a bin.
            value = numbers[np.searchsorted(numbers, value, side="right")]
        exact_index, tolerance = np.searchsorted(numbers, value), max(QUANTILE_TOLERANCE * len(numbers), 1)
        rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        edge = next(
            edge for edge in rounded if abs(np.searchsorted(numbers, edge) - exact_index) <= tolerance
        )
        index = int(np.searchsorted(numbers, edge))
        if min(index - previous_index, len(numbers) - index) >= MIN_CATEGORY_SIZE:
            edges.append(edge)
            previous_index = index
    return tuple(edges)


def _format_values(values: pd.Series) -> pd.Series:
    """Convert to text, so that 3, 3.0 and "3" are one category."""
    return values.map("{:.15g}".format if _is_numeric(values) else str, na_action="ignore").astype(object)


def _encode_values(attribute: Attribute, values: pd.Series) -> np.ndarray:
    codes = pd.Index(attribute.categories, dtype=object).get_indexer(_format_values(values))
    if not attribute.edges:
        return codes
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isnan(numbers), codes, np.searchsorted(attribute.edges, numbers, side="right"))
