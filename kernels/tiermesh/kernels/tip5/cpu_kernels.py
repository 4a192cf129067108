"""Tip5 for one core, on `LANES` states at once.

A round is written in LLVM vectors, which become AVX2, AVX-512 or NEON as the processor allows. Vector units
multiply 53 bits as doubles and only 32 as integers, so it runs on doubles, exactly, and is bound by them.

An element is two signed limbs (a, b), for the Montgomery word a + bF modulo p, where F = 2**32 and
F² = F - 1. A `state` is float64 [4, 16, LANES]: the two limbs, then as much room to work in. `words` are
canonical elements, uint64 [16, LANES].

The round and the loops around it share a file because Numba's disk cache notices changes only in a kernel's
own file.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tiermesh.kernels.runtime.jit import compiled
from tiermesh.kernels.tip5.cpu_vectors import BYTE, CAN_FUSE, CAN_TRANSLATE, DOUBLE, LANES, WORD, Rows, Vector
from tiermesh.kernels.tip5.digests import DIGEST_LENGTH, P
from tiermesh.kernels.tip5.engine import Array
from tiermesh.kernels.tip5.parameters import (
    LOOKUP,
    LOOKUP_ELEMENTS,
    MDS_COLUMN,
    RATE,
    STATE_LENGTH,
    Variant,
    round_constants,
)

_Limbs = Sequence[Vector]

_ALL_VARY = 2**STATE_LENGTH - 1
_F = 2.0**32
_MASK = 2**32 - 1
# A double near this is rounded to a whole number, which its low bits then hold.
_ROUNDER = 1.5 * 2**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.uint64))
# Elements that are raised together: eight doubles fill the widest vector.
_GROUP = 8 // LANES
# The row of a state at which its room to work begins.
_SPARE = 2 * STATE_LENGTH


def _product(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """A multiple of F and a rest of at most about F / 2, whose sum is x y. Both factors are below 2**35."""
    high = x.multiply_add(y, _ROUNDER * _F) - _ROUNDER * _F
    if CAN_FUSE:
        return high, x.fused_multiply_add(y, -high)
    top = x + _ROUNDER * 2**18 - _ROUNDER * 2**18
    return high, (top * y - high) + (x - top) * y


def _square(x: _Limbs) -> _Limbs:
    """(a + bF)² = (a + b)(a - b) + b(2a + b)F."""
    a, b = x
    (high0, low0), (high1, low1) = _product(a + b, a - b), _product(b, a.multiply_add(2.0, b))
    return high1.multiply_add(-1 / _F, low0), (high0 + high1).multiply_add(1 / _F, low1)


def _multiply(x: _Limbs, y: _Limbs) -> _Limbs:
    """(a + bF)(c + dF) = (ac - bd) + ((a + b)(c + d) - ac)F."""
    (a, b), (c, d) = x, y
    (high0, low0), (high1, low1), (high2, low2) = _product(a, c), _product(b, d), _product(a + b, c + d)
    return (high0 - high2).multiply_add(1 / _F, low0 - low1), (high2 - high1).multiply_add(
        1 / _F, low2 - low0
    )


def _carry(x: _Limbs) -> _Limbs:
    """The same element, with limbs of at most about F / 2.

    Products need no carries between them. As a complex number with F = exp(iπ / 3), such an element is at
    most 0.87 F, and x y is at most |x| |y| / F + F. So x³ is below 2.5 F, x⁴ below 3.6 F, and x⁷ below 10 F.
    """
    a, b = x
    from_a, from_b = (limb.multiply_add(1 / _F, _ROUNDER) - _ROUNDER for limb in x)
    return from_a.multiply_add(-_F, a - from_b), from_b.multiply_add(1 - _F, b + from_a)


def _to_limbs(word: Vector) -> _Limbs:
    return [(half | _ROUNDER_BITS).view(DOUBLE) - _ROUNDER for half in (word & _MASK, word >> 32)]


def _biased(limb: Vector) -> Vector:
    """The integer `limb + _ROUNDER_BITS`, for a limb below 2**51."""
    return (limb + _ROUNDER).view(WORD)


def _to_word(a: Vector, b: Vector) -> Vector:
    """The word below p, from biased limbs. With an extra F - 1, the sum overflows just when it reaches p."""
    offset = (_MASK - _ROUNDER_BITS - (_ROUNDER_BITS << 32)) % P
    a, b = a + (offset & _MASK), b + (offset >> 32)
    part = a + (b >> 32) * _MASK
    total = part + (b << 32)
    return total - _MASK + (total.mask_below(part) >> 32)


def _substitute(word: Vector) -> Vector:
    """`LOOKUP` on each byte b. With no instruction for that, computing (b + 1)³ - 1 mod 257 is quickest."""
    if CAN_TRANSLATE:
        return word.view(BYTE).translate(LOOKUP).view(WORD)
    short = ir.IntType(16)

    def negated_remainder(scaled: Vector) -> Vector:
        """-v mod 257 from -255 v mod 2**16, for v below 2**16, since 255 × 257 = 2**16 - 1."""
        return (scaled.cast("zext", ir.IntType(32)) * 257 >> 16).cast("trunc", short)

    base = word.view(BYTE).cast("zext", short) + 1
    scaled = base * -255
    # The square of 256 wraps to 0, and so does its cube, which is the right low byte.
    cube = negated_remainder(scaled * negated_remainder(scaled * base))
    return (cube.cast("trunc", BYTE) - 1).view(WORD)


def _toeplitz(
    x: Sequence[Vector], diagonal: Callable[[int], float], start: Sequence[Vector] = ()
) -> list[Vector]:
    """`start` plus the product of `x` and the matrix that has `diagonal(i - j)` at (i, j)."""
    sums = []
    for i in range(len(x)):
        total = x[0].multiply_add(diagonal(i), start[i]) if start else x[0] * diagonal(i)
        for j in range(1, len(x)):
            total = x[j].multiply_add(diagonal(i - j), total)
        sums.append(total)
    return sums


def _convolve(x: Sequence[Vector], column: Sequence[float], wrap: int) -> list[Vector]:
    """The product of two polynomials modulo zⁿ - wrap, from three products of half the size."""
    half = len(x) // 2

    def entry(offset: int) -> float:
        return column[offset] * (wrap if offset < 0 else 1)

    shared = _toeplitz([x[i] + x[i + half] for i in range(half)], entry)
    upper = _toeplitz(x[half:], lambda offset: entry(offset - half) - entry(offset), shared)
    return upper + _toeplitz(x[:half], lambda offset: entry(offset + half) - entry(offset), shared)


def _split(column: Sequence[float]) -> tuple[list[float], list[float]]:
    """Half the remainders of a polynomial by the two factors of zⁿ - 1."""
    pairs = list(zip(column[: len(column) // 2], column[len(column) // 2 :], strict=True))
    return [(a + b) / 2 for a, b in pairs], [(a - b) / 2 for a, b in pairs]


def _matrix_product(limb: Callable[[int], Vector]) -> Iterator[tuple[int, Vector]]:
    """Each row's number and sum. The first four limbs are from 0 to F, and the rest have been carried.

    It works modulo the factors of z¹⁶ - 1 = (z⁸ + 1)(z⁴ + 1)(z⁴ - 1). Each split costs a fractional bit, and
    sums pass 2**50, so a double has room for no third. The order keeps few values alive at once.
    """
    cyclic_8, negacyclic_8 = _split(MDS_COLUMN)
    cyclic_4, negacyclic_4 = _split(cyclic_8)
    x8, x4, x4_cyclic = {}, [], []
    for i in range(4):
        sums = []
        for row in (i, i + 4):
            a, b = limb(row), limb(row + 8)
            x8[row] = a - b
            sums.append(a + b)
        x4.append(sums[0] - sums[1])
        x4_cyclic.append(sums[0] + sums[1])
    y4_cyclic, y4 = _convolve(x4_cyclic, cyclic_4, 1), _convolve(x4, negacyclic_4, -1)
    y8 = _convolve([x8[row] for row in range(8)], negacyclic_8, -1)
    for row in range(8):
        even = y4_cyclic[row] + y4[row] if row < 4 else y4_cyclic[row - 4] - y4[row - 4]
        yield row, even + y8[row]
        yield row + 8, even - y8[row]


@functools.cache
def round_addends(variant: Variant) -> NDArray[np.float64]:
    """The round constants, as [round, limb, element, lane]."""
    words = np.array(round_constants(variant), np.uint64)
    limbs = np.stack([words & _MASK, words >> 32], axis=1)
    return np.repeat(limbs[..., None], LANES, axis=-1).astype(np.float64)


def _vector_code(body: Callable[..., None]) -> Callable[..., None]:
    """Lets a kernel call `body` with a row's number and arrays. It gets their rows from that one on."""

    def typed(typing: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            first, *arrays = (builder.extract_value(arguments[0], i) for i in range(len(kinds)))
            body(*(Rows(context, builder, *each, first) for each in zip(kinds[1:], arrays, strict=True)))

        return types.void(types.StarArgTuple.from_types([types.int64, *kinds[1:]])), generate

    return cast(Callable[..., None], intrinsic(typed))


def _load(state: Rows, row: int = 0, count: int = _GROUP) -> _Limbs:
    return [state.load(at, count) for at in (row, row + STATE_LENGTH)]


def _store(state: Rows, x: _Limbs, row: int = 0) -> None:
    state.store(row, x[0])
    state.store(row + STATE_LENGTH, x[1])


@_vector_code
def _take(matrix: Rows, words: Rows) -> None:
    """Gives each lane a row of the matrix, filled up with ones."""
    for first in range(0, STATE_LENGTH, LANES):
        for row, column in enumerate(matrix.load_columns(first, 1), first):
            words.store(row, column)


@_vector_code
def _give(words: Rows, matrix: Rows) -> None:
    for first in range(0, STATE_LENGTH, LANES):
        matrix.store_columns(first, [words.load(first + i) for i in range(LANES)])


@_vector_code
def _enter(words: Rows, state: Rows) -> None:
    """Multiplies by F², for Montgomery form."""
    a, b = _to_limbs(words.load(0))
    _store(state, (-a - b, a))


@_vector_code
def _leave(state: Rows, words: Rows) -> None:
    """Divides by F²."""
    a, b = map(_biased, _load(state, count=1))
    words.store(0, _to_word(b, -(a + b) + 3 * _ROUNDER_BITS))


@_vector_code
def _look_up(state: Rows) -> None:
    count = 1 if CAN_TRANSLATE else LOOKUP_ELEMENTS
    for row in range(0, LOOKUP_ELEMENTS, count):
        _store(state, _to_limbs(_substitute(_to_word(*map(_biased, _load(state, row, count))))), row)


@_vector_code
def _second_power(state: Rows) -> None:
    x = _carry(_load(state))
    _store(state, x)
    _store(state, _square(x), _SPARE)


@_vector_code
def _third_and_fourth_powers(state: Rows) -> None:
    second = _load(state, _SPARE)
    _store(state, _multiply(second, _load(state)))
    _store(state, _square(second), _SPARE)


@_vector_code
def _seventh_power(state: Rows) -> None:
    _store(state, _multiply(_load(state), _load(state, _SPARE)))


@_vector_code
def _shorten(state: Rows) -> None:
    _store(state, _carry(_load(state)))


@_vector_code
def _mix(state: Rows, addends: Rows) -> None:
    """The linear layer and a round's constants, for one limb of every element."""
    for row, total in _matrix_product(state.load):
        state.store(row, total + addends.load(row))


@compiled
def _new_state() -> Array:
    """Starts on a cache line, so that no vector straddles two."""
    size = 2 * _SPARE * LANES
    room = np.zeros(size + 8, np.float64)
    skip = -np.int64(room.ctypes.data) % 64 // 8
    return room[skip : skip + size].reshape(4, STATE_LENGTH, LANES)


@compiled
def _permute(addends: Array, state: Array, varying: int | np.int64, constants: Array) -> None:
    """Elements without a bit in `varying` take their first S-box's output from `constants`.

    Each power has its own loop. An element's whole chain is too long for a core to overlap with the next.
    """
    rows, group = state.shape[1], 2**_GROUP - 1
    for round_index in range(len(addends)):
        if varying & (2**LOOKUP_ELEMENTS - 1):
            _look_up(0, state)
        for row in range(LOOKUP_ELEMENTS, rows, _GROUP):
            if varying >> row & group:
                _second_power(row, state)
        for row in range(LOOKUP_ELEMENTS, rows, _GROUP):
            if varying >> row & group:
                _third_and_fourth_powers(row, state)
        for row in range(LOOKUP_ELEMENTS, rows, _GROUP):
            if varying >> row & group:
                _seventh_power(row, state)
        if varying != _ALL_VARY:
            for row in range(rows):
                if not varying >> row & 1:
                    word = np.int64(constants[row])
                    for lane in range(LANES):
                        state[0, row, lane], state[1, row, lane] = word & _MASK, word >> 32 & _MASK
            varying = _ALL_VARY
        for row in range(LOOKUP_ELEMENTS, rows, _GROUP):
            _shorten(row, state)
        for limb in range(addends.shape[1]):
            _mix(limb * STATE_LENGTH, state, addends[round_index])


@compiled
def permute_rows(addends: Array, rows: Array, out: Array) -> None:
    state, words, unused = _new_state(), np.zeros((STATE_LENGTH, LANES), np.uint64), np.empty(0, np.uint64)
    for first in range(0, len(rows), LANES):
        _take(0, rows[first:], words)
        for i in range(len(words)):
            _enter(i, words, state)
        _permute(addends, state, np.int64(_ALL_VARY), unused)
        for i in range(out.shape[1]):
            _leave(i, state, words)
        _give(0, words, out[first:])


@compiled
def absorb_rows(
    addends: Array, states: Array, elements: Array, starts: Array, lengths: Array, most_blocks: int
) -> None:
    """A lane takes the next row as soon as its own is done, so uneven lengths leave none idle."""
    state, words, unused = _new_state(), np.zeros((STATE_LENGTH, LANES), np.uint64), np.empty(0, np.uint64)
    rows, absorbed = np.full(LANES, -1), np.zeros(LANES, np.int64)
    waiting = finished = 0
    while finished < len(states):
        for lane in range(LANES):
            if rows[lane] < 0 and waiting < len(states):
                rows[lane], absorbed[lane] = waiting, 0
                for i in range(RATE, STATE_LENGTH):
                    words[i, lane] = states[waiting, i]
                waiting += 1
            if rows[lane] >= 0:
                start, left = starts[rows[lane]] + absorbed[lane], lengths[rows[lane]] - absorbed[lane]
                for i in range(RATE):
                    words[i, lane] = elements[start + i] if i < left else np.uint64(i == left)
                absorbed[lane] += RATE
        for i in range(len(words)):
            _enter(i, words, state)
        _permute(addends, state, np.int64(_ALL_VARY), unused)
        for i in range(len(words)):
            _leave(i, state, words)
        for lane in range(LANES):
            row = rows[lane]
            if row >= 0 and (absorbed[lane] > lengths[row] or absorbed[lane] == most_blocks * RATE):
                for i in range(STATE_LENGTH):
                    states[row, i] = words[i, lane]
                rows[lane] = -1
                finished += 1


@compiled
def _copy(source: Array, source_row: int | np.int64, target: Array, target_row: int | np.int64) -> None:
    for limb in range(2):
        for lane in range(LANES):
            target[limb, target_row, lane] = source[limb, source_row, lane]


@compiled
def _follow(addends: Array, steps: Array, tape: Array, state: Array, constants: Array) -> None:
    for index in range(len(steps)):
        step = steps[index]
        for i in range(STATE_LENGTH):
            constants[i] = step.constants[i]
            if step.loaded >> i & 1:
                _copy(tape, np.int64(step.load_cells[i]), state, i)
        _permute(addends, state, np.int64(step.varying), constants)
        for i in range(STATE_LENGTH):
            if step.stored >> i & 1:
                _copy(state, i, tape, np.int64(step.store_cells[i]))


@compiled
def scan(
    addends: Array,
    steps: Array,
    cells: int,
    first: Array,
    start: int,
    stop: int,
    threshold: Array,
    winners: Array,
) -> int:
    """Fills `winners` with offsets and digests until it is full or the range ends. Returns how many."""
    state, constants = _new_state(), np.empty(STATE_LENGTH, np.uint64)
    tape, words = np.empty((2, cells, LANES), np.float64), np.zeros((DIGEST_LENGTH, LANES), np.uint64)
    found = 0
    for offset in range(start, stop, LANES):
        for i in range(DIGEST_LENGTH):
            for lane in range(LANES):
                words[i, lane] = first[i] + np.uint64(0 if i else offset + lane)
            _enter(i, words, state)
            _copy(state, i, tape, i)
        _follow(addends, steps, tape, state, constants)
        for i in range(DIGEST_LENGTH):
            _leave(i, state, words)
        for lane in range(min(LANES, stop - offset)):
            winners[found, 0] = offset + lane
            wins = True
            for i in range(DIGEST_LENGTH):
                digit = winners[found, 1 + i] = words[i, lane]
                if digit != threshold[i]:
                    wins = digit < threshold[i]
            found += wins
            if found == len(winners):
                return found
    return found
