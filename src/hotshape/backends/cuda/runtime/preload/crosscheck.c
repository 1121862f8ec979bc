/* `run --check`: compute a call both ways on the program's own data. The program gets the original's result. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"

enum { ALLOCATION_ALIGNMENT = 256 };

static size_t element_bytes(int64_t type) {
    return type == R_64F ? 8 : type == R_32F || type == R_32I ? 4 : type == R_16F || type == R_16BF ? 2 : 1;
}

static double narrow_float(unsigned bits, int exponent_bits, int fraction_bits, int has_infinity) {
    unsigned top = (1u << exponent_bits) - 1, full = (1u << fraction_bits) - 1;
    unsigned exponent = bits >> fraction_bits & top, fraction = bits & full;
    if (exponent == top && (has_infinity || fraction == full)) return NAN;
    double size = ldexp(exponent ? fraction + full + 1 : 2 * fraction, (int)exponent - (int)(top / 2) - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) ? -size : size;
}

static double element(const void *memory, const hs_gemm *g, int64_t index) {
    int64_t at = index % g->m + index / g->m % g->n * g->ld[D] + index / g->m / g->n * g->stride[D];
    switch (g->type[D]) {
    case R_64F: return ((const double *)memory)[at];
    case R_32F: return ((const float *)memory)[at];
    case R_32I: return ((const int32_t *)memory)[at];
    case R_16F: return narrow_float(((const uint16_t *)memory)[at], 5, 10, 1);
    case R_16BF: return narrow_float(((const uint16_t *)memory)[at], 8, 7, 1);
    case R_8F_E4M3: return narrow_float(((const uint8_t *)memory)[at], 4, 3, 0);
    default: return narrow_float(((const uint8_t *)memory)[at], 5, 2, 1);
    }
}

/* The largest difference as a share of tolerance × (the element's size + its column's typical size).
 * Where the original is not finite there is nothing to agree with.
 */
static double worst_error(const void *original, const void *planned, const hs_gemm *g, double tolerance) {
    double worst = 0, smallest = g->type[D] == R_16F ? 0x1p-24 : element_bytes(g->type[D]) == 1 ? 0x1p-9 : 0;
    for (int64_t first = 0; first < g->m * g->n * g->batch; first += g->m) {
        double squares = 0, x;
        for (int64_t i = first; i < first + g->m; i++)
            if (isfinite(x = element(original, g, i))) squares += x * x;
        for (int64_t i = first; i < first + g->m; i++) {
            double y = element(planned, g, i);
            if (!isfinite(x = element(original, g, i)) || x == y) continue;
            double allowed = tolerance * (fabs(x) + sqrt(squares / g->m)) + smallest;
            worst = isfinite(y) ? fmax(worst, fabs(x - y) / allowed) : INFINITY;
        }
    }
    return worst;
}

static void report(double error, hs_entry *entry, hs_counter *counter) {
    uint64_t bits, held = counter ? counter->worst_error : 0;
    memcpy(&bits, &error, sizeof bits);
    while (counter && bits > held && !atomic_compare_exchange_weak(&counter->worst_error, &held, bits)) {
    }
    hs_count(counter, CHECKED);
    if (error <= 1) return;
    hs_count(counter, DISAGREED);
    entry->distrusted = 1;
}

int hs_crosscheck(const hs_request *r, const hs_call *call, hs_entry *entry, hs_counter *counter) {
    const hs_gemm *g = &r->identity.gemm;
    size_t bytes = ((g->batch - 1) * g->stride[D] + (g->n - 1) * g->ld[D] + g->m) * element_bytes(g->type[D]);
    char *output = call->matrix[D], *original = malloc(bytes), *planned = malloc(bytes);
    void *spare = NULL;
    int status = -1, enqueued, mode = RELAXED_CAPTURE;
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    if (original && planned && !hs_api.cuMemAlloc_v2(&spare, bytes + ALLOCATION_ALIGNMENT)) {
        hs_call aside = *call;
        aside.matrix[D] = (char *)spare + (uintptr_t)output % ALLOCATION_ALIGNMENT;
        if (call->matrix[C] == output) aside.matrix[C] = aside.matrix[D];
        if (!hs_api.cuMemcpyDtoDAsync_v2(aside.matrix[D], output, bytes, call->stream) &&
            !hs_plan_run(entry->plan, g, &aside, &enqueued)) {
            entry->checks++;
            hs_count(counter, HIT);
            if (!(status = r->original(r->arguments)) &&
                !hs_api.cuMemcpyDtoHAsync_v2(original, output, bytes, call->stream) &&
                !hs_api.cuMemcpyDtoHAsync_v2(planned, aside.matrix[D], bytes, call->stream) &&
                !hs_api.cuStreamSynchronize(call->stream))
                report(worst_error(original, planned, g, entry->record->tolerance), entry, counter);
        }
        hs_api.cuStreamSynchronize(call->stream);
        hs_api.cuMemFree_v2(spare);
    }
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    free(original), free(planned);
    return status;
}
