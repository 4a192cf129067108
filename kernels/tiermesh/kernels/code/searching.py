"""Many patterns over a corpus at once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.code.corpus import Corpus
from tiermesh.kernels.code.patterns import Pattern
from tiermesh.kernels.code.plan import plan_search
from tiermesh.kernels.runtime import Checkpoint

MAX_PATTERNS = 10_000
MAX_MATCHES = 10_000_000
_ROWS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Match:
    #: Numbers among the patterns, and among the corpus's files.
    pattern: int
    file: int
    start_byte: int
    end_byte: int
    #: Where the pattern's last part ends. The node may go on, as an `if` does with its `else`.
    covered_end_byte: int
    #: Each variable's first byte and end byte.
    bindings: Mapping[str, tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Matches:
    """By file, then position with the outer first, then pattern. Iterating gives each as a `Match`."""

    patterns: Sequence[Pattern]
    #: One entry a match.
    pattern: NDArray[np.uint32]
    file: NDArray[np.int64]
    #: A row a match: `start_byte`, `end_byte` and `covered_end_byte`.
    ranges: NDArray[np.uint32]
    #: A row a binding, with its first byte and end byte: each match's in turn, as its pattern's `variables`.
    bindings: NDArray[np.uint32]

    def __len__(self) -> int:
        return len(self.pattern)

    def __iter__(self) -> Iterator[Match]:
        offset = 0
        for first in range(0, len(self), _ROWS_AT_ONCE):
            own = slice(first, first + _ROWS_AT_ONCE)
            numbers = self.pattern[own].tolist()
            count = sum(len(self.patterns[number].variables) for number in numbers)
            spans: Iterator[Any] = map(tuple, self.bindings[offset : offset + count].tolist())
            offset += count
            for number, file, row in zip(
                numbers, self.file[own].tolist(), self.ranges[own].tolist(), strict=True
            ):
                bound = dict(zip(self.patterns[number].variables, spans, strict=False))
                yield Match(number, file, row[0], row[1], row[2], bound)


def search(
    corpus: Corpus,
    patterns: Sequence[Pattern],
    *,
    max_matches: int = MAX_MATCHES,
    checkpoint: Checkpoint | None = None,
) -> Matches:
    """Every node that a pattern matches, nested ones too. More than `max_matches` is a ValueError."""
    if not 0 < len(patterns) <= MAX_PATTERNS:
        raise ValueError(f"a search takes 1 to {MAX_PATTERNS:,} patterns, not {len(patterns):,}")
    device, xp, engine = corpus.device, corpus.device.array_module, _engine(corpus)
    with device.timed(checkpoint) as timer:
        with timer.launch("code.plan"):
            plan = plan_search(corpus, patterns)
        on_device = engine.find(device, timer, corpus._arrays, plan, max_matches)
        with timer.launch("code.sort"):
            on_device.sort()
            found = device.to_host(on_device)
        pattern = found.astype(np.uint32)
        counts = np.array([len(each.variables) for each in patterns])[pattern]
        offsets = np.cumsum(counts, dtype=np.int64) - counts
        rows, spans = xp.empty((len(found), 3), np.uint32), xp.empty((int(counts.sum()), 2), np.uint32)
        if len(found):
            with timer.launch("code.bind"):
                engine.bind(device, corpus._arrays, plan, on_device, device.to_device(offsets), rows, spans)
        with timer.launch("to_host", "transfer"):
            rows, spans = device.to_host(rows), device.to_host(spans)
    nodes = (found >> np.uint64(32)).astype(np.int64)
    files = np.repeat(np.arange(len(corpus.files)), np.diff(np.searchsorted(nodes, corpus._firsts)))
    return Matches(tuple(patterns), pattern, files, rows, spans)


def _engine(corpus: Corpus) -> Any:
    if corpus.device.backend == "cuda":
        from tiermesh.kernels.code import cuda

        return cuda
    from tiermesh.kernels.code import cpu

    return cpu
