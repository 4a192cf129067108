"""Numeric evolution, and what recording a run costs."""

from collections.abc import Iterator

from tiermesh.bench.evolution import algorithms, bbob, recording
from tiermesh.bench.measure import Bench, Result


def run(bench: Bench) -> Iterator[Result]:
    for part in (algorithms, bbob, recording):
        yield from part.run(bench)
