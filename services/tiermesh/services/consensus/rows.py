"""A numbered row for each subject and ballot that a committee's votes are held for.

A subject is a block at one height, round and type. A ballot is all blocks there.
"""

import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import SUBJECT
from tiermesh.kernels.runtime.jit import compiled
from tiermesh.services.consensus import places
from tiermesh.wire.events import BALLOT_BYTES

ROW = np.dtype(
    [
        ("power", "i8"),
        ("height", "i8"),  # 0 in a free row.
        ("round", "i4"),
        ("place", "i4"),
        ("ballot", "i4"),  # A subject's ballot, and 0 in a ballot.
        ("announced", "i2"),
        ("doubled", "i2"),  # Whether a ballot has had a second vote.
        ("last_pass", "i8"),  # The latest pass of `tally` that had a vote in this ballot.
    ]
)

_LEAST_ROWS = 1024
# Not plain ints, for each of which Numba would compile a callee again.
_SUBJECT_WORDS, _BALLOT_WORDS = np.int64(SUBJECT.size // 4), np.int64(BALLOT_BYTES // 4)
# So that nobody can choose blocks that collide in the index.
_SALT = np.frombuffer(secrets.token_bytes(2 * SUBJECT.size), np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_place_of = compiled(places.place_of)

Words = NDArray[np.uint32]
Numbers = NDArray[np.int32]
Salt = NDArray[np.uint64]


class Rows:
    """Row 0 stands for no vote. `table` and `names` are replaced as they grow."""

    def __init__(self, heights: int) -> None:
        self.table: Any = np.zeros(_LEAST_ROWS, ROW)
        #: The start of a packed vote, for each row. Only a ballot's height, round and type count.
        self.names = np.zeros((_LEAST_ROWS, _SUBJECT_WORDS), np.uint32)
        self._heights = heights
        self._sweep_at = _LEAST_ROWS
        # A hash table of row numbers, at most half full.
        self._index = np.zeros(2 * _LEAST_ROWS, np.int32)
        self._free = np.arange(1, _LEAST_ROWS, dtype=np.int32)

    def subjects_of(self, votes: NDArray[np.uint8]) -> Numbers:
        """The row of each well-formed vote's subject, made on first use."""
        words, subjects, done = votes.view(np.uint32), np.empty(len(votes), np.int32), 0
        while True:
            state = self.table, self.names, self._index, _SALT
            done, taken = _number(words, done, self._heights, *state, self._free, subjects)
            self._free = self._free[taken:]
            if done == len(votes):
                return subjects
            self.table, self.names = _doubled(self.table), _doubled(self.names)
            self._reindex()

    def ballot_of(self, subject: bytes) -> int:
        """0 if it has no row."""
        words = np.frombuffer(bytearray(subject), np.uint32)[None]
        return int(self._index[_slot(words, 0, _BALLOT_WORDS, self.table, self.names, self._index, _SALT)])

    def sweep(self) -> None:
        """Free the rows that no vote is held for, once there may be many."""
        if self._used() >= self._sweep_at:
            self.table["height"][self.table["power"] == 0] = 0
            self._reindex()
            self._sweep_at = self._used() * 5 // 4 + _LEAST_ROWS

    def _used(self) -> int:
        return len(self.table) - 1 - len(self._free)

    def _reindex(self) -> None:
        self._index = np.zeros(2 * len(self.table), np.int32)
        self._free = _fill(self.table, self.names, self._index, _SALT)


def _doubled(array: Any) -> Any:
    larger = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@compiled
def _number(
    words: Words,
    start: int,
    heights: int,
    rows: Any,
    names: Words,
    index: Numbers,
    salt: Salt,
    free: Numbers,
    subjects: Numbers,
) -> tuple[int, int]:
    """Returns where it stopped, which is early if the free rows ran out, and how many of those it took."""
    taken = 0
    for i in range(start, len(words)):
        if i and _same(words, i, names, subjects[i - 1], _SUBJECT_WORDS):
            subjects[i] = subjects[i - 1]
            continue
        subjects[i] = index[_slot(words, i, _SUBJECT_WORDS, rows, names, index, salt)]
        if subjects[i]:
            continue
        if taken + 2 > len(free):
            return i, taken
        # The ballot first, if it is new too.
        above = np.int32(0)
        for width in (_BALLOT_WORDS, _SUBJECT_WORDS):
            slot = _slot(words, i, width, rows, names, index, salt)
            if not index[slot]:
                index[slot], row, taken = free[taken], rows[free[taken]], taken + 1
                for word in range(width):
                    names[index[slot], word] = words[i, word]
                row.height, row.round = np.int64(words[i, 1]) << 32 | words[i, 0], words[i, 2]
                row.place, row.ballot = _place_of(row.height, row.round, int(words[i, 3]), heights), above
                row.announced = row.doubled = row.last_pass = 0
            above = index[slot]
        subjects[i] = above
    return len(words), taken


@compiled
def _fill(rows: Any, names: Words, index: Numbers, salt: Salt) -> Numbers:
    """Enter the rows in use in an empty index, and return the others."""
    free, count = np.empty(len(rows), np.int32), 0
    for number in range(1, len(rows)):
        if rows[number].height:
            width = _SUBJECT_WORDS if rows[number].ballot else _BALLOT_WORDS
            index[_slot(names, number, width, rows, names, index, salt)] = number
        else:
            free[count], count = number, count + 1
    return free[:count]


@compiled
def _slot(words: Words, i: int, width: Any, rows: Any, names: Words, index: Numbers, salt: Salt) -> int:
    """Where the index has the row that the first `width` of `words[i]` name, or else has room for it."""
    mixed, mask = np.uint64(0), len(index) - 1
    for word in range(width):
        mixed += salt[word] * words[i, word]
    slot = np.int64((mixed ^ (mixed >> np.uint64(32))) * _MIXER >> np.uint64(32)) & mask
    while index[slot]:
        number = index[slot]
        if (rows[number].ballot == 0) == (width == _BALLOT_WORDS) and _same(words, i, names, number, width):
            break
        slot = (slot + 1) & mask
    return int(slot)


@compiled
def _same(words: Words, i: int, names: Words, number: Any, width: Any) -> bool:
    difference = 0
    for word in range(width):
        difference |= words[i, word] ^ names[number, word]
    return difference == 0
