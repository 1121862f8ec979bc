/* The tuner's inner loops, in C so that no Python runs between two launches. */
#include "plan.h"

enum { GEMM_DEFAULT = -1, SPACER_THREADS = 128 };

/* The application's way to make a call: a plan, or the classic interface on a handle. */
typedef struct {
    hs_plan *plan;
    void *classic;
    int (*gemm_ex)(GEMM_EX_PARAMETERS);
    int (*gemm_strided_ex)(GEMM_STRIDED_EX_PARAMETERS);
} hs_runner;

typedef struct {
    void *start, *stop;  /* events */
    void *gate;          /* a kernel that holds the stream until `*open` is set, or NULL */
    volatile int *open;  /* in host memory that the device can read */
    void *spacer;        /* a kernel that follows each call, or NULL */
    void *spacer_memory;
    int64_t spacer_blocks;
    int64_t lead_in, launches;
    int64_t first_copy, copies, copy_bytes[OPERANDS];
} hs_sample;

HS_EXPORT const char *hs_bind(void *cublaslt, void *driver) { return hs_resolve(cublaslt, driver, &hs_api); }

HS_EXPORT int hs_launch(const hs_runner *runner, const hs_gemm *g, const hs_call *call) {
    int enqueued;
    if (runner->plan) return hs_plan_run(runner->plan, g, call, &enqueued);
    char *const *at = call->matrix;
    if (g->batch == 1)
        return runner->gemm_ex(runner->classic, g->trans_a, g->trans_b, g->m, g->n, g->k, call->alpha, at[A],
                               g->type[A], g->ld[A], at[B], g->type[B], g->ld[B], call->beta, at[D], g->type[D],
                               g->ld[D], g->compute_type, GEMM_DEFAULT);
    return runner->gemm_strided_ex(runner->classic, g->trans_a, g->trans_b, g->m, g->n, g->k, call->alpha, at[A],
                                   g->type[A], g->ld[A], g->stride[A], at[B], g->type[B], g->ld[B], g->stride[B],
                                   call->beta, at[D], g->type[D], g->ld[D], g->stride[D], g->batch, g->compute_type,
                                   GEMM_DEFAULT);
}

static int enqueue(const hs_runner *runner, const hs_gemm *gemm, const hs_call *first, const hs_sample *sample) {
    hs_call call = *first;
    for (int64_t launch = 0; launch < sample->lead_in + sample->launches; launch++) {
        int status;
        if (launch == sample->lead_in && (status = hs_api.cuEventRecord(sample->start, call.stream))) return -status;
        int64_t copy = (sample->first_copy + launch) % sample->copies;
        for (int i = 0; i < OPERANDS; i++) call.matrix[i] = first->matrix[i] + copy * sample->copy_bytes[i];
        if (runner && (status = hs_launch(runner, gemm, &call))) return status;
        void *arguments[] = {(void *)&sample->spacer_memory};
        if (sample->spacer && (status = hs_api.cuLaunchKernel(sample->spacer, sample->spacer_blocks, 1, 1, SPACER_THREADS, 1,
                                                              1, 0, call.stream, arguments, NULL)))
            return -status;
    }
    return -hs_api.cuEventRecord(sample->stop, call.stream);
}

/* Behind the gate, all launches are queued before the first starts, so the host's speed is not in the time.
 * Without a runner it times the spacer alone. Returns a cuBLAS status, or a driver error negated.
 */
HS_EXPORT int hs_time(const hs_runner *runner, const hs_gemm *gemm, const hs_call *first, const hs_sample *sample,
                      float *ms) {
    int status;
    if (sample->gate) {
        void *arguments[] = {(void *)&sample->open};
        *sample->open = 0;
        status = hs_api.cuLaunchKernel(sample->gate, 1, 1, 1, 1, 1, 1, 0, first->stream, arguments, NULL);
        if (status) return -status;
    }
    status = enqueue(runner, gemm, first, sample);
    *sample->open = 1;
    int waited = hs_api.cuStreamSynchronize(first->stream);
    return waited ? -waited : status ? status : -hs_api.cuEventElapsedTime(ms, sample->start, sample->stop);
}

/* For each row of attributes, the workspace that the algorithm needs, or -1 if it cannot run the problem. */
HS_EXPORT void hs_check_each(void *lt, const hs_gemm *gemm, const hs_descriptors *d, const int64_t *rows,
                             int64_t count, int64_t *workspace_bytes) {
    for (int64_t i = 0; i < count; i++) {
        lt_algo algo;
        lt_result result;
        int refused = hs_make_algo(lt, gemm, rows + i * ALGO_ATTRIBUTES, &algo) ||
                      hs_api.cublasLtMatmulAlgoCheck(lt, &d->operation, &d->layout[A], &d->layout[B], &d->layout[C],
                                                     &d->layout[D], &algo, &result);
        workspace_bytes[i] = refused ? -1 : (int64_t)result.workspace_bytes;
    }
}
