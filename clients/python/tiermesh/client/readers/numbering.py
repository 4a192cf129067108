"""Gives ids their numbers, batch by batch. No id ever becomes a Python object."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tiermesh.client.readers.parallel import in_order
from tiermesh.wire.ids import Ids

#: One batch's columns, end to end: the ids as uint32 if that loses nothing, or else an Arrow dictionary.
Coded = Any
# A table with a place for every number up to the largest beats hashing, while it is not mostly empty.
_PLACES_AN_ID = 4
# Each has a hash table of its own, which one thread fills, and which suits a cache better than one for all.
_SHARDS = 16
_UNSEEN = 2**32 - 1


def coded(columns: Sequence[pa.StringArray]) -> Coded:
    """No cell may be empty."""
    cells = pa.concat_arrays(columns)
    if len(cells) and cells[0].as_py().isdecimal():
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.uint32()).to_numpy()
            # 007 and 0x7 are not the id 7.
            padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
            if not padded.true_count and not pc.ascii_is_decimal(cells).false_count:
                return numbers
    return cells.dictionary_encode()


def numbered(batches: list[Coded], width: int, extra: Sequence[Coded] = ()) -> tuple[Ids, NDArray[np.uint32]]:
    """The distinct ids, with those in `extra`, and the `width` columns by number. Empties `batches`."""
    parts = [part for part in (*batches, *extra) if len(part)]
    count, cells = sum(map(len, batches)) // width, sum(map(len, parts))
    batches.clear()
    numbers: Iterable[NDArray[np.uint32]]
    plain = all(isinstance(part, np.ndarray) for part in parts)
    if plain and (size := max((int(part.max()) + 1 for part in parts), default=0)) <= _PLACES_AN_ID * cells:
        used = np.zeros(size, bool)
        for part in parts:
            used[part] = True
        places = np.cumsum(used, dtype=np.uint32) - np.uint32(1)
        ids, numbers = Ids.of(np.flatnonzero(used)), (places.take(part) for part in parts)
    else:
        ids, numbers = _merged(parts, pa.uint32() if plain else pa.large_string())
    columns, row = np.empty((width, count), np.uint32), 0
    for part in numbers:
        if row < count:
            columns[:, row : row + len(part) // width] = part.reshape(width, -1)
            row += len(part) // width
    return ids, columns


class _Sharded(NamedTuple):
    """A batch whose distinct ids are dealt into shards."""

    shards: list[pa.Array]
    #: Where the ids of the shards, end to end, stood in the batch's dictionary.
    origins: NDArray[np.int32]
    cells: NDArray[np.int32]


def _merged(parts: list[Coded], kind: pa.DataType) -> tuple[Ids, list[NDArray[np.uint32]]]:
    """The ids in the order in which they first come, and each part's cells by number. Empties `parts`."""
    drained = (parts.pop(0) for _ in range(len(parts)))
    batches = list(in_order(functools.partial(_sharded, kind), drained, lambda _: 0))

    def merge(shard: int) -> tuple[pa.Array, NDArray[np.int32]]:
        whole = pa.chunked_array([batch.shards[shard] for batch in batches], kind).dictionary_encode()
        # Older releases of Arrow cannot combine no chunks into a dictionary.
        whole = whole.combine_chunks() if len(whole) else pa.array([], kind).dictionary_encode()
        return whole.dictionary, whole.indices.to_numpy()

    tables, codes = zip(*in_order(merge, range(_SHARDS), lambda _: 0), strict=True)
    firsts = np.cumsum([0, *map(len, tables)])
    numbers, taken = np.full(firsts[-1], _UNSEEN, np.uint32), [0] * _SHARDS
    order, count, cells = [], 0, []
    while batches:
        batch, pieces = batches.pop(0), []
        for shard, size in enumerate(map(len, batch.shards)):
            pieces.append(codes[shard][taken[shard] : taken[shard] + size] + firsts[shard])
            taken[shard] += size
        places = np.empty(len(batch.origins), np.int64)
        places[batch.origins] = np.concatenate(pieces)
        own = numbers.take(places)
        new = np.flatnonzero(own == _UNSEEN)
        order.append(places[new])
        own[new] = numbers[order[-1]] = np.arange(count, count := count + len(new))
        cells.append(own.take(batch.cells))
    return Ids.of(pa.concat_arrays(tables).take(np.concatenate(order))), cells


def _sharded(kind: pa.DataType, part: Coded) -> _Sharded:
    part = pa.array(part).dictionary_encode() if isinstance(part, np.ndarray) else part
    distinct = part.dictionary.cast(kind)
    if kind == pa.uint32():
        text, starts = distinct.to_numpy().view(np.uint8), np.arange(0, 4 * len(distinct), 4)
    else:
        text, offsets = Ids.of(distinct).buffers()
        text, starts = text[: offsets[-1]], offsets[:-1]
    # The sum of an id's bytes is a poor hash, but even enough for so few shards, and quick.
    keys = np.add.reduceat(text, starts, dtype=np.uint8) % np.uint8(_SHARDS)
    origins = keys.argsort(kind="stable").astype(np.int32)
    dealt, bounds = distinct.take(origins), [0, *np.bincount(keys, minlength=_SHARDS).cumsum()]
    return _Sharded([dealt[a:b] for a, b in itertools.pairwise(bounds)], origins, part.indices.to_numpy())
