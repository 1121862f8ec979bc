/* A program that knows nothing of hotshape, linked to the stand-in libraries. Each argument names a scenario.
 * Every product is checked, and a wrong one ends the program. `say` prints which tile computed the last.
 */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api.h"

#define TYPED void *, int, int, int, int, int, const void *, const void *, int, const void *, int, const void *, void *, int
#define STRIDED void *, int, int, int, int, int, const void *, const void *, int, long long, const void *, int, long long, \
    const void *, void *, int, long long, int
int cuCtxSetCurrent(intptr_t), cuStreamCreate(void **, unsigned), cuStreamBeginCapture_v2(void *, int),
    cuStreamEndCapture(void *, void **), cublasCreate_v2(void **), cublasDestroy_v2(void *), cublasSetStream_v2(void *, void *),
    cublasSetWorkspace_v2(void *, void *, size_t), cublasSetMathMode(void *, int), cublasSetPointerMode_v2(void *, int),
    cublasSetSmCountTarget(void *, int), cublasGemmEx(GEMM_EX_PARAMETERS), cublasGemmStridedBatchedEx(GEMM_STRIDED_EX_PARAMETERS),
    cublasSgemm_v2(TYPED), cublasDgemm_v2(TYPED), cublasHgemm(TYPED), cublasSgemmStridedBatched(STRIDED),
    cublasDgemmStridedBatched(STRIDED), cublasHgemmStridedBatched(STRIDED), cublasLtMatmul(LT_MATMUL_PARAMETERS),
    cublasLtMatmulDescInit_internal(void *, size_t, int, int), cublasLtMatmulDescSetAttribute(void *, int, const void *, size_t),
    cublasLtMatrixLayoutInit_internal(void *, size_t, int, uint64_t, uint64_t, int64_t), standin_last_tile(void),
    standin_broken_captures(void), cuGreenCtxStreamCreate(void **, void *, unsigned, int), cublasLtMatmulPreferenceCreate(void **),
    cublasLtMatmulPreferenceDestroy(void *), cublasLtMatmulPreferenceSetAttribute(void *, int, const void *, size_t),
    cublasLtMatmulAlgoGetHeuristic(void *, void *, void *, void *, void *, void *, void *, int, lt_result *, int *);
const void *standin_last_workspace(void), *standin_last_stream(void);
size_t standin_most_allocated(void);
void standin_kernel(const char *name, double us);
double standin_replay(void);

enum { M = 48, K = 64 };
#define EXPECT(condition) if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(70)

typedef struct {
    enum { TYPED_API, EX_API, LT_API } api;
    int type, n, batch, offset, bias, amax, algo, tf32, null_scalars;
    const float *row_scales[2];
    double alpha, beta;
    const int *invariance, *mask; /* for cublasLtMatmul; with a mask it asks the heuristic */
    const lt_algo *own;
    size_t workspace_bytes;
    void *handle;
} options;
#define GEMM(...) gemm((options){.n = 8, .batch = 1, .alpha = 1, .algo = -1, .handle = handle, __VA_ARGS__})

static int f16_with_f32_sums; /* for the scenarios after "half" */

static void put(void *to, int type, int at, double value) {
    if (type == R_64F) ((double *)to)[at] = value;
    else if (type == R_32F) ((float *)to)[at] = value;
    else {
        int exponent, fraction = frexp(fabs(value), &exponent) * 2048 - 1024;
        ((uint16_t *)to)[at] = value ? (value < 0) << 15 | (exponent + 14) << 10 | fraction : 0;
    }
}

static int launch(options o, void *a, void *b, void *c, void *bias) {
    double alpha, beta;
    int t = o.type, scalars = f16_with_f32_sums ? R_32F : t;
    int compute = scalars == R_64F ? COMPUTE_64F : scalars == R_16F ? COMPUTE_16F : o.tf32 ? COMPUTE_32F_FAST_TF32 : COMPUTE_32F;
    put(&alpha, scalars, 0, o.alpha), put(&beta, scalars, 0, o.beta);
#define HEAD o.handle, 0, 0, M, o.n, K, &alpha
    if (o.api == TYPED_API && o.batch == 1)
        return (t == R_64F ? cublasDgemm_v2 : t == R_16F ? cublasHgemm : cublasSgemm_v2)(HEAD, a, M, b, K, &beta, c, M);
    if (o.api == TYPED_API)
        return (t == R_64F ? cublasDgemmStridedBatched : t == R_16F ? cublasHgemmStridedBatched : cublasSgemmStridedBatched)(
            HEAD, a, M, M * K, b, K, K * o.n, &beta, c, M, M * o.n, o.batch);
    if (o.api == EX_API && o.batch == 1) return cublasGemmEx(HEAD, a, t, M, b, t, K, &beta, c, t, M, compute, o.algo);
    if (o.api == EX_API)
        return cublasGemmStridedBatchedEx(HEAD, a, t, M, M * K, b, t, K, K * o.n, &beta, c, t, M, M * o.n, o.batch, compute, o.algo);
    lt_operation op;
    lt_layout l[3];
    int epilogue = EPILOGUE_BIAS, by_row = SCALE_MODE_OUTER_VECTOR, on_device = POINTER_MODE_DEVICE;
    cublasLtMatmulDescInit_internal(&op, sizeof op, compute, scalars);
    if (o.bias) cublasLtMatmulDescSetAttribute(&op, DESC_EPILOGUE, &epilogue, 4), cublasLtMatmulDescSetAttribute(&op, DESC_BIAS_POINTER, &bias, 8);
    if (o.amax) cublasLtMatmulDescSetAttribute(&op, DESC_AMAX_POINTER, &bias, 8);
    if (o.null_scalars) cublasLtMatmulDescSetAttribute(&op, DESC_POINTER_MODE, &on_device, 4);
    for (int i = 0; i < 2 && o.row_scales[i]; i++) {
        cublasLtMatmulDescSetAttribute(&op, DESC_SCALE_POINTERS + i, &o.row_scales[i], 8);
        cublasLtMatmulDescSetAttribute(&op, DESC_SCALE_MODES + i, &by_row, 4);
    }
    for (int i = 0; i < 3; i++) cublasLtMatrixLayoutInit_internal(l + i, sizeof *l, t, i == 1 ? K : M, i ? o.n : K, i == 1 ? K : M);
    if (o.invariance) cublasLtMatmulDescSetAttribute(&op, DESC_BATCH_INVARIANCE, o.invariance, 4);
    lt_result answer;
    if (o.mask) {
        void *preference;
        int found;
        cublasLtMatmulPreferenceCreate(&preference), cublasLtMatmulPreferenceSetAttribute(preference, 3, o.mask, 4);
        cublasLtMatmulAlgoGetHeuristic(o.handle, &op, l, l + 1, l + 2, l + 2, preference, 1, &answer, &found);
        cublasLtMatmulPreferenceDestroy(preference), o.own = &answer.algo;
    }
    static _Alignas(256) char workspace[1 << 20];
    return cublasLtMatmul(o.handle, &op, o.null_scalars ? NULL : &alpha, a, l, b, l + 1, &beta, c, l + 2, c, l + 2, o.own,
                          o.workspace_bytes ? workspace : NULL, o.workspace_bytes, NULL);
}

static void gemm(options o) {
    static __thread unsigned seed;
    if (f16_with_f32_sums) o.type = R_16F;
    size_t outputs = M * o.n * o.batch, size = o.type == R_64F ? 8 : o.type == R_32F ? 4 : 2;
    const size_t counts[] = {M * K * o.batch, K * o.n * o.batch, outputs, M, outputs};
    char *memory[5];
    int *values[5];
    seed = seed ? seed : (uintptr_t)&seed;
    for (int i = 0; i < 5; i++) {
        memory[i] = aligned_alloc(256, counts[i] * 8 / 256 * 256 + 512), values[i] = malloc(counts[i] * sizeof(int));
        for (size_t at = 0; at < counts[i]; at++) put(memory[i] + (i ? 0 : o.offset), o.type, at, values[i][at] = rand_r(&seed) % 2 * 2 - 1);
    }
    for (size_t at = 0; at < outputs; at++) {
        double sum = 0;
        for (int p = 0; p < K; p++) sum += values[0][at / (M * o.n) * M * K + at % M + p * M] * values[1][at / M * K + p];
        put(memory[4], o.type, at, o.alpha * sum + o.beta * values[2][at] + o.bias * values[3][at % M] + 0.0);
    }
    EXPECT(!launch(o, memory[0] + o.offset, memory[1], memory[2], memory[3]));
    for (size_t at = 0; at < outputs * size; at++) /* the sign of a zero is free */
        EXPECT(memory[2][at] == memory[4][at] || (at % size == size - 1 && !((memory[2][at] | memory[4][at]) & 0x7f)));
    for (int i = 0; i < 5; i++) free(memory[i]), free(values[i]);
}

static void say(const char *label) { printf("%s: %s\n", label, standin_last_tile() == 15 ? "tuned" : "default"); }

static void *on_new_stream(void **handle) {
    void *stream;
    cuStreamCreate(&stream, 0), cublasCreate_v2(handle), cublasSetStream_v2(*handle, stream);
    return stream;
}

static void *worker(void *device) {
    void *handle;
    cuCtxSetCurrent((intptr_t)device);
    void *stream = on_new_stream(&handle);
    for (int i = 0; i < 40; i++) {
        GEMM(.api = i % 3), GEMM(.api = i % 3, .n = 9);
        EXPECT(i % 3 == LT_API || standin_last_stream() == stream);
    }
    cublasDestroy_v2(handle);
    return NULL;
}

/* The first call is captured, so that a plan's kernel is loaded during a capture. */
static void *odd_worker(void *device) {
    void *handle;
    cuCtxSetCurrent((intptr_t)device);
    void *stream = on_new_stream(&handle);
    cuStreamBeginCapture_v2(stream, 0), GEMM(.n = 11, .offset = 4), cuStreamEndCapture(stream, NULL), say("odd");
    GEMM(.n = 11, .offset = 4), say("odd");
    cublasDestroy_v2(handle);
    return NULL;
}

static void scenario(const char *name, void *handle) {
#define WHEN(word) if (!strcmp(name, word))
    WHEN("one") GEMM(), say("one");
    WHEN("miss") GEMM(.n = 9), GEMM(.n = 9), GEMM(.api = LT_API, .n = 10, .bias = 1), GEMM(.api = LT_API, .n = 10, .bias = 1), say("miss");
    WHEN("entries") {
        for (int batch = 1; batch <= 2; batch++) {
            for (int type = R_32F; type <= R_16F; type++) GEMM(.type = type, .batch = batch), say("typed");
            GEMM(.api = EX_API, .batch = batch), say("ex");
        }
        GEMM(.api = LT_API), say("lt");
        GEMM(.api = LT_API, .bias = 1), say("bias");
    }
    WHEN("nested") GEMM(.type = R_64F, .n = 9);
    WHEN("settings") {
        GEMM(.alpha = -2, .beta = 3), say("alpha and beta");
        GEMM(.alpha = 0), say("alpha of zero");
        GEMM(.offset = 4), say("odd pointer");
        GEMM(.api = EX_API, .algo = 3), say("chosen algorithm");
        GEMM(.api = LT_API, .amax = 1), say("amax");
        cublasSetPointerMode_v2(handle, 1), GEMM(.beta = 2), say("device scalars"), cublasSetPointerMode_v2(handle, 0);
        cublasSetSmCountTarget(handle, 4), GEMM(), say("all multiprocessors");
        cublasSetSmCountTarget(handle, 2), GEMM(), say("fewer multiprocessors"), cublasSetSmCountTarget(handle, 0);
        cublasSetMathMode(handle, 3), GEMM(), say("tf32");
        cublasSetMathMode(handle, 2), GEMM(), say("pedantic");
        cublasSetMathMode(handle, 16), GEMM(), say("full precision"), cublasSetMathMode(handle, 0);
    }
    WHEN("workspace") {
        static _Alignas(256) char offered[1 << 20];
        cublasSetWorkspace_v2(handle, offered, sizeof offered), GEMM();
        EXPECT(standin_last_workspace() == offered && !standin_most_allocated());
        cublasSetWorkspace_v2(handle, offered + 8, sizeof offered - 8), GEMM(), say("misaligned");
        EXPECT(standin_last_workspace() != offered + 8);
        cublasSetWorkspace_v2(handle, offered, sizeof offered), cublasSetStream_v2(handle, NULL), GEMM(), say("reset");
        EXPECT(standin_last_workspace() != offered);
    }
    static _Alignas(256) char workspace[1 << 20];
    int number;
#define WHEN_NUMBERED(word) if (sscanf(name, word " %i", &number) == 1)
#define LT(...) GEMM(.api = LT_API, __VA_ARGS__), say(name)
    WHEN_NUMBERED("classic workspace") cublasSetWorkspace_v2(handle, workspace, number), GEMM(), say(name);
    WHEN_NUMBERED("lt workspace") LT(.workspace_bytes = number);
    WHEN_NUMBERED("invariance") LT(.invariance = &number);
    WHEN_NUMBERED("mask") LT(.mask = &number);
    WHEN_NUMBERED("reduction") LT(.own = &(lt_algo){{21 | 18ull << 32, (number ? 2 : 1) | (uint64_t)number << 32}}, .workspace_bytes = 1 << 20);
    WHEN("tf32") {
        cublasSetMathMode(handle, 3), GEMM(), say("math mode"), cublasSetMathMode(handle, 0);
        GEMM(.api = EX_API, .tf32 = 1), say("ex");
        GEMM(.api = LT_API, .tf32 = 1), say("lt");
    }
    WHEN("sliced scales") {
        static _Alignas(16) float ones[2 * M];
        for (int i = 0; i < 2 * M; i++) ones[i] = 1;
        LT(.row_scales = {ones, ones + 4}), LT(.row_scales = {ones + 1, ones}), LT(.row_scales = {ones, ones + 2});
    }
    WHEN("null pointers") {
        static _Alignas(16) float x[M * K];
#define STATUS(a, c, row, ...) printf("%d\n", launch((options){LT_API, .n = 8, .alpha = 1, .handle = handle, __VA_ARGS__}, a, x, c, row))
        STATUS(x, x, NULL), STATUS(NULL, x, x), STATUS(x, NULL, x), STATUS(x, x, x, .null_scalars = 1);
        STATUS(x, x, NULL, .bias = 1);
    }
    WHEN("half") f16_with_f32_sums = 1;
    WHEN("full precision") cublasSetMathMode(handle, 16), GEMM(.api = EX_API), say(name), cublasSetMathMode(handle, 0);
    WHEN("late variable") setenv("VLLM_BATCH_INVARIANT", "1", 1);
    WHEN("green") {
        void *stream;
        cuGreenCtxStreamCreate(&stream, workspace, 1, 0), cublasSetStream_v2(handle, stream), GEMM(), say(name);
        cublasSetStream_v2(handle, NULL);
    }
    WHEN("graphs") {
        static _Alignas(256) char offered[1 << 20];
        const void *used[64];
        void *own, *stream = on_new_stream(&own);
        cublasSetWorkspace_v2(own, offered, sizeof offered);
        for (int i = 0; i < 64; i++) {
            cuStreamBeginCapture_v2(stream, 0), GEMM(.handle = own), cuStreamEndCapture(stream, NULL), say("graph");
            used[i] = standin_last_workspace();
            for (int j = 0; j < i; j++) EXPECT(!used[i] || (used[i] != used[j] && used[i] != offered));
        }
        EXPECT(!standin_broken_captures());
        printf("allocated: %zu\n", standin_most_allocated());
        cublasDestroy_v2(own);
    }
    /* Start-up with an autotuner's trial, and then a graph with that many microseconds of attention. */
    WHEN_NUMBERED("model") {
        static const char *const SMALL[] = {"add", "mul", "softmax", "argmax", "rms_norm"};
        void *own, *stream = on_new_stream(&own);
        standin_kernel("fill", 9000);
        for (int i = 0; i < 20; i++) GEMM(.handle = own, .n = 30);
        cuStreamBeginCapture_v2(stream, 0);
        GEMM(.handle = own), GEMM(.handle = own), GEMM(.handle = own, .api = LT_API, .amax = 1);
        for (int i = 0; i < 5; i++) standin_kernel(SMALL[i], 2);
        standin_kernel("flash_attention", number);
        /* As when a winner leaves the cache in a worse state for its neighbours. */
        if (getenv("STANDIN_HARM_US") && getenv("HOTSHAPE_PLANS")) standin_kernel("add", atof(getenv("STANDIN_HARM_US")));
        cuStreamEndCapture(stream, NULL);
        for (int i = 1; i < 2000; i++) standin_replay();
        printf("%.4f us a step\n", standin_replay()), fflush(stdout);
        cublasDestroy_v2(own);
    }
    WHEN("wait") pause();
    WHEN("rest") sleep(2);
    WHEN("killed") raise(SIGKILL);
    WHEN("threads") {
        pthread_t threads[8];
        for (intptr_t i = 0; i < 8; i++) pthread_create(threads + i, NULL, worker, (void *)(1 + i % 2));
        for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    }
    WHEN("odd") {
        pthread_t threads[4];
        for (intptr_t i = 0; i < 4; i++) pthread_create(threads + i, NULL, odd_worker, (void *)(1 + i % 2));
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        EXPECT(!standin_broken_captures());
    }
    WHEN("second gpu") cuCtxSetCurrent(2), GEMM(), say("second gpu"), cuCtxSetCurrent(1);
    WHEN("range") for (int n = 15; n <= 33; n++) GEMM(.n = n, .batch = 2), say("range");
    WHEN("killed child") {
        fflush(stdout);
        if (!fork()) GEMM(), GEMM(), raise(SIGKILL);
        wait(NULL);
    }
    WHEN("failing call") {
        static _Alignas(16) float x[M * K];
        printf("status: %d\n", launch((options){.n = 8, .batch = 1, .alpha = 1, .handle = handle}, x, x, x, x));
    }
}

void use(void *handle) { GEMM(); }

int main(int count, char **arguments) {
    void *handle;
    cuCtxSetCurrent(1), cublasCreate_v2(&handle);
    for (int i = 1; i < count; i++) scenario(arguments[i], handle);
    return cublasDestroy_v2(handle);
}
