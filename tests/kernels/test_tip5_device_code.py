"""The CUDA sources without a GPU: compiled by NVRTC, and run whole on an emulated warp."""

import ctypes
import itertools
import random
import site
from pathlib import Path

import numpy as np
import pytest

from tests.kernels.test_tip5_hashing import EDGE_WORDS, VARIANTS, awkward_elements
from tests.kernels.test_tip5_search import PUZZLES, reference_winner
from tests.support import host_compiler
from tiermesh.kernels import tip5
from tiermesh.kernels.tip5 import P, cuda_layout
from tiermesh.kernels.tip5.search import plan_for

# Cards by their compute capability, with the shared memory that a block may have.
SHARED_BYTES = {75: 64 * 1024, 80: 163 * 1024, 90: 227 * 1024, 120: 99 * 1024}

# One block of one warp. Each lane is a coroutine that runs until it needs the other lanes' registers.
WARP = r"""
#undef _FORTIFY_SOURCE
#include <csetjmp>
#include <cstring>
#include <functional>
#include <ucontext.h>
#include "runtime/portable.cuh"

#define __global__
#define __shared__ static
#define __launch_bounds__(...)
static struct { u32 x; } threadIdx, blockIdx{0}, blockDim{32}, gridDim{1};

static jmp_buf lanes[32], caller;
static std::function<void()> kernel;

static void __syncwarp() {
    if (!_setjmp(lanes[threadIdx.x])) _longjmp(lanes[threadIdx.x = (threadIdx.x + 1) % 32], 1);
}
static void __syncthreads() { __syncwarp(); }

static void lane_main() {
    if (!_setjmp(lanes[threadIdx.x])) return;
    kernel();
    __syncwarp();
    _longjmp(caller, 1);
}

static void launch(std::function<void()> body) {
    static char stacks[32][1 << 16];
    static ucontext_t back, contexts[32];
    kernel = body;
    for (threadIdx.x = 0; threadIdx.x < 32; ++threadIdx.x) {
        ucontext_t& context = contexts[threadIdx.x];
        getcontext(&context);
        context.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
        context.uc_link = &back;
        makecontext(&context, lane_main, 0);
        swapcontext(&back, &context);
    }
    if (!_setjmp(caller)) _longjmp(lanes[threadIdx.x = 0], 1);
}

// Every lane's value. Two buffers, since the first lane offers its next before the last has read this one.
template <class T>
static const T* exchange(T value) {
    static T values[2][32];
    static bool turn[32];
    T* all = values[turn[threadIdx.x] ^= 1];
    all[threadIdx.x] = value;
    __syncwarp();
    return all;
}

template <class T>
static T __shfl_sync(u32, T value, int lane) { return exchange(value)[lane]; }
template <class T>
static T __shfl_xor_sync(u32, T value, int bits) { return exchange(value)[threadIdx.x ^ bits]; }
static bool __any_sync(u32, bool value) { return memchr(exchange(value), 1, 32); }
static u32 atomicAdd(u32* total, u32 amount) { return (*total += amount) - amount; }
static u32 __dp2a_lo(u32 a, u32 b, u32 c) { return c + (a & 0xFFFF) * u8(b) + (a >> 16) * u8(b >> 8); }
static u32 __byte_perm(u32 a, u32 b, u32 order) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i) result |= u32(u8((u64(b) << 32 | a) >> 8 * (order >> 4 * i & 7))) << 8 * i;
    return result;
}

// Processors are slow on subnormals. Scaling them all by 2^1074 changes no rounding.
static double __longlong_as_double(u64 bits) { return bits >> 53 ? __builtin_nan("") : double(bits); }
static double __hiloint2double(u32 high, u32 low) { return __longlong_as_double(u64(high) << 32 | low); }
static u64 __double_as_longlong(double x) { return x >= 0 && x < 0x1p53 ? u64(x) : 0; }

static void mma_fp64(double (&c)[4], const double (&a)[4][2], const double (&b)[4]) {
    struct Share { double a[4][2], b[4]; } own;
    memcpy(own.a, a, sizeof a);
    memcpy(own.b, b, sizeof b);
    const Share* all = exchange(own);
    for (int i = 0; i < 4; ++i)
        for (int t = 0; t < 4; ++t) {
            const Share& row = all[threadIdx.x / 4 * 4 + t];
            const Share& column = all[4 * (threadIdx.x % 4 * 2 + i % 2) + t];
            for (int k = 0; k < 4; ++k) c[i] += row.a[k][i / 2] * column.b[k];
        }
}

static void mma_int8(u32 (&c)[4], const u32 (&a)[2], u32 b) {
    struct Share { u32 a[2], b; };
    const Share* all = exchange(Share{{a[0], a[1]}, b});
    for (int i = 0; i < 4; ++i)
        for (int t = 0; t < 4; ++t) {
            u32 x = all[threadIdx.x / 4 * 4 + t].a[i / 2], y = all[4 * (threadIdx.x % 4 * 2 + i % 2) + t].b;
            c[i] += u8(x) * u8(y) + u8(x >> 8) * u8(y >> 8);
            c[i] += u8(x >> 16) * u8(y >> 16) + (x >> 24) * (y >> 24);
        }
}
"""

ENTRIES = r"""
#include "tip5/hash.cu"
#include "tip5/search.cu"

extern "C" {
u32 ticket() { return TICKET; }
void run_permute(Parameters* parameters, u64* in, u64 in_width, u64* out, u64 out_width, u64 rows) {
    launch([=] { permute(parameters, in, in_width, out, out_width, rows); });
}
void run_absorb(Parameters* parameters, u64* states, u64* elements, u64* starts, u64* lengths, u64 most,
                u64 rows) {
    launch([=] { absorb(parameters, states, elements, starts, lengths, most, rows); });
}
void run_search(Parameters* parameters, Step* plan, Range* range, u64* tapes, Tally* tally) {
    launch([=] { search(parameters, plan, *range, tapes, tally); });
}
void run_arithmetic(u64* a, u64* b, u64* out, u64 count) {
    for (u64 i = 0; i < count; ++i) {
        *out++ = reduce(multiply(a[i], b[i]));
        *out++ = reduce(seventh_power(a[i]));
        *out++ = to_montgomery(a[i]);
        *out++ = from_montgomery(a[i]);
    }
}
void run_reduce_by_adding(Product* x, u64* out, u64 count) {
    for (u64 i = 0; i < count; ++i) out[i] = reduce_by_adding(x[i]);
}
void run_fold(u64* a, u64* b, u64* out, u64 count) {
    for (u64 i = 0; i < count; ++i) out[i] = fold(a[i] + F_LESS_1, b[i]);
}
void run_fold_loosely(u64* a, u64* b, u64* out, u64 count) {
    for (u64 i = 0; i < count; ++i) out[i] = fold_loosely(a[i], b[i]);
}
}
"""


class Warp:
    def __init__(self, form, card, folder):
        defines = [form, *cuda_layout.search_shape(SHARED_BYTES[card]).defines]
        preamble = "".join(f"#define {define.replace('=', ' ')}\n" for define in defines)
        self._library = host_compiler.load(preamble + WARP + ENTRIES, folder)
        self.ticket = self._library.ticket()

    def run(self, name, *arguments):
        words = [ctypes.c_uint64(a if isinstance(a, int) else a.ctypes.data) for a in arguments]
        getattr(self._library, f"run_{name}")(*words)

    def scan(self, plan, first, count, threshold, most_winners):
        counters = cuda_layout.packed_range(
            plan, first, count, tip5.digest_from_value(threshold), most_winners
        )
        tapes = np.empty(plan.cells * self.ticket, np.uint64)
        results = np.zeros(cuda_layout.result_words(count), np.uint64)
        self.run("search", cuda_layout.packed_parameters(plan.variant), plan.steps, counters, tapes, results)
        assert cuda_layout.winners_found(results) <= most_winners + self.ticket
        return cuda_layout.earliest_winners(results, most_winners + 1)


@pytest.fixture(
    scope="module", params=[("MDS_FP64", 90), ("MDS_INT8", 120), ("MDS_SCALAR", 75)], ids=lambda p: p[0]
)
def warp(request, tmp_path_factory):
    return Warp(*request.param, tmp_path_factory.mktemp("warp"))


@pytest.fixture(scope="module")
def nvrtc():
    found = [
        path for root in site.getsitepackages() for path in Path(root).glob("nvidia/*/lib/libnvrtc*.so.*")
    ]
    libraries = {path.name.partition(".so")[0]: path for path in found}
    if "libnvrtc" not in libraries:
        pytest.skip("needs nvidia-cuda-nvrtc")
    ctypes.CDLL(str(libraries["libnvrtc-builtins"]))
    return ctypes.CDLL(str(libraries["libnvrtc"]))


@pytest.mark.parametrize("source", ["hash.cu", "search.cu"])
@pytest.mark.parametrize("architecture", SHARED_BYTES)
def test_every_usable_form_compiles(nvrtc, source, architecture):
    code = (host_compiler.SOURCES / "tip5" / source).read_bytes()
    for form in cuda_layout.usable_forms(divmod(architecture, 10)):
        options = ["--std=c++17", f"-I{host_compiler.SOURCES}", f"-arch=sm_{architecture}", f"-D{form}"]
        if source == "search.cu":
            options += [f"-D{d}" for d in cuda_layout.search_shape(SHARED_BYTES[architecture]).defines]
        words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        program, log = ctypes.c_void_p(), ctypes.create_string_buffer(2**20)
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, source.encode(), 0, None, None)
        status = nvrtc.nvrtcCompileProgram(program, len(words), words)
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        assert (status, log.value.decode()) == (0, ""), form


def test_products_are_right_for_any_words(warp):
    rng = random.Random(1)
    pairs = [(a, b) for a in EDGE_WORDS for b in EDGE_WORDS]
    pairs += [(rng.getrandbits(64), rng.getrandbits(64)) for _ in range(5000)]
    a, b = np.array(pairs, np.uint64).T.copy()
    out = np.empty((len(pairs), 4), np.uint64)
    warp.run("arithmetic", a, b, out, len(pairs))
    inverse = pow(2**32, -1, P)
    for (x, y), (product, power, into, back) in zip(pairs, out.tolist(), strict=True):
        assert (product % P, power % P) == (x * y * inverse % P, pow(x, 7, P))
        assert (into, back) == (x * 2**64 % P, x * inverse**2 % P)


def test_reducing_by_adding_is_right_at_every_carry_and_borrow(warp):
    edges = (0, 1, 2, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 3, 2**32 - 2, 2**32 - 1)
    products = [
        limbs for limbs in itertools.product(edges, repeat=4) if (limbs[0], limbs[3]) != (0, 2**32 - 1)
    ]
    limbs, out = np.array(products, np.uint32), np.empty(len(products), np.uint64)
    warp.run("reduce_by_adding", limbs, out, len(products))
    expected = [sum(limb << 32 * i for i, limb in enumerate(product)) % P for product in products]
    assert [(word << 32) % P for word in out.tolist()] == expected


def test_seventh_powers_are_right_for_words_above_p_with_sixteen_zero_bits(warp):
    steps = range(2**16, 2**32, 2**16)
    words = np.array([near + step for near in (P - 1, P) for step in steps], np.uint64)
    out = np.empty((len(words), 4), np.uint64)
    warp.run("arithmetic", words, words, out, len(words))
    assert [word % P for word in out[:, 1].tolist()] == [pow(word, 7, P) for word in words.tolist()]


def test_sums_that_land_near_p_are_fully_reduced(warp):
    highs = [
        (top << 32) + low for top in (0, 1, 2**21 - 1) for low in (2**32 - 2**22, 2**32 - 2, 2**32 - 1, 0)
    ]
    pairs = [
        ((near - (b << 32)) % P, b) for b in highs for near in (-(2**32), -1, 0, 1, 2**32 - 2, 2**32 - 1)
    ]
    pairs = [(a, b) for a, b in pairs if a < 2**62]
    a, b = np.array(pairs, np.uint64).T.copy()
    out = np.empty_like(a)
    warp.run("fold", a, b, out, len(pairs))
    assert out.tolist() == [(x + (y << 32)) % P for x, y in pairs]
    assert {0, P - 1} <= set(out.tolist())


def test_loosely_folded_sums_are_congruent_at_every_carry_and_borrow(warp):
    tops = (0, 1, 2, 2**21 - 1, 2**30 - 1)
    near = {
        (sign * (x + y) + step) % 2**32 for x in tops for y in tops for sign in (1, -1) for step in (-1, 0, 1)
    }
    sums = [(top << 32) + low for top in tops for low in sorted(near)]
    pairs = [(a, b) for a in sums for b in sums]
    a, b = np.array(pairs, np.uint64).T.copy()
    out = np.empty_like(a)
    warp.run("fold_loosely", a, b, out, len(pairs))
    assert [word % P for word in out.tolist()] == [(x + (y << 32)) % P for x, y in pairs]
    assert out.max() >= P


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_kernel_permutes_random_and_edge_states_as_the_cpu_does(warp, cpu, variant):
    states = awkward_elements(VARIANTS.index(variant), 50_001, 16)
    out = np.empty_like(states)
    warp.run("permute", cuda_layout.packed_parameters(variant), states, 16, out, 16, len(states))
    np.testing.assert_array_equal(out, tip5.permute(cpu, variant, states))


def test_the_kernel_fills_short_rows_with_ones(warp, cpu):
    rows, out = awkward_elements(2, 13, 10), np.zeros((14, 5), np.uint64)
    warp.run("permute", cuda_layout.packed_parameters("neptune"), rows, 10, out, 5, 13)
    np.testing.assert_array_equal(out[:13], tip5.hash_pairs(cpu, "neptune", rows[:, :5], rows[:, 5:]))
    assert not out[13].any()


def test_the_kernel_absorbs_ragged_inputs_and_resumes(warp, cpu):
    parameters = cuda_layout.packed_parameters("nockchain")
    lengths = np.random.default_rng(3).permutation(43).astype(np.uint64)
    starts, elements = np.cumsum(lengths) - lengths, awkward_elements(3, int(lengths.sum()))
    states = np.zeros((43, 16), np.uint64)
    warp.run("absorb", parameters, states, elements, starts, lengths, 3, 43)
    long = lengths >= 30
    rest = states[long]
    warp.run("absorb", parameters, rest, elements, starts[long] + 30, lengths[long] - 30, 3, len(rest))
    states[long] = rest
    np.testing.assert_array_equal(states[:, :5], tip5.hash_varlen(cpu, "nockchain", elements, lengths))


@pytest.mark.parametrize("puzzle", PUZZLES, ids=lambda puzzle: puzzle.kind)
def test_the_search_kernel_finds_exactly_the_first_winners(warp, cpu, puzzle):
    first, count = (2**32 - 20, P - 1, 0, 2**32, 7), 53
    digests = tip5.puzzle_digests(cpu, puzzle, [(first[0] + i, *first[1:]) for i in range(count)])
    everyone = list(enumerate(map(tuple, digests.tolist())))
    middle = sorted(map(tip5.digest_value, digests))[count // 2]
    plan = plan_for(cpu, puzzle)
    assert warp.scan(plan, first, count, P**5 - 1, 100) == everyone
    assert warp.scan(plan, first, count, P**5 - 1, 16) == everyone[:17]
    for threshold in (middle, middle - 1, 0):
        expected = [find for find in everyone if tip5.digest_value(find[1]) <= threshold]
        assert warp.scan(plan, first, count, threshold, 100) == expected


@pytest.mark.parametrize("length", [1, 5, 9, 10, 11, 12, 13, 14])
def test_the_search_kernel_is_right_wherever_the_varying_elements_end(warp, cpu, length):
    puzzle = tip5.NockchainPuzzle((1, 2, 3, 4, 5), length=length)
    expected = [(i, reference_winner(puzzle, 7 + i).digest) for i in range(9)]
    assert warp.scan(plan_for(cpu, puzzle), (7, 0, 0, 0, 0), 9, P**5 - 1, 100) == expected
