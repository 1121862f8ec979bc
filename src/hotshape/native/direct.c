/* The step that launches the kernel for a few tokens. Of the sizes only n is free, so it can serve a range of those. */
#include "arguments.h"
#include "steps.h"

int hs_run_direct(hs_kernel *kernel, const hs_direct_step *s, const hs_gemm *g, const hs_call *call) {
    if (g->m != s->m || g->k != s->k || g->ld[A] != s->lda || g->ld[B] != s->ldb || g->batch != s->batch) return STATUS_NOT_SUPPORTED;
    if (!hs_is_countable(g)) return STATUS_NOT_SUPPORTED;
    if (!hs_is_aligned(g, call, A, LOAD_BYTES) || !hs_is_aligned(g, call, B, LOAD_BYTES)) return STATUS_NOT_SUPPORTED;
    hs_direct_arguments p = {
        .a = (const void *)call->matrix[A], .b = (const void *)call->matrix[B], .c = (const void *)call->matrix[C],
        .d = (void *)call->matrix[D], .bias = call->bias, .ldc = g->ld[C], .ldd = g->ld[D], .m = g->m, .n = g->n,
        .stride_a = g->stride[A], .stride_b = g->stride[B], .stride_c = g->stride[C], .stride_d = g->stride[D]};
    PASS_SCALARS(&p, call);
    hs_geometry geometry = {{hs_ceil_div(g->m, s->tile_m), hs_ceil_div(g->n, s->tile_n), g->batch}, s->threads, 1};
    return hs_kernel_launch(kernel, &geometry, &p, call->stream);
}
