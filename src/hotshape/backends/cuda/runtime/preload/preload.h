/* The library in LD_PRELOAD. The intercept files turn a call into a request, and dispatch.c answers it with a plan
 * or leaves it to the original function. In any doubt the original runs.
 */
#ifndef HS_PRELOAD_H
#define HS_PRELOAD_H

#include <stdatomic.h>

#include "../plan.h"

enum { GEMM_WORDS = sizeof(hs_gemm) / 8, FULL_ALIGNMENT = 16 };
enum { API_LT, API_CLASSIC };

static inline uint64_t hs_hash(const int64_t *words, size_t count) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < count; i++) hash = (hash ^ (uint64_t)words[i]) * 0x100000001b3;
    return hash;
}

static inline size_t hs_slot(uint64_t hash, int bits) { return hash * 0x9e3779b97f4a7c15 >> (64 - bits); }

/* sites.c: the function that a caller would have reached without us. */
typedef struct {
    _Atomic(void *) caller;
    const char *name;
    void *original;
    int ours; /* its library is the one in `hs_api` and `hs_classic`, beyond doubt */
} hs_site;

typedef struct {
    int (*get_stream)(void *, void **);
    int (*get_pointer_mode)(void *, int *), (*get_math_mode)(void *, int *), (*get_sm_count_target)(void *, int *);
} hs_classic_functions;

extern hs_classic_functions hs_classic;
hs_site hs_find_site(const char *name, void *caller);
void *hs_loaded(const char *prefix); /* the handle of such a library, if the program has loaded one */
void *hs_sibling(void *function, const char *name); /* another function of the same library */
void hs_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef struct {
    hs_gemm gemm;
    int64_t alignment[OPERANDS], api, workspace_bytes, excluded_reductions;
} hs_identity;

/* table.c: the winners, as plan_table.py writes them. */
enum { EAGER_TOO = 1, ROUNDS_PARTIAL_SUMS = 2, ROUNDING_ALLOWED = 4 /* by the user, when tuning */, SAME_BITS = 8 };
typedef struct {
    int64_t model;                                /* a position in the table's list of GPU models */
    int64_t base[GEMM_WORDS], slope[GEMM_WORDS];  /* it serves base + slope × tokens */
    int64_t tokens_are_k, low, high;
    int64_t alignment[OPERANDS], flags;
    int64_t api, workspace_bytes, excluded_reductions; /* of the call whose bits it has, under SAME_BITS */
    double tolerance, saving; /* the latter in any unit, to rank the winners */
    int64_t plan_word_count, plan_words[];
} hs_record;

typedef struct hs_entry {
    const hs_record *record;
    struct hs_entry *next;
    _Atomic(hs_plan *) plan;
    atomic_int met, had_scratch, checks, distrusted, unloadable;
} hs_entry;

void hs_table_open(void);
int64_t hs_table_scratch_limit(void);
/* The most scratch, up to `limit`, that is needed by a winner which saves more than this one and has had none yet. */
int64_t hs_table_scratch_reserve(const hs_entry *entry, int64_t limit);
int hs_table_knows_sizes(int64_t m, int64_t n, int64_t k);
/* The table's number for this GPU's model, or -1. */
int hs_table_model(int device);
/* Prefers an entry with this alignment, and among those an exact one. */
hs_entry *hs_table_find(int model, const hs_identity *call);

/* counts.c: a file in shared memory, which outlives a killed process. counts.py reads it. */
typedef enum { HIT, MISS, MISALIGNED, ONLY_IN_GRAPHS, FULL_PRECISION, NO_SCRATCH, REFUSED, DISTRUSTED, FAILED,
               BATCH_INVARIANT, NO_SPLIT_K, PART_OF_THE_GPU, CHECKED, DISAGREED, CAPTURED, GRAPHS, EVENTS } hs_event;

/* Why a call has no description, and so no winner. */
typedef enum { DESCRIBED, OTHER_LIBRARY, CHOSEN_ALGORITHM, MATH_MODE, SCALARS, ZERO_ALPHA, SIZES, LAYOUT,
               POINTER_ARRAYS, BIAS, BLOCK_SCALES, MORE_OUTPUTS, UNREADABLE } hs_obstacle;

typedef struct {
    _Atomic uint64_t key, ready, events[EVENTS], worst_error; /* the last holds the bits of a double */
    _Atomic uint64_t last_capture;
    hs_identity identity;
    int64_t algorithm[ALGO_ATTRIBUTES]; /* the caller's own; -1 first if it named none */
    int64_t obstacle;
    char function[40];                  /* with an obstacle */
} hs_counter;

struct hs_request;
hs_counter *hs_counter_find(uint64_t key);
hs_counter *hs_counter_add(uint64_t key, const struct hs_request *request);
hs_counter *hs_counter_of_obstacle(const char *function, hs_obstacle obstacle);
void hs_count(hs_counter *counter, hs_event event); /* without a counter, as a call that found no room */
const char *hs_counts_name(void); /* of this host's and user's file */
int hs_may_write(size_t bytes);
extern int hs_recording, hs_clocked; /* under `capture`, where a miss is worth describing in full; and for the proof */

/* profiler.c: what this thread launches is tagged with a counter's number plus one, and how the call was answered. */
enum { TAG_EVENT_SHIFT = 16, TAG_AFTER_WAIT = 1 << 21, TAG_FIRST = 1 << 22, TAG_IN_GRAPH = 1 << 23, TAG_DEVICE_SHIFT = 24 };
extern __thread uint32_t hs_tag __attribute__((tls_model("initial-exec")));
uint32_t hs_tag_of(const hs_counter *counter, hs_event event);

/* sampling.c. `what` is a launch's graph or function. An event stands for `times` launches, and its weight is not known
 * while its window is open. All untraced launches lie between the events of one `stretch` and those of the next.
 */
typedef struct { uint32_t times, stretch; } hs_weight;
int hs_sampling_traces(uint64_t what, int is_graph, uint32_t correlation);
void hs_sampling_tick(int last);
int hs_sampling_weigh(uint32_t correlation, hs_weight *weight);

/* scratch.c */
typedef struct {
    unsigned long long context;
    int device;
    uint64_t capture; /* 0 outside a capture */
    void *graph;      /* that is being captured */
    void *borrowed;   /* the piece that `hs_scratch` gave an eager call */
} hs_place;

char *hs_scratch(hs_place *place, void *stream, hs_entry *entry); /* NULL if there is no safe memory to be had */
void hs_scratch_enqueued(const hs_place *place, void *stream);

/* dispatch.c */
typedef struct hs_request {
    hs_identity identity;
    hs_call call; /* with the caller's workspace as its scratch */
    const lt_algo *algo; /* the caller's own, if it names one */
    int full_precision, batch_invariant;
    int transposed; /* its output is row-major, so `call` has A and B the other way round */
    int (*original)(const void *arguments);
    const void *arguments;
} hs_request;

void hs_measure_alignment(hs_request *request);
int hs_find_place(hs_place *place);
int hs_find_capture(void *stream, hs_place *place); /* whether the stream can take work */
int hs_dispatch(hs_request *request);
int hs_pass_on(const hs_request *request, hs_counter *counter, hs_event event);

/* events.c, for one source in a process. Its function is called every tenth of a second, and at the exit. */
int hs_events_open(void);
void hs_events_start(void (*flush)(int last));
void hs_events_write(const char *kind, const void *events, size_t size);
int hs_events_note(const char *suffix, const void *bytes, size_t size);

/* clock.c */
void hs_clock_tick(const hs_request *request);

/* guarantees.c */
void hs_read_environment(void);
int hs_allowed_compute(int compute); /* the compute type that cuBLAS uses when asked for this one */
hs_event hs_guarantee(const hs_request *request, const hs_place *place); /* what rules every plan out, or HIT */
int hs_excluded_reductions(const hs_request *request);
int hs_may_round(const hs_request *request, const hs_record *record);
void hs_explain_once(hs_event guarantee);

/* crosscheck.c: the status of the original call, which it runs too; or -1 if nothing has run. */
int hs_crosscheck(const hs_request *request, const hs_call *call, hs_entry *entry, hs_counter *counter);

#endif
