/* A plan is a few steps, which are all checked before the first is enqueued. gemm/plans.py writes its words. */
#include <stdlib.h>
#include <string.h>

#include "steps.h"

enum { MOST_STEPS = 12 };

/* A plan's words are its scratch bytes and then its steps: each is this head, its instructions and its binary. */
typedef struct {
    int64_t instruction_count, binary_words; /* no binary: a call of cuBLASLt */
    int64_t only_scratch;                    /* it writes nothing of the caller's */
    union {
        int64_t attributes[ALGO_ATTRIBUTES];
        hs_kernel_fields kernel;
    };
} step_head;

typedef struct {
    const step_head *head;
    const hs_instruction *code;
    lt_algo algo;
    hs_kernel kernel;
} step;

struct hs_plan {
    step steps[MOST_STEPS];
    int count;
    int64_t words[]; /* the driver may read a binary as late as its first launch */
};

static int load_steps(hs_plan *plan, void *lt, const hs_gemm *gemm, uint64_t count) {
    for (uint64_t at = 1; at < count;) {
        const step_head *head = (const step_head *)(plan->words + at);
        if (plan->count == MOST_STEPS || (at += sizeof *head / 8) > count) return STATUS_INVALID_VALUE;
        step *s = &plan->steps[plan->count++];
        s->head = head, s->code = (const hs_instruction *)(plan->words + at);
        if ((uint64_t)head->instruction_count > (count - at) / 2) return STATUS_INVALID_VALUE;
        at += 2 * head->instruction_count;
        if ((uint64_t)head->binary_words > count - at) return STATUS_INVALID_VALUE;
        TRY(hs_check_formulas(s->code, head->instruction_count));
        s->kernel.fields = &head->kernel;
        TRY(head->binary_words ? hs_kernel_load(&s->kernel, plan->words + at) : hs_make_algo(lt, gemm, head->attributes, &s->algo));
        at += head->binary_words;
    }
    return plan->count ? STATUS_SUCCESS : STATUS_INVALID_VALUE;
}

int hs_plan_load(void *lt, const hs_gemm *gemm, const int64_t *words, int64_t count, hs_plan **out) {
    hs_plan *plan = count > 0 ? calloc(1, sizeof *plan + count * sizeof *words) : NULL;
    if (!plan) return STATUS_NOT_SUPPORTED;
    memcpy(plan->words, words, count * sizeof *words);
    int status = load_steps(plan, lt, gemm, count);
    if (status) hs_plan_free(plan);
    else *out = plan;
    return status;
}

void hs_plan_set_algo(hs_plan *plan, const lt_algo *algo) { memcpy(&plan->steps[0].algo, algo, sizeof *algo); }

void hs_plan_free(hs_plan *plan) {
    for (int i = 0; i < plan->count; i++) hs_kernel_free(&plan->steps[i].kernel);
    free(plan);
}

static int fill_frame(const step *s, int64_t scratch_bytes, const hs_gemm *gemm, const hs_call *call, hs_frame *frame) {
    memset(frame, 0, offsetof(hs_frame, argument));
    frame->gemm = *gemm, frame->call = *call, frame->scratch_bytes = scratch_bytes;
    if (call->pointer_mode == POINTER_MODE_DEVICE) frame->alpha_at = (intptr_t)call->alpha, frame->beta_at = (intptr_t)call->beta;
    else if (gemm->scale_type == R_32F) memcpy(&frame->alpha, call->alpha, 4), memcpy(&frame->beta, call->beta, 4);
    return hs_evaluate(s->code, s->head->instruction_count, frame);
}

static int run_step(step *s, hs_frame *frame, int only_check) {
    return s->head->binary_words ? hs_run_kernel(&s->kernel, frame, only_check) : hs_run_library(&s->algo, frame, only_check);
}

/* These three come before a launch. */
static int is_refusal(int status) { return status == STATUS_NOT_SUPPORTED || status == STATUS_INVALID_VALUE || status == STATUS_ARCH_MISMATCH; }

int hs_plan_run(hs_plan *plan, const hs_gemm *gemm, const hs_call *call, int *enqueued) {
    hs_frame frames[plan->count];
    *enqueued = 0;
    /* Up to the first step that writes the output, a refusal still leaves the original call free to run. */
    for (int i = 0, written = 0; i < plan->count; written |= !plan->steps[i++].head->only_scratch) {
        TRY(fill_frame(&plan->steps[i], plan->words[0], gemm, call, &frames[i]));
        if (written) TRY(run_step(&plan->steps[i], &frames[i], 1));
    }
    for (int i = 0; i < plan->count; i++) {
        int status = run_step(&plan->steps[i], &frames[i], 0);
        if (is_refusal(status)) return *enqueued ? STATUS_EXECUTION_FAILED : status;
        *enqueued |= status || !plan->steps[i].head->only_scratch;
        if (status) return status;
    }
    return STATUS_SUCCESS;
}
