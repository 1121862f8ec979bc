/* All of a program's GPU work through CUPTI, for `capture` and the proof; plain `run` never gets here.
 *
 * The driver calls InitializeInjection when CUDA_INJECTION64_PATH names this library. Each kernel and copy becomes an
 * event, tagged with the intercepted call that launched it or put it in a graph.
 *
 * Replays that sampling.c leaves out are not timed at all. CUPTI can time a graph as a whole, but changing between that
 * and its nodes crashes it or spoils the first node's times.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"

/* The part of CUPTI's interface that is used, which is the same in CUDA 12 and 13. */
enum { KIND_MEMCPY = 1, KIND_MEMSET = 2, KIND_KERNEL = 10, DOMAIN_DRIVER = 1, DOMAIN_RESOURCE = 3 };
enum { NODE_CREATED = 13, NODE_CLONED = 20, FLUSH_FORCED = 1, PER_THREAD_BUFFERS = 9 };
enum { LAUNCH_EX = 652, LAUNCH_GRAPH = 514 }; /* each with its twin for per-thread streams after it */
static const int LAUNCHES[] = {307, 442, 477, 478, LAUNCH_EX, LAUNCH_EX + 1, LAUNCH_GRAPH, LAUNCH_GRAPH + 1};
static const int WAITS[] = {17, 800, 121, 126, 440, 278, 398}; /* for a context, an event, a stream or a copy */

typedef struct {
    uint32_t kind;
    uint16_t cache, registers;
    uint64_t unused, start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
    int64_t grid_id;
    const char *name;
    uint64_t more[4], node;
} kernel_record;
typedef struct { uint64_t unused[2], start, end; uint32_t device, context, stream, correlation; } copy_record;
typedef struct { int on_exit; const char *function; uint64_t *arguments; void *more[3]; uint32_t context; uint64_t *data; uint32_t correlation; } api_call;
typedef struct { void *context, *stream; struct { void *graphs[2], *node, *original; int type; } *graph; } resource_change;

#define CUPTI_FUNCTIONS(F)                                    \
    F(cuptiSubscribe, void **, void *, void *)                \
    F(cuptiEnableCallback, uint32_t, void *, int, uint32_t)   \
    F(cuptiActivityRegisterCallbacks, void *, void *)         \
    F(cuptiActivitySetAttribute, int, size_t *, void *)       \
    F(cuptiActivityEnable, int)                               \
    F(cuptiActivityDisable, int)                              \
    F(cuptiActivityFlushAll, uint32_t)                        \
    F(cuptiActivityGetNextRecord, uint8_t *, size_t, void **) \
    F(cuptiGetGraphNodeId, void *, uint64_t *)                \
    F(cuptiGetTimestamp, uint64_t *)
static struct { CUPTI_FUNCTIONS(HS_DECLARE) } cupti;

typedef struct {
    uint64_t start, end, name;
    int32_t queued_ns; /* from its launch on the host to its start; negative where that is not known */
    uint32_t tag;
    union { uint32_t correlation; hs_weight weight; }; /* the former until it is written */
} event;

enum { BUFFER_BYTES = 256 << 10, SPARE_BUFFERS = 16 };
enum { LAUNCH_SLOTS = 1 << 18, NODE_BITS = 21, NAME_BITS = 14, MOST_PROBES = 8 };

__thread uint32_t hs_tag __attribute__((tls_model("initial-exec")));
static struct { uint32_t correlation, tag; uint64_t at; } *launches;
static struct node { uint64_t id; uint32_t tag; } *nodes;
static pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER, files_lock = PTHREAD_MUTEX_INITIALIZER;
static struct { event *events; size_t count, room; } unwritten;
static _Atomic(uint8_t *) spare_buffers[SPARE_BUFFERS]; /* fresh memory would cost each launch its page faults */

/* The node's slot, else a free one, else the oldest nearby: ids rise, and graphs come and go without end. */
static struct node *node_slot(uint64_t id) {
    struct node *oldest = NULL;
    for (size_t i = 0, start = hs_slot(id, NODE_BITS); i < MOST_PROBES; i++) {
        struct node *slot = &nodes[(start + i) % (1 << NODE_BITS)];
        if (slot->id == id || !slot->id) return slot;
        if (!oldest || slot->id < oldest->id) oldest = slot;
    }
    return oldest;
}

static uint32_t node_tag(uint64_t id, uint32_t new_tag) {
    pthread_mutex_lock(&nodes_lock);
    struct node *slot = node_slot(id);
    if (new_tag) *slot = (struct node){id, new_tag};
    uint32_t tag = slot->id == id ? slot->tag : 0;
    pthread_mutex_unlock(&nodes_lock);
    return tag;
}

/* Only an error for kernels counts. */
static int set_tracing(int on) {
    int (*set)(int) = on ? cupti.cuptiActivityEnable : cupti.cuptiActivityDisable, error = set(KIND_KERNEL);
    set(KIND_MEMCPY), set(KIND_MEMSET);
    return error;
}

static void trace_if_sampled(uint64_t what, int is_graph, uint32_t correlation) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* not sampling.c's, which CUPTI's own thread takes */
    static int tracing = 1;
    pthread_mutex_lock(&lock);
    if (hs_sampling_traces(what, is_graph, correlation) != tracing) set_tracing(tracing = !tracing);
    pthread_mutex_unlock(&lock);
}

static void on_callback(void *unused, int domain, uint32_t id, const void *data) {
    static atomic_int waited;
    static atomic_uint nodes_made; /* a new graph can get an old one's handle */
    const api_call *call = data;
    int waits = 0;
    for (size_t i = 0; i < sizeof WAITS / sizeof *WAITS; i++) waits |= (int)id == WAITS[i];
    if (domain == DOMAIN_DRIVER && waits) {
        waited = TAG_AFTER_WAIT;
    } else if (domain == DOMAIN_DRIVER && call->on_exit) {
        hs_tag &= ~TAG_FIRST; /* only a call's first kernel counts the call */
    } else if (domain == DOMAIN_DRIVER) {
        int is_graph = id / 2 == LAUNCH_GRAPH / 2;
        uint64_t now, handle = call->arguments[id / 2 == LAUNCH_EX / 2];
        trace_if_sampled(hs_hash((int64_t[]){handle, is_graph ? nodes_made : hs_tag}, 2), is_graph, call->correlation);
        cupti.cuptiGetTimestamp(&now);
        launches[call->correlation % LAUNCH_SLOTS] = (typeof(*launches)){call->correlation, hs_tag | atomic_exchange(&waited, 0), now};
    } else {
        const resource_change *change = data;
        uint64_t node, original;
        nodes_made++;
        uint32_t tag = id == NODE_CREATED ? hs_tag : cupti.cuptiGetGraphNodeId(change->graph->original, &original) ? 0 : node_tag(original, 0);
        if (tag && !cupti.cuptiGetGraphNodeId(change->graph->node, &node)) node_tag(node, tag);
    }
    (void)unused;
}

/* CUPTI keeps one copy of each name for good. Variants of a generated kernel share a name, but rarely their registers. */
static uint64_t name_id(const char *name, int registers) {
    static struct { const char *name; int registers; uint64_t id; } known[1 << NAME_BITS];
    typeof(*known) *slot = &known[hs_slot((uintptr_t)name + registers, NAME_BITS)];
    for (int i = 0; i < MOST_PROBES && slot->name && (slot->name != name || slot->registers != registers); i++)
        slot = &known[(slot - known + 1) % (1 << NAME_BITS)];
    if (slot->name != name || slot->registers != registers) {
        uint64_t id = registers;
        for (const char *at = name; *at; at++) id = (id ^ (uint8_t)*at) * 0x100000001b3;
        char line[2048];
        hs_events_note("names", line, snprintf(line, sizeof line, "%llu %.2000s\n", (unsigned long long)id, name));
        *slot = (typeof(*known)){name, registers, id};
    }
    return slot->id;
}

static event event_of(const void *record) {
    const kernel_record *r = record;
    const copy_record *copy = record;
    if (r->kind != KIND_KERNEL)
        return (event){r->start, r->end, name_id(r->kind == KIND_MEMCPY ? "memcpy" : "memset", 0), -1,
                       copy->device % MOST_DEVICES << TAG_DEVICE_SHIFT, {copy->correlation}};
    event e = {r->start, r->end, name_id(r->name ? r->name : "", r->registers), -1, 0, {r->correlation}};
    typeof(*launches) launch = launches[r->correlation % LAUNCH_SLOTS];
    if (launch.correlation == r->correlation) {
        e.tag = launch.tag;
        e.queued_ns = r->start < launch.at ? 0 : r->start - launch.at > INT32_MAX ? INT32_MAX : r->start - launch.at;
    }
    if (r->node) e.tag = (e.tag & TAG_AFTER_WAIT) | node_tag(r->node, 0) | TAG_IN_GRAPH;
    e.tag |= r->device % MOST_DEVICES << TAG_DEVICE_SHIFT;
    return e;
}

static void on_request(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = NULL;
    for (int i = 0; i < SPARE_BUFFERS && !*buffer; i++) *buffer = atomic_exchange(&spare_buffers[i], NULL);
    if (!*buffer) *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0, *most_records = 0;
}

static void write_weighed(void) {
    size_t done = 0, kept = 0;
    for (hs_weight weight; done < unwritten.count && hs_sampling_weigh(unwritten.events[done].correlation, &weight); done++) {
        unwritten.events[done].weight = weight;
        if (weight.times) unwritten.events[kept++] = unwritten.events[done];
    }
    hs_events_write("events", unwritten.events, kept * sizeof(event));
    if (done) memmove(unwritten.events, unwritten.events + done, (unwritten.count -= done) * sizeof(event));
}

static void on_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    pthread_mutex_lock(&files_lock);
    size_t room = unwritten.count + valid / sizeof(copy_record);
    event *larger = room > unwritten.room ? realloc(unwritten.events, room * sizeof(event)) : NULL;
    if (larger) unwritten.events = larger, unwritten.room = room;
    for (void *at = NULL; unwritten.count < unwritten.room && !cupti.cuptiActivityGetNextRecord(buffer, valid, &at);) {
        const kernel_record *r = at;
        if ((r->kind == KIND_KERNEL || r->kind == KIND_MEMCPY || r->kind == KIND_MEMSET) && r->start && r->end >= r->start)
            unwritten.events[unwritten.count++] = event_of(r);
    }
    write_weighed();
    pthread_mutex_unlock(&files_lock);
    for (int i = 0; i < SPARE_BUFFERS && buffer; i++) buffer = atomic_exchange(&spare_buffers[i], buffer);
    free(buffer);
    (void)context, (void)stream, (void)size;
}

static void flush(int last) {
    hs_sampling_tick(last);
    cupti.cuptiActivityFlushAll(last ? FLUSH_FORCED : 0);
    pthread_mutex_lock(&files_lock);
    write_weighed();
    pthread_mutex_unlock(&files_lock);
}

/* What went wrong, or NULL. */
static const char *start(void) {
    /* A program that links CUPTI has its own loaded by now, and a second copy would fight it. */
    void *library = hs_loaded("libcupti"), *subscriber;
    if (!library && (!getenv("HOTSHAPE_CUPTI") || !(library = dlopen(getenv("HOTSHAPE_CUPTI"), RTLD_LAZY)))) return "CUPTI was not found";
#define RESOLVE(name, ...) if (!(*(void **)&cupti.name = dlsym(library, #name))) return "CUPTI lacks " #name;
    CUPTI_FUNCTIONS(RESOLVE)
    launches = calloc(LAUNCH_SLOTS, sizeof *launches), nodes = calloc(1 << NODE_BITS, sizeof *nodes);
    if (!launches || !nodes || cupti.cuptiSubscribe(&subscriber, on_callback, NULL)) return "CUPTI is in use, or does not fit the driver";
    for (size_t i = 0; i < sizeof LAUNCHES / sizeof *LAUNCHES; i++) cupti.cuptiEnableCallback(1, subscriber, DOMAIN_DRIVER, LAUNCHES[i]);
    for (size_t i = 0; i < sizeof WAITS / sizeof *WAITS; i++) cupti.cuptiEnableCallback(1, subscriber, DOMAIN_DRIVER, WAITS[i]);
    cupti.cuptiEnableCallback(1, subscriber, DOMAIN_RESOURCE, NODE_CREATED);
    cupti.cuptiEnableCallback(1, subscriber, DOMAIN_RESOURCE, NODE_CLONED);
    cupti.cuptiActivitySetAttribute(PER_THREAD_BUFFERS, &(size_t){1}, &(uint8_t){0}); /* which keeps events nearly in order */
    if (cupti.cuptiActivityRegisterCallbacks(on_request, on_buffer) || set_tracing(1)) return "CUPTI cannot trace this GPU";
    hs_events_start(flush);
    return NULL;
}

/* For the hook in Python programs, whose counters have numbers of their own; 0 ends a call. */
HS_EXPORT void hs_set_tag(uint32_t number) { hs_tag = number ? number | TAG_FIRST : 0; }

HS_EXPORT int InitializeInjection(void) {
    const char *fault = hs_events_open() ? start() : NULL;
    if (fault) hs_events_note("fault", fault, strlen(fault));
    return 1;
}
