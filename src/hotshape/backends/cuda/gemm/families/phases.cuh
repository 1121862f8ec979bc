// A Hopper kernel's argument, and how a misaligned B is loaded where it lies.
//
// The copy engine starts only at multiples of 16 bytes. But every few of B's columns in memory are aligned alike, so each
// such phase gets a map of its own.

struct Plain {
    Arguments gemm;
};

// For the few terms that no map holds. `at` is the corner of the warp's first 16 rows, and `of_b` gives the place of
// a column's term. Indices are clamped, since sums outside D are never stored.
template <int BLOCKS, class Place>
INLINE void add_terms(const hs_phased_arguments &p, float (&sums)[BLOCKS][SUMS], Tile at, int first, int end, Place of_b) {
#pragma unroll 1
    for (int depth = first; depth < end; depth++) {
        float of_a[BLOCKS][2];
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS; i++)
            of_a[i / 2][i % 2] = widen(p.a[depth * p.lda + min(at.row + i / 2 * 64 + row_of(2 * i), p.gemm.m - 1)]);
        int first_col = at.col;
        asm volatile("" : "+r"(first_col));  // or every column's address would be held in registers between turns
#pragma unroll
        for (int i = 0; i < SUMS; i++) {
            float term = widen(p.b[of_b(min(first_col + col_of(i), at.n - 1), depth)]);
#pragma unroll
            for (int block = 0; block < BLOCKS; block++) sums[block][i] += of_a[block][i / 2 % 2] * term;
        }
    }
}

#if PHASES && !TRANS_B
// Each phase is a GEMM of its own, and they form the batch. Its map starts at the first aligned element, A is read from
// the same k on, and the few terms before that, the head, are added one by one.
struct Launch : hs_phased_arguments {
    hs_more_arguments more;

    INLINE Tile tile(int down, int across, int phase) const { return {down * TILE_M, across * TILE_N, phase, (gemm.n - phase + PHASES - 1) / PHASES}; }

    INLINE void fill(Ring &ring, Tile at, int first_step, int end_step) const {
        ring.fill(gemm, phases[at.matrix], head[at.matrix], at, first_step, end_step);
    }

    template <int BLOCKS> INLINE void multiply(Ring &ring, float (&sums)[BLOCKS][SUMS], int first_block, Tile at, int first_step, int end_step) const {
        ring.multiply(sums, first_block, end_step - first_step);
        if (!first_step) add_terms(*this, sums, at, 0, head[at.matrix], [&](int col, int depth) { return (col * PHASES + at.matrix) * ldb + depth; });
    }
};
#elif PHASES
// The phases divide k. A phase's map starts `head` columns early, so its products arrive that far to the right. The phases
// therefore go by falling head, the sums move left with them, and a tile loses its last eight columns.
struct Launch : hs_phased_arguments {
    hs_more_arguments more;

    INLINE Tile tile(int down, int across, int) const { return {down * TILE_M, across * (TILE_N - 8), 0, min(gemm.n, (across + 1) * (TILE_N - 8))}; }

    INLINE int phase_with(int columns) const {
        int found = -1;
#pragma unroll
        for (int phase = 0; phase < PHASES; phase++) found = head[phase] == columns ? phase : found;
        return found;
    }

    INLINE void fill(Ring &ring, Tile at, int first_step, int end_step) const {
        for (int columns = 7; columns >= 0; columns--)
            for (int phase = phase_with(columns), step = first_step; phase >= 0 && step < end_step; step++, ring.advance()) {
                const u32 barrier = ring.claim(STAGE_BYTES), to = ring.tile(ring.stage);
                load<false, TILE_M>(to, gemm.a, at.row, step * STEP, phase, barrier);
                load_b(to + A_BYTES, phases[phase], at.col, step * STEP, 0, barrier);
            }
    }

    template <int BLOCKS> INLINE void multiply(Ring &ring, float (&sums)[BLOCKS][SUMS], int first_block, Tile at, int first_step, int end_step) const {
#pragma unroll 1
        for (int columns = 7; columns >= 0; columns--) {
            if (phase_with(columns) >= 0) ring.multiply(sums, first_block, end_step - first_step);
#pragma unroll
            for (int block = 0; block < BLOCKS && columns; block++) move_left(sums[block]);
        }
        if (!first_step) add_terms(*this, sums, at, more.k - more.k % PHASES, more.k, [&](int col, int depth) { return depth * ldb + col; });
    }

    // Four lanes hold eight columns, two each.
    INLINE static void move_left(float (&sums)[SUMS]) {
#pragma unroll
        for (int i = 0; i < SUMS; i += 2) {
            float next = __shfl_sync(~0u, threadIdx.x % 4 ? sums[i] : sums[i + 4 < SUMS ? i + 4 : i], threadIdx.x + 1, 4);
            sums[i] = sums[i + 1], sums[i + 1] = next;
        }
    }
};
#else
struct Launch : Plain {
    hs_more_arguments more;

    INLINE Tile tile(int down, int across, int matrix) const { return {down * TILE_M, across * TILE_N, matrix, gemm.n}; }

    INLINE void fill(Ring &ring, Tile at, int first_step, int end_step) const {
        if (BLOCK_SCALED) fill_with_scales(ring, gemm, more, at, first_step, end_step);
        else ring.fill(gemm, gemm.b, 0, at, first_step, end_step);
    }

    template <int BLOCKS> INLINE void multiply(Ring &ring, float (&sums)[BLOCKS][SUMS], int first_block, Tile, int first_step, int end_step) const {
        if (PROMOTED) multiply_promoted(ring, sums[0], first_block, first_step, end_step);
        else ring.multiply(sums, first_block, end_step - first_step);
    }
};
#endif
