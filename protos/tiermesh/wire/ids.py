"""Tables of text ids, held without a Python string for each, and their form on the wire."""

import itertools
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tiermesh.graph.v1.ids_pb2 import IdChunk
from tiermesh.wire.arrays import CHUNK_BYTES
from tiermesh.wire.errors import InvalidInputError, LimitExceededError
from tiermesh.wire.id_order import ascending

MAX_ID_BYTES = 1 << 20
_LENGTH = np.dtype("<u4")
_STRINGS_AT_ONCE = 1 << 16
# Sorting takes as long for each number as looking through so many flags.
_FLAGS_A_SORTED_NUMBER = 64


class Ids(Sequence[str]):
    """Id number i is the UTF-8 in `text[offsets[i] : offsets[i + 1]]`, as in Arrow. Make one with `of`."""

    def __init__(self, text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self._text, self._offsets = text, offsets

    @classmethod
    def of(cls, values: Any) -> "Ids":
        """From a list, or a NumPy or Arrow array, of text or whole numbers. A number becomes its digits."""
        import pyarrow as pa

        if isinstance(values, Ids):
            return values
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.ndim == 1:
            values = pa.array(values)
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            if isinstance(values, str | bytes) or not isinstance(values, Iterable):
                raise InvalidInputError(f"ids must be a list, not {reprlib.repr(values)}")
            values = pa.array(map(id_text, values), pa.large_string())
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        if not (pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.string_view())):
            raise InvalidInputError(f"ids must be text or whole numbers, not {kind}")
        if values.null_count:
            raise InvalidInputError(f"{values.null_count:,} of the ids are missing")
        ids = cls._from_arrow(values.cast(pa.large_string()))
        _check_lengths(np.diff(ids._offsets))
        return ids

    @classmethod
    def _from_arrow(cls, array: Any) -> Self:
        if not len(array):
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        if hasattr(array, "chunks"):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        _, offsets, text = array.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        return cls(np.frombuffer(text or b"", np.uint8), bounds)

    @property
    def size_bytes(self) -> int:
        return int(self._offsets[-1] - self._offsets[0]) + self._offsets.nbytes

    @property
    def wire_bytes(self) -> int:
        return int(self._offsets[-1] - self._offsets[0]) + _LENGTH.itemsize * len(self)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "Ids": ...
    def __getitem__(self, index: int | slice) -> "str | Ids":
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        number = range(len(self))[index]
        return self._text[self._offsets[number] : self._offsets[number + 1]].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        array, step = self.to_arrow(), _STRINGS_AT_ONCE
        parts = (array.slice(first, step).to_pylist() for first in range(0, len(self), step))
        return itertools.chain.from_iterable(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ids) and bool(self.to_arrow().equals(other.to_arrow()))

    def __repr__(self) -> str:
        return f"<{len(self):,} ids: {reprlib.repr(list(self[:7]))}>"

    def to_arrow(self) -> Any:
        """A `pyarrow.LargeStringArray` over the same memory."""
        import pyarrow as pa

        return pa.LargeStringArray.from_buffers(
            len(self), pa.py_buffer(self._offsets), pa.py_buffer(self._text)
        )

    def buffers(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The text and its offsets, read-only."""
        text, offsets = self._text.view(), self._offsets.view()
        text.flags.writeable = offsets.flags.writeable = False
        return text, offsets

    def take(self, numbers: ArrayLike) -> "Ids":
        return self._from_arrow(self.to_arrow().take(np.asarray(numbers, np.int64)))

    def find(self, wanted: Any) -> NDArray[np.int64]:
        """The number of each of `wanted`, or -1. It reads the whole table once, so ask for many at a time."""
        import pyarrow.compute as pc

        # Only the ids that are wanted go into a hash table, since the table itself may be far larger.
        coded = Ids.of(wanted).to_arrow().dictionary_encode()
        hits = pc.index_in(self.to_arrow(), value_set=coded.dictionary)
        places = pc.indices_nonzero(hits.is_valid()).to_numpy()
        numbers = np.full(len(coded.dictionary), -1, np.int64)
        numbers[hits.drop_null().to_numpy()[::-1]] = places[::-1]
        return numbers[coded.indices.to_numpy()]  # type: ignore[no-any-return]

    def check_distinct(self) -> None:
        coded = self.to_arrow().dictionary_encode()
        if len(coded.dictionary) < len(self):
            again = int((coded.indices.to_numpy() != np.arange(len(self))).argmax())
            raise InvalidInputError(f"the id {shown(self[again])} is given to more than one vertex")

    def order(self) -> NDArray[np.uint32]:
        """The ids' numbers, from the smallest id up: whole numbers by value, then the rest by their bytes."""
        return ascending(self.to_arrow())


def compacted(numbers: NDArray[np.uint32], count: int) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """The distinct ones of `numbers`, which are below `count`, rising, and the place of each among those."""
    if count > _FLAGS_A_SORTED_NUMBER * numbers.size:
        values, inverse = np.unique(numbers, return_inverse=True)
        return values, inverse.astype(np.uint32).reshape(numbers.shape)
    used, places = np.zeros(count, np.bool_), np.empty(count, np.uint32)
    used[numbers] = True
    distinct = np.flatnonzero(used)
    places[distinct] = np.arange(len(distinct), dtype=np.uint32)
    return distinct, places[numbers]


def id_text(value: Any) -> str:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str):
        raise InvalidInputError(f"an id is text or a whole number, not {reprlib.repr(value)}")
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"the id {shown(value)} is not valid Unicode") from None
    return value


def shown(text: str) -> str:
    """An id as an error message has it."""
    return repr(text if len(text) <= 200 else f"{text[:200]}…")


def id_chunks(ids: Ids) -> Iterator[IdChunk]:
    offsets, first = ids._offsets, 0
    while first < len(ids):
        window = offsets[first : first + CHUNK_BYTES // 8 + 1]
        bounds = window[: max(2, int(window.searchsorted(window[0] + CHUNK_BYTES, "right")))]
        text = ids._text[bounds[0] : bounds[-1]]
        yield IdChunk(lengths=np.diff(bounds).astype(_LENGTH).tobytes(), text=text.tobytes())
        first += len(bounds) - 1


class IdAssembler:
    """Collects one table. `max_bytes` bounds its `size_bytes`."""

    def __init__(self, name: str, max_bytes: int) -> None:
        self._name, self._max_bytes = name, max_bytes
        self._lengths, self._text = bytearray(), bytearray()

    @property
    def count(self) -> int:
        return len(self._lengths) // _LENGTH.itemsize

    @property
    def size_bytes(self) -> int:
        return 2 * len(self._lengths) + len(self._text)

    def add(self, chunk: IdChunk) -> None:
        packed, text = chunk.lengths, chunk.text
        if len(packed) % _LENGTH.itemsize:
            raise InvalidInputError(f"a chunk of {self._name} has lengths that are not 4 bytes each")
        lengths = np.frombuffer(packed, _LENGTH)
        _check_lengths(lengths)
        if (total := int(lengths.sum(dtype=np.int64))) != len(text):
            raise InvalidInputError(
                f"a chunk of {self._name} has {len(text):,} bytes, but its lengths add up to {total:,}"
            )
        self._lengths += packed
        self._text += text
        if self.size_bytes > self._max_bytes:
            raise LimitExceededError(f"{self._name} are past the limit of {self._max_bytes:,} bytes")

    def result(self) -> Ids:
        import pyarrow as pa

        lengths = np.frombuffer(self._lengths, _LENGTH)
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
        ids = Ids(np.frombuffer(self._text, np.uint8), offsets)
        try:
            ids.to_arrow().validate(full=True)
        except pa.ArrowInvalid as error:
            raise InvalidInputError(f"{self._name} are not all UTF-8: {error}") from None
        return ids


def _check_lengths(lengths: NDArray[Any]) -> None:
    if len(lengths) and (longest := int(lengths.max())) > MAX_ID_BYTES:
        raise LimitExceededError(f"an id of {longest:,} bytes is past the limit of {MAX_ID_BYTES:,}")
