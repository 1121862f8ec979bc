/* The step that copies misaligned operands through scratch memory. families/repack.py has the same layout. */
#include "arguments.h"
#include "steps.h"

enum { UNIT_BYTES = 2, CHUNK_UNITS = 8, THREADS = 256, LONG_COLUMN_BYTES = 512, COPY_ALIGNMENT = 256 };

static int64_t rounded(int64_t value, int64_t multiple) { return hs_ceil_div(value, multiple) * multiple; }
static int64_t matrices(const hs_gemm *g, int operand) { return g->stride[operand] ? g->batch : 1; }
static int64_t units(const hs_gemm *g, int operand) { return hs_rows(g, operand) * hs_element_bytes(g->type[operand]) / UNIT_BYTES; }
static int64_t chunks(const hs_gemm *g, int operand) { return hs_ceil_div(units(g, operand) + CHUNK_UNITS - 1, CHUNK_UNITS); }

int hs_place_copies(const hs_repack_step *step, size_t scratch_bytes, hs_gemm *g, hs_call *call, size_t *used_bytes) {
    int64_t operands = step->operands;
    if (step->k_multiple > 1 && operands >> A & 1 && operands >> B & 1) g->k = rounded(g->k, step->k_multiple);
    *used_bytes = 0;
    for (int i = 0; i < OPERANDS; i++) {
        if (!(operands >> i & 1)) continue;
        int64_t size = hs_element_bytes(g->type[i]), column_bytes = hs_rows(g, i) * size, count = matrices(g, i);
        if (!size || count > MOST_GRID_Y || units(g, i) > INT32_MAX / 2 || chunks(g, i) * hs_cols(g, i) > INT32_MAX)
            return STATUS_NOT_SUPPORTED;
        g->ld[i] = rounded(column_bytes, column_bytes < LONG_COLUMN_BYTES ? 16 : 128) / size;
        if (g->stride[i]) g->stride[i] = g->ld[i] * hs_cols(g, i);
        call->matrix[i] = call->scratch + *used_bytes;
        *used_bytes += rounded(g->ld[i] * hs_cols(g, i) * count * size, COPY_ALIGNMENT);
    }
    if (*used_bytes > scratch_bytes) return STATUS_NOT_SUPPORTED;
    call->scratch += *used_bytes;
    /* An unread C follows D, so that the library sees aligned layouts only. */
    if (operands >> D & 1 && g->beta_zero) g->ld[C] = g->ld[D], g->stride[C] = g->stride[D], call->matrix[C] = call->matrix[D];
    return STATUS_SUCCESS;
}

int hs_copy(hs_kernel *kernel, int i, const hs_gemm *from_gemm, const hs_call *from, const hs_gemm *to_gemm, const hs_call *to) {
    int64_t scale = hs_element_bytes(from_gemm->type[i]) / UNIT_BYTES;
    hs_copy_arguments p = {(const void *)from->matrix[i], (void *)to->matrix[i],
                           from_gemm->ld[i] * scale, to_gemm->ld[i] * scale,
                           from_gemm->stride[i] * scale, to_gemm->stride[i] * scale,
                           units(from_gemm, i), hs_cols(from_gemm, i),
                           units(to_gemm, i), hs_cols(to_gemm, i), chunks(to_gemm, i)};
    hs_geometry geometry = {{hs_ceil_div((int64_t)p.chunks * p.cols, THREADS), matrices(from_gemm, i), 1}, THREADS, 1};
    return hs_kernel_launch(kernel, &geometry, &p, from->stream);
}
