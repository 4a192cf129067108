"""Communities, by label propagation and by Louvain's method."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.graph.arguments import (
    MAX_ITERATIONS,
    MAX_RESOLUTION,
    MAX_SEED,
    checked_order,
)
from tiermesh.kernels.graph.backends import arrays_for, kernels_for
from tiermesh.kernels.graph.engine import Adjacency, Array, Rows
from tiermesh.kernels.graph.polls import Crowding, Poll, both_ways
from tiermesh.kernels.graph.structure import Graph
from tiermesh.kernels.graph.work import Work, working
from tiermesh.kernels.ranges import real, whole
from tiermesh.kernels.runtime import Checkpoint

# A sweep moves the vertices in so many batches. Those of one batch choose at once, unaware of each other.
_BATCHES = 32
_MOST_SWEEPS = 16
# A level is done when a sweep moves no more than one vertex in so many.
_SETTLED = 500
# On a small graph one unlucky move costs several percent, so the best of some tries is kept: as many as have
# this many edges and vertices together.
_TRIED_WORK = 2**16
_MOST_TRIES = 4


@dataclass(frozen=True, eq=False)
class Communities:
    #: For each vertex, the lowest one in its community.
    labels: NDArray[np.uint32]
    #: At the resolution that was asked for, with direction ignored. 0 if no edge has any weight.
    modularity: float


class _Level(NamedTuple):
    rows: Rows
    #: int64, or None where every edge weighs 1.
    weights: Array | None
    #: The weight at each vertex, with that of the edges which have been merged into it.
    strengths: Array


def label_propagation(
    graph: Graph, *, iterations: int = 10, order: Array = None, checkpoint: Checkpoint | None = None
) -> NDArray[np.uint32]:
    """Each vertex starts as its own label. Then all at once take the commonest label among their neighbours.

    Edges count in both directions. Ties go to the smallest vertex: by number, or as `order` lists them all.
    """
    iterations, count = whole("iterations", iterations, 0, MAX_ITERATIONS), graph.vertex_count
    ascending, places = checked_order(order, count)
    if not graph.edge_count:
        return np.arange(count, dtype=np.uint32)
    with working(graph.device, checkpoint) as work:
        poll = Poll(work, both_ways(work, graph, weighted=False).outgoing, None)
        poll.line_up(1, 0)
        labels = work.upload(places.copy())
        for _ in range(iterations):
            poll.choose(labels, 0, count)
            if not poll.changes():
                break
            labels, poll.choices = poll.choices, labels
        return np.asarray(ascending[work.download(labels)])


def louvain(
    graph: Graph, *, resolution: float = 1.0, seed: int = 0, checkpoint: Checkpoint | None = None
) -> Communities:
    """Moves vertices while modularity gains, merges each community into a vertex, and starts again.

    The levels are then undone one by one, with more moves on each. A higher `resolution` gives smaller
    communities. The same `seed` gives the same ones, on every back end.
    """
    resolution = real("resolution", resolution, 0, MAX_RESOLUTION)
    draw = np.random.default_rng(whole("seed", seed, 0, MAX_SEED))
    alone = Communities(np.arange(graph.vertex_count, dtype=np.uint32), 0.0)
    if not graph.edge_count:
        return alone
    with working(graph.device, checkpoint) as work:
        finest = _finest(work, both_ways(work, graph, weighted=True))
        if not (total := int(work.download(finest.strengths).sum())):
            return alone
        tries = min(_MOST_TRIES, max(1, _TRIED_WORK // (len(finest.rows.neighbours) + graph.vertex_count)))
        found = (_try(work, finest, total, resolution, draw) for _ in range(tries))
        return max(found, key=lambda communities: communities.modularity)


def _try(work: Work, finest: _Level, total: int, resolution: float, draw: np.random.Generator) -> Communities:
    xp, level = arrays_for(work.device), finest
    finer: list[tuple[_Level, Array]] = []
    while True:
        labels = xp.arange(len(level.strengths), dtype=np.uint32)
        _improve(work, level, labels, resolution / total, draw)
        coarser, groups = _merged(work, level, labels)
        if len(coarser.strengths) == len(level.strengths):
            break
        finer.append((level, groups))
        level = coarser
    while finer:
        level, groups = finer.pop()
        labels = labels[groups]
        _improve(work, level, labels, resolution / total, draw)
    whole, groups = _merged(work, finest, labels)
    groups, shares = work.download(groups), work.download(whole.strengths) / total
    inside = 1 - int(work.download(whole.weights).sum()) / total
    lowest = np.full(len(shares), len(groups), np.uint32)
    np.minimum.at(lowest, groups, np.arange(len(groups), dtype=np.uint32))
    return Communities(lowest[groups], inside - resolution * float(np.square(shares).sum()))


def _finest(work: Work, graph: Adjacency) -> _Level:
    kernels, rows = kernels_for(work.device, "polls"), graph.outgoing
    if graph.weights is None:
        return _Level(rows, None, work.upload(np.diff(work.download(rows.offsets)).astype(np.int64)))
    # By a power of two, which keeps whole weights exact, and as far as their sum allows.
    shift = 62 - graph.edge_count.bit_length() - math.frexp(float(graph.weights.max()))[1]
    weights = kernels.whole_weights(work, graph.weights, shift)
    return _Level(
        rows, weights, kernels.totals(work, kernels.owners(work, rows), weights, graph.vertex_count)
    )


def _improve(work: Work, level: _Level, labels: Array, scale: float, draw: np.random.Generator) -> None:
    """Changes `labels`, which are below the number of vertices."""
    count = len(labels)
    if not len(level.rows.neighbours):
        return
    totals = kernels_for(work.device, "polls").totals(work, labels, level.strengths, count)
    poll = Poll(work, level.rows, level.weights, Crowding(level.strengths, totals, scale))
    bounds = sorted({count * batch // _BATCHES for batch in range(_BATCHES + 1)})
    for _ in range(_MOST_SWEEPS):
        # A new stride each time parts two vertices that would swap places for ever.
        stride, shift = map(int, draw.integers(count, size=2))
        stride = next(step for step in itertools.count(stride) if math.gcd(step, count) == 1)
        poll.line_up(stride, shift)
        for first, last in itertools.pairwise(bounds):
            poll.choose(labels, first, last)
            poll.move(labels, first, last)
        if poll.changes() <= count // _SETTLED:
            return


def _merged(work: Work, level: _Level, labels: Array) -> tuple[_Level, Array]:
    """The graph of the communities, with no self loops or parallel edges, and each vertex's place in it."""
    kernels = kernels_for(work.device, "polls")
    with work.timer.launch("graph.merge"):
        groups, count = kernels.numbered(work, labels)
    rows, weights = kernels.merge(work, level.rows, level.weights, groups, count)
    return _Level(rows, weights, kernels.totals(work, groups, level.strengths, count)), groups
