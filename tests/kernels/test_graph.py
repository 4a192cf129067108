import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.reference import graph as reference
from tiermesh.kernels.graph import MAX_VERTICES, bfs, bfs_each, build_graph, dependency_levels
from tiermesh.kernels.graph.planned import Traversal, traverse
from tiermesh.kernels.runtime.planner import Planner


def random_graph(draw, vertices, edges):
    return vertices, draw.integers(0, vertices, edges), draw.integers(0, vertices, edges)


def skewed(draw, vertices=10_000, edges=50_000):
    """A few hubs hold most edges, so a search pushes, then pulls, then pushes again."""
    sources, targets = draw.permutation(vertices)[(draw.random((2, edges)) ** 4 * vertices).astype(int)]
    return vertices, sources, targets


def acyclic(draw):
    vertices, sources, targets = random_graph(draw, 3_000, 20_000)
    names, apart = draw.permutation(vertices), sources != targets
    return vertices, names[np.minimum(sources, targets)[apart]], names[np.maximum(sources, targets)[apart]]


def chain(draw, vertices=1_500):
    order = draw.permutation(vertices)
    return vertices, order[:-1], order[1:]


def grid(_, side=70):
    cells = np.arange(side * side).reshape(side, side)
    return side * side, np.r_[cells[:-1].flat, cells[:, :-1].flat], np.r_[cells[1:].flat, cells[:, 1:].flat]


def funnel(_, width=66_000):
    """One vertex fans out to many, which all lead to one, and that to a tail."""
    many, tail = np.arange(1, width + 1), np.arange(width + 1, width + 6)
    return width + 6, np.r_[many * 0, many, tail[:-1]], np.r_[many, many * 0 + tail[0], tail[1:]]


def dumbbell(draw):
    """Two dense parts and a thin bridge, so a search changes direction four times."""
    _, sources, targets = random_graph(draw, 1_000, 40_000)
    bridge = np.arange(999, 1_020)
    small = draw.integers(1_020, 1_300, (2, 9_000))
    return 1_301, np.r_[sources, bridge, small[0]], np.r_[targets, bridge + 1, small[1]]


def ring_with_tails(draw):
    vertices, sources, targets = chain(draw)
    return vertices, np.r_[sources, sources[1_200]], np.r_[targets, sources[40]]


SHAPES = [skewed, acyclic, chain, grid, funnel, dumbbell, ring_with_tails]


def pairs(sources, targets):
    return list(zip(sources.tolist(), targets.tolist(), strict=True))


def check_levels(device, vertices, sources, targets):
    found, edges = dependency_levels(build_graph(device, sources, targets, vertices)), pairs(sources, targets)
    assert found.levels.tolist() == reference.levels(vertices, edges)
    cycle = found.cycle.tolist()
    assert reference.is_cycle(cycle, edges) and cycle[0] == min(cycle) if -1 in found.levels else not cycle
    return cycle


@pytest.mark.parametrize(
    ("shape", "undirected"),
    [*((shape, False) for shape in SHAPES), (skewed, True), (grid, True), (dumbbell, True)],
)
def test_depths_agree_with_the_reference(workflow_device, shape, undirected):
    draw = np.random.default_rng(1)
    vertices, sources, targets = shape(draw)
    graph = build_graph(workflow_device, sources, targets, vertices, undirected=undirected)
    edges = pairs(sources, targets) + (pairs(targets, sources) if undirected else [])
    assert (graph.vertex_count, graph.edge_count, graph.undirected) == (vertices, len(edges), undirected)
    for starts in ([int(sources[0])], draw.integers(0, vertices, 1_500).tolist()):
        depths = bfs(graph, starts)
        assert depths.dtype == np.int32
        assert depths.tolist() == reference.depths(vertices, edges, starts)


@pytest.mark.parametrize("shape", SHAPES)
def test_levels_agree_with_graphlib_and_every_back_end_names_the_same_cycle(workflow_device, cpu, shape):
    vertices, sources, targets = shape(np.random.default_rng(2))
    cycle = check_levels(workflow_device, vertices, sources, targets)
    reordered = build_graph(cpu, sources[::-1], targets[::-1], vertices)
    assert cycle == dependency_levels(reordered).cycle.tolist()


def test_small_graphs_with_loops_parallel_edges_and_isolated_vertices(workflow_device):
    draw = np.random.default_rng(3)
    for count in [1, 2, 3, 5, 8, 31, 32, 33, 64, 65, 255, 256, 257, 1_025]:
        for density in (0, 0.7, 3):
            vertices, sources, targets = random_graph(draw, count, int(count * density))
            starts = draw.integers(0, vertices, 3).tolist()
            expected = reference.depths(vertices, pairs(sources, targets), starts)
            assert bfs(build_graph(workflow_device, sources, targets, vertices), starts).tolist() == expected
            check_levels(workflow_device, vertices, sources, targets)


@pytest.mark.parametrize(("vertices", "edges", "searches"), [(50, 90, 140), (4_000, 30_000, 5)])
def test_each_start_gets_its_own_row(workflow_device, vertices, edges, searches):
    draw = np.random.default_rng(4)
    _, sources, targets = random_graph(draw, vertices, edges)
    starts = draw.integers(0, vertices, searches).tolist()
    graph = build_graph(workflow_device, sources, targets, vertices)
    expected = [reference.depths(vertices, pairs(sources, targets), [start]) for start in starts]
    assert bfs_each(graph, starts).tolist() == expected
    assert workflow_device.to_host(bfs_each(graph, starts, keep_on_device=True)).tolist() == expected


def test_the_graphalytics_searches(workflow_device, public_data):
    folder = public_data / "graphalytics"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["algorithm"] == "BFS"]
    assert len(cases) == 4
    for case in cases:
        rows = [line.split() for line in (folder / case["input"]).read_text().splitlines() if line.strip()]
        last = 2 if case["input"].endswith(".e") else None
        edges = np.array([(int(row[0]), int(other)) for row in rows for other in row[1:last]])
        expected = dict(np.loadtxt(folder / case["expected"], np.int64).tolist())
        graph = build_graph(workflow_device, *edges.T, max(expected) + 1, undirected=not case["directed"])
        depths = bfs(graph, [case["source"]])
        assert {v: depths[v] if depths[v] >= 0 else 2**63 - 1 for v in expected} == expected


def test_a_cycle_is_named_in_the_direction_of_its_edges(workflow_device):
    found = dependency_levels(build_graph(workflow_device, [5, 4, 2, 3, 3, 5], [4, 2, 3, 4, 0, 1], 6))
    assert (found.levels.tolist(), found.cycle.tolist()) == ([-1, 1, -1, -1, -1, 0], [2, 3, 4])
    assert dependency_levels(build_graph(workflow_device, [0, 1], [1, 1], 2)).cycle.tolist() == [1]


def test_nothing_is_a_valid_input(workflow_device):
    empty, lonely = build_graph(workflow_device, [], [], 0), build_graph(workflow_device, [], [], 3)
    assert bfs(empty, []).tolist() == dependency_levels(empty).levels.tolist() == []
    assert bfs(lonely, []).tolist() == [-1, -1, -1]
    assert bfs_each(lonely, []).shape == (0, 3)
    assert dependency_levels(lonely).levels.tolist() == [0, 0, 0]


def test_a_long_chain_takes_few_launches_and_stops_between_them(workflow_device, monkeypatch):
    monkeypatch.setattr("tiermesh.kernels.graph.cpu._BUDGET", 2**14)
    vertices, timings = 9_000, {}
    graph = build_graph(workflow_device, np.arange(vertices - 1), np.arange(1, vertices), vertices)
    monkeypatch.setattr(workflow_device, "observer", lambda timing: timings.update({timing.name: timing}))
    with pytest.raises(IndexError):
        dependency_levels(graph, checkpoint=[None].pop)
    assert np.array_equal(bfs(graph, [0]), np.arange(vertices))
    assert np.array_equal(dependency_levels(graph).levels, np.arange(vertices))
    assert timings["graph.depths"].launches == timings["graph.levels"].launches == 2


def test_threads_that_share_a_graph_each_search_to_the_end(device):
    vertices = 9_000
    graph = build_graph(device, np.arange(vertices - 1), np.arange(1, vertices), vertices)
    starts = [0, *[vertices - 2] * 20] * 4
    with ThreadPoolExecutor(4) as pool:
        for start, depths in zip(starts, pool.map(lambda start: bfs(graph, [start]), starts), strict=True):
            assert np.array_equal(depths, np.maximum(np.arange(vertices) - start, -1))


@pytest.mark.parametrize("name", ["vulkan", "gpu"])
def test_a_planner_with_a_choice_hands_a_long_chain_to_the_cpu(request, monkeypatch, name):
    device = request.getfixturevalue(name)
    monkeypatch.setattr(device, "is_software", False)
    monkeypatch.setattr("tiermesh.kernels.graph.vulkan._TURNS", 1)
    monkeypatch.setattr("tiermesh.kernels.runtime.planner._measure", lambda _, on, *a, **k: on is not device)
    for vertices, backend in ((100, device.backend), (50_000, "cpu")):
        edges = np.arange(vertices - 1), np.arange(1, vertices)
        (levels, _, _), plan = traverse(Planner(device), Traversal("dependency_levels", *edges, vertices))
        assert np.array_equal(levels, np.arange(vertices))
        assert (plan.backend, "too deep" in (plan.fallback_reason or "")) == (backend, backend == "cpu")


def test_a_graph_past_a_vulkan_binding_goes_to_the_cpu_if_it_may(vulkan, monkeypatch):
    monkeypatch.setattr("tiermesh.kernels.graph.vulkan._MOST_VALUES", 99)
    traversal = Traversal("bfs", [0] * 100, [1] * 100, 2, [0])
    (depths, _, _), plan = traverse(Planner(vulkan, preferred="vulkan"), traversal)
    assert (depths.tolist(), plan.fallback_reason) == ([0, 1], "the vulkan back end ran out of memory")
    with pytest.raises(MemoryError, match="100 values is past this Vulkan adapter's limit of 99"):
        traverse(Planner(vulkan, preferred="vulkan", fall_back=False), traversal)


def test_copies_builds_and_searches_in_many_batches_give_the_same(workflow_device, monkeypatch):
    module = f"tiermesh.kernels.graph.{workflow_device.backend}"
    monkeypatch.setattr("tiermesh.kernels.graph.work._COPY_BYTES", 1_000)
    monkeypatch.setattr(f"{module}._BUDGET" if workflow_device.backend == "cpu" else f"{module}._BATCH", 202)
    monkeypatch.setattr("tiermesh.kernels.graph.vulkan._MOST_SEARCHES", 2)
    vertices, sources, targets = random_graph(np.random.default_rng(8), 500, 1_001)
    found = bfs_each(build_graph(workflow_device, sources, targets, vertices), [0, 1, 2])
    assert found.tolist() == [reference.depths(vertices, pairs(sources, targets), [s]) for s in range(3)]


@pytest.mark.parametrize("shape", [dumbbell, ring_with_tails])
def test_cpu_kernels_go_on_from_wherever_their_budget_ends(cpu, monkeypatch, shape):
    monkeypatch.setattr("tiermesh.kernels.graph.cpu._BUDGET", 202)
    vertices, sources, targets = shape(np.random.default_rng(5))
    found = bfs_each(build_graph(cpu, sources, targets, vertices), [0, 1, 2])
    assert found.tolist() == [reference.depths(vertices, pairs(sources, targets), [s]) for s in range(3)]
    check_levels(cpu, vertices, sources, targets)


def test_a_large_graph_on_a_gpu_equals_the_cpu(gpu, cpu):
    vertices, sources, targets = skewed(np.random.default_rng(6), 500_000, 6_000_000)
    ours = build_graph(gpu, gpu.to_device(sources), gpu.to_device(targets), vertices)
    theirs = build_graph(cpu, sources, targets, vertices)
    assert np.array_equal(bfs_each(ours, gpu.to_device(sources[:25])), bfs_each(theirs, sources[:25]))
    assert np.array_equal(bfs(ours, sources[:1]), bfs(theirs, sources[:1]))
    forward = sources < targets
    ours, theirs = (build_graph(each, sources[forward], targets[forward], vertices) for each in (gpu, cpu))
    assert np.array_equal(dependency_levels(ours).levels, dependency_levels(theirs).levels)
    with pytest.raises(ValueError, match=r"starts\[1\] is -1"):
        bfs(ours, gpu.to_device(np.array([0, -1])))
    with pytest.raises(ValueError, match="starts is on a GPU"):
        bfs(theirs, gpu.to_device(sources[:1]))


def test_a_graph_takes_the_bytes_that_it_states(cpu):
    vertices, sources, targets = random_graph(np.random.default_rng(7), 100, 1_600)
    for undirected in (False, True):
        graph = build_graph(cpu, sources, targets, vertices, undirected=undirected)
        rows = (4 if undirected else 8) * (vertices + 1 + graph.edge_count)
        loops = 4 * undirected * int(np.equal(sources, targets).sum())
        assert graph.size_bytes == rows + loops < 9 * graph.edge_count
        heavy = build_graph(cpu, sources, targets, vertices, weights=sources, undirected=undirected)
        assert heavy.size_bytes == graph.size_bytes + 8 * graph.edge_count


@pytest.mark.parametrize(
    ("sources", "targets", "vertices", "message"),
    [
        ([0, 3], [1, 1], 3, r"sources\[1\] is 3, but vertices are numbered from 0 to 2"),
        ([0], [-1], 3, r"targets\[0\] is -1"),
        ([0], np.array([2**32]), 3, r"targets\[0\] is 4294967296"),
        ([2**70], [0], 3, r"sources\[0\] is 1180591620717411303424"),
        ([0], [0], 0, "there is no vertex"),
        ([0.0], [1], 3, "sources must hold integers, not float64"),
        ([True], [1], 3, "sources must hold integers, not bool"),
        ([None], [1], 3, "sources must hold integers only"),
        ([[0, 1]], [1], 3, "sources must have one dimension, not 2"),
        ([[0, 1], [1]], [1], 3, "sources must be a flat list"),
        ([0, 1], [1], 3, "2 sources but 1 targets"),
        ([], [], -1, "from 0 to 1,073,741,824 vertices"),
        ([], [], MAX_VERTICES + 1, "from 0 to 1,073,741,824 vertices"),
    ],
)
def test_bad_edges_are_refused_by_name(cpu, sources, targets, vertices, message):
    with pytest.raises(ValueError, match=message):
        build_graph(cpu, sources, targets, vertices)


def test_bad_traversals_and_too_many_edges_are_refused(cpu, monkeypatch):
    graph = build_graph(cpu, [0, 1], [1, 2], 3, undirected=True)
    for search in (bfs, bfs_each):
        with pytest.raises(ValueError, match=r"starts\[1\] is 3"):
            search(graph, [0, 3])
    with pytest.raises(ValueError, match="need a directed graph"):
        dependency_levels(graph)
    monkeypatch.setattr("tiermesh.kernels.graph.structure.MAX_EDGES", 3)
    with pytest.raises(ValueError, match="4 stored edges are more than the limit of 3"):
        build_graph(cpu, [0, 1], [1, 2], 3, undirected=True)
