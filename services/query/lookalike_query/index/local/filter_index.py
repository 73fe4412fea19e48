"""Evaluates filters to row masks.

Each field value of each record is stored in three parallel arrays: a key hash, a record number, and an 8-byte value.
A field's column is extracted from them when a filter first names it, so unfiltered fields use no memory. It is
sorted by value, so the cost of a condition depends on the number of its matches.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from struct import pack
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from lookalike.domain.filters import AllOf, AnyOf, Between, Exists, FieldValue, Filter, IdIn, IdPrefix, Not, OneOf
from lookalike.imaging.arrays import Rows
from lookalike_query.index.local.mmap_arrays import Arrays, expand_ranges

type Bitmap = NDArray[np.bool_]

_MAX_CACHED_COLUMNS = 48
_WORD_BYTES = 8
_MIN_SLICE_LENGTH = 1000
"""Shorter ranges of a run are gathered together, which is faster than a slice for each."""


class Run(NamedTuple):
    """Ascending `values`, each with the number of its record."""

    values: NDArray[Any]
    record_numbers: NDArray[np.int32]

    def find_records(self, low: Any, high: Any) -> NDArray[np.int32]:
        """Return the record numbers of the values from `low` to `high`, inclusive."""
        return self.record_numbers[self.values.searchsorted(low) : self.values.searchsorted(high, "right")]

    def find_terms(self, hashes: NDArray[np.uint64]) -> Iterator[NDArray[np.int32]]:
        """Yield the record numbers of the values that are among `hashes`."""
        starts, ends = self.values.searchsorted(hashes), self.values.searchsorted(hashes, "right")
        is_long = ends - starts > _MIN_SLICE_LENGTH
        yield from (self.record_numbers[start:end] for start, end in zip(starts[is_long], ends[is_long], strict=True))
        yield self.record_numbers[expand_ranges(starts[~is_long], (ends - starts)[~is_long])[0]]


class Column(NamedTuple):
    """The values of one key among the first `scanned_count` stored values. Each run is under half of the previous."""

    runs: tuple[Run, ...]
    scanned_count: int

    def append_values(self, values: NDArray[Any], record_numbers: NDArray[np.int32], scanned_count: int) -> Column:
        """Return this column with one more run, into which the shorter runs are merged."""
        runs = list(self.runs)
        while runs and len(runs[-1].values) <= 2 * len(values):
            values, record_numbers = map(np.concatenate, zip(runs.pop(), (values, record_numbers), strict=True))
        if len(values):
            # With a stable sort, the records of one value stay in order, which makes their lookup sequential.
            order = values.argsort(kind="stable")
            runs.append(Run(values[order], record_numbers[order]))
        return Column(tuple(runs), scanned_count)


class FilterIndex:
    """Evaluates filters with an LRU cache of columns, which all views of one index share. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._columns: LRUCache[str, Column] = LRUCache(_MAX_CACHED_COLUMNS)

    def evaluate_filter(
        self,
        image_filter: Filter,
        arrays: Arrays,
        row_by_record: NDArray[np.int32],
        find_rows: Callable[[Iterable[str]], Rows],
    ) -> Bitmap:
        """Return the mask of the rows that match `image_filter`. The values of deleted rows are undefined.

        `row_by_record` is -1 for a superseded record, and ends with one more -1. `find_rows` maps image ids to rows.
        """
        row_count = len(arrays["ids.starts"]) - 1
        match image_filter:
            case AllOf(operands):
                mask = np.ones(row_count, np.bool_)
                for operand in operands:
                    mask &= self.evaluate_filter(operand, arrays, row_by_record, find_rows)
                return mask
            case AnyOf(operands):
                mask = np.zeros(row_count, np.bool_)
                for operand in operands:
                    mask |= self.evaluate_filter(operand, arrays, row_by_record, find_rows)
                return mask
            case Not(operand):
                return ~self.evaluate_filter(operand, arrays, row_by_record, find_rows)
            case IdIn(ids):
                return _create_mask(row_count, find_rows(ids))
            case IdPrefix(prefix):
                return _match_prefix(arrays["ids"], arrays["ids.starts"], prefix.encode(errors="surrogatepass"))
            case Exists(field):
                matches = [run.record_numbers for run in self._get_runs(f"term:{field}", np.uint64, arrays)]
            case OneOf(field, terms):
                hashes = np.unique(_join_words(map(_hash_text, terms)))
                runs = self._get_runs(f"term:{field}", np.uint64, arrays)
                matches = [record_numbers for run in runs for record_numbers in run.find_terms(hashes)]
            case Between(field, kind, low, high):
                runs = self._get_runs(f"{kind}:{field}", np.float64, arrays)
                matches = [run.find_records(float(low), float(high)) for run in runs]
        # The extra last element absorbs superseded records, and those that a newer view has added to the column.
        mask = np.zeros(row_count + 1, np.bool_)
        for record_numbers in matches:
            mask[row_by_record.take(record_numbers, mode="clip").astype(np.intp)] = True
        return mask[:-1]

    def _get_runs(self, key: str, dtype: type[np.generic], arrays: Arrays) -> tuple[Run, ...]:
        """Return the runs of `key`, which have at least the records in `arrays`, with values of `dtype`."""
        key_hashes = arrays["fact.keys"]
        with self._lock:
            column = self._columns.get(key) or Column((), 0)
            if (start := column.scanned_count) < len(key_hashes):
                indices = start + np.flatnonzero(key_hashes[start:] == _join_words([_hash_text(key)])[0])
                column = self._columns[key] = column.append_values(
                    arrays["fact.values"][indices].view(dtype), arrays["fact.records"][indices], len(key_hashes)
                )
        return column.runs


def build_field_arrays(values_by_record: Iterable[list[FieldValue]], first_record_number: int) -> Arrays:
    """Return the additions to the field arrays for consecutive new records."""
    entries = [
        (key, record_number, value)
        for record_number, field_values in enumerate(values_by_record, first_record_number)
        for field_value in field_values
        for key, value in _encode_field_value(field_value)
    ]
    key_hashes = {key: _hash_text(key) for key in {key for key, _, _ in entries}}
    return {
        "fact.keys": _join_words(key_hashes[key] for key, _, _ in entries),
        "fact.records": np.array([record_number for _, record_number, _ in entries], np.int32),
        "fact.values": _join_words(value for _, _, value in entries),
    }


def _encode_field_value(field_value: FieldValue) -> Iterator[tuple[str, bytes]]:
    """Yield a column key and an 8-byte value for each type under which `field_value` can be compared."""
    yield f"term:{field_value.field}", _hash_text(field_value.term)
    if field_value.number is not None:
        yield f"number:{field_value.field}", pack("d", field_value.number)
    if field_value.time is not None:
        yield f"time:{field_value.field}", pack("d", field_value.time)


def _hash_text(text: str) -> bytes:
    """Return a 64-bit hash, which avoids a dictionary of values. Among 10⁶ values, one filter in 10¹³ collides."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=_WORD_BYTES).digest()


def _join_words(words: Iterable[bytes]) -> NDArray[np.uint64]:
    return np.frombuffer(b"".join(words), np.uint64)


def _match_prefix(id_bytes: NDArray[np.uint8], starts: NDArray[Any], prefix: bytes) -> Bitmap:
    """Return the mask of the newline-terminated ids that start with `prefix`, comparing up to 8 bytes at a time."""
    rows = np.flatnonzero(np.diff(starts) > len(prefix))
    offset = 0
    while offset < len(prefix) and len(rows):
        word_size = max(size for size in (1, 2, 4, _WORD_BYTES) if size <= len(prefix) - offset)
        words = np.ndarray((len(id_bytes) - word_size + 1,), f"u{word_size}", id_bytes, strides=(1,))
        rows = rows.compress(words[offset:][starts.take(rows)] == np.frombuffer(prefix, words.dtype, 1, offset)[0])
        offset += word_size
    return _create_mask(len(starts) - 1, rows)


def _create_mask(size: int, indices: NDArray[Any]) -> Bitmap:
    mask = np.zeros(size, np.bool_)
    mask[indices] = True
    return mask
