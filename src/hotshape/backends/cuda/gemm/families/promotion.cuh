// Hopper's fp8 tensor cores add with about 14 bits, so each step's sums are promoted: added to others in f32. A step is
// as deep as a block of scales, and those travel in its stage, A's before B's.

constexpr u32 SCALES_AT = A_BYTES + B_BYTES;

// By one thread. Bulk copies move multiples of 16 bytes, so a block of 128 × 128 brings four steps' scales.
INLINE void fill_with_scales(Ring &ring, const Arguments &p, const hs_more_arguments &more, Tile at, int first_step, int end_step) {
    const u32 a_bytes = SCALE_A == BLOCKS_1X128 ? 4 * min(TILE_M, p.m - at.row) : 16, b_bytes = 4 * min(TILE_N, p.n - at.col);
    for (int step = first_step; step < end_step; step++, ring.advance()) {
        const u32 barrier = ring.claim(SCALES_AT + a_bytes + b_bytes), to = ring.tile(ring.stage);
        load_a(to, p.a, at.row, step * STEP, 0, barrier);
        load<true, TILE_N>(to + A_BYTES, p.b, at.col, step * STEP, 0, barrier);
        load_bytes(to + SCALES_AT, more.scale_a + (scale_index(at.row, p.m, step, p.steps) & ~3), a_bytes, barrier);
        load_bytes(to + SCALES_AT + 4 * TILE_M, more.scale_b + (long long)step * p.n + at.col, b_bytes, barrier);
    }
}

// By a warpgroup, for its `block`-th 64 rows of the tile.
INLINE void multiply_promoted(Ring &ring, float (&sums)[SUMS], int block, int first_step, int end_step) {
    const int row = 64 * block + threadIdx.x % 128 / 32 * 16 + row_of(0);
    float parts[1][SUMS] = {};
#pragma unroll 1
    for (int step = first_step; step < end_step; step++, ring.advance()) {
        const u32 tile = ring.tile(ring.stage), a = tile + block * BLOCK_BYTES, b = tile + A_BYTES;
        await(ring.full(ring.stage), ring.parity);
        ring.pin(parts);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        MULTIPLY(parts[0], describe<true>(a, 0), describe<true>(b, 0));
#pragma unroll
        for (int part = 1; part < STEP / 16; part++) MULTIPLY_ADD(parts[0], describe<true>(a, part), describe<true>(b, part));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");

        const float *scales = (const float *)__cvta_shared_to_generic(tile + SCALES_AT);
        float of_a[2];
        float2 of_b[SUMS / 4];
#pragma unroll
        for (int i = 0; i < 2; i++) of_a[i] = BLOCK_SCALED ? scales[SCALE_A == BLOCKS_1X128 ? row + 8 * i : step % 4] : 1;
#pragma unroll
        for (int i = 0; i < SUMS / 4; i++) of_b[i] = BLOCK_SCALED ? *(const float2 *)(scales + TILE_M + col_of(4 * i)) : float2{1, 1};
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        ring.pin(parts);
        if (BLOCK_SCALED) arrive(ring.empty(ring.stage));  // every thread, since each has read scales from it
        else ring.release(ring.stage);
#pragma unroll
        for (int i = 0; i < SUMS; i++) sums[i] += parts[0][i] * (of_a[i / 2 % 2] * (i % 2 ? of_b[i / 4].y : of_b[i / 4].x));
    }
}
