// For large outputs whose columns start at any address. Each block stays and takes tile after tile: one warp loads,
// two warpgroups multiply and leave the result in shared memory, and three warps store it during the next tile.
//
// With SPLITS, the tiles of a last, partial wave may be split along k. Their parts leave f32 sums in scratch memory, which a
// second launch of this kernel adds in order and stores. Merely being able to costs 5% where k is short.
//
// A stack of blocks takes its turns together, so the launch counts its tiles as one.

constexpr int STORE_WARPS = 3, MULTIPLY_WARPS = 8, BLOCKS = TILE_M / 128;
constexpr int PITCH = TILE_M + 8;  // of a staged column, which spreads eight of them over all banks
constexpr int COLS_AT_ONCE = 4;

template <int UNITS> struct __attribute__((aligned(2 * UNITS))) Units {
    u32 words[UNITS / 2];
};
template <> struct Units<1> {
    u16 unit;
};

// Tiles go across a band of columns and then down it, so that the band's part of B stays in the cache.
INLINE Tile tile_at(const Launch &q, int index) {
    const Arguments &p = q.gemm;
    int matrix = index / (p.tiles_m * p.tiles_n), rest = index - matrix * p.tiles_m * p.tiles_n;
    int first_col = rest / (p.tiles_m * p.band) * p.band, width = min(p.band, p.tiles_n - first_col);
    rest -= first_col * p.tiles_m;
    return q.tile(rest / width * STACK + blockIdx.x % STACK, first_col + rest % width, matrix);
}

// A launch's turns: whole tiles and then the parts of split ones, or else the split tiles to be finished.
struct Turns {
    int whole, tail, stored, count, first = blockIdx.x / STACK, stride = gridDim.x / STACK, finishing;

    INLINE Turns(const Launch &q) {
        const int tiles = q.gemm.tiles_m * q.gemm.tiles_n * q.gemm.batch;
        whole = SPLITS ? min(tiles, q.more.whole) : tiles, tail = tiles - whole, finishing = SPLITS ? q.more.finishing : 0;
        stored = finishing ? tail : whole, count = finishing ? tail : whole + tail * q.gemm.split;
    }
    INLINE bool is_stored(int turn) const { return !SPLITS || turn < stored; }
    INLINE Tile tile(const Launch &q, int turn) const { return tile_at(q, is_stored(turn) ? turn + finishing * whole : whole + (turn - whole) % tail); }
    // Where the turn begins along k, or with `next`, ends.
    INLINE int step(const Arguments &p, int turn, int next) const { return is_stored(turn) ? next * p.steps : ((turn - whole) / tail + next) * p.steps / p.split; }
};

// A multiplying thread's sums of one part, in fours that lie between those of the other threads.
INLINE float4 *partial(const Launch &q, int part) {
    return (float4 *)q.more.partials + (part * STACK + blockIdx.x % STACK) * (TILE_M * TILE_N / 4) + threadIdx.x - 32 * (1 + STORE_WARPS);
}
#define EACH_FOUR(statement)                                        \
    _Pragma("unroll") for (int i = 0; i < BLOCKS * SUMS / 4; i++) { \
        float *own = sums[4 * i / SUMS] + 4 * i % SUMS;             \
        float4 &kept = part[i * 32 * MULTIPLY_WARPS];               \
        statement;                                                  \
    }

template <int UNITS, bool RAGGED> INLINE void store(const Arguments &p, const u16 *staged, Tile at, int warp, int lane) {
    constexpr int TURNS = (TILE_M + 32 * UNITS - 1) / (32 * UNITS);
    const int rows = RAGGED ? min(TILE_M, p.m - at.row) : TILE_M, cols = min(TILE_N, at.n - at.col);
    u16 *d = p.d + at.matrix * p.stride_d + at.col * p.ldd + at.row;
    for (int first = warp * COLS_AT_ONCE; first < cols; first += STORE_WARPS * COLS_AT_ONCE) {
        Units<UNITS> held[COLS_AT_ONCE * TURNS];
#pragma unroll
        for (int i = 0; i < COLS_AT_ONCE * TURNS; i++) {
            int row = (i % TURNS * 32 + lane) * UNITS % TILE_M;
            held[i] = *(const Units<UNITS> *)(staged + (first + i / TURNS) * PITCH + row);
        }
#pragma unroll
        for (int i = 0; i < COLS_AT_ONCE * TURNS; i++) {
            int row = (i % TURNS * 32 + lane) * UNITS, col = first + i / TURNS;
            if (row < rows && col < cols) *(Units<UNITS> *)(d + col * p.ldd + row) = held[i];
        }
    }
}

// Transposes a warp's 16 rows on their way into shared memory, where m is then contiguous as it is in D.
INLINE void stage(const float (&sums)[SUMS], u32 staged, int first_row, int lane) {
    u32 to = staged + 2 * ((lane % 8 + lane / 16 * 8) * PITCH + first_row + (lane & 8));
#pragma unroll
    for (int i = 0; i < SUMS; i += 8)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                     ::"r"(to + 2 * PITCH * 2 * i), "r"(pack(sums[i], sums[i + 1])), "r"(pack(sums[i + 2], sums[i + 3])),
                       "r"(pack(sums[i + 4], sums[i + 5])), "r"(pack(sums[i + 6], sums[i + 7])) : "memory");
}

extern "C" __global__ void __launch_bounds__(32 * (1 + STORE_WARPS + MULTIPLY_WARPS), 1)
hotshape_gemm_staged(const __grid_constant__ Launch q) {
    const Arguments &p = q.gemm;
    Ring ring(p);
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const Turns turns(q);
    const u32 staged = ring.spare_memory(), ready = ring.spare_barrier(0), drained = ring.spare_barrier(1);

    if (warp == 0) {
        ring.init(p, lane, MULTIPLY_WARPS);
        if (lane == 0) init_barrier(ready, 32 * MULTIPLY_WARPS), init_barrier(drained, 32 * STORE_WARPS);
        publish_barriers();
    }
    if (STACK == 1) __syncthreads();
    else asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");

    if (warp <= STORE_WARPS) {
        give_registers<88>();
        if (threadIdx.x == 0 && !turns.finishing) {
            for (int turn = turns.first; turn < turns.count; turn += turns.stride)
                q.fill(ring, turns.tile(q, turn), turns.step(p, turn, 0), turns.step(p, turn, 1));
            ring.await_stack();
        }
        if (warp == 0) return;
        const u16 *values = (const u16 *)__cvta_shared_to_generic(staged);
        for (int turn = turns.first, parity = 0; turn < turns.stored; turn += turns.stride, parity ^= 1) {
            Tile at = turns.tile(q, turn);
            await(ready, parity);
            if (at.row + TILE_M <= p.m) store<STORE_UNITS, false>(p, values, at, warp - 1, lane);
            else store<1, true>(p, values, at, warp - 1, lane);
            arrive(drained);
        }
    } else {
        take_registers<208>();
        const Epilogue epilogue(p);
        const int first_block = (warp / 4 - 1) * BLOCKS, first_row = 64 * first_block + 16 * (warp % 4);
        for (int turn = turns.first, parity = 0; turn < turns.count; turn += turns.stride, parity ^= 1) {
            Tile at = turns.tile(q, turn);
            at.row += first_row;
            float sums[BLOCKS][SUMS] = {}, bias[BLOCKS][2];
#pragma unroll
            for (int i = 0; i < 2 * BLOCKS; i++) bias[i / 2][i % 2] = epilogue.bias(at.row + i / 2 * 64 + row_of(2 * i));
            if (!turns.finishing) q.multiply(ring, sums, first_block, at, turns.step(p, turn, 0), turns.step(p, turn, 1));
#pragma unroll 1
            for (int index = 0; index < turns.finishing * p.split; index++) {
                float4 *part = partial(q, index * turns.tail + turn);
                EACH_FOUR(const float4 x = kept; own[0] += x.x; own[1] += x.y; own[2] += x.z; own[3] += x.w)
            }
            if (!turns.is_stored(turn)) {
                float4 *part = partial(q, turn - turns.whole);
                EACH_FOUR(kept = make_float4(own[0], own[1], own[2], own[3]))
                continue;
            }
            await(drained, parity ^ 1);
#pragma unroll
            for (int block = 0; block < BLOCKS; block++, at.row += 64) {
#pragma unroll
                for (int i = 0; i < SUMS; i++) sums[block][i] = epilogue.apply(sums[block][i], bias[block][i / 2 % 2], element(at, i));
                stage(sums[block], staged, first_row + 64 * block, lane);
            }
            arrive(ready);
        }
    }
}
