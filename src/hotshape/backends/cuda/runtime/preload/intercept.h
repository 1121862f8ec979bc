/* What the entry points of the two interfaces share. */
#ifndef HS_INTERCEPT_H
#define HS_INTERCEPT_H

#include "preload.h"

enum { STATUS_NOT_INITIALIZED = 1 };

/* libcublas itself calls cublasLtMatmul. Such calls pass through, uncounted. */
extern __thread int hs_inside __attribute__((tls_model("initial-exec")));

#define FIND_SITE()                                                      \
    hs_site site = hs_find_site(__func__, __builtin_return_address(0)); \
    if (!site.original) return STATUS_NOT_INITIALIZED

static inline int hs_is_zero(const void *scalar, int64_t type) {
    if (type == R_64F) return *(const double *)scalar == 0;
    if (type == R_16F) return !(*(const uint16_t *)scalar & 0x7fff);
    return type == R_32F ? *(const float *)scalar == 0 : !*(const int32_t *)scalar;
}

/* On the device beta may be anything, so it counts as not zero. */
static inline hs_obstacle hs_read_scalars(hs_request *r) {
    int64_t type = r->identity.gemm.scale_type;
    if (r->call.pointer_mode == POINTER_MODE_DEVICE) return DESCRIBED;
    if (r->call.pointer_mode != POINTER_MODE_HOST || !r->call.alpha || !r->call.beta) return SCALARS;
    if (type != R_32F && type != R_64F && type != R_16F && type != R_32I) return SCALARS;
    r->identity.gemm.beta_zero = hs_is_zero(r->call.beta, type);
    return hs_is_zero(r->call.alpha, type) ? ZERO_ALPHA : DESCRIBED; /* then BLAS promises not to read A and B */
}

#endif
