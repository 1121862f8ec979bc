/* The rarer ways into cuBLAS, for the real library and the stand-in alike. Each product is checked exactly. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#define HEAD(Size) void *, int, int, Size, Size, Size, const void *, const void *
int cuInit(int), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemAlloc_v2(void **, size_t),
    cuMemcpyHtoDAsync_v2(void *, const void *, size_t, void *), cuMemcpyDtoHAsync_v2(void *, const void *, size_t, void *),
    cuStreamSynchronize(void *), cublasCreate_v2(void **), cublasSetMathMode(void *, int), cublasLtCreate(void **),
    cublasGemmEx(GEMM_EX_PARAMETERS), cublasSgemmEx(HEAD(int), int, int, const void *, int, int, const void *, void *, int, int),
    cublasSgemm_v2_64(HEAD(int64_t), int64_t, const void *, int64_t, const void *, void *, int64_t),
    cublasSgemmBatched(HEAD(int), int, const void *, int, const void *, const void *, int, int), cublasLtMatmul(LT_MATMUL_PARAMETERS),
    cublasLtMatmulDescInit_internal(void *, size_t, int, int), cublasLtMatmulDescSetAttribute(void *, int, const void *, size_t),
    cublasLtMatrixLayoutInit_internal(void *, size_t, int, uint64_t, uint64_t, int64_t),
    cublasLtMatrixLayoutSetAttribute(void *, int, const void *, size_t);

enum { M = 48, N = 24, K = 64, PADDING = 8, ROOM = 8192, TENSOR_OP = 99, TF32_MATH = 3 };
typedef struct { int rows, cols, row_major, transposed, ld; float host[ROOM]; void *device; } matrix;
static matrix a, b, c;
static const float ALPHA = 2, BETA = -1;

static void fill(matrix *x, int rows, int cols, int transposed, int row_major) {
    x->rows = transposed ? cols : rows, x->cols = transposed ? rows : cols, x->transposed = transposed, x->row_major = row_major;
    x->ld = (row_major ? x->cols : x->rows) + PADDING;
    for (int i = 0; i < ROOM; i++) x->host[i] = rand() % 3 - 1;
    if (!x->device) cuMemAlloc_v2(&x->device, sizeof x->host);
    cuMemcpyHtoDAsync_v2(x->device, x->host, sizeof x->host, NULL), cuStreamSynchronize(NULL);
}

static float *at(matrix *x, int row, int col) { return &x->host[x->transposed != x->row_major ? col + row * x->ld : row + col * x->ld]; }

static void prepare(int bits) { fill(&a, M, K, bits & 1, bits >> 2 & 1), fill(&b, K, N, bits >> 1 & 1, bits >> 3 & 1), fill(&c, M, N, 0, bits >> 4); }

static void check(const char *name, int status) {
    static float found[ROOM];
    for (int i = 0; i < M * N; i++) {
        float sum = 0, *out = at(&c, i % M, i / M);
        for (int p = 0; p < K; p++) sum += *at(&a, i % M, p) * *at(&b, p, i / M);
        *out = ALPHA * sum + BETA * *out;
    }
    cuMemcpyDtoHAsync_v2(found, c.device, sizeof found, NULL), cuStreamSynchronize(NULL);
    for (int i = 0; i < ROOM; i++)
        if (status || found[i] != c.host[i]) printf("%s is wrong, with status %d\n", name, status), exit(70);
}

int main(void) {
    void *context, *handle, *lt;
    cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cublasCreate_v2(&handle), cublasLtCreate(&lt);
#define START handle, a.transposed, b.transposed, M, N, K, &ALPHA, a.device
    prepare(0), check("SgemmEx", cublasSgemmEx(START, R_32F, a.ld, b.device, R_32F, b.ld, &BETA, c.device, R_32F, c.ld));
    prepare(1), check("_64", cublasSgemm_v2_64(START, a.ld, b.device, b.ld, &BETA, c.device, c.ld));
#define EX(algo) cublasGemmEx(START, R_32F, a.ld, b.device, R_32F, b.ld, &BETA, c.device, R_32F, c.ld, COMPUTE_32F, algo)
    prepare(2), check("TENSOR_OP", EX(TENSOR_OP));
    cublasSetMathMode(handle, TF32_MATH), prepare(3), check("TF32", EX(-1));
    cublasSgemmBatched(START, a.ld, b.device, b.ld, &BETA, c.device, c.ld, 0);
    int answered = 0;
    for (int bits = 0; bits < 32; bits++) { /* each transposition of A and B, with each order of A, B and D */
        lt_operation op;
        lt_layout l[3];
        prepare(bits), cublasLtMatmulDescInit_internal(&op, sizeof op, COMPUTE_32F, R_32F);
        cublasLtMatmulDescSetAttribute(&op, DESC_TRANS_A, &a.transposed, 4), cublasLtMatmulDescSetAttribute(&op, DESC_TRANS_B, &b.transposed, 4);
        for (int i = 0; i < 3; i++) {
            matrix *x = (matrix *[]){&a, &b, &c}[i];
            cublasLtMatrixLayoutInit_internal(l + i, sizeof *l, R_32F, x->rows, x->cols, x->ld);
            cublasLtMatrixLayoutSetAttribute(l + i, LAYOUT_ORDER, &x->row_major, 4);
        }
        int status = cublasLtMatmul(lt, &op, &ALPHA, a.device, l, b.device, l + 1, &BETA, c.device, l + 2, c.device, l + 2, NULL, NULL, 0, NULL);
        if (!status) check("cublasLtMatmul", 0), answered++;
    }
    printf("%d layouts\n", answered);
}
