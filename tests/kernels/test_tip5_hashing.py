import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from tests.reference import tip5 as reference
from tiermesh.kernels import tip5
from tiermesh.kernels.tip5 import P, batches
from tiermesh.kernels.tip5.cuda_layout import usable_forms
from tiermesh.kernels.tip5.engine import engine_for

VARIANTS = ["neptune", "nockchain"]
EDGE_WORDS = sorted(
    {
        (near + step) % 2**64
        for near in (0, 2**31, 2**32, 2**33, 2**48, 2**63, P - 2**32, P)
        for step in range(-2, 3)
    }
)
# The CPU keeps a word as two signed halves.
EDGE_LIMB = 2**31 - 20

both_variants = pytest.mark.parametrize("variant", VARIANTS)


def awkward_elements(seed, *shape):
    """Rows range from all random to all edge words, in plain and in Montgomery form."""
    rng = np.random.default_rng(seed)
    words = [word for word in EDGE_WORDS if word < P]
    edges = np.array(words + [word * reference.R_INVERSE % P for word in words], np.uint64)
    share = rng.choice([0, 0.5, 1], (shape[0],) + (1,) * (len(shape) - 1))
    return np.where(rng.random(shape) < share, rng.choice(edges, shape), rng.integers(0, P, shape, np.uint64))


def varlen_digests(variant, elements, lengths):
    return [reference.varlen(variant, part.tolist()) for part in np.split(elements, np.cumsum(lengths)[:-1])]


@pytest.fixture
def small_engine(device, monkeypatch):
    """The device's engine, with launches so small that a test's input needs many."""
    engine = engine_for(device)
    monkeypatch.setattr(engine, "batch_permutations", 64)
    monkeypatch.setattr(engine, "chain_permutations", 3)
    monkeypatch.setattr(batches, "engine_for", lambda _: engine)
    return engine


def test_importing_the_family_loads_no_compiler():
    code = (
        "import sys, tiermesh.kernels.tip5; print(sorted({'numba', 'llvmlite', 'cupy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@both_variants
def test_permutation_matches_the_reference(device, variant):
    states = awkward_elements(1, 601, 16)
    assert tip5.permute(device, variant, states).tolist() == [
        reference.permute(variant, s) for s in states.tolist()
    ]


def extremes_of_the_linear_layer():
    root = pow(7, -1, P - 1)
    outputs = [0, 2**32 - 1, P - 1, P - 2]  # The least and the greatest halves. The look-up fixes 0 and 255.
    signed = [(low + (high << 32)) % P for low in (-EDGE_LIMB, EDGE_LIMB) for high in (-EDGE_LIMB, EDGE_LIMB)]
    rng = np.random.default_rng(2)
    choices = [[i] * 16 for i in range(4)] + rng.integers(0, 4, (100, 16)).tolist()
    words = [
        [outputs[c] if i < 4 else pow(outputs[c], root, P) for i, c in enumerate(row)] for row in choices
    ]
    words += [[looked_up] * 4 + [pow(word, root, P)] * 12 for looked_up in outputs for word in signed]
    return [[word * reference.R_INVERSE % P for word in row] for row in words]


@both_variants
def test_extreme_inputs_to_the_linear_layer_stay_exact(device, variant):
    states = extremes_of_the_linear_layer()
    assert tip5.permute(device, variant, states).tolist() == [reference.permute(variant, s) for s in states]


@pytest.mark.parametrize(
    ("features", "lanes"),
    [("", 4), ("avx2 fma", 4), ("avx2 fma avx512f avx512bw avx512dq avx512vl", 8)],
    ids=["no fused multiply-add", "AVX2", "AVX-512 without VBMI"],
)
def test_an_older_processor_permutes_alike(tmp_path, features, lanes):
    """Where this processor lacks a feature, the same number of lanes runs on the instructions that it has."""
    states = np.vstack([awkward_elements(6, 601, 16), np.array(extremes_of_the_linear_layer(), np.uint64)])
    path = tmp_path / "states.npy"
    np.save(path, states)
    code = (
        "import sys, numpy as np; from tiermesh.kernels import runtime, tip5;"
        f"from tiermesh.kernels.tip5 import cpu_vectors as v; v.LANES = {lanes};"
        "v._ROW, v._ORDER = (v.ir.VectorType(row.element, v.LANES) for row in (v._ROW, v._ORDER));"
        "cpu, x = runtime.open_device('cpu'), np.load(sys.argv[1]);"
        "pairs = tip5.hash_pairs(cpu, 'neptune', x[:, :5], x[:, 5:10]);"
        "np.save(sys.argv[1], np.hstack([tip5.permute(cpu, 'neptune', x), pairs]));"
        f"assert sys.modules['tiermesh.kernels.tip5.cpu_kernels'].LANES == {lanes}"
    )
    flags = ",".join(f"+{feature}" for feature in filter(get_host_cpu_features().get, features.split()))
    older = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": flags}
    older["NUMBA_CACHE_DIR"] = str(tmp_path)  # The cache's key does not hold the lanes.
    subprocess.run([sys.executable, "-c", code, path], env=older, check=True)
    assert np.load(path).tolist() == [
        reference.permute("neptune", s) + reference.pair("neptune", s[:5], s[5:10]) for s in states.tolist()
    ]


@pytest.mark.parametrize("count", [*range(1, 18), 40_001])
def test_a_batch_may_end_at_any_lane(cpu, count):
    rows = awkward_elements(12, 17, 10)
    digests = np.array([reference.pair("neptune", row[:5], row[5:]) for row in rows.tolist()], np.uint64)
    chosen = np.arange(count) % len(rows)
    found = tip5.hash_pairs(cpu, "neptune", rows[chosen, :5], rows[chosen, 5:])
    np.testing.assert_array_equal(found, digests[chosen])


@both_variants
@pytest.mark.parametrize("form", usable_forms((9, 0)))
def test_every_cuda_form_equals_the_cpu(gpu, cpu, variant, form, monkeypatch):
    from tiermesh.kernels.tip5.cuda import CudaEngine

    if form not in usable_forms(gpu.info.compute_capability):
        pytest.skip(f"this card cannot run {form}")
    states = awkward_elements(3, 100_003, 16)
    expected = tip5.permute(cpu, variant, states)
    monkeypatch.setattr(batches, "engine_for", lambda _: CudaEngine(gpu, [form]))
    np.testing.assert_array_equal(tip5.permute(gpu, variant, states), expected)


@both_variants
def test_pairs_match_the_reference(device, variant):
    rows = awkward_elements(4, 37, 10)
    expected = [reference.pair(variant, row[:5], row[5:]) for row in rows.tolist()]
    assert tip5.hash_pairs(device, variant, rows[:, :5], rows[:, 5:]).tolist() == expected


@both_variants
def test_ragged_inputs_match_the_reference(device, variant):
    lengths = [0, 0, *range(32), 200, 0, 10, 0]
    elements = awkward_elements(5, sum(lengths))
    assert tip5.hash_varlen(device, variant, elements, lengths).tolist() == varlen_digests(
        variant, elements, lengths
    )


def test_empty_batches_give_empty_results(device):
    assert tip5.permute(device, "neptune", []).shape == (0, 16)
    assert tip5.hash_pairs(device, "neptune", [], []).shape == (0, 5)
    assert tip5.hash_varlen(device, "neptune", [], []).shape == (0, 5)
    assert tip5.hash_varlen(device, "neptune", [], [0]).tolist() == [reference.varlen("neptune", [])]


def test_work_spread_over_cores_keeps_its_order(device):
    rows = awkward_elements(6, 7, 16)
    states = np.tile(rows, (1001, 1))
    expected = [reference.permute("neptune", row) for row in rows.tolist()]
    assert tip5.permute(device, "neptune", states).tolist() == expected * 1001
    expected = [reference.varlen("neptune", row) for row in rows.tolist()]
    assert tip5.hash_varlen(device, "neptune", states.ravel(), [16] * 7007).tolist() == expected * 1001


def test_inputs_longer_than_a_launch_are_taken_in_parts(device, small_engine):
    lengths = [29, 30, 31, 0, 700, 60, 5, *[9] * 70, 90]
    elements = awkward_elements(7, sum(lengths))
    digests = tip5.hash_varlen(device, "neptune", elements, lengths)
    assert digests.tolist() == varlen_digests("neptune", elements, lengths)


def test_running_out_of_memory_shrinks_the_batch_and_loses_no_row(device, small_engine, monkeypatch):
    permute, sizes = small_engine.permute, []

    def scarce(timer, variant, rows, width):
        if sizes and len(rows) > 20:
            raise MemoryError
        sizes.append(len(rows))
        return permute(timer, variant, rows, width)

    monkeypatch.setattr(small_engine, "permute", scarce)
    states = awkward_elements(8, 100, 16)
    assert tip5.permute(device, "neptune", states).tolist() == [
        reference.permute("neptune", s) for s in states.tolist()
    ]
    assert sizes == [64, 16, 16, 4]


def test_a_checkpoint_stops_hashing_between_launches(device, small_engine):
    allowed = iter(range(4))
    with pytest.raises(LookupError):
        tip5.permute(
            device, "neptune", awkward_elements(9, 640, 16), checkpoint=lambda: [0, 1, 2][next(allowed)]
        )


def test_any_layout_and_integer_type_is_accepted_and_left_unchanged(device):
    states = np.arange(64).reshape(4, 16)
    expected = [reference.permute("neptune", row) for row in states.tolist()]
    words = states.astype(np.uint64)
    frozen = np.frombuffer(words.tobytes(), np.uint64).reshape(4, 16)
    for form in (states, states.tolist(), states.astype(">u2"), words, np.asfortranarray(words), frozen):
        assert tip5.permute(device, "neptune", form).tolist() == expected
        assert np.array_equal(form, np.arange(64).reshape(4, 16))


def test_cupy_arrays_stay_on_the_gpu(gpu, cpu):
    import cupy

    rows = awkward_elements(10, 64, 16)
    calls = [
        lambda device, x: tip5.permute(device, "neptune", x),
        lambda device, x: tip5.hash_pairs(device, "neptune", x[:, :5], x[:, 5:10]),
        lambda device, x: tip5.hash_varlen(device, "neptune", x.ravel(), [1000, 0, 24]),
        lambda device, x: tip5.merkle_tree(device, "neptune", x[:, :5]).levels[-2],
        lambda device, x: tip5.merkle_roots_from_paths(
            device, "neptune", x[:, :5], np.arange(64) % 4, x[:, 5:15].reshape(64, 2, 5)
        ),
        lambda device, x: tip5.puzzle_digests(device, tip5.NockchainPuzzle((1, 2, 3, 4, 5)), x[:, :5]),
    ]
    for call in calls:
        result = call(gpu, cupy.asarray(rows))
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_array_equal(result.get(), call(cpu, rows))
    rows[5, 6] = P
    with pytest.raises(ValueError, match=r"states\[5, 6\]"):
        tip5.permute(gpu, "neptune", cupy.asarray(rows))
    with pytest.raises(ValueError, match="on a GPU"):
        tip5.permute(cpu, "neptune", cupy.asarray(rows))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (
            tip5.permute,
            [np.array([[0] * 16, [0] * 15 + [P]], np.uint64)],
            r"states\[1, 15\] must be from 0 to p",
        ),
        (tip5.permute, [[[0] * 15 + [2**64]]], r"states\[0, 15\] .* not 18446744073709551616"),
        (tip5.permute, [np.array([[0, -1] + [0] * 14])], r"states\[0, 1\] .* not -1"),
        (tip5.permute, [[[0.5] * 16]], r"states\[0, 0\] must be an integer"),
        (tip5.permute, [np.zeros((1, 16))], "must hold integers, not float64"),
        (tip5.permute, [[0] * 16], r"states must have the shape \[n, 16\], not \[16\]"),
        (tip5.hash_pairs, [[[0] * 5] * 2, [[0] * 5]], r"right must have the shape \[2, 5\], not \[1, 5\]"),
        (tip5.hash_varlen, [[1, 2, P], [3]], r"elements\[2\]"),
        (tip5.hash_varlen, [[1, 2], [1, 2]], "lengths add up to 3, but elements has 2"),
        (tip5.hash_varlen, [[1, 2], [3, -1]], r"lengths\[1\]"),
        (tip5.hash_varlen, [[1, 2], [2**63, 2**63, 2]], "lengths add up to 18446744073709551618"),
        (tip5.merkle_tree, [[[0] * 5] * 3], "power of two, not 3"),
        (tip5.merkle_tree, [[]], "power of two, not 0"),
        (
            tip5.merkle_root_from_path,
            [(0,) * 5, 2, [(0,) * 5]],
            "index must be a whole number from 0 to 1, not 2",
        ),
        (
            tip5.merkle_roots_from_paths,
            [[[0] * 5], [2], [[[0] * 5]]],
            r"indices\[0\] must be a whole number from 0 to 1",
        ),
    ],
)
def test_bad_input_is_named(device, function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(device, "neptune", *arguments)


def test_an_unknown_variant_is_named(device):
    with pytest.raises(ValueError, match="no variant 'tip4'"):
        tip5.permute(device, "tip4", [[0] * 16])


@both_variants
@pytest.mark.parametrize("count", [1, 2, 16])
def test_every_path_leads_to_the_reference_root(device, variant, count):
    leaves = awkward_elements(11, count, 5)
    tree = tip5.merkle_tree(device, variant, leaves)
    assert list(tree.root) == reference.merkle_root(variant, leaves.tolist())
    for index, leaf in enumerate(leaves):
        assert tip5.merkle_root_from_path(device, variant, leaf, index, tree.path(index)) == tree.root
    with pytest.raises(ValueError, match="index must be a whole number from 0"):
        tree.path(count)


def test_a_path_holds_siblings_from_the_leaf_up_and_fits_one_index(device):
    leaves = np.arange(40, dtype=np.uint64).reshape(8, 5)
    rows = leaves.tolist()
    tree = tip5.merkle_tree(device, "neptune", leaves)
    leaves[:] = 0
    path = tree.path(5)
    assert list(map(list, path)) == [
        reference.merkle_root("neptune", part) for part in (rows[4:5], rows[6:], rows[:4])
    ]
    roots = tip5.merkle_roots_from_paths(device, "neptune", [rows[5]] * 8, range(8), [path] * 8)
    assert [tuple(root) == tree.root for root in roots.tolist()] == [index == 5 for index in range(8)]


def test_digests_convert_to_numbers_and_hex_and_back():
    digest = (1, 0, P - 1, 2**32, 3)
    value = 1 + (P - 1) * P**2 + 2**32 * P**3 + 3 * P**4
    text = "0100000000000000000000000000000000000000ffffffff00000000010000000300000000000000"
    assert tip5.digest_value(digest) == tip5.digest_value(np.array(digest, np.uint64)) == value
    assert tip5.digest_from_value(value) == tip5.digest_from_hex(text.upper()) == digest
    assert tip5.digest_hex(digest) == text


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (tip5.digest_value, (0, 0, P, 0, 0), r"digest\[2\]"),
        (tip5.digest_hex, (0, 0), "5 field elements, not 2"),
        (tip5.digest_from_value, P**5, "value must be a whole number from 0"),
        (tip5.digest_from_hex, "00" * 39, "80 hex digits"),
        (tip5.digest_from_hex, "00" * 32 + "ff" * 8, r"digest\[4\]"),
    ],
    ids=["element", "length", "value", "short hex", "hex element"],
)
def test_a_malformed_digest_is_named(function, argument, message):
    with pytest.raises(ValueError, match=message):
        function(argument)
