/* The step that launches one of our Hopper GEMM kernels. Types, transposes and the epilogue are compiled in, and a
 * plan is only ever asked for the problem that has them. Sizes are free, so that it can serve a range of them.
 */
#include "arguments.h"
#include "steps.h"

enum { STEP = 64, UNIT_BYTES = 2 };
enum { MAP_UINT16 = 1, MAP_SWIZZLE_128 = 3, MAP_FETCH_128 = 2, MAP_FETCH_256 = 3 };

/* A box holds STEP along k. Where k is not the contiguous index, the swizzle limits it to 64 of the `lines`. */
static int map(hs_tensor_map *out, const hs_hopper_step *s, const hs_gemm *g, const hs_call *call, int operand, int depth_contiguous, int lines) {
    if (!hs_is_aligned(g, call, operand, LOAD_BYTES)) return STATUS_NOT_SUPPORTED;
    uint64_t column_bytes = g->ld[operand] * UNIT_BYTES, cols = hs_cols(g, operand);
    const uint64_t sizes[] = {hs_rows(g, operand), cols, g->stride[operand] ? g->batch : 1};
    const uint64_t strides[] = {column_bytes, g->stride[operand] ? (uint64_t)g->stride[operand] * UNIT_BYTES : column_bytes * cols};
    const uint32_t box[] = {64, depth_contiguous ? lines : STEP, 1}, dense[] = {1, 1, 1};
    int error = hs_api.cuTensorMapEncodeTiled(out, MAP_UINT16, 3, call->matrix[operand], sizes, strides, box, dense, 0,
                                              MAP_SWIZZLE_128, s->fetch_bytes == 128 ? MAP_FETCH_128 : MAP_FETCH_256, 0);
    return error ? STATUS_NOT_SUPPORTED : STATUS_SUCCESS;
}

/* Turns the problem into a batch of phases, as phases.cuh describes. */
static int map_phases(hs_phased_arguments *q, const hs_hopper_step *s, const hs_gemm *g, const hs_call *call) {
    hs_gemm_arguments *p = &q->gemm;
    int count = g->ld[B] % 2 ? 8 : g->ld[B] % 4 ? 4 : g->ld[B] % 8 ? 2 : 1;
    if (g->trans_a || g->trans_b || g->batch > 1 || g->n < count || g->k < STEP) return STATUS_NOT_SUPPORTED;
    for (int phase = 0; phase < count; phase++) {
        hs_gemm part = *g;
        hs_call at = *call;
        at.matrix[B] += phase * g->ld[B] * UNIT_BYTES;
        q->head[phase] = -(uintptr_t)at.matrix[B] % LOAD_BYTES / UNIT_BYTES;
        at.matrix[B] += q->head[phase] * UNIT_BYTES;
        part.k -= q->head[phase], part.n = hs_ceil_div(g->n - phase, count), part.ld[B] *= count;
        TRY(map(&q->phases[phase], s, &part, &at, B, 1, s->tile_n));
    }
    q->a = (const void *)call->matrix[A], q->b = (const void *)call->matrix[B], q->lda = g->ld[A], q->ldb = g->ld[B];
    p->b = q->phases[0], p->batch = count, p->tiles_n = hs_ceil_div(hs_ceil_div(g->n, count), s->tile_n);
    p->stride_c = p->ldc, p->stride_d = p->ldd, p->ldc *= count, p->ldd *= count;
    return STATUS_SUCCESS;
}

int hs_run_hopper(hs_kernel *kernel, const hs_hopper_step *s, int staged, const hs_gemm *g, const hs_call *call) {
    int64_t tiles_m = hs_ceil_div(g->m, s->tile_m), tiles_n = hs_ceil_div(g->n, s->tile_n), steps = hs_ceil_div(g->k, STEP);
    if (!hs_is_countable(g) || tiles_m * (tiles_n + MOST_PHASES) > MOST_SIZE / g->batch) return STATUS_NOT_SUPPORTED;
    if (steps < s->split || !hs_is_aligned(g, call, D, s->store_bytes)) return STATUS_NOT_SUPPORTED;
    hs_phased_arguments q __attribute__((aligned(128))); /* without phases, a kernel takes only its first member */
    hs_gemm_arguments *p = &q.gemm;
    *p = (hs_gemm_arguments){
        .c = (const void *)call->matrix[C], .d = (void *)call->matrix[D], .bias = call->bias,
        .ldc = g->ld[C], .ldd = g->ld[D], .stride_c = g->stride[C], .stride_d = g->stride[D],
        .m = g->m, .n = g->n, .batch = g->batch, .tiles_m = tiles_m, .tiles_n = tiles_n, .steps = steps,
        .a_batched = g->stride[A] != 0, .b_batched = g->stride[B] != 0, .stages = s->stages, .split = s->split};
    PASS_SCALARS(p, call);
    TRY(map(&p->a, s, g, call, A, g->trans_a, s->tile_m));
    TRY(s->phased ? map_phases(&q, s, g, call) : map(&p->b, s, g, call, B, !g->trans_b, s->tile_n));
    p->band = s->band < p->tiles_n ? s->band : p->tiles_n;

    hs_geometry geometry = {{s->split, tiles_m, (int64_t)p->tiles_n * p->batch}, s->threads, s->split};
    if (staged) {
        int64_t tiles = tiles_m * p->tiles_n * p->batch;
        geometry.grid[0] = tiles < s->most_blocks ? tiles : s->most_blocks, geometry.grid[1] = geometry.grid[2] = 1;
    }
    return hs_kernel_launch(kernel, &geometry, &q, call->stream);
}
