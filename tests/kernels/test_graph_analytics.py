"""Paths, ranks, components and communities, against NetworkX and the Graphalytics cases."""

import dataclasses
import math

import networkx as nx
import numpy as np
import pytest

from tests.reference import graph_analytics as reference
from tiermesh.bench.graph.samples import grid, kronecker
from tiermesh.kernels import graph
from tiermesh.kernels.graph import build_graph

SHAPES = [(1, 2), (7, 5), (60, 45), (200, 900), (300, 330)]


@dataclasses.dataclass
class Sample:
    ours: graph.Graph
    theirs: nx.MultiGraph
    edges: list


@pytest.fixture(params=[False, True], ids=["directed", "undirected"])
def samples(request, device):
    """Skewed graphs with isolated vertices, sinks, self loops, parallel edges and weights of 0."""
    draw, found = np.random.default_rng(8), []
    for vertices, count in SHAPES:
        ends = draw.permutation(vertices)[(0.9 * vertices * draw.random((2, count)) ** 2).astype(int)]
        ends[1, 0] = ends[0, 0]
        sources, targets = np.concatenate([ends, ends[:, : 1 + count // 10]], axis=1)
        weights = draw.random(len(sources)) * (draw.random(len(sources)) > 0.1)
        edges = list(zip(sources.tolist(), targets.tolist(), strict=True))
        theirs = nx.empty_graph(vertices, nx.MultiGraph if request.param else nx.MultiDiGraph)
        theirs.add_weighted_edges_from((*edge, weight) for edge, weight in zip(edges, weights, strict=True))
        ours = build_graph(device, sources, targets, vertices, weights=weights, undirected=request.param)
        found.append(Sample(ours, theirs, edges))
    return found


@pytest.fixture
def short_launches(monkeypatch):
    for module in ("cpu_components", "cpu_depth_first", "cpu_paths", "cpu_polls", "cpu_ranks"):
        monkeypatch.setattr(f"tiermesh.kernels.graph.{module}._BUDGET", 64)
    for module in ("cpu_polls", "cpu_ranks"):
        monkeypatch.setattr(f"tiermesh.kernels.graph.{module}._THREAD_WORK", 16)


def in_order(values, count, missing=None):
    return [values.get(vertex, missing) for vertex in range(count)]


def groups(labels):
    return reference.partition(dict(enumerate(labels.tolist())))


def test_shortest_paths_equal_dijkstras_to_the_bit(samples):
    for sample in samples:
        for starts in ([sample.edges[0][0]], [edge[1] for edge in sample.edges[-3:]] * 2):
            expected = nx.multi_source_dijkstra_path_length(sample.theirs, set(starts))
            found = graph.shortest_paths(sample.ours, starts)
            assert found.tolist() == in_order(expected, len(found), math.inf)


def test_without_weights_an_edge_is_one_long(device):
    assert graph.shortest_paths(build_graph(device, [0, 1], [1, 2], 4), [0]).tolist() == [0, 1, 2, math.inf]


@pytest.mark.parametrize("personal", [False, True])
def test_pagerank_agrees_with_networkx(samples, personal):
    for sample in samples:
        count = sample.ours.vertex_count
        weights = np.arange(1, count + 1) * (np.arange(count) % 5 == 0) if personal else None
        chosen = dict(enumerate(weights)) if personal else None
        expected = nx.pagerank(sample.theirs, 0.9, chosen, max_iter=1000, tol=1e-15, weight=None)
        found = graph.pagerank(sample.ours, damping=0.9, personalization=weights)
        assert found.ranks == pytest.approx(in_order(expected, count), rel=1e-5, abs=1e-10)
        assert found.ranks.sum() == pytest.approx(1, abs=1e-6)


def test_pagerank_runs_as_long_as_it_is_told_or_until_it_settles(device):
    path = build_graph(device, [0, 1], [1, 2], 3)
    assert graph.pagerank(path, iterations=0).ranks.tolist() == [1 / 3] * 3
    assert graph.pagerank(path, iterations=1, damping=1).ranks == pytest.approx([1 / 9, 4 / 9, 4 / 9])
    assert graph.pagerank(path, iterations=300).iterations == 300
    settled = graph.pagerank(path)
    assert settled.ranks == pytest.approx([0.1844, 0.3412, 0.4744], abs=1e-4)
    assert graph.pagerank(path, tolerance=1e-2).iterations < settled.iterations < 50
    assert graph.pagerank(path, personalization=[0, 2, 0]).ranks[0] == 0


def test_components_agree_with_networkx(samples):
    for sample in samples:
        parts = nx.connected_components(sample.theirs.to_undirected())
        lowest = {vertex: min(part) for part in parts for vertex in part}
        assert graph.connected_components(sample.ours).tolist() == in_order(lowest, len(lowest))


def test_an_edge_that_only_leaves_the_largest_component_still_joins_it(device):
    sources, targets = [0] * 60 + list(range(1, 41)), list(range(1, 61)) + [0] * 40
    assert not graph.connected_components(build_graph(device, sources, targets, 61)).any()


def test_label_propagation_agrees_with_the_reference_in_any_order_of_ids(samples):
    for sample in samples:
        count = sample.ours.vertex_count
        for order in (None, np.random.default_rng(1).permutation(count).tolist()):
            expected = reference.label_propagation(
                range(count), sample.edges, 4, order.index if order else int
            )
            found = graph.label_propagation(sample.ours, iterations=4, order=order)
            assert found.tolist() == in_order(expected, count)


def test_depth_first_order_agrees_with_networkx(samples):
    for sample in samples:
        count, start = sample.ours.vertex_count, sample.edges[-1][0]
        for order, arrange in ((None, sorted), (range(count)[::-1], lambda row: sorted(row, reverse=True))):
            visited = nx.dfs_preorder_nodes(
                sample.theirs, start, sort_neighbors=lambda r, a=arrange: iter(a(r))
            )
            expected = {vertex: place for place, vertex in enumerate(visited)}
            assert graph.dfs(sample.ours, start, order=order).tolist() == in_order(expected, count, -1)


def test_louvain_reports_the_modularity_of_its_communities_and_is_near_networkx(samples):
    for sample in samples:
        theirs = nx.MultiGraph(sample.theirs.edges(data=True))
        theirs.add_nodes_from(sample.theirs)
        for resolution in (1, 1.7):
            found = graph.louvain(sample.ours, resolution=resolution)
            measured = nx.community.modularity(theirs, groups(found.labels), resolution=resolution)
            assert found.modularity == pytest.approx(measured, abs=1e-9)
            peer = nx.community.louvain_communities(theirs, resolution=resolution, seed=0)
            goal = nx.community.modularity(theirs, peer, resolution=resolution)
            assert measured >= goal - 0.02 * abs(goal) - 1e-9
            assert all(found.labels[min(group)] == min(group) for group in groups(found.labels))


@pytest.mark.parametrize(
    "make",
    [
        nx.karate_club_graph,
        nx.les_miserables_graph,
        lambda: nx.ring_of_cliques(30, 5),
        lambda: nx.grid_2d_graph(32, 32),
        lambda: nx.barabasi_albert_graph(1000, 3, seed=1),
        lambda: nx.planted_partition_graph(10, 40, 0.25, 0.02, seed=1),
        lambda: nx.from_edgelist((2 * pair, 2 * pair + 1) for pair in range(300)),
        lambda: nx.star_graph(200),
    ],
    ids=["karate", "miserables", "cliques", "grid", "preferential", "planted", "pairs", "star"],
)
def test_louvains_modularity_is_within_two_percent_of_networkx(device, make):
    theirs = nx.convert_node_labels_to_integers(make())
    sources, targets, weights = zip(*theirs.edges(data="weight", default=1), strict=True)
    weights = weights if nx.is_weighted(theirs) else None
    found = graph.louvain(
        build_graph(device, sources, targets, len(theirs), weights=weights, undirected=True)
    )
    goal = nx.community.modularity(theirs, nx.community.louvain_communities(theirs, seed=0))
    assert nx.community.modularity(theirs, groups(found.labels)) >= 0.98 * goal - 1e-9


def test_all_twenty_graphalytics_cases(device, public_data):
    cases = reference.graphalytics_cases(public_data / "graphalytics")
    assert len(cases) == 20
    for case in cases:
        ids = sorted(case["expected"], key=int)
        sources, targets = ([ids.index(edge[end]) for edge in case["edges"]] for end in (0, 1))
        weights = [edge[2] for edge in case["edges"]] if len(case["edges"][0]) == 3 else None
        ours = build_graph(
            device, sources, targets, len(ids), weights=weights, undirected=not case["directed"]
        )
        match case["algorithm"]:
            case "BFS":
                depths = graph.bfs(ours, [ids.index(str(case["source"]))])
                values = [depth if depth >= 0 else None for depth in depths]
            case "SSSP":
                values = graph.shortest_paths(ours, [ids.index(str(case["source"]))])
            case "PR":
                values = graph.pagerank(ours, damping=case["damping"], iterations=case["iterations"]).ranks
            case "WCC":
                values = graph.connected_components(ours)
            case "CDLP":
                values = [
                    ids[label] for label in graph.label_propagation(ours, iterations=case["iterations"])
                ]
        reference.check_graphalytics(case, dict(zip(ids, values, strict=True)))


QUERIES = {
    "paths": lambda ours, **more: graph.shortest_paths(ours, [0, 1], **more),
    "dfs": lambda ours, **more: graph.dfs(ours, 0, **more),
    "pagerank": lambda ours, **more: graph.pagerank(ours, iterations=8, **more).ranks,
    "personal": lambda ours, **more: (
        graph.pagerank(ours, personalization=np.arange(ours.vertex_count) % 3, tolerance=1e-4, **more).ranks
    ),
    "components": graph.connected_components,
    "propagation": lambda ours, **more: graph.label_propagation(ours, iterations=3, **more),
    "louvain": lambda ours, **more: graph.louvain(ours, seed=5, **more).labels,
}


def weighted(device, edges, undirected, shuffle=None):
    sources, targets, count = edges
    weights, order = np.random.default_rng(0).random(len(sources)), shuffle or slice(None)
    return build_graph(
        device, sources[order], targets[order], count, weights=weights[order], undirected=undirected
    )


@pytest.mark.parametrize("query", QUERIES)
def test_no_bit_depends_on_the_order_of_edges_or_on_how_the_work_is_cut(cpu, device, query, request):
    edges = kronecker(np, 7, 4)
    expected = QUERIES[query](weighted(cpu, edges, False))
    request.getfixturevalue("short_launches")
    assert np.array_equal(QUERIES[query](weighted(device, edges, False, slice(None, None, -1))), expected)


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: kronecker(np, 17, 8), lambda: grid(np, 4, 6000)], ids=["skewed", "long"]
)
def test_a_large_graph_gives_the_same_bits_on_a_gpu(cpu, gpu, make, undirected, monkeypatch):
    monkeypatch.setattr("tiermesh.kernels.graph.cuda_polls._BUDGET", 2**13)
    monkeypatch.setattr("tiermesh.kernels.graph.cuda_polls._MERGE_BATCH", 2**16)
    monkeypatch.setattr("tiermesh.kernels.graph.cuda_components._BATCH", 10_000)
    monkeypatch.setattr("tiermesh.kernels.graph.cuda_paths._BATCH", 100_000)
    edges = make()
    pair = [weighted(device, edges, undirected) for device in (cpu, gpu)]
    assert [name for name, query in QUERIES.items() if not np.array_equal(*map(query, pair))] == []
    plain = [build_graph(device, *edges, undirected=undirected) for device in (cpu, gpu)]
    assert np.array_equal(*map(QUERIES["louvain"], plain))


@pytest.mark.parametrize("vertices", [3, 26, 1_001, 49_153, 300_001])
def test_ranks_are_the_same_bits_whether_or_not_the_shares_fit_in_shared_memory(cpu, gpu, vertices):
    draw = np.random.default_rng(9)
    edges = draw.permutation(vertices)[(vertices * draw.random((2, 5 * vertices)) ** 2).astype(int)]
    ranks = [graph.pagerank(build_graph(each, *edges, vertices), iterations=3).ranks for each in (cpu, gpu)]
    assert np.array_equal(*ranks)


@pytest.mark.parametrize("query", QUERIES)
def test_long_work_stops_at_a_checkpoint_and_leaves_the_graph_as_it_was(device, query, short_launches):
    ours, passed = weighted(device, grid(np, 4, 6000 if device.backend == "cuda" else 60), True), []

    def checkpoint():
        passed.append(1)
        if len(passed) == 4:
            raise InterruptedError

    before = QUERIES[query](ours)
    with pytest.raises(InterruptedError):
        QUERIES[query](ours, checkpoint=checkpoint)
    assert np.array_equal(QUERIES[query](ours), before)


@pytest.mark.parametrize("undirected", [False, True])
def test_graphs_without_edges_or_vertices_or_any_weight(device, undirected):
    empty, lonely = (build_graph(device, [], [], n, weights=[], undirected=undirected) for n in (0, 2))
    weightless = build_graph(device, [0], [1], 2, weights=[0], undirected=undirected)
    for ours, vertices in ((empty, []), (lonely, [0, 1])):
        assert graph.connected_components(ours).tolist() == graph.label_propagation(ours).tolist() == vertices
        assert graph.louvain(ours).labels.tolist() == vertices
        assert graph.pagerank(ours).ranks == pytest.approx([0.5] * len(vertices))
        assert graph.shortest_paths(ours, []).tolist() == [math.inf] * len(vertices)
    assert graph.shortest_paths(lonely, [1]).tolist() == [math.inf, 0]
    assert graph.dfs(lonely, 1).tolist() == [-1, 0]
    assert (graph.louvain(weightless).labels.tolist(), graph.louvain(weightless).modularity) == ([0, 1], 0)


@pytest.mark.parametrize("scale", [1e-310, 1e289])
def test_the_unit_of_the_weights_does_not_change_the_communities(device, scale):
    weights = np.array([4, 1, 4, 1]) * scale
    square = build_graph(device, [0, 1, 2, 3], [1, 2, 3, 0], 4, weights=weights, undirected=True)
    assert graph.louvain(square).labels.tolist() == [0, 0, 2, 2]
    assert graph.louvain(square).modularity == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], r"weights\[1\] is -2, but must be a number from 0"),
        ([math.nan, 1], r"weights\[0\] is nan"),
        ([1, math.inf], r"weights\[1\] is inf"),
        ([1], "a flat list of 2 numbers"),
        (["1", "2"], "must hold real numbers"),
    ],
)
def test_a_bad_weight_is_named(device, weights, message):
    with pytest.raises(ValueError, match=message):
        build_graph(device, [0, 1], [1, 0], 2, weights=weights)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (graph.shortest_paths, {"starts": [2]}, r"starts\[0\] is 2, but vertices are numbered from 0 to 1"),
        (graph.dfs, {"start": 2}, "vertices are numbered from 0 to 1"),
        (graph.dfs, {"start": 0, "order": [1, 1]}, "order must have every vertex once"),
        (graph.pagerank, {"damping": math.nan}, "damping must be a number from 0 to 1, not nan"),
        (graph.pagerank, {"damping": 1}, "give a number of iterations"),
        (graph.pagerank, {"tolerance": 0}, "tolerance must be"),
        (graph.pagerank, {"iterations": -1}, "iterations must be a whole number from 0 to 100,000"),
        (graph.pagerank, {"personalization": [0, 0]}, "a weight above 0"),
        (graph.pagerank, {"personalization": [1, -1]}, r"personalization\[1\] is -1"),
        (graph.label_propagation, {"order": [0]}, "order must have every vertex once"),
        (graph.louvain, {"resolution": -1}, "resolution must be"),
        (graph.louvain, {"seed": 0.5}, "seed must be a whole number"),
    ],
)
def test_a_bad_argument_is_named(cpu, query, options, message):
    with pytest.raises(ValueError, match=message):
        query(build_graph(cpu, [0], [1], 2, weights=[1]), **options)


def test_ranks_that_do_not_settle_are_not_returned(cpu, monkeypatch):
    monkeypatch.setattr("tiermesh.kernels.graph.ranks.MAX_ITERATIONS", 20)
    with pytest.raises(ValueError, match="had not settled after 20 iterations"):
        graph.pagerank(build_graph(cpu, [0, 1], [1, 0], 2), damping=0.99, personalization=[1, 0])


def test_vulkan_says_what_it_does_not_run(vulkan):
    with pytest.raises(ValueError, match="Vulkan runs only searches and levels"):
        graph.pagerank(build_graph(vulkan, [0], [1], 2, undirected=True))
