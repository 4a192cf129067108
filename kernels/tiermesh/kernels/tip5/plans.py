"""Turns a puzzle into a plan: the permutations that depend on the counter, as data for one search kernel.

Each step of a plan is a permutation. An element of its input is a constant, or what the step before left in
the same place, or a cell of the tape, which is each counter's own scratch memory. Cells 0 to 4 hold the
counter. The last step leaves the digest.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.tip5.digests import DIGEST_LENGTH
from tiermesh.kernels.tip5.parameters import RATE, STATE_LENGTH, Variant, sbox_word
from tiermesh.kernels.tip5.puzzles import NeptunePuzzle, NockchainPuzzle

#: Mirrors `Step` in search.cu. The masks have a bit for each element.
STEP = np.dtype(
    [
        # For the elements that do not vary: Montgomery words that have been through the first S-boxes.
        ("constants", np.uint64, STATE_LENGTH),
        ("load_cells", np.uint8, STATE_LENGTH),
        ("store_cells", np.uint8, STATE_LENGTH),
        ("varying", np.uint16),
        ("loaded", np.uint16),
        ("stored", np.uint16),
        # The outputs that anything reads. The others need not be computed.
        ("wanted", np.uint16),
    ],
    align=True,
)

# Most constants are padding, the same in every plan.
_sbox_word = functools.lru_cache(maxsize=512)(sbox_word)


@dataclass(frozen=True, eq=False)
class Plan:
    variant: Variant
    steps: NDArray[np.void]
    cells: int


class _Output(NamedTuple):
    """An element that varies with the counter. The counter itself is the output of no step."""

    step: int | None
    position: int


_Element = int | _Output
_COUNTER = tuple(_Output(None, position) for position in range(DIGEST_LENGTH))


def nockchain_plan(puzzle: NockchainPuzzle, leaves: Sequence[Sequence[int]]) -> Plan:
    """`leaves` are the digests of `nockchain_leaves`."""
    length_leaf, puzzle_leaf, version_leaf = leaves
    n = puzzle.length
    trace = _Trace()
    state = trace.absorb([*puzzle.commitment, *_COUNTER])
    drawn = state[:RATE]
    while len(drawn) < n:
        state = trace.permute(state)
        drawn += state[:RATE]
    digest = trace.varlen([n + 1, *reversed(drawn[:n]), 0, *[0, 1] * n])
    for left in (length_leaf, _COUNTER, puzzle.commitment, puzzle_leaf):
        digest = trace.pair(left, digest)
    trace.pair(version_leaf, trace.varlen(digest))
    return trace.plan(puzzle.kind)


def neptune_prefix(puzzle: NeptunePuzzle) -> list[int]:
    """The whole blocks that are absorbed before the one that holds the counter."""
    return [element for digest in (puzzle.nonce, *puzzle.path_b, *puzzle.path_a[:-1]) for element in digest]


def neptune_plan(puzzle: NeptunePuzzle, midstate: Sequence[int]) -> Plan:
    """`midstate` has absorbed `neptune_prefix`."""
    trace = _Trace()
    digest = trace.absorb([*puzzle.path_a[-1], *_COUNTER], midstate)[:DIGEST_LENGTH]
    digest = trace.pair(puzzle.pow[2], trace.pair(trace.pair(digest, puzzle.pow[0]), puzzle.pow[1]))
    digest = trace.pair(trace.pair(trace.varlen(digest), puzzle.header[0]), puzzle.header[1])
    trace.pair(trace.varlen(digest), puzzle.kernel[0])
    return trace.plan(puzzle.kind)


class _Trace:
    """Tip5's modes on elements that may not be known yet. It only records the permutations."""

    def __init__(self) -> None:
        self._inputs: list[list[_Element]] = []

    def permute(self, state: list[_Element]) -> list[_Element]:
        self._inputs.append(state)
        return [_Output(len(self._inputs) - 1, position) for position in range(STATE_LENGTH)]

    def pair(self, left: Sequence[_Element], right: Sequence[_Element]) -> list[_Element]:
        return self.permute([*left, *right, *[1] * (STATE_LENGTH - RATE)])[:DIGEST_LENGTH]

    def absorb(
        self, elements: Sequence[_Element], start: Sequence[int] = (0,) * STATE_LENGTH
    ) -> list[_Element]:
        padded = [*elements, 1, *[0] * (RATE - 1 - len(elements) % RATE)]
        state: list[_Element] = list(start)
        for at in range(0, len(padded), RATE):
            state = self.permute(padded[at : at + RATE] + state[RATE:])
        return state

    def varlen(self, elements: Sequence[_Element]) -> list[_Element]:
        return self.absorb(elements)[:DIGEST_LENGTH]

    def plan(self, variant: Variant) -> Plan:
        steps = np.zeros(len(self._inputs), STEP)
        constants, load_cells, store_cells = steps["constants"], steps["load_cells"], steps["store_cells"]
        varying, loaded, stored, wanted = ([0] * len(steps) for _ in range(4))
        wanted[-1] = 2**DIGEST_LENGTH - 1
        cells = {output: cell for cell, output in enumerate(_COUNTER)}
        for step, state in enumerate(self._inputs):
            for position, element in enumerate(state):
                if isinstance(element, int):
                    constants[step, position] = _sbox_word(position, element)
                    continue
                varying[step] |= 1 << position
                if element.step is not None:
                    wanted[element.step] |= 1 << element.position
                if element != (step - 1, position):
                    loaded[step] |= 1 << position
                    load_cells[step, position] = cells.setdefault(element, len(cells))
        for (source, position), cell in cells.items():
            if source is not None:
                stored[source] |= 1 << position
                store_cells[source, position] = cell
        steps["varying"], steps["loaded"] = varying, loaded
        steps["stored"], steps["wanted"] = stored, wanted
        return Plan(variant, steps, len(cells))
