"""The mapping between ids and dense integer codes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.data.ids import FLOAT_INTEGER, IdColumn, normalize_ids, normalize_unicode, parse_float_id

UNKNOWN = -1
_MERGE_RATIO = 16


class _Block:
    """Ids with lazily built hash indexes."""

    def __init__(self, ids: Any) -> None:
        self.ids = pd.Index(normalize_ids(ids).to_pandas()).rename(None)

    def encode(self, queries: pa.ChunkedArray) -> np.ndarray:
        if self.ids.dtype == np.int64 and pa.types.is_integer(queries.type) and not queries.null_count:
            return self.ids.get_indexer(queries.to_numpy()).astype(np.int32)
        column = IdColumn.from_ids(queries)
        texts = column.distinct.cast(pa.string())
        codes = self._find(texts)
        if (codes == UNKNOWN).any():
            floats = pc.match_substring_regex(texts, FLOAT_INTEGER).fill_null(False)
            retry = np.flatnonzero((codes == UNKNOWN) & floats.to_numpy(zero_copy_only=False))
            plain = [parse_float_id(text) for text in texts.take(retry).to_pylist()]
            codes[retry] = self._find(pa.array(plain, pa.string()))
        return codes[column.codes]

    @cached_property
    def _text_index(self) -> pd.Index:
        return _build_string_index(_to_strings(self.ids).combine_chunks())

    def _find(self, texts: pa.Array) -> np.ndarray:
        return self._text_index.get_indexer(_build_string_index(texts)).astype(np.int32)


class Vocabulary:
    """An immutable mapping between ids and codes. An id's code is its index.

    Args:
        ids: Distinct ids. They are stored as int64 if all are plain integers, and as strings otherwise.
    """

    def __init__(self, ids: Any) -> None:
        # `extend` buffers new ids in a second block, so that it need not rebuild the large index.
        self._blocks = [_Block(ids)]

    @cached_property
    def ids(self) -> pd.Index:
        """All ids, in the order of their codes."""
        return _concat_blocks(self._blocks).ids

    @classmethod
    def from_columns(cls, columns: Sequence[IdColumn]) -> tuple[Self, list[np.ndarray]]:
        """Return the vocabulary of the sorted ids in `columns`, and the codes of each column."""
        id_arrays = [normalize_ids(column.distinct).combine_chunks() for column in columns]
        if any(pa.types.is_string(ids.type) for ids in id_arrays):
            id_arrays = [ids.cast(pa.string()) for ids in id_arrays]
        if not id_arrays:
            return cls([]), []
        all_ids = pa.concat_arrays(id_arrays)
        if pa.types.is_string(all_ids.type) and (normalized := normalize_unicode(all_ids)) != all_ids:
            # Normalise only if that merges ids, so that they otherwise keep their spelling.
            all_ids = normalized if len(normalized.unique()) < len(all_ids.unique()) else all_ids
        order = pc.array_sort_indices(all_ids).to_numpy()
        ordered = all_ids.take(order)
        first = np.ones(len(order), bool)
        first[1:] = pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False)
        index = np.empty(len(order), np.int32)
        index[order] = np.cumsum(first) - 1
        indices = np.split(index, np.cumsum([len(ids) for ids in id_arrays[:-1]], dtype=int))
        return cls(ordered.filter(first)), [
            column.codes if np.array_equal(index, np.arange(len(index))) else index[column.codes]
            for index, column in zip(indices, columns, strict=True)
        ]

    def __len__(self) -> int:
        return sum(len(block.ids) for block in self._blocks)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} ids)"

    def encode(self, ids: Any) -> np.ndarray:
        """Return int32 codes, with -1 for an unknown id. 7, 7.0 and "7" are the same id."""
        first, *later = self._blocks
        if isinstance(ids, pd.Index | pd.Series) and len(ids) == 1 and ids.dtype == first.ids.dtype:
            with suppress(KeyError):  # Fast path for a single id of the stored dtype.
                return np.array([first.ids.get_loc(ids.array[0])], np.int32)
        queries = normalize_ids(ids)
        codes = first.encode(queries)
        if later and len(missing := np.flatnonzero(codes == UNKNOWN)):
            found = later[0].encode(queries.take(missing))
            codes[missing] = np.where(found == UNKNOWN, UNKNOWN, found + len(first.ids))
        return codes

    def extend(self, other: "Vocabulary") -> tuple["Vocabulary", np.ndarray]:
        """Return a copy with the new ids of `other` appended, and the codes of `other.ids` in it."""
        codes = self.encode(other.ids)
        new = np.flatnonzero(codes == UNKNOWN)
        if not len(new):
            return self, codes
        codes[new] = len(self) + np.arange(len(new))
        first, *later = self._blocks
        added, extended = _concat_blocks([*later, _Block(other.ids[new])]), Vocabulary([])
        is_small = len(added.ids) * _MERGE_RATIO < len(first.ids)
        extended._blocks = [first, added] if is_small else [_concat_blocks([first, added])]
        return extended, codes

    def decode(self, codes: np.ndarray) -> pd.Index:
        """Return the ids of `codes`."""
        return self.ids.take(codes)

    def compute_hashes(self) -> np.ndarray:
        """Return a uint64 per id that depends only on its text, in any vocabulary and any process."""
        return pd.util.hash_array(_to_strings(self.ids).to_numpy(), categorize=False)

    def to_state(self) -> Any:
        """Return the ids as a tensor or a list of strings, for a checkpoint."""
        import torch  # Reading data needs no torch.

        return torch.tensor(self.ids.to_numpy()) if self.ids.dtype == np.int64 else self.ids.tolist()

    @classmethod
    def from_state(cls, state: Any) -> Self:
        return cls(state)


def _to_strings(ids: pd.Index) -> pa.ChunkedArray:
    return normalize_ids(ids).cast(pa.string())


def _build_string_index(texts: pa.Array) -> pd.Index:
    return pd.Index(normalize_unicode(texts).to_numpy(zero_copy_only=False), dtype=object)


def _concat_blocks(blocks: list[_Block]) -> _Block:
    if len(blocks) == 1:
        return blocks[0]
    if all(block.ids.dtype == np.int64 for block in blocks):
        return _Block(np.concatenate([block.ids for block in blocks]))
    return _Block(pa.concat_arrays([_to_strings(block.ids).combine_chunks() for block in blocks]))
