"""The search for counters whose digests are at or below a threshold."""

import functools
import threading
from dataclasses import dataclass

import numpy as np

from tiermesh.kernels.ranges import whole
from tiermesh.kernels.runtime import Checkpoint, Device
from tiermesh.kernels.tip5.batches import hashing
from tiermesh.kernels.tip5.digests import DIGEST_COUNT, Digest, P, digest_from_value
from tiermesh.kernels.tip5.engine import Scanner, engine_for
from tiermesh.kernels.tip5.hashing import hash_varlen
from tiermesh.kernels.tip5.parameters import Variant, check_variant
from tiermesh.kernels.tip5.plans import Plan, neptune_plan, neptune_prefix, nockchain_plan
from tiermesh.kernels.tip5.puzzles import (
    NeptunePuzzle,
    NockchainPuzzle,
    Puzzle,
    check_puzzle,
    neptune_path_a,
    nockchain_leaves,
)

MOST_WINNERS = 2**20
# A longer search is cut into launches of about this length, with the checkpoint between them.
_LAUNCH_SECONDS = 0.03
_TRIAL_SECONDS = 0.004
# The CUDA kernel counts in 32 bits.
_LONGEST_LAUNCH = 2**30
_ZERO = (0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Winner:
    counter: int
    digest: Digest


@dataclass(frozen=True)
class SearchResult:
    #: How many counters, from the first, are accounted for. Less than was asked only if too many won.
    searched: int
    #: Every winner among those, in rising order.
    winners: tuple[Winner, ...]
    device_seconds: float


@dataclass(frozen=True)
class _Tuning:
    scanner: Scanner
    counters_per_second: float

    @functools.cached_property
    def launch_counters(self) -> int:
        counters = min(int(self.counters_per_second * _LAUNCH_SECONDS), _LONGEST_LAUNCH)
        return max(counters // self.scanner.wave, 1) * self.scanner.wave


class Searcher:
    """Searches on one device. Calls from several threads take turns."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()
        self._tunings: dict[Variant, _Tuning] = {}
        self._latest: tuple[Puzzle, Plan] | None = None

    @property
    def granularity(self) -> int:
        """The counters that the device works on at once. Batches that are multiples of it waste least.

        It follows from tuning, so read it after `warm_up`. Before any, it tunes for Neptune.
        """
        with self._lock:
            return max(tuning.scanner.wave for tuning in self._tunings.values() or [self._tuned("neptune")])

    def warm_up(self, kind: Variant) -> float:
        """Compile and tune for a kind of puzzle ahead of its first search. Returns counters a second."""
        check_variant(kind)
        with self._lock:
            return self._tuned(kind).counters_per_second

    def search(
        self,
        puzzle: Puzzle,
        start: int,
        count: int,
        threshold: int,
        *,
        max_winners: int = 1024,
        checkpoint: Checkpoint | None = None,
    ) -> SearchResult:
        """Find the counters from `start` to `start + count - 1` whose digest's value is at most `threshold`.

        If more than `max_winners` (at most 2**20) win, the search ends just before the first one too many.
        Resume from `start + searched`. Counters and the threshold are below p**5.
        """
        check_puzzle(puzzle)
        start = whole("start", start, 0, DIGEST_COUNT - 1)
        count = whole("count", count, 0, DIGEST_COUNT - start)
        limit = digest_from_value(whole("threshold", threshold, 0, DIGEST_COUNT - 1))
        max_winners = whole("max_winners", max_winners, 1, MOST_WINNERS)
        winners: list[Winner] = []
        with self._lock:
            tuning = self._tuned(puzzle.kind)
            plan = self._plan(puzzle)
            with self._device.timed(checkpoint) as timer:
                at, stop = start, start + count
                while at < stop and len(winners) <= max_winners:
                    first = digest_from_value(at)
                    batch = min(stop - at, tuning.launch_counters, P - first[0])
                    finds = tuning.scanner.scan(timer, plan, first, batch, limit, max_winners - len(winners))
                    winners += (Winner(at + offset, digest) for offset, digest in finds)
                    at += batch
                seconds = sum(timing.device_seconds for timing in timer.finish())
        if len(winners) > max_winners:
            count = winners.pop().counter - start
        return SearchResult(count, tuple(winners), float(seconds))

    def _plan(self, puzzle: Puzzle) -> Plan:
        if self._latest is None or self._latest[0] != puzzle:
            self._latest = puzzle, plan_for(self._device, puzzle)
        return self._latest[1]

    def _tuned(self, kind: Variant) -> _Tuning:
        if kind not in self._tunings:
            plan = plan_for(self._device, _trial_puzzle(kind))
            trials = [_Tuning(s, self._rate(s, plan)) for s in engine_for(self._device).scanners()]
            self._tunings[kind] = max(trials, key=lambda trial: trial.counters_per_second)
        return self._tunings[kind]

    def _rate(self, scanner: Scanner, plan: Plan) -> float:
        def rate(count: int) -> float:
            with self._device.timed() as timer:
                scanner.scan(timer, plan, _ZERO, count, _ZERO, 1)
                return count / sum(timing.device_seconds for timing in timer.finish())

        rate(1)  # The first launch loads the kernel.
        waves = max(int(rate(scanner.wave) * _TRIAL_SECONDS / scanner.wave), 1)
        return max(rate(waves * scanner.wave) for _ in range(3))


def plan_for(device: Device, puzzle: Puzzle) -> Plan:
    """Does the hashing that no counter affects, and plans the rest."""
    if isinstance(puzzle, NockchainPuzzle):
        return nockchain_plan(puzzle, _leaf_digests(device, puzzle.length))
    with hashing(device, puzzle.kind, None) as hasher:
        return neptune_plan(puzzle, hasher.midstate(np.array(neptune_prefix(puzzle), np.uint64)).tolist())


@functools.lru_cache(maxsize=16)
def _leaf_digests(device: Device, length: int) -> list[list[int]]:
    leaves = np.array(nockchain_leaves(length), np.uint64)
    return list(hash_varlen(device, "nockchain", leaves.ravel(), np.full(3, 2)).tolist())


def _trial_puzzle(kind: Variant) -> Puzzle:
    if kind == "nockchain":
        return NockchainPuzzle(_ZERO)
    path = neptune_path_a(0)
    return NeptunePuzzle(_ZERO, path, path, path[:3], path[:2], path[:1])
