"""An immutable, time-ordered event log with amortised constant-time appends."""

import threading
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import State, read_array, read_indices, require_sorted, to_tensor
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.features.temporal.state import reserve_rows

_APPEND_LOCK = threading.Lock()


class Events(NamedTuple):
    """Timestamped links or ratings, in vocabulary codes."""

    source: np.ndarray  # int32
    target: np.ndarray  # int32: a user, or the rated item.
    value: np.ndarray  # float32: a scaled signed weight (0 if unsigned), or a scaled rating.
    time: np.ndarray  # float64

    @classmethod
    def from_columns(cls, *columns: np.ndarray) -> Self:
        """Convert `columns` to the dtypes that the kernels are compiled for."""
        return cls(*map(np.ascontiguousarray, columns, (np.int32, np.int32, np.float32, np.float64)))

    def take(self, rows: np.ndarray | slice) -> "Events":
        return Events(*(column[rows] for column in self))

    def argsort_unique(self, sources: Vocabulary, targets: Vocabulary) -> np.ndarray:
        """Return the index of the first copy of each distinct event, in time order.

        Ties are ordered by the hashes of the ids, since codes depend on how the rows were batched.
        """
        order = np.argsort(self.time, kind="stable")
        equals_next = self.time[order[1:]] == self.time[order[:-1]]
        ties = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
        if not len(ties):
            return order
        source, target, value, time = self.take(order[ties])
        order[ties] = order[ties][
            np.lexsort((value, _hash_ids(targets, target), _hash_ids(sources, source), time))
        ]
        duplicate = np.all([column[1:] == column[:-1] for column in self.take(order[ties])], axis=0)
        return np.delete(order, ties[1:][duplicate])


class _Buffer:
    """Append-only columns with spare capacity."""

    def __init__(self, columns: Events) -> None:
        self.columns, self.length = columns, len(columns.time)

    def append(self, events: Events) -> None:
        length = self.length + len(events.time)
        columns = Events(*(reserve_rows(column, length) for column in self.columns))
        for column, values in zip(columns, events, strict=True):
            column[self.length : length] = values
        self.columns, self.length = columns, length


class EventLog:
    """Distinct events in the order of `argsort_unique`. Logs with one `buffer` are prefixes of each other."""

    def __init__(self, events: Events | _Buffer | None = None) -> None:
        events = Events.from_columns(*np.empty((4, 0))) if events is None else events
        self.buffer = events if isinstance(events, _Buffer) else _Buffer(events)
        self._length = self.buffer.length

    def __len__(self) -> int:
        return self._length

    @property
    def events(self) -> Events:
        return self.buffer.columns.take(slice(self._length))

    def count_before(self, times: np.ndarray | float) -> np.ndarray:
        """Count the events that are strictly earlier than each of `times`."""
        return np.searchsorted(self.events.time, times)

    def merge(self, events: Events, sources: Vocabulary, targets: Vocabulary) -> "EventLog":
        """Return the union of this log and `events`. It shares the buffer if all new events are later."""
        start = int(self.count_before(events.time.min(initial=np.inf)))
        tail = _concatenate(self.events.take(slice(start, None)), events)
        order, stored_count = tail.argsort_unique(sources, targets), len(self) - start
        added = tail.take(order[order >= stored_count])
        if not len(added.time):
            return self
        with _APPEND_LOCK:
            if self.count_before(added.time[0]) == self.buffer.length:
                self.buffer.append(added)
                return EventLog(self.buffer)
        return EventLog(_concatenate(self.events.take(slice(start)), tail.take(order)))

    def to_state(self) -> State:
        return dict(zip(("source", "target", "value", "time"), map(to_tensor, self.events), strict=True))

    @classmethod
    def from_state(cls, state: State, user_count: int, target_count: int) -> Self:
        time = read_array(state, "time", np.float64, finite=False)
        require_sorted(np.append(time, np.finfo(float).max), "time")  # Rejects NaN too.
        source = read_indices(state, "source", user_count, len(time))
        target = read_indices(state, "target", target_count, len(time))
        return cls(Events(source, target, read_array(state, "value", np.float32, time.shape), time))


def _hash_ids(vocabulary: Vocabulary, codes: np.ndarray) -> np.ndarray:
    inverse, distinct = pd.factorize(codes)
    return Vocabulary(vocabulary.decode(distinct)).compute_hashes()[inverse]


def _concatenate(first: Events, second: Events) -> Events:
    return Events(*map(np.concatenate, zip(first, second, strict=True)))
