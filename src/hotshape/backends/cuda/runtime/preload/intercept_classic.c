/* The classic interface: its GEMMs, and the calls that decide a handle's workspace. */
#include "intercept.h"

enum { GEMM_DEFAULT = -1, GEMM_DEFAULT_TENSOR_OP = 99, COMPUTE_32I = 72 };
enum { DEFAULT_MATH, TENSOR_OP_MATH, TF32_MATH = 3, FULL_PRECISION_REDUCTION = 16 };
enum { HANDLE_BITS = 12, HANDLES = 1 << HANDLE_BITS, MOST_PROBES = 32 };

/* What cuBLAS does not tell of a handle. One that finds no room here just offers no workspace. */
typedef struct {
    _Atomic(void *) handle, workspace, stream;
    atomic_size_t bytes;
    atomic_int offered;
    _Atomic(void *) foreign; /* a function of the handle's library, if that is not the one in `hs_classic` */
} handle_notes;

static handle_notes handles[HANDLES];

static handle_notes *notes_of(void *handle, int create) {
    for (size_t i = 0, start = hs_slot((uintptr_t)handle, HANDLE_BITS); i < MOST_PROBES; i++) {
        handle_notes *slot = &handles[(start + i) % HANDLES];
        void *held = slot->handle;
        if (!held && (!create || atomic_compare_exchange_strong(&slot->handle, &held, handle))) return create ? slot : NULL;
        if (held == handle) return slot;
    }
    return NULL;
}

/* Withdraws the workspace, and corrects the site: after a tail call, as these short functions often get, the return
 * address does not tell which of two copies of cuBLAS is meant, but the handle's earlier calls do.
 */
static handle_notes *withdraw(void *handle, hs_site *site) {
    handle_notes *notes = notes_of(handle, 0);
    if (notes) notes->offered = 0;
    void *sibling = notes && notes->foreign ? hs_sibling(notes->foreign, site->name) : NULL;
    if (sibling) site->original = sibling, site->ours = 0;
    return notes;
}

HS_EXPORT int cublasSetWorkspace_v2(void *handle, void *workspace, size_t bytes) {
    FIND_SITE();
    withdraw(handle, &site);
    int status = ((int (*)(void *, void *, size_t))site.original)(handle, workspace, bytes);
    void *stream;
    handle_notes *notes = !status && site.ours && !hs_classic.get_stream(handle, &stream) ? notes_of(handle, 1) : NULL;
    if (notes) notes->workspace = workspace, notes->stream = stream, notes->bytes = bytes, notes->offered = 1;
    return status;
}

HS_EXPORT int cublasSetStream_v2(void *handle, void *stream) {
    FIND_SITE();
    withdraw(handle, &site);
    return ((int (*)(void *, void *))site.original)(handle, stream);
}

HS_EXPORT int cublasDestroy_v2(void *handle) {
    FIND_SITE();
    handle_notes *notes = withdraw(handle, &site);
    if (notes) notes->foreign = NULL;
    return ((int (*)(void *))site.original)(handle);
}

#define TYPED_PARAMETERS                                                                                          \
    void *handle, int trans_a, int trans_b, int m, int n, int k, const void *alpha, const void *a, int lda,      \
        const void *b, int ldb, const void *beta, void *c, int ldc
#define TYPED_STRIDED_PARAMETERS                                                                                  \
    void *handle, int trans_a, int trans_b, int m, int n, int k, const void *alpha, const void *a, int lda,      \
        long long stride_a, const void *b, int ldb, long long stride_b, const void *beta, void *c, int ldc,      \
        long long stride_c, int batch

typedef struct {
    enum { EX, STRIDED_EX, TYPED, TYPED_STRIDED } form;
    void *function, *handle;
    int trans_a, trans_b, m, n, k;
    const void *alpha, *a, *b, *beta;
    void *c;
    int type[3], ld[3];
    long long stride[3];
    int batch, compute, algo;
} classic_arguments;

static int original(const void *arguments) {
    const classic_arguments *x = arguments;
#define HEAD x->handle, x->trans_a, x->trans_b, x->m, x->n, x->k, x->alpha
    switch (x->form) {
    case EX:
        return ((int (*)(GEMM_EX_PARAMETERS))x->function)(HEAD, x->a, x->type[A], x->ld[A], x->b, x->type[B], x->ld[B],
                                                          x->beta, x->c, x->type[C], x->ld[C], x->compute, x->algo);
    case STRIDED_EX:
        return ((int (*)(GEMM_STRIDED_EX_PARAMETERS))x->function)(
            HEAD, x->a, x->type[A], x->ld[A], x->stride[A], x->b, x->type[B], x->ld[B], x->stride[B], x->beta, x->c,
            x->type[C], x->ld[C], x->stride[C], x->batch, x->compute, x->algo);
    case TYPED:
        return ((int (*)(TYPED_PARAMETERS))x->function)(HEAD, x->a, x->ld[A], x->b, x->ld[B], x->beta, x->c, x->ld[C]);
    default:
        return ((int (*)(TYPED_STRIDED_PARAMETERS))x->function)(HEAD, x->a, x->ld[A], x->stride[A], x->b, x->ld[B],
                                                                x->stride[B], x->beta, x->c, x->ld[C], x->stride[C],
                                                                x->batch);
    }
}

/* The compute type that the call really has under the handle's math mode, or 0 if that is in doubt. */
static int effective_compute(const classic_arguments *x, int math) {
    int single = x->type[A] == R_32F && x->compute == COMPUTE_32F;
    if (x->algo != GEMM_DEFAULT && (x->algo != GEMM_DEFAULT_TENSOR_OP || single)) return 0;
    if (math == TF32_MATH && single) return x->form == TYPED || x->form == TYPED_STRIDED ? COMPUTE_32F_FAST_TF32 : 0;
    return math == DEFAULT_MATH || math == TF32_MATH || (math == TENSOR_OP_MATH && !single) ? x->compute : 0;
}

static int describe(const classic_arguments *x, hs_request *r) {
    hs_gemm *g = &r->identity.gemm;
    int pointer_mode, math, sm_count_target;
    if (hs_classic.get_pointer_mode(x->handle, &pointer_mode) || hs_classic.get_math_mode(x->handle, &math) ||
        hs_classic.get_sm_count_target(x->handle, &sm_count_target) || hs_classic.get_stream(x->handle, &r->call.stream))
        return 0;
    int compute = effective_compute(x, math & ~FULL_PRECISION_REDUCTION);
    *g = (hs_gemm){x->m, x->n, x->k, x->batch, x->trans_a, x->trans_b, .compute_type = compute,
                   .epilogue = EPILOGUE_DEFAULT, .bias_type = -1, .sm_count_target = sm_count_target};
    g->scale_type = compute == COMPUTE_64F ? R_64F : compute == COMPUTE_16F ? R_16F : compute == COMPUTE_32I ? R_32I : R_32F;
    for (int i = 0; i < OPERANDS; i++) {
        int from = i == D ? C : i;
        g->type[i] = x->type[from], g->ld[i] = x->ld[from], g->stride[i] = x->batch > 1 ? x->stride[from] : 0;
    }
    r->call.pointer_mode = pointer_mode;
    r->full_precision = math & FULL_PRECISION_REDUCTION;
    handle_notes *notes = notes_of(x->handle, 0);
    r->identity.workspace_bytes = -1; /* the library's own, which is out of reach */
    if (notes && notes->offered && notes->stream == r->call.stream)
        r->call.scratch = notes->workspace, r->identity.workspace_bytes = notes->bytes;
    /* A scalar's width follows from the compute type, so none is read for a type that is not known. */
    int known = compute == COMPUTE_16F || compute == COMPUTE_32F || compute == COMPUTE_64F || compute == COMPUTE_32I ||
                (compute >= COMPUTE_32F_FAST_16F && compute <= COMPUTE_32F_FAST_TF32);
    return known && x->m > 0 && x->n > 0 && x->k > 0 && hs_read_scalars(r);
}

static int answer(hs_site site, const classic_arguments *x) {
    if (hs_inside) return original(x);
    hs_request request = {
        .identity = {.api = API_CLASSIC},
        .call = {{(char *)x->a, (char *)x->b, x->c, x->c}, .alpha = x->alpha, .beta = x->beta, .lt = x->handle},
        .original = original,
        .arguments = x,
    };
    handle_notes *notes = site.ours || !x->handle ? NULL : notes_of(x->handle, 1);
    if (notes) notes->foreign = site.original;
    hs_inside = 1;
    int described = site.ours && x->handle && describe(x, &request);
    if (!described) hs_count(NULL, MISS);
    int status = described ? hs_dispatch(&request) : original(x);
    hs_inside = 0;
    return status;
}

#define ANSWER(form, ...)                                                                                      \
    FIND_SITE();                                                                                               \
    return answer(site, &(classic_arguments){form, site.original, handle, trans_a, trans_b, m, n, k, alpha, a, b, \
                                             beta, c, __VA_ARGS__})

HS_EXPORT int cublasGemmEx(GEMM_EX_PARAMETERS) {
    ANSWER(EX, {a_type, b_type, c_type}, {lda, ldb, ldc}, {0}, 1, compute, algo);
}

HS_EXPORT int cublasGemmStridedBatchedEx(GEMM_STRIDED_EX_PARAMETERS) {
    ANSWER(STRIDED_EX, {a_type, b_type, c_type}, {lda, ldb, ldc}, {stride_a, stride_b, stride_c}, batch, compute, algo);
}

#define TYPED_GEMMS(plain, strided, type, compute)                                                                   \
    HS_EXPORT int plain(TYPED_PARAMETERS) { ANSWER(TYPED, {type, type, type}, {lda, ldb, ldc}, {0}, 1, compute, GEMM_DEFAULT); } \
    HS_EXPORT int strided(TYPED_STRIDED_PARAMETERS) {                                                                \
        ANSWER(TYPED_STRIDED, {type, type, type}, {lda, ldb, ldc}, {stride_a, stride_b, stride_c}, batch, compute,  \
               GEMM_DEFAULT);                                                                                        \
    }

TYPED_GEMMS(cublasSgemm_v2, cublasSgemmStridedBatched, R_32F, COMPUTE_32F)
TYPED_GEMMS(cublasDgemm_v2, cublasDgemmStridedBatched, R_64F, COMPUTE_64F)
TYPED_GEMMS(cublasHgemm, cublasHgemmStridedBatched, R_16F, COMPUTE_16F)
