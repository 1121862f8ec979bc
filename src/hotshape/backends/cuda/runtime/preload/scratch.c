/* Scratch memory of our own, for calls whose workspace cannot be used: exact pieces of a few slabs.
 *
 * A piece belongs to one stream, or to one stream of one capture, so nothing that can run at the same time shares it.
 * A graph's pieces come back when the graph and all its instances are gone. A stream's large piece is taken back only
 * for lack of room, once its last call has ended. Slabs are never freed, since that would wait for the device.
 */
#include <pthread.h>
#include <stdlib.h>

#include "preload.h"

enum { ALIGNMENT = 256, GRANULE = 2 << 20, SLAB_BYTES = 8 << 20, LARGE_BYTES = 4 << 20, LEFT_FREE = 256 << 20, RECENT = 64 };
enum { NO_TIMING = 2, NO_DESTRUCTOR_SYNC = 1, MOVE_OWNERSHIP = 1 };

typedef struct piece {
    struct piece *next; /* by address within a slab */
    char *slab, *memory;
    size_t bytes;
    unsigned long long context, stream;
    uint64_t capture;
    int device, borrowed; /* by a thread that has not enqueued its call yet */
    atomic_int taken;     /* the driver clears it from a thread of its own */
    void *last_call;      /* an event, for a stream's large piece */
} piece;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static piece *pieces;
static piece *recent[RECENT]; /* by owner, which spares most calls the walk through thousands of graphs' pieces */
static size_t slab_bytes[MOST_DEVICES];

static void hold(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void guard_against_fork(void) { pthread_atfork(hold, release, release); }

static size_t rounded(size_t bytes, size_t multiple) { return (bytes + multiple - 1) / multiple * multiple; }

static int serves(const piece *p, const piece *wanted) {
    return p && p->taken && !p->borrowed && p->bytes >= wanted->bytes && p->context == wanted->context &&
           p->stream == wanted->stream && p->capture == wanted->capture;
}

/* The smallest free piece that is large enough. Neighbours that have come back are joined on the way. */
static piece *best_fit(const piece *wanted, size_t *taken_bytes) {
    piece *best = NULL;
    *taken_bytes = 0;
    for (piece *p = pieces; p; p = p->next) {
        int taken = p->taken;
        for (piece *gone; !taken && (gone = p->next) && gone->slab == p->slab && !gone->taken; free(gone)) {
            p->bytes += gone->bytes, p->next = gone->next;
            if (!p->last_call) p->last_call = gone->last_call;
            for (int i = 0; i < RECENT; i++) recent[i] = recent[i] == gone ? NULL : recent[i];
        }
        if (taken && p->device == wanted->device) *taken_bytes += p->bytes;
        if (!taken && p->context == wanted->context && p->bytes >= wanted->bytes && (!best || p->bytes < best->bytes)) best = p;
    }
    return best;
}

static void take_back_idle(const piece *wanted) {
    for (piece *p = pieces; p; p = p->next)
        if (p->taken && !p->capture && !p->borrowed && p->context == wanted->context && p->bytes >= LARGE_BYTES && p->last_call &&
            !hs_api.cuEventQuery(p->last_call))
            p->taken = 0;
}

static piece *new_slab(const piece *wanted, size_t limit) {
    size_t room = limit > slab_bytes[wanted->device] ? limit - slab_bytes[wanted->device] : 0, free_bytes = 0, total_bytes;
    size_t bytes = rounded(wanted->bytes, GRANULE);
    hs_api.cuMemGetInfo_v2(&free_bytes, &total_bytes);
    if (free_bytes < room + LEFT_FREE) room = free_bytes > LEFT_FREE ? free_bytes - LEFT_FREE : 0;
    if (wanted->bytes > room) return NULL;
    if (bytes < SLAB_BYTES) bytes = SLAB_BYTES;
    if (bytes > room) bytes = room / ALIGNMENT * ALIGNMENT;
    piece *p = malloc(sizeof *p);
    void *memory;
    if (!p || hs_api.cuMemAlloc_v2(&memory, bytes)) return free(p), NULL;
    slab_bytes[wanted->device] += bytes;
    *p = (piece){pieces, memory, memory, bytes, wanted->context, .device = wanted->device};
    return pieces = p;
}

static void give_back(void *p) { ((piece *)p)->taken = 0; }

static piece *take(const piece *wanted, const hs_place *place, const hs_entry *entry) {
    const char *setting = getenv("HOTSHAPE_SCRATCH_LIMIT");
    size_t limit = setting ? strtoull(setting, NULL, 10) : (size_t)hs_table_scratch_limit(), taken_bytes;
    size_t allowed = limit - hs_table_scratch_reserve(entry, limit);
    piece *p = NULL;
    for (int attempt = 0; !p && attempt < 2; attempt++) {
        if (attempt) take_back_idle(wanted);
        p = best_fit(wanted, &taken_bytes);
        p = taken_bytes + wanted->bytes > allowed ? NULL : p ? p : new_slab(wanted, limit);
    }
    piece *rest = p && p->bytes > wanted->bytes ? malloc(sizeof *rest) : NULL;
    if (rest) {
        *rest = (piece){p->next, p->slab, p->memory + wanted->bytes, p->bytes - wanted->bytes, p->context, .device = p->device};
        p->next = rest, p->bytes = wanted->bytes;
    }
    if (!p) return NULL;
    p->stream = wanted->stream, p->capture = wanted->capture, p->taken = 1;
    void *object; /* a piece that cannot be tied to its graph is simply never given back */
    if (p->capture && hs_api.cuUserObjectCreate && !hs_api.cuUserObjectCreate(&object, p, give_back, 1, NO_DESTRUCTOR_SYNC))
        hs_api.cuGraphRetainUserObject(place->graph, object, 1, MOVE_OWNERSHIP);
    if (!p->capture && p->bytes >= LARGE_BYTES && !p->last_call && hs_api.cuEventQuery && hs_api.cuEventCreate(&p->last_call, NO_TIMING))
        p->last_call = NULL;
    return p;
}

char *hs_scratch(hs_place *place, void *stream, hs_entry *entry) {
    /* A stream's id, unlike its handle, is never reused. Within a capture the handle is enough. */
    piece wanted = {.bytes = rounded(entry->record->plan_words[0], ALIGNMENT), .context = place->context,
                    .stream = (uintptr_t)stream, .capture = place->capture, .device = place->device};
    if (place->device >= MOST_DEVICES || (!place->capture && hs_api.cuStreamGetId(stream, &wanted.stream))) return NULL;
    /* A stream keeps the small pieces that it has outgrown, which doubling bounds by the last one's size. */
    if (!place->capture && wanted.bytes < LARGE_BYTES) wanted.bytes = (size_t)2 << (63 - __builtin_clzll(wanted.bytes - 1));
    hold();
    piece **known = &recent[hs_slot(wanted.stream ^ wanted.capture << 32 ^ wanted.context << 48, 6)], *p = *known;
    if (!serves(p, &wanted))
        for (p = pieces; p && !serves(p, &wanted);) p = p->next;
    int mode = RELAXED_CAPTURE; /* in any other mode, allocating would spoil every capture that is under way */
    if (!p && !hs_api.cuThreadExchangeStreamCaptureMode(&mode)) {
        p = take(&wanted, place, entry);
        hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    }
    if (p) *known = place->borrowed = p, p->borrowed = 1, entry->had_scratch = 1;
    release();
    return p ? p->memory : NULL;
}

void hs_scratch_enqueued(const hs_place *place, void *stream) {
    piece *p = place->borrowed;
    if (!p) return;
    int unmarked = !p->capture && p->bytes >= LARGE_BYTES && p->last_call && hs_api.cuEventRecord(p->last_call, stream);
    hold();
    if (unmarked) p->last_call = NULL; /* so that it is never taken for idle */
    p->borrowed = 0;
    release();
}
