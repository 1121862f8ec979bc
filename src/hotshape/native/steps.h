/* The steps of a plan. Each checks all that it assumes before it enqueues anything, and returns a cuBLAS status. */
#ifndef HS_STEPS_H
#define HS_STEPS_H

#include <stdatomic.h>

#include "plan.h"

#define TRY(call)                    \
    do {                             \
        int status_ = (call);        \
        if (status_) return status_; \
    } while (0)

enum { MOST_GRID_Y = 65535, MOST_SIZE = 1 << 30, LOAD_BYTES = 16 };

static inline int64_t hs_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline int64_t hs_element_bytes(int64_t type) { /* of the types that steps rearrange */
    return type == R_16F || type == R_16BF ? 2 : type == R_32F ? 4 : type == R_64F ? 8 : 0;
}

/* Whether every column of the operand starts at a multiple of `bytes`. */
static inline int hs_is_aligned(const hs_gemm *g, const hs_call *call, int operand, int64_t bytes) {
    int64_t size = hs_element_bytes(g->type[operand]);
    return ((uintptr_t)call->matrix[operand] | g->ld[operand] * size | g->stride[operand] * size) % bytes == 0;
}

/* Our kernels count in 32 bits, with room for a tile to overhang. */
static inline int hs_is_countable(const hs_gemm *g) { return g->m <= MOST_SIZE && g->n <= MOST_SIZE && g->k <= MOST_SIZE; }

/* The kernels' arguments name these members alike, but stored plans fix each one's layout. */
#define PASS_SCALARS(to, call)                                                                                        \
    do {                                                                                                              \
        if ((call)->pointer_mode == POINTER_MODE_DEVICE) (to)->alpha_at = (call)->alpha, (to)->beta_at = (call)->beta; \
        else (to)->alpha = *(const float *)(call)->alpha, (to)->beta = *(const float *)(call)->beta;                  \
    } while (0)

/* library.c: a call for one window of the output. */
typedef struct {
    int64_t row, col, rows, cols; /* rows of 0 stand for all of the output */
} hs_window;

typedef struct {
    lt_algo algo;
    hs_window window;
} hs_library_step;

int hs_run_library(const hs_library_step *steps, int count, const hs_gemm *gemm, const hs_call *call, size_t workspace_bytes);

/* kernel.c: a compiled kernel, which any context may launch. */
typedef struct {
    void *library, *handle;
    int shared_bytes;
    _Atomic uint64_t ready_devices;
} hs_kernel;

typedef struct {
    int64_t grid[3], threads, cluster;
} hs_geometry;

int hs_kernel_load(hs_kernel *kernel, const void *binary, const char *name, int shared_bytes);
void hs_kernel_free(hs_kernel *kernel);
int hs_kernel_launch(hs_kernel *kernel, const hs_geometry *geometry, void *argument, void *stream);

/* hopper.c: the kernels of streamed.cu and staged.cu. */
typedef struct {
    int64_t threads, shared_bytes, tile_m, tile_n, stages;
    int64_t store_bytes;               /* the alignment that D's columns need */
    int64_t fetch_bytes;               /* what the cache fetches for a miss */
    int64_t split;                     /* streamed only */
    int64_t band, most_blocks;         /* staged only */
    int64_t phased;                    /* whether B is read where it lies, although it is misaligned */
} hs_hopper_step;

int hs_run_hopper(hs_kernel *kernel, const hs_hopper_step *step, int staged, const hs_gemm *gemm, const hs_call *call);

/* direct.c: the kernel of direct.cu. */
typedef struct {
    int64_t threads, shared_bytes, tile_m, tile_n;
    int64_t m, k, lda, ldb, batch; /* that it was compiled for */
} hs_direct_step;

int hs_run_direct(hs_kernel *kernel, const hs_direct_step *step, const hs_gemm *gemm, const hs_call *call);

/* repack.c: operands move into scratch memory, where their columns are aligned. */
typedef struct {
    int64_t operands;   /* a mask */
    int64_t k_multiple; /* to which zeros lengthen k, if both A and B are copied */
} hs_repack_step;

int hs_place_copies(const hs_repack_step *step, size_t scratch_bytes, hs_gemm *gemm, hs_call *call, size_t *used_bytes);
int hs_copy(hs_kernel *kernel, int operand, const hs_gemm *from_gemm, const hs_call *from, const hs_gemm *to_gemm,
            const hs_call *to);

#endif
