"""Which nodes to try for each pattern: those that the index lists for its rarest step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiermesh.kernels.code import program as p
from tiermesh.kernels.code.corpus import Corpus
from tiermesh.kernels.code.patterns import Pattern
from tiermesh.kernels.code.trees import index_keys


class TooManyMatchesError(ValueError):
    pass


@dataclass(frozen=True)
class Plan:
    """The arrays are on the corpus's device."""

    patterns: Sequence[Pattern]
    #: All patterns' steps, end to end, and where each pattern's begin.
    steps: Any
    shapes: Any
    firsts: Any
    #: For each pattern: its rarest step, where that one's nodes begin in the index, and how many came before.
    anchors: Any
    lows: Any
    work: Any
    total: int


def plan_search(corpus: Corpus, patterns: Sequence[Pattern]) -> Plan:
    device, xp = corpus.device, corpus.device.array_module
    steps = np.concatenate([each._steps for each in patterns])
    shapes = np.concatenate([each._shapes for each in patterns])
    firsts = np.cumsum([0, *(len(each._steps) for each in patterns)], dtype=np.int64)
    keys = index_keys(np, steps[:, p.KIND].astype(np.uint16), shapes)
    bounds = device.to_device(np.concatenate([keys, keys | np.uint64(2**32 - 1)]))
    lows, highs = np.split(
        device.to_host(xp.searchsorted(corpus._arrays["index"], bounds)).astype(np.int64), 2
    )
    # A variable stands for any node. It is the anchor only of a pattern that has nothing else.
    unindexed = steps[:, p.ACTION] > p.LEAF
    lows[unindexed], highs[unindexed] = 0, corpus.node_count
    own = np.arange(len(steps)) - np.repeat(firsts[:-1], np.diff(firsts))
    counts, anchors = np.divmod(
        np.minimum.reduceat((highs - lows) * p.MAX_STEPS + own, firsts[:-1]), p.MAX_STEPS
    )
    work = np.concatenate([[0], np.cumsum(counts)])
    tables = map(device.to_device, (steps, shapes, firsts, anchors, lows[firsts[:-1] + anchors], work))
    return Plan(patterns, *tables, total=int(work[-1]))  # type: ignore[misc]


def gave_up(pattern: Pattern) -> ValueError:
    return ValueError(f"the pattern {pattern.text!r:.200} has too many ways to fit: use fewer $$$ or repeats")


def too_many(most: int) -> ValueError:
    return TooManyMatchesError(f"there are more than {most:,} matches: narrow the patterns or the files")
