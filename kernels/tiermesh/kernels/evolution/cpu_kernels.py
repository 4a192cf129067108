"""Numba kernels, over the rows `start` to `stop`. vary.cu draws the same numbers for the same choices.

`key` is the seed's low and high words, then the generation. Plain loops keep compilation short.
"""

import numpy as np

from tiermesh.kernels.runtime.jit import compiled

Array = np.ndarray
_GENES, _PARENTS, _CROSSOVER = np.uint64(0), np.uint64(1), np.uint64(2)
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)


@compiled
def draw(words: Array, key: Array, row: int, stream: np.uint64) -> None:
    """Fill `words`, whose length is a multiple of four, by Philox4x32-10."""
    low, high, generation = key[0], key[1], key[2]
    for block in range(len(words) // 4):
        a, b, c, d, first, second = np.uint64(block), np.uint64(row), generation, stream, low, high
        for _ in range(10):
            left, right = _MULTIPLIERS[0] * (a & _LOW), _MULTIPLIERS[1] * (c & _LOW)
            a, b, c, d = (right >> _HALF) ^ b ^ first, right, (left >> _HALF) ^ d ^ second, left
            first, second = first + _KEY_STEPS[0], second + _KEY_STEPS[1]
        words[4 * block], words[4 * block + 1] = a & _LOW, b & _LOW
        words[4 * block + 2], words[4 * block + 3] = c & _LOW, d & _LOW


@compiled
def scatter(
    start: int, stop: int, words: Array, key: Array, stream: np.uint64, bounds: Array, out: Array
) -> None:
    for row in range(start, stop):
        draw(words, key, row, stream)
        for gene in range(out.shape[1]):
            lower, upper = bounds[0, gene], bounds[1, gene]
            value = lower + (words[gene] + 0.5) * 2.0**-32 * (upper - lower)
            out[row, gene] = upper if value > upper else value


@compiled
def select(
    start: int,
    stop: int,
    words: Array,
    key: Array,
    scores: Array,
    tournament: int,
    crossing: int,
    parents: Array,
) -> None:
    for row in range(start, stop):
        draw(words, key, row, _PARENTS)
        for side in range(2):
            winner = words[1 + side] * len(scores) >> 32
            for entry in range(1, tournament):
                rival = words[1 + 2 * entry + side] * len(scores) >> 32
                winner = rival if scores[rival] < scores[winner] else winner
            parents[row, side] = winner
        if words[0] >> 2 >= crossing:
            parents[row, 1] = -1


@compiled
def breed(
    start: int,
    stop: int,
    words: Array,
    key: Array,
    bounds: Array,
    genes: Array,
    parents: Array,
    mutating: int,
    scale: float,
    out: Array,
) -> None:
    mutants = np.empty(out.shape[1], np.int64)
    for row in range(start, stop):
        draw(words, key, row, _GENES)
        first, second = parents[row, 0], parents[row, 1 if parents[row, 1] >= 0 else 0]
        for gene in range(out.shape[1]):
            word, one, other = words[gene], genes[first, gene], genes[second, gene]
            out[row, gene] = other if word & 1 else one
        # Listed first: for AVX-512, LLVM would turn a branch into masks, and find every gene's power.
        count = 0
        for gene in range(out.shape[1] if row else 0):
            if words[gene] >> 2 < mutating:
                mutants[count] = gene
                count += 1
        for number in range(count):
            gene = mutants[number]
            word, lower, upper = words[gene], bounds[0, gene], bounds[1, gene]
            step = scale * (upper - lower) * 2.0 ** (-20 * (word >> 2) / mutating)
            value = out[row, gene] + (step if word & 2 else -step)
            out[row, gene] = lower if value < lower else upper if value > upper else value


@compiled
def mate(
    start: int,
    stop: int,
    words: Array,
    key: Array,
    bounds: Array,
    genes: Array,
    parents: Array,
    mutating: int,
    crossover_power: float,
    mutation_power: float,
    out: Array,
) -> None:
    for row in range(start, stop):
        draw(words, key, row, _CROSSOVER)
        for gene in range(out.shape[1]):
            word, value = words[2 * gene], np.float64(genes[parents[row, 0], gene])
            lower, upper = bounds[0, gene], bounds[1, gene]
            if parents[row, 1] >= 0 and word & 1:
                other, chance = genes[parents[row, 1], gene], ((word >> 9) + 0.5) * 2.0**-23
                spread = (2 * chance if chance < 0.5 else 0.5 / (1 - chance)) ** crossover_power
                value = (value + other) / 2 + (spread if word & 2 else -spread) * (value - other) / 2
            word = words[2 * gene + 1]
            if word >> 2 < mutating:
                step = (upper - lower) * (1 - (((word >> 2) + 0.5) / mutating) ** mutation_power)
                value += step if word & 2 else -step
            out[row, gene] = lower if value < lower else upper if value > upper else value


@compiled
def differ(
    start: int,
    stop: int,
    words: Array,
    key: Array,
    bounds: Array,
    genes: Array,
    weight: float,
    crossing: int,
    out: Array,
    parents: Array,
) -> None:
    size, dimensions = genes.shape
    for row in range(start, stop):
        draw(words[:4], key, row, _PARENTS)
        # Three distinct distances from this row: each draw steps over those before it.
        a, b, c = words[0] * (size - 1) >> 32, words[1] * (size - 2) >> 32, words[2] * (size - 3) >> 32
        b += b >= a
        c += c >= (a if a < b else b)
        c += c >= (b if a < b else a)
        base, plus, minus = (row + 1 + a) % size, (row + 1 + b) % size, (row + 1 + c) % size
        forced = words[3] * dimensions >> 32
        parents[row, 0], parents[row, 1] = row, base
        draw(words, key, row, _GENES)
        for gene in range(dimensions):
            own, lower, upper = genes[row, gene], bounds[0, gene], bounds[1, gene]
            value = genes[base, gene] + weight * (genes[plus, gene] - genes[minus, gene])
            value = (own + lower) / 2 if value < lower else (own + upper) / 2 if value > upper else value
            out[row, gene] = value if words[gene] >> 2 < crossing or gene == forced else own


@compiled
def fly(
    start: int,
    stop: int,
    words: Array,
    key: Array,
    bounds: Array,
    genes: Array,
    velocity: Array,
    own_best: Array,
    best: Array,
    inertia: float,
    cognitive: float,
    social: float,
    out: Array,
    out_velocity: Array,
) -> None:
    for row in range(start, stop):
        draw(words, key, row, _GENES)
        for gene in range(out.shape[1]):
            own, lower, upper = genes[row, gene], bounds[0, gene], bounds[1, gene]
            pull = cognitive * (words[gene] & 0xFFFF) * (own_best[row, gene] - own)
            pull += social * (words[gene] >> 16) * (best[0, gene] - own)
            value = own + (inertia * velocity[row, gene] + pull * 2.0**-16)
            value = (own + lower) / 2 if value < lower else (own + upper) / 2 if value > upper else value
            out[row, gene], out_velocity[row, gene] = value, value - own


@compiled
def digest(start: int, stop: int, words: Array) -> np.uint64:
    total = np.uint64(0)
    for position in range(start, stop):
        mixed = (np.uint64(position) << _HALF) + np.uint64(words[position]) + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        total += mixed ^ (mixed >> np.uint64(31))
    return total


@compiled
def assign_fronts(
    start: int, stop: int, fitness: Array, fronts: Array, earlier: Array, latest: Array, found: int
) -> int:
    """Give each row, in lexicographic order, the first front that does not dominate it. Count the fronts.

    A front is a list from `latest` through `earlier`. With two objectives, only its latest can dominate.
    """
    objectives = fitness.shape[1]
    for row in range(start, stop):
        low, high = 0, found
        while low < high:
            middle = (low + high) // 2
            rival, dominated = latest[middle], False
            while rival >= 0 and not dominated:
                better = worse = False
                for objective in range(objectives):
                    better |= fitness[rival, objective] < fitness[row, objective]
                    worse |= fitness[rival, objective] > fitness[row, objective]
                dominated = better and not worse
                rival = earlier[rival] if objectives > 2 else -1
            low, high = (middle + 1, high) if dominated else (low, middle)
        fronts[row], earlier[row], latest[low] = low, latest[low], row
        found += low == found
    return found
