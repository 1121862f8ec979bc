// A grouped GEMM in one launch. Each block stays and takes tile after tile: one warp reads the offsets, finds the
// tiles and loads them, warpgroups multiply, and three warps store each result during the next tile.
//
// As in hopper.cuh, a tile's rows are a weight's features and its columns are tokens. A group's tokens are cut into
// equal chunks, and each is loaded and multiplied only as wide as it is, in grains. So few tokens cost no more than
// reading the weights, and ragged groups waste next to no arithmetic.
//
// Only the loading warp knows the schedule. A tile travels with its first stage, and one without tokens ends the kernel.

struct GroupedArguments {  // as piece/launch.py packs it
    hs_tensor_map weights, inputs;
    u16 *out;
    const int *offsets;
    const float *input_scales, *weight_scales;
    int *claimed;  // zero at the start, or null if blocks take their tiles in turn
    int scale_stride, rows, features, groups, tiles_m, steps, stages, slots, band, evicts;
};

constexpr int STORE_WARPS = 3, BLOCKS = TILE_M / 64 / WARPGROUPS, THREADS = 128 + 128 * WARPGROUPS;
constexpr int UNIT = TILE_N < 32 ? TILE_N : 32;  // tokens that are handed to the storing warps at once
constexpr int PITCH = TILE_M + 8;                // of a staged token, which spreads eight of them over all banks
constexpr u32 SLOT_BYTES = 2 * PITCH * UNIT, MOST_SLOTS = 8, MOST_GROUPS = 1024, MOST_TRIES = 1 << 26;

// A wait of seconds is a fault, which must end the kernel and not hang the GPU.
INLINE void await_or_trap(u32 barrier, u32 parity) {
#pragma unroll 1
    for (u32 tries = 0, done;; tries++) {
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
        if (done) return;
        asm volatile("{.reg .pred p; setp.eq.u32 p, %0, %1; @p trap;}" ::"r"(tries), "n"(MOST_TRIES));
    }
}

INLINE void arrive_as_warp(u32 barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) arrive(barrier);
}

// One lane of a whole warp. Unlike a test of the lane's number, it tells the compiler that what follows is uniform.
INLINE bool is_elected() {
    u32 elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

// The slots through which results reach the storing warps, and one thread's place among them.
struct Outbox {
    u32 barriers, memory, slots, slot = 0, parity = 0;
    Tile *units;

    INLINE u32 ready() const { return barriers + 8 * slot; }
    INLINE u32 drained() const { return ready() + 8 * MOST_SLOTS; }
    INLINE u32 values() const { return memory + slot * SLOT_BYTES; }
    INLINE void advance() {
        if (++slot == slots) slot = 0, parity ^= 1;
    }
    INLINE void acquire() const { await_or_trap(drained(), parity ^ 1); }
    INLINE void post(Tile unit) {
        if (threadIdx.x == 128) units[slot] = unit;
        arrive_as_warp(ready());
        advance();
    }
};

INLINE int sum_to_here(int value) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        int below = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value += below;
    }
    return value;
}

// By one whole warp, whose lanes each count the chunks of a run of groups. The run is odd, against bank conflicts.
struct Schedule {
    const GroupedArguments &q;
    const int *starts;
    int run, own = 0, through, tiles;

    INLINE int chunks_of(int group) const { return group < q.groups ? (u32)(max(starts[group + 1] - starts[group], 0) + TILE_N - 1) / TILE_N : 0; }

    INLINE Schedule(const GroupedArguments &q, const int *starts) : q(q), starts(starts), run(min(32, (q.groups + 31) / 32 | 1)) {
#pragma unroll 4
        for (int i = 0; i < run; i++) own += chunks_of(threadIdx.x * run + i);
        through = sum_to_here(own);
        tiles = __shfl_sync(~0u, through, 31) * q.tiles_m;
    }

    // Tiles go across a band of a group's chunks and then down it, so blocks that share a weight read it at one time.
    INLINE Tile tile(u32 index, bool &read_once) const {
        const int lane = threadIdx.x, chunk = index / q.tiles_m, owner = __popc(__ballot_sync(~0u, through <= chunk));
        const int mine = lane < run ? chunks_of(owner * run + lane) : 0;
        const int upto = __shfl_sync(~0u, through - own, owner) + sum_to_here(mine), place = __popc(__ballot_sync(~0u, upto <= chunk));
        const int group = owner * run + place, start = starts[group], size = starts[group + 1] - start;
        const u32 chunks = __shfl_sync(~0u, mine, place);
        index -= __shfl_sync(~0u, upto - mine, place) * q.tiles_m;
        if ((read_once = chunks == 1)) return {(int)index * TILE_M, start, group, size};

        const u32 first = index / (q.band * q.tiles_m) * q.band, across = min((u32)q.band, chunks - first);
        index -= first * q.tiles_m;
        const u32 grains = (size + GRAIN - 1) / GRAIN, each = grains / chunks, longer = grains % chunks, number = first + index % across;
        const int col = GRAIN * (number * each + min(number, longer)), cols = GRAIN * (each + (number < longer));
        return {(int)(index / across) * TILE_M, start + col, group, min(cols, size - col)};
    }
};

INLINE Tile uniform(Tile at) {
    return {__shfl_sync(~0u, at.row, 0), __shfl_sync(~0u, at.col, 0), __shfl_sync(~0u, at.matrix, 0), __shfl_sync(~0u, at.n, 0)};
}

// What is loaded beyond a chunk's tokens belongs to another group, and reaches only sums that are never stored.
INLINE void load_tiles(const GroupedArguments &q, Ring ring, const int *starts, Tile *tiles) {
    u64 usual;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(usual));
    const u64 soon_gone = evict_first();
    const Schedule schedule(q, starts);
    for (int index = blockIdx.x; index < schedule.tiles;) {
        bool read_once;
        const Tile at = uniform(schedule.tile(index, read_once));
        const u64 policy = __any_sync(~0u, read_once) && q.evicts ? soon_gone : usual;
        const int grains = (u32)(at.n + GRAIN - 1) / GRAIN;
#pragma unroll 1
        for (int step = 0; step < q.steps; step++, ring.advance()) {
            const u32 full = ring.full(ring.stage), to = ring.tile(ring.stage);
            await_or_trap(ring.empty(ring.stage), ring.parity ^ 1);
            if (is_elected()) {
                if (!step) tiles[ring.stage] = at;
                expect_bytes(full, A_BYTES + grains * GRAIN * STEP * 2);
                load<TRANS_A, TILE_M>(to, q.weights, at.row, step * STEP, at.matrix, full, policy);
#pragma unroll
                for (int i = 0; i < TILE_N / GRAIN; i++)
                    if (!i || i < grains) load<true, GRAIN>(to + A_BYTES + i * GRAIN * STEP * 2, q.inputs, at.col + i * GRAIN, step * STEP, 0, full);
            }
        }
        if (q.claimed && threadIdx.x == 0) index = atomicAdd(q.claimed, 1);
        index = __shfl_sync(~0u, index, 0) + gridDim.x;
    }
    await_or_trap(ring.empty(ring.stage), ring.parity ^ 1);
    if (threadIdx.x == 0) tiles[ring.stage] = {}, arrive(ring.full(ring.stage));
}

// The compiler does not know that the tensor cores write these registers later.
template <int COUNT> INLINE void pin(float (&sums)[BLOCKS][COUNT]) {
#pragma unroll
    for (int i = 0; i < BLOCKS * COUNT; i++) asm volatile("" : "+f"(sums[i / COUNT][i % COUNT])::"memory");
}

MULTIPLY_ADDS  // multiply_add<KEEP>(sums, a, b) for each width

template <bool KEEP, int COUNT> INLINE void multiply_stage(const Ring &ring, float (&sums)[BLOCKS][COUNT], int first_block) {
    const u32 stage = ring.tile(ring.stage);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < STEP / 16 * BLOCKS; i++) {
        const int part = i / BLOCKS, block = i % BLOCKS;
        const u64 a = describe<TRANS_A>(stage + (first_block + block) * BLOCK_BYTES, part), b = describe<true>(stage + A_BYTES, part);
        part ? multiply_add<true>(sums[block], a, b) : multiply_add<KEEP>(sums[block], a, b);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// The tensor cores add fp8 products in about 14 bits. With PROMOTED, each stage's sums are added in 32, as PyTorch does.
template <int COUNT> INLINE void multiply_tile(Ring &ring, float (&sums)[BLOCKS][COUNT], int first_block, int steps) {
    float parts[BLOCKS][COUNT] = {};
    pin(PROMOTED ? parts : sums);
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++, previous = ring.stage, ring.advance()) {
        await_or_trap(ring.full(ring.stage), ring.parity);
        if (PROMOTED) {
            multiply_stage<false>(ring, parts, first_block);
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
            pin(parts);
            ring.release(ring.stage);
#pragma unroll
            for (int i = 0; i < BLOCKS * COUNT; i++) sums[i / COUNT][i % COUNT] += parts[i / COUNT][i % COUNT];
        } else {
            multiply_stage<true>(ring, sums, first_block);
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step) ring.release(previous);
        }
    }
    if (PROMOTED) return;
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
    ring.release(previous);
}

// Multiplies a tile at the least width that holds it, and transposes its sums into the outbox.
template <int WIDTH> INLINE void compute(const GroupedArguments &q, Ring &ring, Outbox &outbox, Tile at, int warp) {
    if constexpr (WIDTH < TILE_N)
        if (at.n > WIDTH) return compute<WIDTH + GRAIN>(q, ring, outbox, at, warp);
    const int lane = threadIdx.x % 32, first_block = warp / 4 * BLOCKS, first_row = 64 * first_block + 16 * (warp % 4);
    float sums[BLOCKS][WIDTH / 2] = {}, row_scales[2 * BLOCKS], col_scales[(WIDTH + 31) / 32];
    if (SCALED) {  // asked for early, to have arrived by the end
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS; i++)
            row_scales[i] = __ldg(q.weight_scales + at.matrix * q.scale_stride + min(at.row + first_row + i / 2 * 64 + row_of(2 * i), q.features - 1));
#pragma unroll
        for (int i = 0; i < WIDTH; i += 32) col_scales[i / 32] = __ldg(q.input_scales + at.col + min(i + lane, at.n - 1));
    }
    multiply_tile(ring, sums, first_block, q.steps);
#pragma unroll
    for (int unit = 0; unit < WIDTH; unit += UNIT) {
        if (unit >= at.n) break;
        outbox.acquire();
        const u32 to = outbox.values() + 2 * (lane % 8 * PITCH + first_row + (lane & 8));
#pragma unroll
        for (int i = 0; i < UNIT / 8 * BLOCKS; i++) {
            const int block = i % BLOCKS, col = i / BLOCKS * 8;
            if (unit + col >= WIDTH) continue;
            float values[4];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                values[j] = sums[block][(unit + col) / 2 + j];
                if (SCALED) values[j] = values[j] * row_scales[2 * block + j / 2] * __shfl_sync(~0u, col_scales[unit / 32], col + col_of(j));
            }
            asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                         ::"r"(to + 2 * (col * PITCH + 64 * block)), "r"(pack(values[0], values[1])), "r"(pack(values[2], values[3])) : "memory");
        }
        outbox.post({at.row, at.col + unit, at.matrix, min(UNIT, at.n - unit)});
    }
}

INLINE void store_units(const GroupedArguments &q, Outbox outbox) {
    constexpr int ACROSS = TILE_M / 8, DOWN = 32 * STORE_WARPS / ACROSS, TURNS = (UNIT + DOWN - 1) / DOWN;
    const int row = (threadIdx.x - 32) % ACROSS * 8, col = (threadIdx.x - 32) / ACROSS;
    for (;; outbox.advance()) {
        await_or_trap(outbox.ready(), outbox.parity);
        const Tile at = outbox.units[outbox.slot];
        if (!at.n) return;
        const u16 *from = (const u16 *)__cvta_shared_to_generic(outbox.values()) + row;
        uint4 held[TURNS];
#pragma unroll
        for (int i = 0; i < TURNS; i++) held[i] = *(const uint4 *)(from + min(col + i * DOWN, UNIT - 1) * PITCH);
        u16 *to = q.out + (long long)(at.col + col) * q.features + at.row + row;
#pragma unroll
        for (int i = 0; i < TURNS; i++)
            if (col + i * DOWN < at.n && at.row + row < q.features)
                asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                             ::"l"(to + i * DOWN * q.features), "r"(held[i].x), "r"(held[i].y), "r"(held[i].z), "r"(held[i].w) : "memory");
        arrive_as_warp(outbox.drained());
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) hotshape_grouped_gemm(const __grid_constant__ GroupedArguments q) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    // All offsets are asked for at once. They are clamped, so that wrong ones cannot reach outside the tensors.
    constexpr int LOADS = (MOST_GROUPS + THREADS - 1) / THREADS;
    int ends[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) ends[i] = threadIdx.x + i * THREADS < q.groups ? __ldg(q.offsets + threadIdx.x + i * THREADS) : 0;

    Ring ring(q);
    ring.base = __shfl_sync(~0u, ring.base + threadIdx.x % 32, 0);  // or it is worked out anew, slowly, at each use
    Tile *tiles = (Tile *)__cvta_shared_to_generic(ring.spare_memory() + q.slots * SLOT_BYTES);
    Outbox outbox{ring.spare_barrier(0), ring.spare_memory(), (u32)q.slots, 0, 0, tiles + MOST_STAGES};
    int *starts = (int *)(outbox.units + MOST_SLOTS);
    if (is_elected()) {  // a warp sets its barriers up one after another, so all warps share them
        if (warp == 0) prefetch_map(q.weights), prefetch_map(q.inputs), starts[0] = 0;
#pragma unroll 1
        for (int i = warp; i < q.stages; i += THREADS / 32) init_barrier(ring.full(i), 1), init_barrier(ring.empty(i), 4 * WARPGROUPS);
        if (warp < q.slots) init_barrier(outbox.ready() + 8 * warp, 4 * WARPGROUPS), init_barrier(outbox.drained() + 8 * warp, STORE_WARPS);
        publish_barriers();
    }
#pragma unroll
    for (int i = 0; i < LOADS; i++)
        if (threadIdx.x + i * THREADS < q.groups) starts[threadIdx.x + i * THREADS + 1] = min(max(ends[i], 0), q.rows);
    __syncthreads();

    if (warp == 0) {
        load_tiles(q, ring, starts, tiles);
    } else if (warp <= STORE_WARPS) {
        store_units(q, outbox);
    } else {
        for (;;) {
            await_or_trap(ring.full(ring.stage), ring.parity);
            const Tile at = uniform(tiles[ring.stage]);
            if (!at.n) break;
            compute<GRAIN>(q, ring, outbox, at, warp - 4);
        }
        outbox.acquire();
        outbox.post({});
    }
}
