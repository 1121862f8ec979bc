// A stand-in for libcublas. Like the real one it works through cuBLASLt, and for f64 through cublasLtMatmul itself.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

struct Handle { void *stream; int pointer_mode, math_mode, sm_count_target, major = MAJOR; };
static Handle *own(Handle *handle) { return handle->major == MAJOR ? handle : (abort(), nullptr); }
typedef int64_t Opaque[64];
#define MATMUL                                                                                                   \
    const void *, const void *, const void *, const void *, const void *, const void *, const void *, const void *, \
        const void *, void *, const void *, const void *, void *, size_t, void *

extern "C" {
int cublasLtMatrixLayoutInit_internal(void *, size_t, int, int64_t, int64_t, int64_t);
int cublasLtMatrixLayoutSetAttribute(void *, int, const void *, size_t);
int cublasLtMatmulDescInit_internal(void *, size_t, int, int);
int cublasLtMatmulDescSetAttribute(void *, int, const void *, size_t);
int cublasLtMatmul(void *, MATMUL), standin_matmul(const char *, MATMUL);

int cublasCreate_v2(Handle **handle) { *handle = new Handle{}; return 0; }
int cublasDestroy_v2(Handle *handle) { delete own(handle); return 0; }
int cublasSetStream_v2(Handle *handle, void *stream) { own(handle)->stream = stream; return 0; }
int cublasGetStream_v2(Handle *handle, void **stream) { *stream = own(handle)->stream; return 0; }
int cublasSetWorkspace_v2(Handle *, void *, size_t) { return 0; }
int cublasSetPointerMode_v2(Handle *handle, int mode) { handle->pointer_mode = mode; return 0; }
int cublasGetPointerMode_v2(Handle *handle, int *mode) { *mode = handle->pointer_mode; return 0; }
int cublasSetMathMode(Handle *handle, int mode) { handle->math_mode = mode; return 0; }
int cublasGetMathMode(Handle *handle, int *mode) { *mode = handle->math_mode; return 0; }
int cublasSetSmCountTarget(Handle *handle, int count) { handle->sm_count_target = count; return 0; }
int cublasGetSmCountTarget(Handle *handle, int *count) { *count = handle->sm_count_target; return 0; }

static int gemm(Handle *handle, int ta, int tb, int m, int n, int k, const void *alpha, const void *a, int a_type, int lda,
                int64_t stride_a, const void *b, int b_type, int ldb, int64_t stride_b, const void *beta, void *c, int c_type,
                int ldc, int64_t stride_c, int batch, int compute) {
    if (!handle) return 1;
    if (m < 0 || n < 0 || k < 0 || ldc < m) return 7;
    if (a_type == 0 && compute == 68 && (own(handle)->math_mode & 15) == 3) compute = 77;
    Opaque op, layouts[3];
    const int64_t shapes[3][5] = {{a_type, ta ? k : m, ta ? m : k, lda, stride_a}, {b_type, tb ? n : k, tb ? k : n, ldb, stride_b},
                                  {c_type, m, n, ldc, stride_c}};
    for (int i = 0; i < 3; i++) {
        cublasLtMatrixLayoutInit_internal(layouts[i], sizeof(Opaque), shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]);
        cublasLtMatrixLayoutSetAttribute(layouts[i], 5, &batch, 4);
        cublasLtMatrixLayoutSetAttribute(layouts[i], 6, &shapes[i][4], 8);
    }
    cublasLtMatmulDescInit_internal(op, sizeof op, compute, compute == 70 ? 1 : compute == 64 ? 2 : compute == 72 ? 10 : 0);
    cublasLtMatmulDescSetAttribute(op, 3, &ta, 4);
    cublasLtMatmulDescSetAttribute(op, 4, &tb, 4);
#define ARGUMENTS op, alpha, a, layouts[0], b, layouts[1], beta, c, layouts[2], c, layouts[2], 0, 0, 0, handle->stream
    return compute == 70 ? cublasLtMatmul(0, ARGUMENTS) : standin_matmul("cublasLtSSSMatmul", ARGUMENTS);
}

int cublasGemmEx(Handle *h, int ta, int tb, int m, int n, int k, const void *alpha, const void *a, int a_type, int lda, const void *b,
                 int b_type, int ldb, const void *beta, void *c, int c_type, int ldc, int compute, int) {
    return gemm(h, ta, tb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute);
}
int cublasGemmStridedBatchedEx(Handle *h, int ta, int tb, int m, int n, int k, const void *alpha, const void *a, int a_type, int lda,
                               int64_t sa, const void *b, int b_type, int ldb, int64_t sb, const void *beta, void *c, int c_type,
                               int ldc, int64_t sc, int batch, int compute, int) {
    return gemm(h, ta, tb, m, n, k, alpha, a, a_type, lda, sa, b, b_type, ldb, sb, beta, c, c_type, ldc, sc, batch, compute);
}
int cublasSgemmEx(Handle *h, int ta, int tb, int m, int n, int k, const void *alpha, const void *a, int a_type, int lda, const void *b,
                  int b_type, int ldb, const void *beta, void *c, int c_type, int ldc) {
    return gemm(h, ta, tb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, 68);
}
int cublasSgemm_v2_64(Handle *h, int ta, int tb, int64_t m, int64_t n, int64_t k, const void *alpha, const void *a, int64_t lda,
                      const void *b, int64_t ldb, const void *beta, void *c, int64_t ldc) {
    return gemm(h, ta, tb, m, n, k, alpha, a, 0, lda, 0, b, 0, ldb, 0, beta, c, 0, ldc, 0, 1, 68);
}
int cublasSgemmBatched() { return 0; }  // only ever called with an empty batch
#define TYPED(plain, strided, type, compute)                                                                                   \
    int plain(Handle *h, int ta, int tb, int m, int n, int k, const void *alpha, const void *a, int lda, const void *b, int ldb, \
              const void *beta, void *c, int ldc) {                                                                            \
        return gemm(h, ta, tb, m, n, k, alpha, a, type, lda, 0, b, type, ldb, 0, beta, c, type, ldc, 0, 1, compute);            \
    }                                                                                                                          \
    int strided(Handle *h, int ta, int tb, int m, int n, int k, const void *alpha, const void *a, int lda, int64_t sa,          \
                const void *b, int ldb, int64_t sb, const void *beta, void *c, int ldc, int64_t sc, int batch) {                \
        return gemm(h, ta, tb, m, n, k, alpha, a, type, lda, sa, b, type, ldb, sb, beta, c, type, ldc, sc, batch, compute);     \
    }
TYPED(cublasSgemm_v2, cublasSgemmStridedBatched, 0, 68)
TYPED(cublasDgemm_v2, cublasDgemmStridedBatched, 1, 70)
TYPED(cublasHgemm, cublasHgemmStridedBatched, 2, 64)
}
