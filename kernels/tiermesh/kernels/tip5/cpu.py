"""Tip5 on the CPU: spreads the kernels of cpu_kernels.py over the cores."""

from types import ModuleType
from typing import cast

import numpy as np

from tiermesh.kernels.runtime import Device
from tiermesh.kernels.runtime.threads import spread
from tiermesh.kernels.runtime.timer import Timer
from tiermesh.kernels.tip5.cpu_kernels import absorb_rows, permute_rows, round_addends, scan
from tiermesh.kernels.tip5.cpu_vectors import LANES
from tiermesh.kernels.tip5.digests import DIGEST_LENGTH, Digest
from tiermesh.kernels.tip5.engine import Array, Find, Scanner
from tiermesh.kernels.tip5.parameters import RATE, Variant
from tiermesh.kernels.tip5.plans import Plan

# Fewer permutations, or rows to copy, than this are not worth waking another thread.
_GRAIN = 1024
_COPY_GRAIN = 16 * _GRAIN


class CpuEngine:
    arrays: ModuleType = np
    chain_permutations = 2**13

    def __init__(self, device: Device) -> None:
        cores = device.info.processor_count or 1
        self.batch_permutations = 2**15 * cores
        self.wave = LANES * cores

    def upload(self, timer: Timer, array: Array) -> Array:
        # Numba would compile a kernel again for each other kind of array.
        return np.require(array, requirements=["C", "A", "W", "E"])

    def download(self, timer: Timer, array: Array, out: Array) -> None:
        spread(len(out), lambda a, b: np.copyto(out[a:b], array[a:b]), grain=_COPY_GRAIN)

    def permute(self, timer: Timer, variant: Variant, rows: Array, width: int) -> Array:
        addends = round_addends(variant)
        rows, out = self.upload(timer, rows), np.empty((len(rows), width), np.uint64)
        with timer.launch("tip5_permute"):
            spread(len(rows), lambda a, b: permute_rows(addends, rows[a:b], out[a:b]), grain=_GRAIN)
        return out

    def absorb(
        self,
        timer: Timer,
        variant: Variant,
        states: Array,
        elements: Array,
        starts: Array,
        lengths: Array,
        most_blocks: int,
    ) -> None:
        addends = round_addends(variant)
        starts, lengths = starts.view(np.int64), lengths.view(np.int64)

        def absorb_part(a: int, b: int) -> None:
            absorb_rows(addends, states[a:b], elements, starts[a:b], lengths[a:b], most_blocks)

        blocks = len(elements) // RATE + len(states)
        with timer.launch("tip5_absorb"):
            spread(len(states), absorb_part, grain=max(_GRAIN * len(states) // blocks, LANES))

    def scanners(self) -> list[Scanner]:
        return [self]

    def scan(
        self, timer: Timer, plan: Plan, first: Digest, count: int, threshold: Digest, most_winners: int
    ) -> list[Find]:
        addends = round_addends(plan.variant)
        counter, limit = np.array([first, threshold], np.uint64)

        def scan_part(a: int, b: int) -> list[Find]:
            winners = np.empty((min(most_winners + 1, b - a), 1 + DIGEST_LENGTH), np.uint64)
            found = scan(addends, plan.steps, plan.cells, counter, a, b, limit, winners)
            return [(offset, cast(Digest, tuple(digest))) for offset, *digest in winners[:found].tolist()]

        with timer.launch("tip5_search"):
            parts = spread(count, scan_part, grain=_GRAIN // len(plan.steps))
        return [find for part in parts for find in part][: most_winners + 1]
