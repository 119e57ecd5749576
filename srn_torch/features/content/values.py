"""The selected attribute fields of one side, as a single matrix."""

from typing import NamedTuple, Self

import numpy as np

from srn_torch.data.attributes import AttributeField
from srn_torch.data.sparse import CSR

MAX_GROUPS = 4  # Each group has its own features. Further fields share the last, which bounds the cost.
PSEUDOCOUNT = 3.0


class ValueMatrix(NamedTuple):
    matrix: CSR  # [ids + 1, values]. The last row is an unknown id, and is empty.
    groups: np.ndarray  # [values]: the feature group of each value.
    group_names: list[str]

    @classmethod
    def from_fields(cls, fields: list[AttributeField]) -> Self:
        sizes = [field.value_count for field in fields]
        rows = np.concatenate([field.matrix.row_indices for field in fields])
        offsets = np.cumsum([0, *sizes[:-1]])
        columns = np.concatenate([field.matrix.indices + n for field, n in zip(fields, offsets, strict=True)])
        names = [field.name for field in fields]
        if len(names) > MAX_GROUPS:
            names[MAX_GROUPS - 1 :] = ["attributes"]
        groups = np.arange(len(fields), dtype=np.int32).clip(max=MAX_GROUPS - 1).repeat(sizes)
        return cls(CSR.from_coo(rows, columns, None, fields[0].matrix.row_count + 1), groups, names)

    @property
    def value_count(self) -> int:
        return len(self.groups)

    def sum_by_value(self, weights: np.ndarray) -> np.ndarray:
        """Sum `weights` [ids] over the ids that have each value."""
        return np.bincount(self.matrix.indices, weights[self.matrix.row_indices], self.value_count)

    def multiply(self, left: CSR) -> CSR:
        """Return `left @ matrix`."""
        product = left.to_scipy(self.matrix.row_count) @ self.matrix.to_scipy(self.value_count)
        return CSR(product.indptr.astype(np.int64), product.indices.astype(np.int32), product.data)
