/* D = op(A) · op(B), column-major, as a template.
 *
 * Compile-time: REAL; VECTOR_BYTES; DOT, the form; TILE_M and TILE_N, the register tile.
 * The outer form (DOT=0) holds TILE_M vectors down TILE_N columns of D, and steps along k.
 * The dot form (DOT=1) holds TILE_M × TILE_N dot products, each vectorised along k. It needs A's
 * rows to be contiguous, and reads them in place, which suits a weight that is used only once.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef REAL real;
typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))
#define LINE ((int64_t)(64 / sizeof(real)))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

/* op(A)[i, p] is a[i * a_row + p * a_col], and op(B)[p, j] is b[p * b_row + j * b_col]. */
typedef struct {
    int64_t m, n, k, batch, a_row, a_col, b_row, b_col, ldd, stride_a, stride_b, stride_d;
    int64_t block_m, block_k, pack_a, prefetch;
} call;

static int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static int64_t round_up(int64_t x, int64_t step) { return (x + step - 1) / step * step; }

#if DOT

INLINE real lane_sum(vector v) {
    typedef real quad __attribute__((vector_size(16), aligned(sizeof(real)), may_alias));
    const quad *parts = (const quad *)&v;
    quad sum = parts[0];
    UNROLL for (int i = 1; i < VECTOR_BYTES / 16; i++) sum += parts[i];
    real total = 0;
    UNROLL for (int i = 0; i < (int)(16 / sizeof(real)); i++) total += sum[i];
    return total;
}

/* Rows and columns past the edge repeat the last one, and are not stored. */
static void tile(const real *a, int64_t lda, const real *b, int64_t ldb, real *d, int64_t ldd, int64_t rows,
                 int64_t cols, int64_t depth, int add, int64_t prefetch) {
    const real *a_rows[TILE_M], *b_cols[TILE_N];
    vector sums[TILE_M][TILE_N];
    UNROLL for (int i = 0; i < TILE_M; i++) a_rows[i] = a + least(i, rows - 1) * lda;
    UNROLL for (int j = 0; j < TILE_N; j++) b_cols[j] = b + least(j, cols - 1) * ldb;
    UNROLL for (int i = 0; i < TILE_M; i++) UNROLL for (int j = 0; j < TILE_N; j++) sums[i][j] = (vector){0};
    int64_t p = 0;
    for (; p + LANES <= depth; p += LANES) {
        UNROLL for (int i = 0; i < TILE_M; i++) {
            vector from_a = *(const vector *)(a_rows[i] + p);
            if (prefetch) __builtin_prefetch(a_rows[i] + p + prefetch, 0, 2);
            UNROLL for (int j = 0; j < TILE_N; j++) sums[i][j] += from_a * *(const vector *)(b_cols[j] + p);
        }
    }
    real totals[TILE_N][TILE_M];
    UNROLL for (int i = 0; i < TILE_M; i++) UNROLL for (int j = 0; j < TILE_N; j++) totals[j][i] = lane_sum(sums[i][j]);
    for (int64_t j = 0; j < cols; j++)
        for (int64_t i = 0; i < rows; i++) {
            real total = totals[j][i];
            for (int64_t q = p; q < depth; q++) total += a[i * lda + q] * b[j * ldb + q];
            d[i + j * ldd] = add ? d[i + j * ldd] + total : total;
        }
}

static int64_t scratch_size(const call *c) { return c->n * round_up(least(c->k, c->block_k), LINE); }

static void multiply(const call *c, const real *a, const real *b, real *d, real *scratch) {
    for (int64_t p0 = 0; p0 < c->k; p0 += c->block_k) {
        int64_t depth = least(c->block_k, c->k - p0), ldb = round_up(depth, LINE);
        for (int64_t j = 0; j < c->n; j++)
            for (int64_t p = 0; p < depth; p++) scratch[j * ldb + p] = b[(p0 + p) * c->b_row + j * c->b_col];
        for (int64_t i0 = 0; i0 < c->m; i0 += c->block_m) {
            int64_t i1 = least(c->m, i0 + c->block_m);
            for (int64_t j = 0; j < c->n; j += TILE_N)
                for (int64_t i = i0; i < i1; i += TILE_M)
                    tile(a + i * c->a_row + p0, c->a_row, scratch + j * ldb, ldb, d + i + j * c->ldd, c->ldd,
                         least(TILE_M, i1 - i), least(TILE_N, c->n - j), depth, p0 > 0,
                         j ? 0 : c->prefetch * TILE_M * c->a_row);
        }
    }
}

#else

#define ROWS (TILE_M * LANES)

/* `b` is packed, TILE_N values for each step along k. */
static void tile(const real *a, int64_t a_step, const real *b, real *d, int64_t ldd, int64_t rows, int64_t cols,
                 int64_t depth, int add, int64_t prefetch) {
    vector sums[TILE_N][TILE_M];
    UNROLL for (int j = 0; j < TILE_N; j++) UNROLL for (int i = 0; i < TILE_M; i++) sums[j][i] = (vector){0};
    for (int64_t p = 0; p < depth; p++, a += a_step, b += TILE_N) {
        UNROLL for (int i = 0; i < TILE_M; i++) {
            vector from_a = *(const vector *)(a + i * LANES);
            if (prefetch && i * LANES % LINE == 0) __builtin_prefetch(a + i * LANES + prefetch, 0, 2);
            UNROLL for (int j = 0; j < TILE_N; j++) sums[j][i] += from_a * b[j];
        }
    }
    if (rows == ROWS) {
        UNROLL for (int j = 0; j < TILE_N; j++) UNROLL for (int i = 0; i < TILE_M; i++) if (j < cols) {
            vector *out = (vector *)(d + j * ldd + i * LANES);
            if (add) sums[j][i] += *out; /* GCC 12 refuses a conditional expression of these vectors */
            *out = sums[j][i];
        }
        return;
    }
    real edge[TILE_N][ROWS];
    UNROLL for (int j = 0; j < TILE_N; j++) UNROLL for (int i = 0; i < TILE_M; i++)
        *(vector *)&edge[j][i * LANES] = sums[j][i];
    for (int64_t j = 0; j < cols; j++)
        for (int64_t i = 0; i < rows; i++) d[i + j * ldd] = add ? d[i + j * ldd] + edge[j][i] : edge[j][i];
}

/* Copy `count` lines of `depth` values into a panel `width` wide, padded with zeros. */
INLINE void pack(real *panel, int64_t width, const real *from, int64_t across, int64_t along, int64_t count,
                 int64_t depth) {
    if (count < width) memset(panel, 0, width * depth * sizeof(real));
    if (across == 1 && count == width)
        for (int64_t p = 0; p < depth; p++) memcpy(panel + p * width, from + p * along, width * sizeof(real));
    else
        for (int64_t i = 0; i < count; i++)
            for (int64_t p = 0; p < depth; p++) panel[p * width + i] = from[i * across + p * along];
}

static int64_t packed_a_size(const call *c) {
    return round_up(least(c->m, c->block_m), ROWS) * least(c->k, c->block_k);
}

static int64_t scratch_size(const call *c) {
    return packed_a_size(c) + round_up(c->n, TILE_N) * least(c->k, c->block_k);
}

static void multiply(const call *c, const real *a, const real *b, real *d, real *scratch) {
    real *packed_b = scratch + packed_a_size(c);
    int64_t block_m = round_up(c->block_m, ROWS);
    int pack_all = c->pack_a || c->a_row != 1;
    for (int64_t p0 = 0; p0 < c->k; p0 += c->block_k) {
        int64_t depth = least(c->block_k, c->k - p0);
        for (int64_t j = 0; j < c->n; j += TILE_N)
            pack(packed_b + j * depth, TILE_N, b + p0 * c->b_row + j * c->b_col, c->b_col, c->b_row,
                 least(TILE_N, c->n - j), depth);
        for (int64_t i0 = 0; i0 < c->m; i0 += block_m)
            for (int64_t j = 0; j < c->n; j += TILE_N)
                for (int64_t i = i0; i < least(c->m, i0 + block_m); i += ROWS) {
                    int64_t rows = least(ROWS, c->m - i);
                    const real *in_place = a + i * c->a_row + p0 * c->a_col;
                    real *panel = scratch + (i - i0) * depth;
                    int packed = pack_all || rows < ROWS;
                    if (packed && j == 0) pack(panel, ROWS, in_place, c->a_row, c->a_col, rows, depth);
                    tile(packed ? panel : in_place, packed ? ROWS : c->a_col, packed_b + j * depth,
                         d + i + j * c->ldd, c->ldd, rows, least(TILE_N, c->n - j), depth, p0 > 0,
                         packed || j ? 0 : c->prefetch * ROWS);
                }
    }
}

#endif

/* Returns 1 if there is no memory for the packed operands. Safe to call from several threads. */
int hs_gemm(const call *c, const real *a, const real *b, real *d) {
    real *scratch = aligned_alloc(64, round_up(scratch_size(c) * sizeof(real), 64));
    if (!scratch) return 1;
    for (int64_t i = 0; i < c->batch; i++)
        multiply(c, a + i * c->stride_a, b + i * c->stride_b, d + i * c->stride_d, scratch);
    free(scratch);
    return 0;
}

/* `count` calls on successive buffers, `steps` elements apart, so that no Python runs between them. */
int hs_gemm_each(const call *c, const real *a, const real *b, real *d, int64_t count, const int64_t steps[3]) {
    for (int64_t i = 0; i < count; i++)
        if (hs_gemm(c, a + i * steps[0], b + i * steps[1], d + i * steps[2])) return 1;
    return 0;
}
