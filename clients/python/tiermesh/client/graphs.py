"""Graphs that are loaded once on a device of the mesh, and queried many times."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from tiermesh.client.arguments import name_of
from tiermesh.client.background import Blocking, blocking
from tiermesh.client.connection import Connection, Selection, ServedBy, served_by
from tiermesh.client.edge_list import EdgeList
from tiermesh.client.vertex_values import VertexValues
from tiermesh.graph.v1 import graph_pb2 as pb
from tiermesh.graph.v1.graph_pb2_grpc import GraphServiceStub
from tiermesh.kernels.graph.arguments import (
    MAX_ITERATIONS,
    MAX_RESOLUTION,
    MAX_SEED,
    checked_walk,
)
from tiermesh.kernels.ranges import real, whole
from tiermesh.wire.arrays import Assembler, chunks
from tiermesh.wire.errors import (
    InvalidInputError,
    LimitExceededError,
    TiermeshError,
    as_invalid_input,
)
from tiermesh.wire.graphs import checked_arrays
from tiermesh.wire.ids import IdAssembler, Ids, id_chunks, id_text
from tiermesh.wire.routing import Metadata, Requirements
from tiermesh.wire.streams import exchange

#: A whole number stands for its digits.
Id = str | int

_MAX_QUERY_BYTES = 4 << 20
_MAX_REPLY_BYTES = 1 << 36
_VALUE_TYPES = {
    "breadth_first": np.int32,
    "depth_first": np.int32,
    "shortest_paths": np.float64,
    "page_rank": np.float64,
}


@dataclass(frozen=True, kw_only=True)
class ResidentGraph:
    """Calls take this or just its name."""

    name: str
    vertex_count: int
    #: As they were listed.
    edge_count: int
    undirected: bool
    weighted: bool
    #: With its ids.
    size_bytes: int
    served_by: ServedBy
    #: Known to the client that made the graph, which then need not fetch them with each answer.
    _ids: Ids | None = field(default=None, repr=False, compare=False)


class GraphCalls(Connection):
    """A query answers for `vertices`, or for all in their order. The results are the device's own word."""

    async def create_graph(
        self,
        edges: EdgeList,
        *,
        progress: Callable[[int, int], None] | None = None,
        timeout_seconds: float | None = None,
        **selection: Unpack[Selection],
    ) -> ResidentGraph:
        """Build a graph on one device. This is never retried, since each call that succeeds makes one.

        `progress` is told the bytes that have been sent, and how many there are. It runs on the event loop.
        """
        if not isinstance(edges, EdgeList):
            raise InvalidInputError(
                f"edges must be an EdgeList, not a {type(edges).__name__}: "
                "see EdgeList.of, read_edges, edges_from_scipy and edges_from_networkx"
            )
        ids, asked = Ids.of(edges.ids), Requirements.of(**selection).to_metadata()
        arrays = checked_arrays(ids, edges.sources, edges.targets, edges.weights, edges.undirected)
        streams = {name: chunks(array) for name, array in arrays.items()}
        headers: dict[str, Any] = {name: next(stream) for name, stream in streams.items()}
        total = ids.wire_bytes + sum(array.nbytes for array in arrays.values())

        def requests() -> Iterator[pb.CreateGraphRequest]:
            yield pb.CreateGraphRequest(undirected=edges.undirected, vertex_count=len(ids), **headers)
            parts: Iterable[tuple[str, Any, int]] = itertools.chain(
                (("ids", chunk, len(chunk.lengths) + len(chunk.text)) for chunk in id_chunks(ids)),
                ((name, chunk, len(chunk.data)) for name, stream in streams.items() for chunk in stream),
            )
            sent = 0
            for name, chunk, size in parts:
                yield pb.CreateGraphRequest(**{name: chunk})
                sent += size
                if progress:
                    progress(sent, total)

        async def attempt(trace: Metadata, left: float | None) -> ResidentGraph:
            replies: list[pb.CreateGraphResponse] = []
            served = await self._graph_call("CreateGraph", requests(), replies.append, asked + trace, left)
            return _described(replies[0].graph, served, ids)

        return await self._call("create_graph", attempt, timeout_seconds, idempotent=False)

    async def graph(self, graph: ResidentGraph | str, *, timeout_seconds: float | None = 30) -> ResidentGraph:
        request = pb.GetGraphRequest(name=name_of(ResidentGraph, graph))

        async def attempt(trace: Metadata, left: float | None) -> ResidentGraph:
            replies: list[pb.GetGraphResponse] = []
            served = await self._graph_call("GetGraph", [request], replies.append, trace, left)
            return _described(replies[0].graph, served, None)

        return await self._call("graph", attempt, timeout_seconds)

    async def delete_graph(self, graph: ResidentGraph | str, *, timeout_seconds: float | None = 30) -> None:
        method, request = (
            GraphServiceStub(self._channel).DeleteGraph,
            pb.DeleteGraphRequest(name=name_of(ResidentGraph, graph)),
        )
        await self._delete("delete_graph", method, request, timeout_seconds)

    async def graph_bfs(
        self,
        graph: ResidentGraph | str,
        starts: Id | Iterable[Id],
        *,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """The fewest edges from any of `starts`."""
        request = pb.QueryGraphRequest(breadth_first=pb.Starts(ids=_texts(starts)))
        return await self._query_graph(graph, request, vertices, timeout_seconds)

    async def graph_shortest_paths(
        self,
        graph: ResidentGraph | str,
        starts: Id | Iterable[Id],
        *,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """The least total weight from any of `starts`. Without weights, an edge is 1."""
        request = pb.QueryGraphRequest(shortest_paths=pb.Starts(ids=_texts(starts)))
        return await self._query_graph(graph, request, vertices, timeout_seconds)

    async def graph_dfs(
        self,
        graph: ResidentGraph | str,
        start: Id,
        *,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """How many vertices a depth-first search visits before each. It tries the smallest ids first."""
        request = pb.QueryGraphRequest(depth_first=pb.Starts(ids=_texts(start)))
        return await self._query_graph(graph, request, vertices, timeout_seconds)

    async def graph_pagerank(
        self,
        graph: ResidentGraph | str,
        *,
        damping: float = 0.85,
        iterations: int | None = None,
        tolerance: float = 1e-8,
        personalization: Mapping[Any, float] | Iterable[Id] | None = None,
        top: int | None = None,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """Runs exactly `iterations`, or else until one changes the ranks by at most `tolerance` in all.

        The walk jumps to the ids in `personalization`, by their weights or alike. `top` keeps the highest.
        """
        with as_invalid_input():
            damping, iterations, tolerance = checked_walk(damping, iterations, tolerance)
            options = pb.PageRank(
                damping=damping,
                iterations=iterations,
                tolerance=tolerance,
                personalization=None if personalization is None else _jumps(personalization),
                top=0 if top is None else whole("top", top, 1, 2**32 - 1),
            )
        return await self._query_graph(
            graph, pb.QueryGraphRequest(page_rank=options), vertices, timeout_seconds
        )

    async def graph_components(
        self,
        graph: ResidentGraph | str,
        *,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """The groups that edges connect, whichever way they point. Each is labelled with its smallest id."""
        request = pb.QueryGraphRequest(components=pb.Components())
        return await self._query_graph(graph, request, vertices, timeout_seconds)

    async def graph_label_propagation(
        self,
        graph: ResidentGraph | str,
        *,
        iterations: int = 10,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """Communities in which each vertex has taken its neighbours' commonest label, `iterations` times."""
        with as_invalid_input():
            options = pb.LabelPropagation(iterations=whole("iterations", iterations, 0, MAX_ITERATIONS))
        request = pb.QueryGraphRequest(label_propagation=options)
        return await self._query_graph(graph, request, vertices, timeout_seconds)

    async def graph_louvain(
        self,
        graph: ResidentGraph | str,
        *,
        resolution: float = 1.0,
        seed: int = 0,
        vertices: Iterable[Id] | None = None,
        timeout_seconds: float | None = None,
    ) -> VertexValues:
        """Communities of high modularity, each labelled with its smallest id."""
        with as_invalid_input():
            options = pb.Louvain(
                resolution=real("resolution", resolution, 0, MAX_RESOLUTION),
                seed=whole("seed", seed, 0, MAX_SEED),
            )
        return await self._query_graph(
            graph, pb.QueryGraphRequest(louvain=options), vertices, timeout_seconds
        )

    async def _query_graph(
        self,
        graph: ResidentGraph | str,
        request: pb.QueryGraphRequest,
        vertices: Iterable[Id] | None,
        timeout_seconds: float | None,
    ) -> VertexValues:
        request.name = name_of(ResidentGraph, graph)
        known = graph._ids if isinstance(graph, ResidentGraph) else None
        if vertices is not None:
            request.vertices.extend(_texts(vertices))
            if not request.vertices:
                raise InvalidInputError("vertices is empty: leave it out to ask for all")
        request.omit_ids = known is not None and vertices is None and not request.page_rank.top
        if (size := request.ByteSize()) > _MAX_QUERY_BYTES:
            raise LimitExceededError(f"the query's ids take {size:,} bytes, of {_MAX_QUERY_BYTES:,}")
        dtype = _VALUE_TYPES.get(request.WhichOneof("algorithm") or "", np.uint32)

        async def attempt(trace: Metadata, left: float | None) -> VertexValues:
            summary, values = pb.QuerySummary(), Assembler("the values", dtype, 1, _MAX_REPLY_BYTES)
            ids, labels = (IdAssembler(name, _MAX_REPLY_BYTES) for name in ("the ids", "the labels"))

            def take(reply: pb.QueryGraphResponse) -> None:
                summary.MergeFrom(reply.summary)
                ids.add(reply.ids)
                labels.add(reply.labels)
                if reply.HasField("values"):
                    values.add(reply.values)

            served = await self._graph_call("QueryGraph", [request], take, trace, left)
            return VertexValues(
                ids=known if known is not None and request.omit_ids else ids.result(),
                values=values.result(),
                labels=labels.result() if dtype is np.uint32 else None,
                iterations=summary.iterations if summary.HasField("iterations") else None,
                modularity=summary.modularity if summary.HasField("modularity") else None,
                device_seconds=summary.device_seconds,
                served_by=served,
            )

        return await self._call("query_graph", attempt, timeout_seconds)

    async def _graph_call(
        self,
        method: str,
        requests: Iterable[Any],
        take: Callable[[Any], None],
        metadata: Metadata,
        seconds_left: float | None,
    ) -> ServedBy:
        call = self._two_way(pb, "GraphService", method)(metadata=metadata, timeout=seconds_left)
        answered = False
        async with exchange(call, requests) as responses:
            async for response in responses:
                answered = True
                take(response)
            if not answered:
                raise TiermeshError(f"{method} ended without a reply")
            return served_by(await call.trailing_metadata())


class BlockingGraphCalls(Blocking):
    create_graph = blocking(GraphCalls.create_graph)
    graph = blocking(GraphCalls.graph)
    delete_graph = blocking(GraphCalls.delete_graph)
    graph_bfs = blocking(GraphCalls.graph_bfs)
    graph_shortest_paths = blocking(GraphCalls.graph_shortest_paths)
    graph_dfs = blocking(GraphCalls.graph_dfs)
    graph_pagerank = blocking(GraphCalls.graph_pagerank)
    graph_components = blocking(GraphCalls.graph_components)
    graph_label_propagation = blocking(GraphCalls.graph_label_propagation)
    graph_louvain = blocking(GraphCalls.graph_louvain)


def _texts(ids: Id | Iterable[Id]) -> list[str]:
    alone = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
    return [id_text(ids)] if alone else [id_text(each) for each in ids]  # type: ignore[union-attr]


def _jumps(personalization: Mapping[Any, float] | Iterable[Id]) -> dict[str, float]:
    given = (
        personalization
        if isinstance(personalization, Mapping)
        else dict.fromkeys(_texts(personalization), 1.0)
    )
    if not given:
        raise InvalidInputError("personalization is empty: leave it out to jump to every vertex alike")
    return {
        id_text(vertex): real(f"the personalization of {vertex!r:.200}", weight, 0, math.inf)
        for vertex, weight in given.items()
    }


def _described(graph: pb.Graph, served: ServedBy, ids: Ids | None) -> ResidentGraph:
    return ResidentGraph(
        name=graph.name,
        vertex_count=graph.vertex_count,
        edge_count=graph.edge_count,
        undirected=graph.undirected,
        weighted=graph.weighted,
        size_bytes=graph.size_bytes,
        served_by=served,
        _ids=ids,
    )
