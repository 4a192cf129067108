import ctypes
import dataclasses
import importlib.metadata
import math
import random
import re
import runpy
from pathlib import Path

import pytest
from blake3 import blake3

from tests.reference import proof as reference
from tests.support import host_compiler
from tiermesh.kernels.proof import Keys, Sample, Shape, prepare
from tiermesh.kernels.proof.format import root_from_path
from tiermesh.kernels.proof.hopper_plan import OPTIONS, rows_a_launch

ID, SEED, B_KEY, HOLD_SEED = bytes(range(16)), bytes(range(32)), b"b" * 32, b"h" * 32
SIZES = [(256, 256, 256, 0), (256, 256, 256, 1), (768, 1280, 1280, 3), (2304, 2304, 4352, 2)]


@pytest.fixture
def hopper(gpu):
    from tiermesh.kernels.proof import hopper

    if gpu.info.compute_capability != (9, 0):
        pytest.skip("needs a Hopper GPU")
    return hopper


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_roots_leaves_and_paths_equal_the_reference(device, sizes):
    check_against_the_reference(prepare(device, Shape(*sizes)))


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_cublas_panels_equal_the_reference_on_any_gpu(gpu, sizes):
    from tiermesh.kernels.proof.panels import PanelProver

    check_against_the_reference(PanelProver(gpu, Shape(*sizes)))


@pytest.mark.parametrize(("clusters", "rows"), [(1, 512), (4, 2304), (7, 2816)])
def test_hoppers_kernel_equals_the_reference_however_it_is_launched(gpu, hopper, monkeypatch, clusters, rows):
    monkeypatch.setattr(gpu, "info", dataclasses.replace(gpu.info, processor_count=2 * clusters))
    monkeypatch.setattr(hopper, "rows_a_launch", lambda *_: rows)
    prover = prepare(gpu, Shape(2816, 768, 768, 1))
    assert isinstance(prover, hopper.HopperProver)
    check_against_the_reference(prover)


def test_hopper_proves_in_panels_if_its_kernel_does_not_build(gpu, hopper, monkeypatch, caplog):
    monkeypatch.setattr(hopper, "OPTIONS", (*OPTIONS, "--no-such-option"))
    monkeypatch.setattr(hopper, "_kernels", hopper._kernels.__wrapped__)
    prover = prepare(gpu, Shape(256, 256, 256, 1))
    assert not isinstance(prover, hopper.HopperProver)
    assert "no-such-option" in caplog.text
    check_against_the_reference(prover)


def test_hoppers_kernel_agrees_with_cublas_over_many_launches_at_the_largest_k(gpu, hopper):
    from tiermesh.kernels.proof.panels import PanelProver

    shape, answers = Shape(20_224, 16_384, 65_536, 1), []
    for kind in (hopper.HopperProver, PanelProver):
        prover = kind(gpu, shape)
        root, held = prover.commit(Keys.derive(ID, SEED, B_KEY, shape)), prover.hold(HOLD_SEED)
        answers.append((root, held, prover.open([Sample(0), Sample(shape.leaf_count - 1)])))
        prover.close()
    assert answers[0] == answers[1]


@pytest.mark.parametrize("k", [256, 16_384, 28_672, 65_536])
@pytest.mark.parametrize("clusters", [8, 57, 66])
def test_a_launch_on_hopper_is_short_full_and_fits(clusters, k):
    shape = Shape(1 << 20, 32_768, k)
    rows = rows_a_launch(shape, clusters, 8 << 30)
    waves = math.ceil(rows * shape.n / 256**2 / clusters)
    # A multiprocessor does 8,192 int8 operations a cycle, here at 1 GHz.
    assert waves * 256**2 * 2 * k / (2 * 8192e9) < 0.025
    assert rows * shape.n / 256**2 > 0.97 * waves * clusters
    assert rows_a_launch(shape, clusters, 64 << 20) * (k + 32 * shape.n // 256) <= 32 << 20
    assert rows_a_launch(shape, clusters, 0) == rows_a_launch(Shape(256, 256, k), clusters, 8 << 30) == 256


@pytest.mark.parametrize("n", [256, 1024, 32_768])
def test_hoppers_scratch_stays_small_however_much_memory_is_free(n):
    shape = Shape(1 << 22, n, 65_536)
    assert rows_a_launch(shape, 66, 140 << 30) * (shape.k + 32 * n // 256) <= 512 << 20


def test_hoppers_kernel_compiles_with_nothing_spilled_or_serialized():
    if not any(importlib.metadata.distributions(name="nvidia-cuda-nvrtc")):
        pytest.skip("needs nvidia-cuda-nvrtc")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/compile_kernels.py"))
    nvrtc, sources = script["load_nvrtc"](), script["SOURCES"]
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    code = (sources / "proof/hopper.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, b"hopper.cu", 0, None, None)
    # The last is what CuPy adds.
    options = [
        each.encode()
        for each in ("--std=c++17", *OPTIONS, f"-I{sources}", "--ptxas-options=-v", "-arch=sm_90")
    ]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLog(program, log)
    report = log.value.decode()
    assert status == 0, report
    assert "'multiply_and_hash' for 'sm_90a'" in report
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    assert "wgmma" not in report


def check_against_the_reference(prover):
    shape = prover.shape
    expected = reference.Proof(ID, SEED, B_KEY, HOLD_SEED, *dataclasses.astuple(shape))
    keys = Keys.derive(ID, SEED, B_KEY, shape)
    assert [prover.commit(keys), *prover.hold(HOLD_SEED)] == expected.roots

    draw = random.Random(1)
    leaves = [0, shape.leaf_count - 1, *(draw.randrange(shape.leaf_count) for _ in range(20))]
    samples = [Sample(leaf, draw.randrange(shape.passes or 1)) for leaf in leaves]
    for sample, opening in zip(samples, prover.open(samples), strict=True):
        assert opening.entries == expected.leaves[sample.leaf].tobytes()
        assert opening.path == reference.path(expected.trees[0], sample.leaf)
        root = root_from_path(keys.tree, opening.entries, shape.leaf_count, sample.leaf, opening.path)
        assert root == expected.roots[0]
        held = reference.path(expected.trees[1 + sample.hold_pass], sample.leaf) if shape.passes else b""
        assert opening.hold_path == held
    prover.close()


def test_a_proof_that_cannot_fit_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        prepare(device, Shape(1 << 24, 32768, 256, 1))


def test_steps_out_of_order_are_refused(cpu):
    shape = Shape(256, 256, 256, 1)
    prover = prepare(cpu, shape)
    with pytest.raises(ValueError, match="after it commits"):
        prover.hold(HOLD_SEED)
    prover.commit(Keys.derive(ID, SEED, B_KEY, shape))
    with pytest.raises(ValueError, match="commits and holds"):
        prover.open([Sample(0)])
    prover.hold(HOLD_SEED)
    with pytest.raises(ValueError, match="outside"):
        prover.open([Sample(256)])


def test_the_gpus_blake3_equals_the_library_on_a_host_compiler(tmp_path):
    library = host_compiler.load(
        """
        #include <string.h>
        #include "proof/blake3.cuh"
        extern "C" void keyed(Hash* key, const u32 (*blocks)[16], int count) {
          for (int i = 0; i < count; i++) absorb(*key, blocks[i], i, count);
        }
        extern "C" void stream(const Hash* key, const u64* index, u32 (*out)[16]) {
          stream_block(*key, *index, *out);
        }
        """,
        tmp_path,
    )
    draw = random.Random(2)
    for count in (1, 8, 16):
        key, message = draw.randbytes(32), draw.randbytes(64 * count)
        state = ctypes.create_string_buffer(key, 32)
        library.keyed(state, message, count)
        assert state.raw == blake3(message, key=key).digest()
    for index in (0, 1, 2**32 - 1, 2**32, 2**34 + 5):
        out = ctypes.create_string_buffer(64)
        library.stream(SEED, index.to_bytes(8, "little"), out)
        assert out.raw == blake3(key=SEED).digest(64, seek=64 * index)
