"""Shortest paths by weight, and depth-first order."""

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.graph.arguments import checked_order
from tiermesh.kernels.graph.backends import kernels_for
from tiermesh.kernels.graph.engine import Array, Rows
from tiermesh.kernels.graph.structure import MAX_VERTICES, Graph
from tiermesh.kernels.graph.traversal import bfs
from tiermesh.kernels.graph.vertices import checked_vertices
from tiermesh.kernels.graph.work import working
from tiermesh.kernels.ranges import whole
from tiermesh.kernels.runtime import Checkpoint


def shortest_paths(
    graph: Graph, starts: Array, *, checkpoint: Checkpoint | None = None
) -> NDArray[np.float64]:
    """Each vertex's least total weight from any of `starts`, or infinity. Unweighted, an edge is 1."""
    if not graph.weighted:
        depths = bfs(graph, starts, checkpoint=checkpoint)
        return np.where(depths < 0, np.inf, depths)
    starts = np.unique(checked_vertices("starts", starts, graph.vertex_count))
    if not len(starts):
        return np.full(graph.vertex_count, np.inf)
    with working(graph.device, checkpoint) as work:
        found = kernels_for(graph.device, "paths").distances(work, graph._adjacency, work.upload(starts))
        return np.asarray(work.download(found))


def dfs(
    graph: Graph, start: int, *, order: Array = None, checkpoint: Checkpoint | None = None
) -> NDArray[np.int32]:
    """For each vertex, how many a depth-first search from `start` visits before it, or `UNREACHED`.

    It tries neighbours from the smallest up: by their numbers, or as `order` lists all vertices. It runs on
    the CPU, wherever the graph is.
    """
    from tiermesh.kernels.graph.cpu_depth_first import visits

    checked_vertices("start", [whole("start", start, 0, MAX_VERTICES)], graph.vertex_count)
    order, _ = checked_order(order, graph.vertex_count)
    with working(graph.device, checkpoint) as work:
        incoming = Rows(*map(work.download, graph._adjacency.incoming))
        return visits(
            work.timer, work.download(graph._adjacency.outgoing.offsets), incoming, order, int(start)
        )
