import dataclasses
import functools

import numpy as np
import pytest

from tests.kernels.test_tip5_hashing import awkward_elements
from tests.reference import tip5 as reference
from tiermesh.kernels import tip5
from tiermesh.kernels.tip5 import (
    LustrationStatus,
    NeptunePuzzle,
    NockchainPuzzle,
    P,
    Searcher,
    Winner,
    search,
)
from tiermesh.kernels.tip5.cuda_layout import usable_forms

EVERYTHING = P**5 - 1


def neptune_puzzle(seed, height=29):
    rows = awkward_elements(seed, 2 * height + 7, 5)
    nonce, *paths = np.split(rows, np.cumsum([1, height, height, 3, 2]))
    return NeptunePuzzle(nonce[0], *paths, height=height)


PUZZLES = [NockchainPuzzle(awkward_elements(1, 5)), neptune_puzzle(2)]
both_puzzles = pytest.mark.parametrize("puzzle", PUZZLES, ids=lambda puzzle: puzzle.kind)
searcher_for = functools.cache(Searcher)


@pytest.fixture
def searcher(device):
    return searcher_for(device)


@functools.cache
def reference_winner(puzzle, counter):
    digits = reference.digits(counter)
    if isinstance(puzzle, NockchainPuzzle):
        return Winner(counter, tuple(reference.nockchain_digest(puzzle.commitment, digits, puzzle.length)))
    paths = (puzzle.pow, puzzle.header, puzzle.kernel)
    return Winner(
        counter, tuple(reference.neptune_digest(puzzle.nonce, puzzle.path_a, puzzle.path_b, digits, *paths))
    )


def plain_winners(device, puzzle, start, count, threshold):
    counters = range(start, start + count)
    digests = tip5.puzzle_digests(device, puzzle, np.array(list(map(reference.digits, counters)), np.uint64))
    everyone = map(Winner, counters, map(tuple, digests.tolist()))
    return tuple(winner for winner in everyone if reference.value(winner.digest) <= threshold)


@both_puzzles
def test_plain_digests_match_the_reference(device, puzzle):
    counters = awkward_elements(3, 5, 5)
    expected = [list(reference_winner(puzzle, reference.value(row)).digest) for row in counters.tolist()]
    assert tip5.puzzle_digests(device, puzzle, counters).tolist() == expected
    assert tip5.puzzle_digests(device, puzzle, []).shape == (0, 5)


@both_puzzles
@pytest.mark.parametrize(
    "start",
    [20, 2**32 - 2, P - 2, 2**64 - 2, P**4 - 1, P**5 - 4],
    ids=["20", "2**32", "p", "2**64", "p**4", "the end"],
)
def test_a_range_is_searched_exactly_and_carries(searcher, puzzle, start):
    result = searcher.search(puzzle, start, 4, EVERYTHING)
    assert result.searched == 4
    assert result.winners == tuple(reference_winner(puzzle, start + i) for i in range(4))
    assert result.device_seconds > 0


@both_puzzles
def test_a_range_without_a_winner_is_all_searched(searcher, puzzle):
    assert dataclasses.astuple(searcher.search(puzzle, 5, 1001, 0))[:2] == (1001, ())
    assert searcher.search(puzzle, 5, 0, EVERYTHING) == tip5.SearchResult(0, (), 0.0)


@both_puzzles
def test_a_digest_wins_at_its_own_value_and_not_one_below(searcher, puzzle):
    winner = reference_winner(puzzle, 20)
    value = reference.value(winner.digest)
    for threshold in (value, *(value + P**i - 1 for i in range(1, 5))):
        assert searcher.search(puzzle, 20, 1, threshold).winners == (winner,)
    for threshold in (value - 1, *(value - P**i + 1 for i in range(1, 5))):
        assert searcher.search(puzzle, 20, 1, threshold).winners == ()


@both_puzzles
@pytest.mark.parametrize(
    ("threshold", "max_winners"), [(EVERYTHING, 250), (P**5 // 30, 7)], ids=["all", "some"]
)
def test_resuming_after_too_many_winners_loses_none(searcher, cpu, puzzle, threshold, max_winners):
    start, stop = P - 1500, P + 1501
    expected, found = plain_winners(cpu, puzzle, start, stop - start, threshold), []
    while start < stop:
        result = searcher.search(puzzle, start, stop - start, threshold, max_winners=max_winners)
        assert result.winners == tuple(w for w in expected if start <= w.counter < start + result.searched)
        start += result.searched
        assert len(result.winners) == max_winners or start == stop
        found += result.winners
    assert tuple(found) == expected


@both_puzzles
def test_exactly_max_winners_is_a_whole_search(searcher, puzzle):
    result = searcher.search(puzzle, 20, 4, EVERYTHING, max_winners=4)
    assert (result.searched, len(result.winners)) == (4, 4)


@both_puzzles
def test_a_huge_range_in_which_all_win_ends_at_the_cap(searcher, puzzle):
    result = searcher.search(puzzle, 20, P**4, EVERYTHING, max_winners=3)
    assert result.searched == 3
    assert result.winners == tuple(reference_winner(puzzle, 20 + i) for i in range(3))


def test_a_checkpoint_stops_a_long_search(searcher):
    allowed = iter(range(3))
    with pytest.raises(LookupError):
        searcher.search(PUZZLES[1], 0, P**4, 0, checkpoint=lambda: [0, 1][next(allowed)])
    assert searcher.search(PUZZLES[1], 20, 1, EVERYTHING).winners == (reference_winner(PUZZLES[1], 20),)


def test_each_search_answers_its_own_puzzle(searcher):
    shapes = [NockchainPuzzle((1, 2, 3, 4, 5), length=n) for n in (1, 9, 10, 11, 32, 64)]
    for puzzle in [*PUZZLES, *shapes, neptune_puzzle(4), neptune_puzzle(5, height=1), *PUZZLES]:
        assert searcher.search(puzzle, 20, 1, EVERYTHING).winners == (reference_winner(puzzle, 20),)


def test_several_waves_give_the_plain_winners(device, searcher):
    puzzle, count = PUZZLES[1], 2 * searcher.granularity + 3
    assert searcher.search(puzzle, 9, count, P**5 // 3, max_winners=count).winners == plain_winners(
        device, puzzle, 9, count, P**5 // 3
    )


@both_puzzles
@pytest.mark.parametrize("form", usable_forms((9, 0)))
def test_every_cuda_form_searches_as_the_cpu_does(gpu, cpu, puzzle, form, monkeypatch):
    from tiermesh.kernels.tip5.cuda import CudaEngine

    if form not in usable_forms(gpu.info.compute_capability):
        pytest.skip(f"this card cannot run {form}")
    arguments = (puzzle, 2**32 - 50_000, 100_003, P**5 // 2)
    expected = searcher_for(cpu).search(*arguments, max_winners=100_000)
    monkeypatch.setattr(search, "engine_for", lambda _: CudaEngine(gpu, [form]))
    assert Searcher(gpu).search(*arguments, max_winners=100_000).winners == expected.winners


def test_one_block_of_each_cuda_form_searches_as_the_reference_does(gpu):
    """Small enough for racecheck, which takes minutes over a whole grid."""
    header = (1, 2, 3, 4, 5)
    plan = search.plan_for(gpu, NockchainPuzzle(header, length=11))
    expected = [(n, tuple(reference.nockchain_digest(header, (7 + n, 0, 0, 0, 0), 11))) for n in range(19)]
    for scanner in search.engine_for(gpu).scanners():
        scanner._blocks = 1
        with gpu.timed() as timer:
            assert scanner.scan(timer, plan, (7, 0, 0, 0, 0), 19, (P - 1,) * 5, 100) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": -1}, "start must be a whole number from 0"),
        ({"start": P**5}, "start must be a whole number from 0"),
        ({"start": P**5 - 3}, "count must be a whole number from 0 to 3, not 4"),
        ({"count": 4.0}, "count must be a whole number"),
        ({"threshold": P**5}, "threshold must be a whole number from 0"),
        ({"max_winners": 0}, "max_winners must be a whole number from 1"),
        ({"puzzle": (1, 2, 3, 4, 5)}, "NockchainPuzzle or a NeptunePuzzle, not tuple"),
    ],
)
def test_a_bad_search_is_named(cpu, changes, message):
    with pytest.raises(ValueError, match=message):
        Searcher(cpu).search(**{"puzzle": PUZZLES[0], "start": 0, "count": 4, "threshold": 0} | changes)


@pytest.mark.parametrize(
    ("puzzle", "changes", "message"),
    [
        (PUZZLES[0], {"commitment": (0, P, 0, 0, 0)}, r"commitment\[1\]"),
        (PUZZLES[0], {"commitment": "12345"}, "commitment must be 5 field elements, not str"),
        (PUZZLES[0], {"length": 65}, "length must be a whole number from 1 to 64"),
        (PUZZLES[1], {"path_b": PUZZLES[1].path_b[1:]}, "path_b must be 29 digests, not 28"),
        (PUZZLES[1], {"header": [(0,) * 5, (0, 0, 0, -1, 0)]}, r"header\[1\]\[3\]"),
        (PUZZLES[1], {"kernel": (1, 2, 3, 4, 5)}, r"kernel\[0\] must be 5 field elements, not int"),
        (PUZZLES[1], {"pow": None}, "pow must be 3 digests, not NoneType"),
    ],
)
def test_a_malformed_puzzle_is_named(puzzle, changes, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(puzzle, **changes)


def test_puzzles_with_the_same_content_are_one_key():
    assert (
        len({neptune_puzzle(2), PUZZLES[1], NockchainPuzzle([1] * 5), NockchainPuzzle(np.ones(5, int))}) == 2
    )


def test_path_a_holds_the_version_and_the_lustration_status():
    zero, ones = (0,) * 5, 2**32 - 1
    assert tip5.neptune_path_a(7) == (*[zero] * 26, (0, 0, 0, 0, 7), zero, zero)
    status = LustrationStatus(counter=3 + (4 << 32) + (5 << 64) + (6 << 96), max_leaf_index=1 + (2 << 32))
    assert tip5.neptune_path_a(7, status) == (*[zero] * 26, (0, 0, 0, 0, 7), (1, 2, 3, 4, 5), (6, 0, 0, 0, 0))
    assert tip5.neptune_path_a(0, LustrationStatus(-2, 0))[27:] == (
        (0, 0, ones - 1, ones, ones),
        (ones, 0, 0, 0, 0),
    )
    with pytest.raises(ValueError, match="counter must be a whole number from"):
        tip5.neptune_path_a(0, LustrationStatus(2**127, 0))
