/* The steps of a plan: launches of a compiled kernel, and calls of cuBLASLt. All functions return a cuBLAS status. */
#ifndef HS_STEPS_H
#define HS_STEPS_H

#include <stdatomic.h>

#include "plan.h"

#define TRY(call)                    \
    do {                             \
        int status_ = (call);        \
        if (status_) return status_; \
    } while (0)

/* formulas.c: a step's formulas read the call from a frame, and write what the step needs into it.
 * gemm/formulas.py compiles them, and knows this layout.
 */
typedef struct {
    hs_gemm gemm;
    hs_call call;
    int64_t alpha, beta;       /* the bits of a float on the host, or 0 */
    int64_t alpha_at, beta_at; /* an address on the device, or 0 */
    int64_t scratch_bytes, grid[3];
    _Alignas(128) char argument[2048];
} hs_frame;

typedef struct {
    int16_t operation, size, x, y;
    int64_t value;
} hs_instruction;

int hs_check_formulas(const hs_instruction *code, int64_t count);
int hs_evaluate(const hs_instruction *code, int64_t count, hs_frame *frame);

/* library.c */
int hs_run_library(const lt_algo *algo, const hs_frame *frame, int only_check);

/* kernel.c: a compiled kernel with one argument, which any context may launch. */
typedef struct {
    char entry[64];
    int64_t threads, shared_bytes, cluster;
} hs_kernel_fields;

typedef struct {
    const hs_kernel_fields *fields;
    void *library, *handle;
    _Atomic uint64_t ready_devices;
} hs_kernel;

int hs_kernel_load(hs_kernel *kernel, const void *binary);
void hs_kernel_free(hs_kernel *kernel);
int hs_run_kernel(hs_kernel *kernel, hs_frame *frame, int only_check);

#endif
