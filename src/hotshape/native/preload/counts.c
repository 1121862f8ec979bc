/* Counters in a file under HOTSHAPE_COUNTS. A forked child shares its parent's, and every update is atomic. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload.h"

enum { FORMAT = 1, COUNTER_BITS = 14, COUNTERS = 1 << COUNTER_BITS, MOST_PROBES = 64 };

typedef struct {
    char magic[8];
    int64_t format, process;
    _Atomic uint64_t undescribed_hits, undescribed_others;
    hs_counter counters[COUNTERS];
} file_layout;

static file_layout *_Atomic file;

static void create(void) {
    const char *folder = getenv("HOTSHAPE_COUNTS");
    char path[PATH_MAX];
    if (!folder || snprintf(path, sizeof path, "%s/%d-XXXXXX.counts", folder, getpid()) >= PATH_MAX) return;
    int descriptor = mkostemps(path, strlen(".counts"), O_CLOEXEC);
    /* Space is reserved first, or a full disk would end the program with SIGBUS. */
    void *memory = descriptor < 0 || posix_fallocate(descriptor, 0, sizeof *file)
                       ? MAP_FAILED
                       : mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (descriptor >= 0) close(descriptor);
    if (memory == MAP_FAILED) {
        hs_warn("cannot write to %s, so this process's calls are not counted.", folder);
        return;
    }
    file_layout *fresh = memory;
    fresh->format = FORMAT, fresh->process = getpid();
    memcpy(fresh->magic, "hotshape", 8);
    file = fresh;
}

static int counting(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!file) pthread_once(&once, create);
    return file != NULL;
}

static hs_counter *probe(uint64_t key, const hs_identity *identity) {
    key |= 1; /* zero marks a free counter */
    for (size_t i = 0, start = hs_slot(key, COUNTER_BITS); i < MOST_PROBES; i++) {
        hs_counter *counter = &file->counters[(start + i) % COUNTERS];
        uint64_t held = counter->key;
        if (!held && !identity) break;
        if (!held && atomic_compare_exchange_strong(&counter->key, &held, key)) {
            counter->identity = *identity;
            counter->ready = 1;
            return counter;
        }
        if (held == key) return counter;
    }
    return NULL;
}

hs_counter *hs_counter_find(uint64_t key) {
    static hs_counter nowhere;
    return counting() ? probe(key, NULL) : &nowhere;
}

hs_counter *hs_counter_add(uint64_t key, const hs_identity *identity) { return counting() ? probe(key, identity) : NULL; }

void hs_count(hs_counter *counter, hs_event event) {
    if (counter) atomic_fetch_add_explicit(&counter->events[event], 1, memory_order_relaxed);
    else if (counting() && event < CHECKED) ++*(event == HIT ? &file->undescribed_hits : &file->undescribed_others);
}
