"""PageRank on a GPU: launches rank_codes.cu and ranks.cu."""

import cupy
import numpy as np

from tiermesh.kernels.graph.cuda_launch import NOTHING, THREADS, attributes, kernel, over
from tiermesh.kernels.graph.engine import Adjacency, Array
from tiermesh.kernels.graph.work import Work
from tiermesh.kernels.runtime import Device

# These mirror the kernels.
_TILE = 256
_BLOCK_THREADS = 1024
_BANDS = 256

# The rest of a multiprocessor's memory is needed as L1, to keep loads in flight.
_HOT_BYTES = 192 << 10
_UPDATE_BLOCKS_A_MULTIPROCESSOR = 12


class Walk:
    def __init__(self, work: Work, graph: Adjacency, degrees: Array, jumps: Array | None) -> None:
        device, count, (offsets, neighbours) = work.device, graph.vertex_count, graph.incoming
        self._timer, self._steps = work.timer, 0
        self._sum, self._update = (kernel(device, "ranks", name) for name in ("sum_spans", "update_ranks"))
        mark_rows = kernel(device, "rank_codes", "mark_rows")
        multiprocessors = attributes(device)["MultiProcessorCount"]
        most_bytes = min(_HOT_BYTES, attributes(device)["MaxSharedMemoryPerBlockOptin"])
        self._sum.max_dynamic_shared_size_bytes = most_bytes
        hot_slots = min(most_bytes // 4, count) // 4 * 4
        self._hot_bytes = 4 * hot_slots

        tiles, warps_a_block = -(-graph.edge_count // _TILE), _BLOCK_THREADS // 32
        self._sum_blocks = 2 * min(max(1, multiprocessors // 2), -(-tiles // (2 * warps_a_block)))
        self._update_blocks = min(multiprocessors * _UPDATE_BLOCKS_A_MULTIPROCESSOR, -(-count // THREADS))
        spans = max(1, self._sum_blocks * warps_a_block)
        span_tiles = max(1, -(-tiles // spans))
        vertices, span = np.uint32(count), np.uint32(span_tiles * _TILE)

        with work.timer.launch("graph.prepare_ranks"):
            slots, codes = _slots_and_codes(device, degrees, neighbours, self._sum_blocks, most_bytes)
            rows = cupy.cumsum(offsets[1:] != offsets[:-1], dtype=np.uint32)
            first_rows = cupy.empty(spans, np.uint32)
            over(count, mark_rows, offsets, rows, vertices, span, codes, first_rows)
            self.ranks, shares = cupy.zeros(count), cupy.zeros(max(count, 2 * hot_slots), np.float32)
            self._totals = cupy.zeros((3, 2), np.uint64)
        sums = (cupy.empty(count, np.uint64), cupy.empty(spans, np.uint64))
        layout = (codes, np.uint32(tiles), np.uint32(span_tiles), first_rows)
        self._sum_arguments = (*layout, shares, np.uint32(hot_slots), *sums)
        structure = (
            offsets,
            rows,
            degrees,
            slots,
            vertices,
            span,
            np.uint32(graph.incoming is graph.outgoing),
        )
        self._update_arguments = (*structure, *sums, NOTHING if jumps is None else jumps)
        self._shares = shares

    def step(self, damping: float, watched: bool) -> None:
        """With no damping, it sets the ranks to where the walk starts. Only `watched` steps fill `ranks`."""
        with self._timer.launch("graph.ranks"):
            if damping and self._sum_blocks:
                self._sum(
                    (self._sum_blocks,), (_BLOCK_THREADS,), self._sum_arguments, shared_mem=self._hot_bytes
                )
            state = (self.ranks if watched else NOTHING, self._shares, self._totals)
            own = (*state, np.uint32(self._steps), np.float64(damping))
            self._update((self._update_blocks,), (THREADS,), (*self._update_arguments, *own))
        self._steps += 1

    def change(self) -> int:
        return int(self._totals.get()[self._steps % 3, 1])


def _slots_and_codes(
    device: Device, degrees: Array, neighbours: Array, blocks: int, shared_bytes: int
) -> tuple[Array, Array]:
    """The codes have no marks yet."""
    fill, assign, write = (
        kernel(device, "rank_codes", name) for name in ("fill_bands", "assign_slots", "write_codes")
    )
    count, entries = len(degrees), np.uint32(1 << (shared_bytes // 4).bit_length() - 1)
    slots, sizes = cupy.empty(count, np.uint32), cupy.zeros(_BANDS, np.uint32)
    fill((-(-count // _BLOCK_THREADS),), (_BLOCK_THREADS,), (degrees, np.uint32(count), sizes, slots))
    table = cupy.full(int(entries), 2**32 - 1, np.uint32)
    over(count, assign, degrees, np.uint32(count), sizes.cumsum(dtype=np.uint32), slots, table, entries)
    codes = cupy.empty(-(-len(neighbours) // _TILE) * _TILE, np.uint32)
    if blocks:
        write.max_dynamic_shared_size_bytes = table.nbytes
        arguments = (neighbours, np.uint32(len(neighbours)), slots, table, entries, codes)
        write((blocks,), (_BLOCK_THREADS,), arguments, shared_mem=table.nbytes)
    return slots, codes
