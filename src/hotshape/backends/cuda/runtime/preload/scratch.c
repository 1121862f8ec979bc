/* Scratch memory of our own, for calls whose workspace cannot be used.
 *
 * A block belongs to one context, stream, capture and thread, so nothing that can run at the same time shares it.
 * No block is ever freed: a graph may be replayed at any time, and freeing would wait for the device.
 */
#include <stdlib.h>

#include "preload.h"

enum { BLOCKS = 64 };
static const size_t SMALLEST_BLOCK = 2 << 20; /* the driver's own granule */
static const size_t DEFAULT_LIMIT = 512 << 20, LEFT_FREE = 256 << 20;

typedef struct {
    unsigned long long context, stream;
    uint64_t capture;
    char *memory;
    size_t bytes, refused_bytes;
} block;

static __thread block blocks[BLOCKS];
static __thread unsigned evictions;
static atomic_size_t held_bytes[MOST_DEVICES];

static block *block_for(unsigned long long context, unsigned long long stream, uint64_t capture) {
    block *spare = NULL;
    for (block *b = blocks; b < blocks + BLOCKS; b++) {
        if (b->context == context && b->stream == stream && b->capture == capture) return b;
        /* A stream is in one capture at a time, so its earlier one is over. */
        int over = capture && b->capture && b->context == context && b->stream == stream;
        if (!spare && (over || !b->context)) spare = b;
        if (!b->context) break;
    }
    if (!spare) spare = &blocks[evictions++ % BLOCKS];
    *spare = (block){.context = context, .stream = stream, .capture = capture};
    return spare;
}

static char *allocate(int device, size_t bytes) {
    const char *setting = getenv("HOTSHAPE_SCRATCH_LIMIT");
    size_t limit = setting ? strtoull(setting, NULL, 10) : DEFAULT_LIMIT, free_bytes = 0, total_bytes;
    void *memory = NULL;
    if (atomic_fetch_add(&held_bytes[device], bytes) + bytes <= limit) {
        /* In any other mode, allocating would spoil every capture that is under way. */
        int mode = RELAXED_CAPTURE;
        if (!hs_api.cuThreadExchangeStreamCaptureMode(&mode)) {
            hs_api.cuMemGetInfo_v2(&free_bytes, &total_bytes);
            if (free_bytes < bytes + LEFT_FREE || hs_api.cuMemAlloc_v2(&memory, bytes)) memory = NULL;
            hs_api.cuThreadExchangeStreamCaptureMode(&mode);
        }
    }
    if (!memory) held_bytes[device] -= bytes;
    return memory;
}

char *hs_scratch(const hs_place *place, void *stream, size_t bytes) {
    /* A stream's id, unlike its handle, is never reused. Within a capture the handle is enough. */
    unsigned long long stream_id = (uintptr_t)stream;
    if (place->device >= MOST_DEVICES || (!place->capture && hs_api.cuStreamGetId(stream, &stream_id))) return NULL;
    block *b = block_for(place->context, stream_id, place->capture);
    if (b->bytes >= bytes) return b->memory;
    if (b->refused_bytes && bytes >= b->refused_bytes) return NULL;
    size_t size = SMALLEST_BLOCK;
    while (size < bytes) size *= 2; /* which bounds the outgrown blocks by the last one's size */
    char *memory = allocate(place->device, size);
    if (memory) b->memory = memory, b->bytes = size;
    else b->refused_bytes = bytes;
    return memory;
}
