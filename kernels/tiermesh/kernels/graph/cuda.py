"""Graphs on a GPU: launches build.cu and traverse.cu."""

import functools
import threading
from typing import Any, cast

import cupy
import numpy as np

from tiermesh.kernels.graph.cuda_launch import NOTHING
from tiermesh.kernels.graph.engine import Adjacency, Array, Rows
from tiermesh.kernels.runtime import Device
from tiermesh.kernels.runtime.cuda import CudaDevice
from tiermesh.kernels.runtime.timer import Timer

# These mirror the kernels.
_BLOCK_THREADS = 1024
_BOARD_BYTES = 256
_ENTRY_BYTES = 8

_BUILD_THREADS = 256
# Edges in one launch of the build.
_BATCH = 2**25
# Up to here, one block sums the degrees.
_SMALL_VERTICES = 2**16
# A team gets a block for so many edges and vertices while there are multiprocessors to spare.
_WORK_A_BLOCK = 4096
# When searches run side by side, a block gets no more than this, so that one level stays short.
_MOST_WORK_A_BLOCK = 2**20


class _Flag(threading.local):
    """A pinned byte for each thread. A kernel writes straight to it, which is quicker than any copy."""

    def __init__(self) -> None:
        self.byte = np.frombuffer(cupy.cuda.alloc_pinned_memory(1), np.uint8, 1)
        self.address = np.uint64(self.byte.ctypes.data)


class CudaEngine:
    def __init__(self, device: CudaDevice) -> None:
        self._multiprocessors: int = cupy.cuda.Device(device.info.index).attributes["MultiProcessorCount"]
        self._count_edges = device.kernel("graph/build.cu", "count_edges")
        self._sum_degrees = device.kernel("graph/build.cu", "sum_degrees")
        self._place_edges = device.kernel("graph/build.cu", "place_edges")
        self._traversals = {
            name: device.kernel("graph/traverse.cu", name).kernel for name in ("depths", "levels")
        }
        self._unfinished = _Flag()

    @staticmethod
    @functools.cache
    def of(device: Device) -> "CudaEngine":
        return CudaEngine(cast(CudaDevice, device))

    def build(
        self, timer: Timer, sources: Array, targets: Array, vertex_count: int, undirected: bool
    ) -> tuple[Rows, Rows]:
        edge_count = len(sources) * (2 if undirected else 1)
        directions = [
            Rows(cupy.zeros(vertex_count + 1, np.uint32), cupy.empty(edge_count, np.uint32))
            for _ in range(1 if undirected else 2)
        ]
        outgoing, incoming = directions[0], directions[-1]

        def over_edges(kernel: Any, first: int, *arrays: Array) -> None:
            if count := min(_BATCH, len(sources) - first):
                edges = (sources[first:], targets[first:], np.uint32(count))
                kernel((-(-count // _BUILD_THREADS),), (_BUILD_THREADS,), (*edges, *arrays))

        batches, offsets = range(0, len(sources), _BATCH), (outgoing.offsets, incoming.offsets)
        if len(batches) <= 1 and vertex_count <= _SMALL_VERTICES:
            with timer.launch("graph.build"):
                over_edges(self._count_edges, 0, *offsets)
                self._sum_degrees(
                    (len(directions),), (_BLOCK_THREADS,), (*offsets, np.uint32(vertex_count + 1))
                )
                over_edges(self._place_edges, 0, *outgoing, *incoming)
            return outgoing, incoming
        for first in batches:
            with timer.launch("graph.build"):
                over_edges(self._count_edges, first, *offsets)
        with timer.launch("graph.build"):
            for rows in directions:
                rows.offsets[...] = cupy.cumsum(rows.offsets, dtype=np.uint32)
        for first in batches:
            with timer.launch("graph.build"):
                over_edges(self._place_edges, first, *outgoing, *incoming)
        return outgoing, incoming

    def depths(self, timer: Timer, graph: Adjacency, starts: Array, shape: tuple[int, ...]) -> Array:
        vertices = graph.vertex_count
        depths, searches = cupy.empty(shape, np.int32), shape[0] if len(shape) > 1 else 1
        start_count = len(starts) // searches
        blocks = self._team_blocks(graph, searches)
        teams = min(searches, self._multiprocessors // blocks)
        # Bare memory, since making arrays of it would take longer than most levels of a search.
        queues = cupy.cuda.alloc(teams * vertices * _ENTRY_BYTES)
        bits = cupy.cuda.alloc(teams * 2 * -(-vertices // 32) * 4)
        structure = (*graph.outgoing, *graph.incoming, np.uint32(vertices))
        for first in range(0, searches, teams):
            if isinstance(starts, np.ndarray):
                given = (NOTHING, np.uint32(1), starts[0])
            else:
                given = (starts[first * start_count :], np.uint32(start_count), np.uint32(0))
            own = (*given, depths[first] if first else depths, queues, bits)
            self._traverse(timer, "depths", blocks, min(teams, searches - first), *structure, *own)
        return depths

    def levels(self, timer: Timer, graph: Adjacency) -> Array:
        levels = cupy.empty(graph.vertex_count, np.int32)
        queue = cupy.cuda.alloc(graph.vertex_count * _ENTRY_BYTES)
        structure = (*graph.outgoing, graph.incoming.offsets, np.uint32(graph.vertex_count))
        self._traverse(timer, "levels", self._team_blocks(graph, 1), 1, *structure, levels, queue)
        return levels

    def _team_blocks(self, graph: Adjacency, searches: int) -> int:
        work = graph.edge_count + graph.vertex_count
        shared_out = min(-(-work // _WORK_A_BLOCK), self._multiprocessors // searches)
        return min(max(shared_out, -(-work // _MOST_WORK_A_BLOCK)), self._multiprocessors)

    def _traverse(self, timer: Timer, name: str, blocks: int, teams: int, *arguments: Any) -> None:
        boards, unfinished = cupy.cuda.alloc(teams * _BOARD_BYTES), self._unfinished
        boards.memset_async(0, teams * _BOARD_BYTES)
        while True:
            with timer.launch(f"graph.{name}"):
                unfinished.byte[0] = 0
                # The driver then runs all blocks at once or refuses, so that their barrier cannot hang.
                self._traversals[name](
                    (blocks, teams),
                    (_BLOCK_THREADS,),
                    (*arguments, boards, unfinished.address),
                    enable_cooperative_groups=blocks > 1,
                )
            timer.wait()
            if not unfinished.byte[0]:
                return
