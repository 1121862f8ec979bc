/* Decide between a plan and the original call, run one of them, and count it. */
#include <stdlib.h>
#include <string.h>

#include "preload.h"

enum { CAPTURE_ACTIVE = 1, WORKSPACE_ALIGNMENT = 256 };

static int64_t alignment_of(uintptr_t address) {
    address |= FULL_ALIGNMENT;
    return address & -address;
}

void hs_measure_alignment(hs_request *r) {
    int64_t *alignment = r->identity.alignment;
    for (int i = A; i < D; i++) alignment[i] = alignment_of((uintptr_t)r->call.matrix[i]);
    alignment[D] = alignment_of((uintptr_t)r->call.matrix[D] | (uintptr_t)r->call.bias);
    if (r->identity.gemm.beta_zero) alignment[C] = alignment[D];
}

int hs_find_place(hs_place *place) {
    if (hs_api.cuCtxGetId(NULL, &place->context) || hs_api.cuCtxGetDevice(&place->device)) return 0;
    place->context++; /* so that it is never zero */
    return 1;
}

int hs_find_capture(void *stream, hs_place *place) {
    int capturing;
    if (hs_api.cuStreamGetCaptureInfo_v2(stream, &capturing, &place->capture, &place->graph, NULL, NULL)) return 0;
    place->capture = capturing ? place->capture + 1 : 0;
    return capturing <= CAPTURE_ACTIVE;
}

static hs_entry *entry_for(const hs_identity *identity, hs_place *place) {
    const hs_gemm *gemm = &identity->gemm;
    if (!hs_table_knows_sizes(gemm->m, gemm->n, gemm->k) || !hs_find_place(place)) return NULL;
    int model = hs_table_model(place->device);
    return model < 0 ? NULL : hs_table_find(model, identity);
}

/* For `capture`: whether a winner could ever serve the call, and in how many graphs it would need scratch. */
static hs_event record_miss(const hs_request *r, hs_counter *counter) {
    hs_place place;
    if (!counter || !hs_find_place(&place) || !hs_find_capture(r->call.stream, &place)) return MISS;
    if (!counter->events[MISS]) hs_read_environment();
    if (place.capture) hs_count(counter, CAPTURED);
    if (place.capture && atomic_exchange(&counter->last_capture, place.capture) != place.capture) hs_count(counter, GRAPHS);
    hs_event guarantee = hs_guarantee(r, &place);
    return guarantee == HIT ? MISS : guarantee;
}

static const hs_plan *plan_of(hs_entry *entry, const hs_request *r) {
    hs_plan *plan = entry->plan, *first = NULL;
    if (plan || entry->unloadable) return plan;
    const hs_record *record = entry->record;
    if (hs_plan_load(r->call.lt, &r->identity.gemm, record->plan_words, record->plan_word_count, &plan)) {
        entry->unloadable = 1; /* trying again would make every call slow */
        return NULL;
    }
    if (atomic_compare_exchange_strong(&entry->plan, &first, plan)) return plan;
    hs_plan_free(plan);
    return first;
}

/* Row and block scales are verified only at full alignment, and a slice of them may lie anywhere. */
static int has_aligned_scales(const hs_request *r) {
    for (int i = A; i <= B; i++)
        if (r->identity.gemm.scaling[i] >= VECTOR_SCALE && (uintptr_t)r->call.scale[i] % FULL_ALIGNMENT) return 0;
    return 1;
}

/* The library answers these with an error, whereas a kernel of ours would fault and take the context with it. */
static int lacks_a_pointer(const hs_gemm *g, const hs_call *c) {
    int reads_c = !g->beta_zero && c->pointer_mode == POINTER_MODE_HOST;
    return !c->matrix[A] || !c->matrix[B] || (reads_c && !c->matrix[C]) || !c->matrix[D] || !c->alpha || !c->beta ||
           (g->epilogue & EPILOGUE_BIAS && !c->bias);
}

/* HIT if the plan may run, and then `call` has its scratch. */
static hs_event prepare(const hs_request *r, hs_entry *entry, hs_place *place, hs_call *call) {
    const hs_record *record = entry->record;
    if (!entry->met) hs_read_environment(), entry->met = 1;
    hs_event guarantee = hs_guarantee(r, place);
    if (guarantee != HIT) return hs_explain_once(guarantee), guarantee;
    /* Worse alignment was never verified, and with better the default is another, never timed. */
    if (memcmp(record->alignment, r->identity.alignment, sizeof record->alignment) || !has_aligned_scales(r)) return MISALIGNED;
    if (lacks_a_pointer(&r->identity.gemm, call)) return REFUSED;
    if (entry->distrusted) return DISTRUSTED;
    if (record->flags & ROUNDS_PARTIAL_SUMS && !hs_may_round(r, record)) return FULL_PRECISION;
    if (!hs_find_capture(call->stream, place)) return REFUSED;
    if (!place->capture && !(record->flags & EAGER_TOO)) return ONLY_IN_GRAPHS;
    if (!plan_of(entry, r)) return REFUSED;
    int64_t bytes = record->plan_words[0];
    /* Graphs captured on one stream share the caller's workspace, and may be replayed side by side. */
    int offered = !place->capture && call->scratch && (uintptr_t)call->scratch % WORKSPACE_ALIGNMENT == 0;
    if (!bytes || (offered && r->identity.workspace_bytes >= bytes)) return HIT;
    return (call->scratch = hs_scratch(place, call->stream, entry)) ? HIT : NO_SCRATCH;
}

static int checks_wanted(void) {
    static atomic_int wanted = -1;
    if (wanted < 0) wanted = getenv("HOTSHAPE_CHECK") ? abs(atoi(getenv("HOTSHAPE_CHECK"))) : 0;
    return wanted;
}

int hs_pass_on(const hs_request *r, hs_counter *counter, hs_event event) {
    hs_count(counter, event);
    hs_tag = hs_tag_of(counter, event);
    int status = r->original(r->arguments);
    hs_tag = 0;
    return status;
}

/* The call's status, or -1 if nothing has run. */
static int run_plan(const hs_request *r, const hs_call *call, hs_entry *entry, hs_counter *counter, int in_graph) {
    int status, enqueued;
    if (!in_graph && entry->checks < checks_wanted() && (status = hs_crosscheck(r, call, entry, counter)) >= 0) return status;
    hs_tag = hs_tag_of(counter, HIT);
    status = hs_plan_run(entry->plan, &r->identity.gemm, call, &enqueued);
    hs_tag = 0;
    if (!enqueued) return -1;
    if (status) entry->distrusted = 1; /* the output may have been written, so the original must not run too */
    hs_count(counter, status ? FAILED : HIT);
    return status;
}

int hs_dispatch(hs_request *r) {
    if (hs_clocked) hs_clock_tick(r);
    hs_measure_alignment(r);
    hs_identity *identity = &r->identity;
    identity->excluded_reductions = hs_excluded_reductions(r);
    hs_counter *counter = hs_counter_add(hs_hash((const int64_t *)identity, sizeof *identity / 8), r);
    hs_place place = {0};
    hs_call call = r->call;
    hs_entry *entry = entry_for(identity, &place);
    hs_event event = entry ? prepare(r, entry, &place, &call) : hs_recording ? record_miss(r, counter) : MISS;
    if (event != HIT) return hs_pass_on(r, counter, event);
    int status = run_plan(r, &call, entry, counter, place.capture != 0);
    hs_scratch_enqueued(&place, call.stream);
    return status < 0 ? hs_pass_on(r, counter, REFUSED) : status;
}
