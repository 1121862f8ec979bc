// A Hopper kernel's argument, and where it finds B.
//
// With PHASED, B's columns are misaligned and are still loaded where they lie. Every batch-th column has the same
// alignment, so each such phase is a GEMM of its own. Its map starts at the first aligned element, A is read from the
// same k on, and the few terms before that, the head, are added one by one.

#if PHASED
struct Launch : hs_phased_arguments {
    INLINE int cols(int phase) const { return (gemm.n - phase + gemm.batch - 1) / gemm.batch; }

    INLINE void fill(Ring &ring, Tile at, int first_step, int end_step) const {
        ring.fill(gemm, phases[at.matrix], head[at.matrix], at, first_step, end_step);
    }

    // `at` is the corner of the warp's first 16 rows. Indices are clamped, since sums outside D are never stored.
    template <int BLOCKS> INLINE void add_head(float (&sums)[BLOCKS][SUMS], Tile at) const {
#pragma unroll 1
        for (int depth = 0; depth < head[at.matrix]; depth++) {
            float of_a[BLOCKS][2];
#pragma unroll
            for (int i = 0; i < 2 * BLOCKS; i++)
                of_a[i / 2][i % 2] = widen(a[depth * lda + min(at.row + i / 2 * 64 + row_of(2 * i), gemm.m - 1)]);
            int first_col = at.col;
            asm volatile("" : "+r"(first_col));  // or every column's address would be held in registers between turns
#pragma unroll
            for (int i = 0; i < SUMS; i++) {
                float of_b = widen(b[(min(first_col + col_of(i), at.n - 1) * gemm.batch + at.matrix) * ldb + depth]);
#pragma unroll
                for (int block = 0; block < BLOCKS; block++) sums[block][i] += of_a[block][i / 2 % 2] * of_b;
            }
        }
    }
};
#else
struct Launch {
    Arguments gemm;

    INLINE int cols(int) const { return gemm.n; }
    INLINE void fill(Ring &ring, Tile at, int first_step, int end_step) const { ring.fill(gemm, gemm.b, 0, at, first_step, end_step); }
    template <int BLOCKS> INLINE void add_head(float (&)[BLOCKS][SUMS], Tile) const {}
};
#endif
