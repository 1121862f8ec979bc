// What the Hopper GEMM kernels share: the chip's instructions, and a ring of tiles that the copy engine fills and
// the tensor cores drain.
//
// m is the tensor cores' own M, so few tokens waste at most seven columns of a tile.

typedef hs_gemm_arguments Arguments;

constexpr int STEP = 64;                      // the depth of a tile: one row of the 128-byte swizzle
constexpr u32 BLOCK_BYTES = 64 * STEP * 2;    // 64 rows or columns of a tile, in either orientation
#ifndef MORE_STAGE_BYTES
#define MORE_STAGE_BYTES 0
#endif
#ifndef STACK
#define STACK 1  // the blocks of a cluster whose tiles lie one above the other, and so share their tile of B
#endif
constexpr u32 A_BYTES = TILE_M * STEP * 2, B_BYTES = TILE_N * STEP * 2, STAGE_BYTES = A_BYTES + B_BYTES + MORE_STAGE_BYTES;
constexpr int MOST_STAGES = 32, BARRIER_BYTES = 1024;
constexpr int SUMS = TILE_N / 2;              // that a thread holds for each block of 64 rows

INLINE void init_barrier(u32 barrier, u32 count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void expect_bytes(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

INLINE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

INLINE void arrive_in_block(u32 barrier, u32 rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}

INLINE void await(u32 barrier, u32 parity) {
    for (u32 done = 0; !done;)
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
}

// By whole warpgroups, which together keep no more than the block began with.
template <int COUNT> INLINE void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

INLINE void prefetch_map(const hs_tensor_map &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void load_box(u32 to, const hs_tensor_map &map, int x, int y, int z, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier) : "memory");
}
INLINE void load_box(u32 to, const hs_tensor_map &map, int x, int y, int z, u32 barrier, u64 policy) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "l"(policy) : "memory");
}
INLINE void load_box_for_stack(u32 to, const hs_tensor_map &map, int x, int y, int z, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"((u16)((1 << STACK) - 1)) : "memory");
}

// Copies a tile from (line, depth) of an operand, where a line is a row of op(A) or a column of op(B). A cache policy may follow.
template <bool DEPTH_CONTIGUOUS, int LINES, class... Policy>
INLINE void load(u32 to, const hs_tensor_map &map, int line, int depth, int matrix, u32 barrier, Policy... policy) {
#pragma unroll
    for (int box = 0; box < (DEPTH_CONTIGUOUS ? 1 : LINES / 64); box++)
        load_box(to + box * BLOCK_BYTES, map, DEPTH_CONTIGUOUS ? depth : line + 64 * box, DEPTH_CONTIGUOUS ? line : depth, matrix, barrier, policy...);
}

INLINE u64 evict_first() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// A narrow tile means few tokens. A is then read once, and need not push anything out of the cache.
INLINE void load_a(u32 to, const hs_tensor_map &map, int row, int depth, int matrix, u32 barrier) {
    if (TILE_N <= 32) load<TRANS_A, TILE_M>(to, map, row, depth, matrix, barrier, evict_first());
    else load<TRANS_A, TILE_M>(to, map, row, depth, matrix, barrier);
}

// Large tiles ask more of L2 than it delivers, so each block of a stack loads a part of B for all of them.
INLINE void load_b(u32 to, const hs_tensor_map &map, int col, int depth, int matrix, u32 barrier) {
    if (STACK == 1) return load<!TRANS_B, TILE_N>(to, map, col, depth, matrix, barrier);
    constexpr int LINES = TRANS_B ? 64 : TILE_N / STACK;
    for (int line = blockIdx.x % STACK * LINES; line < TILE_N; line += STACK * LINES)
        load_box_for_stack(to + line * STEP * 2, map, TRANS_B ? col + line : depth, TRANS_B ? depth : col + line, matrix, barrier);
}

INLINE void load_bytes(u32 to, const void *from, u32 bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// How the tensor cores find the `part`-th 16 of a tile's depth, under the 128-byte swizzle.
template <bool DEPTH_CONTIGUOUS> INLINE u64 describe(u32 tile, int part) {
    constexpr u64 NEXT_BLOCK = DEPTH_CONTIGUOUS ? 1 : BLOCK_BYTES >> 4, NEXT_EIGHT = 1024 >> 4;
    u32 start = ((tile & 0x3ffff) >> 4) + part * (DEPTH_CONTIGUOUS ? 32 >> 4 : 2048 >> 4);
    return start | NEXT_BLOCK << 16 | NEXT_EIGHT << 32 | 1ull << 62;
}

// The ring of stages in shared memory, and one thread's place in it.
struct Ring {
    u32 base, stages, stage = 0, parity = 0;

    template <class Any> INLINE Ring(const Any &p) : stages(p.stages) {
        extern __shared__ char memory[];
        base = ((u32)__cvta_generic_to_shared(memory) + 1023) & ~1023u;
    }
    INLINE u32 full(u32 index) const { return base + 8 * index; }
    INLINE u32 empty(u32 index) const { return full(MOST_STAGES + index); }
    INLINE u32 spare_barrier(u32 index) const { return full(2 * MOST_STAGES + index); }
    INLINE u32 tile(u32 index) const { return base + BARRIER_BYTES + index * STAGE_BYTES; }
    INLINE u32 spare_memory() const { return tile(stages); }
    INLINE void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }

    // By one whole warp. So many `arrivals` from each block of the stack free a stage.
    INLINE void init(const Arguments &p, u32 lane, u32 arrivals) const {
        if (lane == 0) prefetch_map(p.a), prefetch_map(p.b);
        if (lane < stages) init_barrier(full(lane), 1), init_barrier(empty(lane), STACK * arrivals);
    }

    // By one thread: waits until the stage is free, and returns the barrier that its bytes go to.
    INLINE u32 claim(u32 bytes) const {
        await(empty(stage), parity ^ 1);
        expect_bytes(full(stage), bytes);
        return full(stage);
    }

    // By one thread. B's map starts `head` along k.
    INLINE void fill(const Arguments &p, const hs_tensor_map &b, int head, Tile at, int first_step, int end_step) {
        for (int step = first_step; step < end_step; step++, advance()) {
            claim(STAGE_BYTES);
            load_a(tile(stage), p.a, at.row, head + step * STEP, at.matrix * p.a_batched, full(stage));
            load_b(tile(stage) + A_BYTES, b, at.col, step * STEP, at.matrix * p.b_batched, full(stage));
        }
    }

    INLINE void release(u32 index) const {
        if (STACK == 1 && threadIdx.x % 32 == 0) arrive(empty(index));
        if (STACK > 1 && threadIdx.x % 32 < STACK) arrive_in_block(empty(index), threadIdx.x % 32);
    }

    // By the loading thread, last: a block must not end while another may still arrive at its barriers.
    INLINE void await_stack() {
        for (u32 left = STACK > 1 ? stages : 0; left; left--, advance()) await(empty(stage), parity ^ 1);
    }

    // By a warpgroup, which adds to its sums for BLOCKS × 64 rows of the tile. `steps` is at least 1.
    template <int BLOCKS> INLINE void multiply(float (&sums)[BLOCKS][SUMS], int first_block, int steps) {
        pin(sums);
        u32 previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, previous = stage, advance()) {
            await(full(stage), parity);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
            for (int part = 0; part < STEP / 16; part++)
#pragma unroll
                for (int block = 0; block < BLOCKS; block++)
                    MULTIPLY_ADD(sums[block], describe<TRANS_A>(tile(stage) + (first_block + block) * BLOCK_BYTES, part),
                                 describe<!TRANS_B>(tile(stage) + A_BYTES, part));
            asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step) release(previous);
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(sums);
        release(previous);
    }

    // The compiler does not know that the tensor cores write these registers later.
    template <int BLOCKS> INLINE static void pin(float (&sums)[BLOCKS][SUMS]) {
#pragma unroll
        for (int i = 0; i < BLOCKS * SUMS; i++) asm volatile("" : "+f"(sums[i / SUMS][i % SUMS])::"memory");
    }
};

// Where a thread's `index`-th sum lies, within the 16 rows of its warp.
INLINE int row_of(int index) { return threadIdx.x % 32 / 4 + (index & 2) * 4; }
INLINE int col_of(int index) { return threadIdx.x % 4 * 2 + index / 4 * 8 + (index & 1); }

// `corner` is that of the warp's 16 rows.
INLINE Tile element(Tile corner, int index) { return {corner.row + row_of(index), corner.col + col_of(index), corner.matrix, corner.n}; }
