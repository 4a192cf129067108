// Breadth-first depths and dependency levels, many levels in one launch. Bound by the latency of scattered loads.
//
// The gridDim.x blocks of one blockIdx.y are a team on one traversal. They work in rounds with a barrier after each,
// so a team of several blocks needs a cooperative launch. A round is one of:
//   - a push along the frontier's edges;
//   - a run of narrow levels by the first block alone, which needs no barrier across blocks;
//   - a pull, where each unseen vertex looks for a seen predecessor (Beamer's direction-optimising search);
//   - a gather, which queues what the last pull found.
// A launch ends when its budget is spent. It then sets `unfinished`, and the next one goes on from the team's board.
#include "graph/frontier.cuh"

constexpr u32 THREADS = 1024, WARPS = THREADS / WARP;
// Up to here, a barrier across blocks costs more than they would save.
constexpr u32 NARROW_EDGES = 1024;
// A pull is chosen when the frontier's edges, times this, outnumber the unexplored edges. Twice the vertices are added
// for its sweep, unless the frontier is not queued, so that a push would need a sweep too.
constexpr u32 PULL_ADVANTAGE = 16;
// A lane tries so many predecessors, PROBES at a time, before its warp helps.
constexpr u32 LONE_PROBES = 16, PROBES = 2;
// Vertices that a thread has in flight while a search is set up.
constexpr u32 CLEARED = 8;
// In units of a narrow level, or of EDGES_A_UNIT edges for each block: one or two microseconds.
constexpr u32 BUDGET = 8192, EDGES_A_UNIT = 1024;

// Every thread of a team holds the same copy. `edges` is 0 at the end.
struct Progress {
    u32 edges, entries, base, level, unexplored, flip, round, spent;
};

// All zero at first. What round r uses at r % 3 is cleared while no thread can be reading or adding to it.
struct __align__(256) Board {
    Progress saved;
    Progress handed[3];
    Tally tallies[3];
    u32 arrivals;
};

DEVICE u32 team_thread() { return blockIdx.x * THREADS + threadIdx.x; }
DEVICE u32 team_threads() { return gridDim.x * THREADS; }
DEVICE bool has(const u32* bits, u32 vertex) { return bits[vertex / WARP] >> vertex % WARP & 1; }

struct FirstVisit {
    u32* seen;
    __device__ bool is_open(u32 vertex) const { return !has(seen, vertex); }
    __device__ bool take(u32 vertex) const {
        return !(atomicOr(seen + vertex / WARP, 1u << vertex % WARP) >> vertex % WARP & 1);
    }
};

// Until a vertex is taken, its mark is minus the number of edges that it waits for.
struct LastVisit {
    int* marks;
    __device__ bool is_open(u32) const { return true; }
    __device__ bool take(u32 vertex) const { return atomicAdd(marks + vertex, 1) == -1; }
};

struct Team {
    Rows out;
    Entry* queue;
    int* marks;
    Board* board;
    Progress now;

    __device__ Tally* tally() const { return board->tallies + now.round % 3; }

    // Ends the round, and returns its tally.
    __device__ Tally meet() {
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            if (gridDim.x > 1) {
                atomicAdd(&board->arrivals, 1u);
                while (int(*(volatile u32*)&board->arrivals - (now.round + 1) * gridDim.x) < 0) {}
                __threadfence();
            }
            if (blockIdx.x == 0) board->tallies[(now.round + 2) % 3] = 0;
        }
        __syncthreads();
        const Tally total = __ldcg(tally());
        now.round++;
        return total;
    }

    __device__ void advance(Tally found) {
        now.base += now.entries;
        now.entries = found >> 32;
        now.edges = u32(found);
        now.unexplored -= now.edges;
        now.level++;
    }

    __device__ void spend(u32 edges) { now.spent += 3 + edges / (EDGES_A_UNIT * gridDim.x); }

    template <class Rule>
    __device__ __forceinline__ void push_level(Rule rule) {
        if (now.edges <= NARROW_EDGES) return narrow_levels(rule);
        spend(now.edges);
        push(out, queue + now.base, now.entries, now.edges, team_thread() / WARP, team_threads() / WARP, rule, marks,
             now.level, tally());
        advance(meet());
    }

    template <class Rule>
    __device__ __forceinline__ void narrow_levels(Rule rule) {
        __shared__ Tally tallies[3];
        Progress* handed = board->handed + now.round % 3;
        if (blockIdx.x == 0) {
            if (threadIdx.x < 3) tallies[threadIdx.x] = 0;
            __syncthreads();
            for (u32 turn = 0; now.edges && now.edges <= NARROW_EDGES && now.spent < BUDGET; turn++, now.spent++) {
                push(out, queue + now.base, now.entries, now.edges, threadIdx.x / WARP, WARPS, rule, marks, now.level,
                     tallies + turn % 3);
                __syncthreads();
                if (threadIdx.x == 0) tallies[(turn + 2) % 3] = 0;
                advance(tallies[turn % 3]);
            }
            if (threadIdx.x == 0) *handed = now;
        }
        meet();
        now = *handed;
        now.round++;
    }

    __device__ bool may_go_on() const { return now.edges && now.spent < BUDGET; }

    __device__ void save(bool* unfinished) {
        now.spent = 0;
        if (team_thread() != 0) return;
        board->saved = now;
        if (now.edges) *unfinished = true;
    }
};

DEVICE bool has_seen_predecessor(Rows in, const u32* seen, u32 vertex, bool open) {
    u32 at = open ? __ldg(in.offsets + vertex) : 0;
    const u32 end = open ? __ldg(in.offsets + vertex + 1) : 0;
    bool found = false;
    for (const u32 stop = min(end, at + LONE_PROBES); at < stop && !found; at += PROBES) {
        u32 other[PROBES];
        UNROLL for (u32 i = 0; i < PROBES; i++) other[i] = __ldg(in.neighbours + min(at + i, end - 1));
        UNROLL for (u32 i = 0; i < PROBES; i++) found |= has(seen, other[i]);
    }
    for (u32 waiting = __ballot_sync(ALL_LANES, !found && at < end); waiting; waiting &= waiting - 1) {
        const u32 owner = __ffs(waiting) - 1, last = __shfl_sync(ALL_LANES, end, owner) - 1;
        bool hit = false;
        for (u32 next = __shfl_sync(ALL_LANES, at, owner); next <= last && !hit; next += WARP) {
            hit = __any_sync(ALL_LANES, has(seen, __ldg(in.neighbours + min(next + lane(), last))));
        }
        if (lane() == owner) found = hit;
    }
    return found;
}

// The place of the set bit that has `skipped` set bits below it.
DEVICE u32 nth_bit(u32 bits, u32 skipped) {
    u32 place = 0;
    UNROLL for (u32 width = WARP / 2; width; width /= 2) {
        const u32 below = __popc(bits >> place & ((1u << width) - 1));
        if (below <= skipped) skipped -= below, place += width;
    }
    return place;
}

// Any seen predecessor of an unseen vertex is in the frontier, so no set of the frontier itself is needed. A warp
// takes up to a word for each lane and deals out only the unseen vertices, of which later pulls have few.
DEVICE void pull(Team& team, Rows in, u32 words, const u32* seen, u32* next_seen) {
    __shared__ u32 fresh_words[THREADS];
    u32* fresh = fresh_words + threadIdx.x - lane();
    const u32 warps = team_threads() / WARP, run = min(WARP, (words + warps - 1) / warps);
    u32 edges = 0;
    for (u32 first = team_thread() / WARP * run; first < words; first += warps * run) {
        const bool has_word = lane() < run && first + lane() < words;
        const u32 unseen = has_word ? ~seen[first + lane()] : 0;
        u32 through = __popc(unseen);
        UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) {
            const u32 other = __shfl_up_sync(ALL_LANES, through, distance);
            if (lane() >= distance) through += other;
        }
        fresh[lane()] = 0;
        __syncwarp();
        const u32 count = __shfl_sync(ALL_LANES, through, WARP - 1), before = through - __popc(unseen);
        for (u32 i = lane(); i - lane() < count; i += WARP) {
            u32 owner = 0;
            UNROLL for (u32 step = WARP / 2; step; step /= 2) {
                if (__shfl_sync(ALL_LANES, through, owner + step - 1) <= i) owner += step;
            }
            const u32 bit = nth_bit(__shfl_sync(ALL_LANES, unseen, owner), i - __shfl_sync(ALL_LANES, before, owner));
            const u32 vertex = (first + owner) * WARP + bit;
            if (has_seen_predecessor(in, seen, vertex, i < count)) {
                atomicOr(fresh + owner, 1u << bit);
                team.marks[vertex] = team.now.level;
                edges += __ldg(team.out.offsets + vertex + 1) - __ldg(team.out.offsets + vertex);
            }
        }
        __syncwarp();
        if (has_word) next_seen[first + lane()] = ~unseen | fresh[lane()];
    }
    UNROLL for (u32 distance = WARP / 2; distance; distance /= 2) edges += __shfl_xor_sync(ALL_LANES, edges, distance);
    if (lane() == 0 && edges) atomicAdd(team.tally(), Tally(edges));
}

// A vertex with no edges counts as seen, so that no pull spends time on it. So do the bits past the last vertex.
DEVICE void clear(Team& team, const u32* in_offsets, u32 vertices, u32* seen) {
    const u32* out_offsets = team.out.offsets;
    for (u32 first = team_thread(); first - lane() < vertices; first += CLEARED * team_threads()) {
        bool alone[CLEARED];
        UNROLL for (u32 i = 0; i < CLEARED; i++) {
            const u32 begin = min(first + i * team_threads(), vertices), end = min(begin + 1, vertices);
            alone[i] = __ldg(out_offsets + begin) == __ldg(out_offsets + end);
            if (in_offsets != out_offsets) alone[i] &= __ldg(in_offsets + begin) == __ldg(in_offsets + end);
        }
        UNROLL for (u32 i = 0; i < CLEARED; i++) {
            const u32 vertex = first + i * team_threads(), word = __ballot_sync(ALL_LANES, alone[i]);
            if (vertex < vertices) team.marks[vertex] = -1;
            if (vertex < vertices && lane() == 0) seen[vertex / WARP] = word;
        }
    }
}

DEVICE void gather(Team& team, u32 words, const u32* seen, const u32* seen_before) {
    for (u32 word = team_thread(); word - lane() < words; word += team_threads()) {
        u32 fresh = word < words ? seen[word] & ~seen_before[word] : 0;
        while (__any_sync(ALL_LANES, fresh)) {
            u32 vertex[EDGES_A_LANE];
            bool taken[EDGES_A_LANE];
            UNROLL for (int i = 0; i < EDGES_A_LANE; i++) {
                vertex[i] = word * WARP + __ffs(fresh) - 1;
                taken[i] = fresh != 0;
                fresh &= fresh - 1;
            }
            enqueue(team.out, vertex, taken, team.queue + team.now.base, team.tally());
        }
    }
}

// Team t starts from the t-th run of `start_count` starts, or with none from `lone_start`, which needs no upload. It
// has `vertices` depths, as many places in `queues`, and two sets of seen vertices in `bits`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    depths(const u32* out_offsets, const u32* out_neighbours, const u32* in_offsets, const u32* in_neighbours,
           u32 vertices, const u32* starts, u32 start_count, u32 lone_start, int* depths, Entry* queues, u32* bits,
           Board* boards, bool* unfinished) {
    const u64 number = blockIdx.y;
    const u32 words = (vertices + WARP - 1) / WARP;
    Team team{{out_offsets, out_neighbours}, queues + number * vertices, depths + number * vertices, boards + number,
              boards[number].saved};
    Progress& now = team.now;
    bits += number * 2 * words;

    if (now.round == 0) {
        clear(team, in_offsets, vertices, bits);
        team.meet();
        for (u32 i = team_thread(); i - lane() < start_count; i += team_threads()) {
            const u32 vertex[] = {starts && i < start_count ? starts[number * start_count + i] : lone_start};
            const bool taken[] = {i < start_count && FirstVisit{bits}.take(vertex[0])};
            if (i < start_count) team.marks[vertex[0]] = 0;
            enqueue(team.out, vertex, taken, team.queue, team.tally());
        }
        now.unexplored = out_offsets[vertices];
        team.advance(team.meet());
    }
    while (team.may_go_on()) {
        u32 *seen = bits + now.flip * words, *other = bits + (now.flip ^ 1) * words;
        const u64 sweep = now.entries ? 2ull * vertices : 0;
        if (u64(now.edges) * PULL_ADVANTAGE > now.unexplored + sweep && now.edges > NARROW_EDGES) {
            team.spend(now.unexplored / 2 + vertices);
            pull(team, {in_offsets, in_neighbours}, words, seen, other);
            now.flip ^= 1;
            team.advance(team.meet());
        } else if (now.entries == 0) {
            gather(team, words, seen, other);
            now.entries = team.meet() >> 32;
        } else {
            team.push_level(FirstVisit{seen});
        }
    }
    team.save(unfinished);
}

// One team. A vertex that a cycle holds up is left with a negative level.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    levels(const u32* out_offsets, const u32* out_neighbours, const u32* in_offsets, u32 vertices, int* levels,
           Entry* queue, Board* board, bool* unfinished) {
    Team team{{out_offsets, out_neighbours}, queue, levels, board, board->saved};
    if (team.now.round == 0) {
        for (u32 i = team_thread(); i - lane() < vertices; i += team_threads()) {
            const u32 vertex[] = {i}, waits = i < vertices ? in_offsets[i + 1] - in_offsets[i] : 1;
            const bool taken[] = {waits == 0};
            if (i < vertices) levels[i] = -int(waits);
            enqueue(team.out, vertex, taken, queue, team.tally());
        }
        team.advance(team.meet());
    }
    while (team.may_go_on()) team.push_level(LastVisit{levels});
    team.save(unfinished);
}
