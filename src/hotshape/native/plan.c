/* A plan is an optional step that repacks operands, and then one of our kernels or calls of the library. */
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "steps.h"

_Static_assert(offsetof(hs_gemm_arguments, band) == 376 && offsetof(hs_phased_arguments, head) == 1440 &&
                   offsetof(hs_copy_arguments, chunks) == 64 && sizeof(hs_hopper_step) == 88 &&
                   offsetof(hs_direct_arguments, n) == 116 && sizeof(hs_direct_step) == 72,
               "stored plans were compiled for these layouts; add a kind of step instead of changing one");

/* A plan's words are its scratch bytes and then its steps, each this head, its fields and its binary. */
typedef struct {
    int64_t kind, field_count, binary_words;
} step_head;

enum { LIBRARY = 1, REPACK, STREAMED, STAGED, DIRECT };
enum { MOST_LIBRARY_STEPS = 3 }; /* the bulk and two edges */

struct hs_plan {
    hs_library_step library[MOST_LIBRARY_STEPS]; /* first, so that the tuner can put the heuristic's own answer here */
    int library_count;
    size_t scratch_bytes;
    int64_t kind;
    hs_repack_step repack;
    hs_hopper_step hopper;
    hs_direct_step direct;
    hs_kernel multiply, copy;
    int64_t words[]; /* the driver may read a binary as late as its first launch */
};

static int load_step(hs_plan *plan, void *lt, const hs_gemm *gemm, const step_head *head) {
    const int64_t *fields = (const int64_t *)(head + 1), *binary = fields + head->field_count;
    if (head->kind == LIBRARY && (!plan->kind || plan->kind == LIBRARY)) {
        if (head->field_count != ALGO_ATTRIBUTES + sizeof(hs_window) / 8 || plan->library_count == MOST_LIBRARY_STEPS)
            return STATUS_INVALID_VALUE;
        hs_library_step *step = &plan->library[plan->library_count++];
        plan->kind = LIBRARY;
        memcpy(&step->window, fields + ALGO_ATTRIBUTES, sizeof step->window);
        return hs_make_algo(lt, gemm, fields, &step->algo);
    }
    if (plan->kind) return STATUS_INVALID_VALUE;
    if (head->kind == REPACK && head->field_count == sizeof plan->repack / 8 && head->binary_words && !plan->copy.library) {
        memcpy(&plan->repack, fields, sizeof plan->repack);
        return hs_kernel_load(&plan->copy, binary, "hotshape_gemm_repack", 0);
    }
    plan->kind = head->kind;
    if (head->kind == DIRECT && head->field_count == sizeof plan->direct / 8 && head->binary_words) {
        memcpy(&plan->direct, fields, sizeof plan->direct);
        if (plan->direct.tile_m < 1 || plan->direct.tile_n < 1) return STATUS_INVALID_VALUE;
        return hs_kernel_load(&plan->multiply, binary, "hotshape_gemm_direct", plan->direct.shared_bytes);
    }
    if ((head->kind != STREAMED && head->kind != STAGED) || head->field_count != sizeof plan->hopper / 8 || !head->binary_words)
        return STATUS_INVALID_VALUE;
    memcpy(&plan->hopper, fields, sizeof plan->hopper);
    if (plan->hopper.tile_m < 1 || plan->hopper.tile_n < 1 || plan->hopper.split < 1 || plan->hopper.store_bytes < 1)
        return STATUS_INVALID_VALUE;
    const char *name = head->kind == STAGED ? "hotshape_gemm_staged" : "hotshape_gemm_streamed";
    return hs_kernel_load(&plan->multiply, binary, name, plan->hopper.shared_bytes);
}

static int load_steps(hs_plan *plan, void *lt, const hs_gemm *gemm, int64_t count) {
    for (int64_t at = 1; at < count;) {
        const step_head *head = (const step_head *)(plan->words + at);
        if ((at += sizeof *head / 8) > count || (uint64_t)head->field_count > (uint64_t)(count - at)) return STATUS_INVALID_VALUE;
        at += head->field_count;
        if ((uint64_t)head->binary_words > (uint64_t)(count - at)) return STATUS_INVALID_VALUE;
        at += head->binary_words;
        TRY(load_step(plan, lt, gemm, head));
    }
    return plan->kind ? STATUS_SUCCESS : STATUS_INVALID_VALUE;
}

int hs_plan_load(void *lt, const hs_gemm *gemm, const int64_t *words, int64_t count, hs_plan **out) {
    hs_plan *plan = count > 0 ? calloc(1, sizeof *plan + count * sizeof *words) : NULL;
    if (!plan) return STATUS_NOT_SUPPORTED;
    memcpy(plan->words, words, count * sizeof *words);
    plan->scratch_bytes = words[0];
    int status = load_steps(plan, lt, gemm, count);
    if (status) hs_plan_free(plan);
    else *out = plan;
    return status;
}

void hs_plan_free(hs_plan *plan) {
    hs_kernel_free(&plan->multiply), hs_kernel_free(&plan->copy);
    free(plan);
}

static int multiply(hs_plan *plan, const hs_gemm *gemm, const hs_call *call, size_t workspace_bytes) {
    if (plan->kind == LIBRARY) return hs_run_library(plan->library, plan->library_count, gemm, call, workspace_bytes);
    if (plan->kind == DIRECT) return hs_run_direct(&plan->multiply, &plan->direct, gemm, call);
    return hs_run_hopper(&plan->multiply, &plan->hopper, plan->kind == STAGED, gemm, call);
}

/* Copies into scratch memory change nothing of the caller's, so after them a refusal leaves the original call free to run. */
static int run(hs_plan *plan, const hs_gemm *gemm, const hs_call *call) {
    int64_t repacked = plan->repack.operands;
    if (!repacked) return multiply(plan, gemm, call, plan->scratch_bytes);
    hs_gemm inner = *gemm;
    hs_call moved = *call;
    size_t used_bytes;
    TRY(hs_place_copies(&plan->repack, plan->scratch_bytes, &inner, &moved, &used_bytes));
    /* A beta on the device may be zero, and then C may be no memory at all. */
    if (repacked >> C & 1 && call->pointer_mode == POINTER_MODE_DEVICE) return STATUS_NOT_SUPPORTED;
    for (int i = A; i < D; i++)
        if (repacked >> i & 1) TRY(hs_copy(&plan->copy, i, gemm, call, &inner, &moved));
    TRY(multiply(plan, &inner, &moved, plan->scratch_bytes - used_bytes));
    return repacked >> D & 1 ? hs_copy(&plan->copy, D, &inner, &moved, gemm, call) : STATUS_SUCCESS;
}

int hs_plan_run(hs_plan *plan, const hs_gemm *gemm, const hs_call *call, int *enqueued) {
    int status = run(plan, gemm, call);
    /* These three are refusals, which come before a launch. */
    *enqueued = status != STATUS_NOT_SUPPORTED && status != STATUS_INVALID_VALUE && status != STATUS_ARCH_MISMATCH;
    return status;
}
