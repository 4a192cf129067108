"""Protobuf's encodings, for compiled loops. Each writer returns where it stopped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.runtime.jit import compiled

Bytes = NDArray[np.uint8]
#: The tags of numbers, and of bytes or messages, by field number. For each plain int that it was given in
#: their place, Numba would compile a writer again.
NUMBER = np.arange(16, dtype=np.uint8) << 3
NESTED = NUMBER | 2


@compiled
def field_size(value: Any) -> int:
    """What `put_field` writes."""
    if value <= 0:
        return 11 if value else 0
    size = 1
    while value:
        size, value = size + 1, value >> 7
    return size


@compiled
def put_field(out: Bytes, at: int, tag: np.uint8, value: Any) -> int:
    """A number, or the length of what follows. Nothing stands for 0."""
    if not value:
        return at
    out[at] = tag
    return put_varint(out, at + 1, value)


@compiled
def put_varint(out: Bytes, at: int, value: int) -> int:
    rest = np.uint64(value)
    while rest > 0x7F:
        out[at] = np.uint8(rest) | 0x80
        at, rest = at + 1, rest >> np.uint64(7)
    out[at] = rest
    return at + 1


@compiled
def put_word(out: Bytes, at: int, value: np.uint64) -> int:
    for byte in range(8):
        out[np.uint64(at + byte)] = np.uint8(value >> np.uint64(8 * byte))
    return at + 8


@compiled
def put_hash(out: Bytes, at: int, tag: np.uint8, words: NDArray[np.uint64]) -> int:
    """A field of 32 bytes."""
    out[at], out[at + 1] = tag, 32
    for word in range(4):
        put_word(out, at + 2 + 8 * word, words[word])
    return at + 34


@compiled
def has_hash(words: NDArray[np.uint64]) -> bool:
    """In a packed vote, one that is absent is all zero."""
    return bool(words[0] | words[1] | words[2] | words[3])
