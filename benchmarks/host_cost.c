/* What the preloaded runtime adds to a call: the same call through it and straight into the library, in turn. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "api.h"

enum { CALLS = 100, ROUNDS = 301, M = 256, K = 256, WORKSPACE = 1 << 20 };

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemAlloc_v2(void **, size_t),
    cuStreamSynchronize(void *), cublasCreate_v2(void **), cublasSetWorkspace_v2(void *, void *, size_t),
    cublasGemmEx(GEMM_EX_PARAMETERS), cublasLtMatmul(LT_MATMUL_PARAMETERS),
    cublasLtMatmulDescInit_internal(void *, size_t, int, int),
    cublasLtMatrixLayoutInit_internal(void *, size_t, int, uint64_t, uint64_t, int64_t),
    cublasLtMatmulPreferenceCreate(void **),
    cublasLtMatmulAlgoGetHeuristic(void *, void *, void *, void *, void *, void *, void *, int, lt_result *, int *);

static void *handle, *a, *b, *d, *workspace;
static lt_operation operation;
static lt_layout layouts[3];
static lt_result chosen;
static const float one = 1, zero = 0;

static double ns_a_call(int lt, void *function, int n) {
    struct timespec start, stop;
    cuStreamSynchronize(NULL);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < CALLS; i++)
        if (lt ? ((int (*)(LT_MATMUL_PARAMETERS))function)(handle, &operation, &one, a, layouts, b, layouts + 1, &zero, d,
                                                           layouts + 2, d, layouts + 2, &chosen.algo, workspace, WORKSPACE, NULL)
               : ((int (*)(GEMM_EX_PARAMETERS))function)(handle, 0, 0, M, n, K, &one, a, R_16BF, M, b, R_16BF, K, &zero, d,
                                                         R_16BF, M, COMPUTE_32F, -1))
            exit(1);
    clock_gettime(CLOCK_MONOTONIC, &stop);
    return ((stop.tv_sec - start.tv_sec) * 1e9 + stop.tv_nsec - start.tv_nsec) / CALLS;
}

static int ascending(const void *x, const void *y) { return (*(double *)x > *(double *)y) - (*(double *)x < *(double *)y); }

/* Arguments: libcublas, the n that has a winner, and one that has none. */
int main(int count, char **arguments) {
    void *context, *preference, *library = dlopen(arguments[1], RTLD_NOW);
    if (count != 4 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    for (void ***at = (void **[]){&a, &b, &d, &workspace, NULL}; *at; at++) cuMemAlloc_v2(*at, WORKSPACE);
    cublasCreate_v2(&handle), cublasSetWorkspace_v2(handle, workspace, WORKSPACE);
    cublasLtMatmulDescInit_internal(&operation, sizeof operation, COMPUTE_32F, R_32F);
    cublasLtMatmulPreferenceCreate(&preference);
    for (int test = 0; test < 4; test++) {
        int lt = test / 2, n = atoi(arguments[2 + test % 2]), found;
        const int shapes[3][2] = {{M, K}, {K, n}, {M, n}};
        for (int i = 0; i < 3; i++)
            cublasLtMatrixLayoutInit_internal(layouts + i, sizeof *layouts, R_16BF, shapes[i][0], shapes[i][1], shapes[i][0]);
        cublasLtMatmulAlgoGetHeuristic(handle, &operation, layouts, layouts + 1, layouts + 2, layouts + 2, preference, 1, &chosen, &found);
        const char *name = lt ? "cublasLtMatmul" : "cublasGemmEx";
        void *ours = lt ? (void *)cublasLtMatmul : (void *)cublasGemmEx, *theirs = dlsym(library, name);
        double added[ROUNDS], plain[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            double first = ns_a_call(lt, round % 2 ? ours : theirs, n), second = ns_a_call(lt, round % 2 ? theirs : ours, n);
            plain[round] = round % 2 ? second : first;
            added[round] = round % 2 ? first - second : second - first;
        }
        qsort(added, ROUNDS, sizeof *added, ascending), qsort(plain, ROUNDS, sizeof *plain, ascending);
        printf("%-15s %-4s adds %5.2f µs to %5.2f µs (target: under %s)\n", name, test % 2 ? "miss" : "hit",
               added[ROUNDS / 2] / 1e3, plain[ROUNDS / 2] / 1e3, test % 2 ? "0.5" : "1.5");
    }
    return 0;
}
