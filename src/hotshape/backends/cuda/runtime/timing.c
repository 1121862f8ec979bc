/* The tuner's inner loops, in C so that no Python runs between two launches. */
#include <dlfcn.h>

#include "plan.h"

enum { GEMM_DEFAULT = -1, SPACER_THREADS = 128 };

/* The application's way to make a call: a plan, or the classic interface on a handle. */
typedef struct {
    hs_plan *plan;
    void *classic;
    int (*gemm_ex)(GEMM_EX_PARAMETERS);
    int (*gemm_strided_ex)(GEMM_STRIDED_EX_PARAMETERS);
} hs_runner;

/* A GEMM on several copies of its operands, which its launches take in turn. */
typedef struct {
    const hs_runner *runner;
    const hs_gemm *gemm;
    const hs_call *first;
    int64_t copies, copy_bytes[OPERANDS];
} hs_rotation;

typedef struct {
    int (*launch)(const void *argument, int64_t number); /* enqueues one call; NULL times the spacers alone */
    const void *argument;
    void *stream;
    void *start, *stop;  /* events */
    void *gate;          /* a kernel that holds the stream until `*open` is set, or NULL */
    volatile int *open;  /* in host memory that the device can read */
    void *spacer;        /* a kernel that follows each call, or NULL */
    void *spacer_memory;
    int64_t spacer_blocks;
    int64_t as_graph;
    int64_t first, lead_in, launches; /* the first call's number, untimed calls, and timed ones */
} hs_sample;

/* Timing needs no cuBLAS. */
HS_EXPORT void hs_bind_driver(void *driver) {
#define BIND(name, ...) *(void **)&hs_api.name = dlsym(driver, #name);
    HS_DRIVER_FUNCTIONS(BIND)
}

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

HS_EXPORT int hs_launch_rotated(const hs_rotation *r, int64_t number) {
    hs_call call = *r->first;
    for (int i = 0; i < OPERANDS; i++) call.matrix[i] += number % r->copies * r->copy_bytes[i];
    return hs_launch(r->runner, r->gemm, &call);
}

/* These return the status of the sample's `launch`, or a driver error negated. */
#define DRIVER(call) (-hs_api.call)

static int enqueue(const hs_sample *s, int64_t first, int64_t count) {
    void *arguments[] = {(void *)&s->spacer_memory};
    int status = 0;
    for (int64_t number = first; number < first + count && !status; number++) {
        if (s->launch) status = s->launch(s->argument, number);
        if (s->spacer && !status)
            status = DRIVER(cuLaunchKernel(s->spacer, s->spacer_blocks, 1, 1, SPACER_THREADS, 1, 1, 0, s->stream, arguments, NULL));
    }
    return status;
}

static int enqueue_timed(const hs_sample *s) { return enqueue(s, s->first + s->lead_in, s->launches); }

static int capture(const hs_sample *s, void **executable) {
    void *graph = NULL;
    int status = DRIVER(cuStreamBeginCapture_v2(s->stream, RELAXED_CAPTURE));
    if (status) return status;
    status = enqueue_timed(s);
    int ended = DRIVER(cuStreamEndCapture(s->stream, &graph));
    if (!status && !(status = ended)) status = DRIVER(cuGraphInstantiateWithFlags(executable, graph, 0));
    if (graph) hs_api.cuGraphDestroy(graph);
    return status ? status : DRIVER(cuGraphUpload(*executable, s->stream));
}

/* Behind the gate all is queued before it starts, so the host's speed is not in the time. */
HS_EXPORT int hs_time(const hs_sample *s, float *ms) {
    void *executable = NULL, *arguments[] = {(void *)&s->open};
    int status = s->as_graph ? capture(s, &executable) : 0;
    if (!status) status = enqueue(s, s->first, s->lead_in);
    *s->open = 0;
    if (!status && s->gate) status = DRIVER(cuLaunchKernel(s->gate, 1, 1, 1, 1, 1, 1, 0, s->stream, arguments, NULL));
    if (!status) status = DRIVER(cuEventRecord(s->start, s->stream));
    if (!status) status = s->as_graph ? DRIVER(cuGraphLaunch(executable, s->stream)) : enqueue_timed(s);
    if (!status) status = DRIVER(cuEventRecord(s->stop, s->stream));
    *s->open = 1;
    int waited = DRIVER(cuStreamSynchronize(s->stream));
    if (executable) hs_api.cuGraphExecDestroy(executable);
    return waited ? waited : status ? status : DRIVER(cuEventElapsedTime(ms, s->start, s->stop));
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
