// For small outputs, where the time is that of reading the weights. A cluster shares one tile and divides k; each
// block sends its partial sums straight into the shared memory of the block that adds them, always in rank order.
//
// With OVERLAID, that inbox takes the place of the ring once every block of the cluster has drained its own.
//
// The grid is (split, tiles along m, tiles along n × batch). The last warp loads, and the others multiply.

constexpr u32 WARPS = TILE_M / 16;
constexpr u32 PIECES = WARPS * TILE_N / 8, PIECE_BYTES = 512;  // a piece is 16 × 8 sums, four for each lane

INLINE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }

INLINE void meet_cluster() {
    if (OVERLAID) arrive_in_cluster();  // otherwise the block has arrived at its start
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// Each piece is transposed across the warp, so that four lanes store a column's 32 bytes at once.
template <int COUNT> INLINE void store_whole_sectors(const Arguments &p, u16 *d, const float (&sums)[COUNT], Tile at) {
    const int lane = threadIdx.x % 32, row = at.row + lane % 2 * 8 + (lane & 2) * 2;
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        u32 upper = pack(sums[i], sums[i + 1]), lower = pack(sums[i + 2], sums[i + 3]);
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(upper));
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(lower));
        const u32 other = __shfl_xor_sync(~0u, lane % 2 ? upper : lower, 1);
        const int col = at.col + 2 * i + lane / 4;
        if (col < at.n) *(uint2 *)(d + col * p.ldd + row) = lane % 2 ? uint2{other, lower} : uint2{upper, other};
    }
}

// All of C is read before any of D is written, so that the loads overlap although the two may be one matrix.
template <int COUNT> INLINE void write(const Epilogue<Arguments> &epilogue, const Scales &scales, float (&sums)[COUNT], Tile at) {
    const Arguments &p = epilogue.p;
    float bias[] = {epilogue.bias(at.row + row_of(0)), epilogue.bias(at.row + row_of(2))};
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] = epilogue.apply(sums[i] * scales.of(element(at, i)), bias[i / 2 % 2], element(at, i));
    u16 *d = p.d + at.matrix * p.stride_d;
    if (((u64)d | 2 * p.ldd) % 8 == 0 && at.row + 16 <= p.m) return store_whole_sectors(p, d, sums, at);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        int row = at.row + row_of(i), col = at.col + col_of(i);
        if (row < p.m && col < at.n) d[col * p.ldd + row] = pack(sums[i], 0);
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS + 32) hotshape_gemm_streamed(const __grid_constant__ Launch q) {
    const Arguments &p = q.gemm;
    Ring ring(p);
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32, rank = blockIdx.x, split = p.split;
    const u32 inbox = OVERLAID ? ring.tile(0) : ring.spare_memory(), delivered = ring.spare_barrier(0);
    const u32 owned = (PIECES + split - 1 - rank) / split;  // piece i belongs to rank i % split
    const int first_step = rank * p.steps / split, end_step = (rank + 1) * p.steps / split;
    const int matrix = blockIdx.z / p.tiles_n;
    const Tile tile = q.tile(blockIdx.y, blockIdx.z - matrix * p.tiles_n, matrix);

    if (warp == WARPS) {
        ring.init(p, lane, BLOCK_SCALED ? 32 * WARPS : WARPS);
        if (lane == 0 && split > 1) init_barrier(delivered, 1), expect_bytes(delivered, owned * split * PIECE_BYTES);
        publish_barriers();
    }
    __syncthreads();
    if (split > 1 && !OVERLAID) arrive_in_cluster();

    if (warp == WARPS) {
        if (lane == 0) q.fill(ring, tile, first_step, end_step);
        __syncwarp();
        if (split > 1) meet_cluster();
        return;
    }
    const Epilogue epilogue(p);
    const Scales scales(q.more, p.m, tile);
    if (BIAS && lane == 0 && tile.row + 16 * warp < p.m) asm volatile("prefetch.global.L2 [%0];" ::"l"(p.bias + tile.row + 16 * warp));
    float sums[1][SUMS] = {};
    const Tile corner{tile.row + 16 * (int)warp, tile.col, matrix, tile.n};
    q.multiply(ring, sums, warp / 4, corner, first_step, end_step);
    if (split == 1) return write(epilogue, scales, sums[0], corner);

    meet_cluster();  // after which every inbox exists. Any earlier, racecheck would wait for the loading warp for ever
    const u32 reciprocal = 0xffff / split + 1;
#pragma unroll
    for (int i = 0; i < SUMS; i += 4) {
        u32 piece = i / 4 * WARPS + warp, slot = piece * reciprocal >> 16, owner = piece - slot * split;
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                     ::"r"(in_block(inbox + (slot * split + rank) * PIECE_BYTES + 16 * lane, owner)), "f"(sums[0][i]),
                       "f"(sums[0][i + 1]), "f"(sums[0][i + 2]), "f"(sums[0][i + 3]), "r"(in_block(delivered, owner))
                     : "memory");
    }
    if (warp < owned) await(delivered, 0);
    for (u32 slot = warp; slot < owned; slot += WARPS) {
        const float4 *parts = (const float4 *)__cvta_shared_to_generic(inbox + slot * split * PIECE_BYTES + 16 * lane);
        float total[4] = {};
#pragma unroll 4
        for (u32 sender = 0; sender < split; sender++) {
            float4 part = parts[sender * 32];
            total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
        }
        u32 piece = slot * split + rank;
        write(epilogue, scales, total, {tile.row + 16 * (int)(piece % WARPS), tile.col + 8 * (int)(piece / WARPS), matrix, tile.n});
    }
}
