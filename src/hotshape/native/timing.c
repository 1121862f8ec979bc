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
    void *gate;          /* a kernel that holds the stream until `*open` is set; NULL for no graph */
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

/* These return a cuBLAS status, or a driver error negated. */
#define DRIVER(call) (-hs_api.call)

static int enqueue(const hs_runner *runner, const hs_gemm *gemm, hs_call call, const hs_sample *s, int64_t first, int64_t count) {
    const hs_call base = call;
    void *arguments[] = {(void *)&s->spacer_memory};
    int status = 0;
    for (int64_t launch = first; launch < first + count && !status; launch++) {
        int64_t copy = (s->first_copy + launch) % s->copies;
        for (int i = 0; i < OPERANDS; i++) call.matrix[i] = base.matrix[i] + copy * s->copy_bytes[i];
        if (runner) status = hs_launch(runner, gemm, &call);
        if (s->spacer && !status)
            status = DRIVER(cuLaunchKernel(s->spacer, s->spacer_blocks, 1, 1, SPACER_THREADS, 1, 1, 0, call.stream, arguments, NULL));
    }
    return status;
}

static int run_eagerly(const hs_runner *runner, const hs_gemm *gemm, const hs_call *call, const hs_sample *s) {
    int status = enqueue(runner, gemm, *call, s, 0, s->lead_in);
    if (!status) status = DRIVER(cuEventRecord(s->start, call->stream));
    if (!status) status = enqueue(runner, gemm, *call, s, s->lead_in, s->launches);
    return status ? status : DRIVER(cuEventRecord(s->stop, call->stream));
}

/* Behind the gate the graph is queued before it starts, so the host's speed is not in the time. */
static int run_as_graph(const hs_runner *runner, const hs_gemm *gemm, const hs_call *call, const hs_sample *s, void **executable) {
    void *graph = NULL, *stream = call->stream, *arguments[] = {(void *)&s->open};
    int status = DRIVER(cuStreamBeginCapture_v2(stream, RELAXED_CAPTURE));
    if (status) return status;
    status = enqueue(runner, gemm, *call, s, 0, s->launches);
    int ended = DRIVER(cuStreamEndCapture(stream, &graph));
    if (!status && !(status = ended)) status = DRIVER(cuGraphInstantiateWithFlags(executable, graph, 0));
    if (graph) hs_api.cuGraphDestroy(graph);
    if (!status) status = DRIVER(cuGraphUpload(*executable, stream));
    *s->open = 0;
    if (!status) status = DRIVER(cuLaunchKernel(s->gate, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
    if (!status) status = DRIVER(cuEventRecord(s->start, stream));
    if (!status) status = DRIVER(cuGraphLaunch(*executable, stream));
    if (!status) status = DRIVER(cuEventRecord(s->stop, stream));
    *s->open = 1;
    return status;
}

/* Without a runner it times the spacers alone. */
HS_EXPORT int hs_time(const hs_runner *runner, const hs_gemm *gemm, const hs_call *first, const hs_sample *sample, float *ms) {
    void *executable = NULL;
    int status = sample->gate ? run_as_graph(runner, gemm, first, sample, &executable) : run_eagerly(runner, gemm, first, sample);
    int waited = DRIVER(cuStreamSynchronize(first->stream));
    if (executable) hs_api.cuGraphExecDestroy(executable);
    return waited ? waited : status ? status : DRIVER(cuEventElapsedTime(ms, sample->start, sample->stop));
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
