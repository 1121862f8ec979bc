/* Counters in a file under HOTSHAPE_COUNTS. All of a user's processes on one host share it, and every update is atomic. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload.h"

enum { FORMAT = 2, COUNTER_BITS = 14, COUNTERS = 1 << COUNTER_BITS, MOST_PROBES = 64 };

typedef struct {
    char magic[8];
    int64_t format;
    _Atomic uint64_t processes, undescribed_hits, undescribed_others;
    hs_counter counters[COUNTERS];
} file_layout;

static file_layout *_Atomic file;

const char *hs_counts_name(void) {
    static __thread char name[HOST_NAME_MAX + 32];
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX); /* a mapping is not shared between machines, though the folder may be */
    snprintf(name, sizeof name, "%s-%d-%d", host, (int)geteuid(), FORMAT);
    return name;
}

/* Beyond `ulimit -f`, the program would be ended with SIGXFSZ. */
int hs_may_write(size_t bytes) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur >= bytes;
}

static void create(void) {
    const char *folder = getenv("HOTSHAPE_COUNTS");
    char path[PATH_MAX];
    if (!folder || snprintf(path, sizeof path, "%s/%s.counts", folder, hs_counts_name()) >= PATH_MAX) return;
    int descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (descriptor < 0 && errno == ENOENT) return; /* the program has outlived `run`, and nobody is counting */
    /* Space is reserved first, or a full disk would end the program with SIGBUS. */
    void *memory = descriptor < 0 || !hs_may_write(sizeof *file) || posix_fallocate(descriptor, 0, sizeof *file)
                       ? MAP_FAILED
                       : mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (descriptor >= 0) close(descriptor);
    if (memory == MAP_FAILED) {
        hs_warn("cannot write to %s, so this process's calls are not counted.", folder);
        return;
    }
    file_layout *fresh = memory;
    fresh->format = FORMAT, fresh->processes++;
    memcpy(fresh->magic, "hotshape", 8);
    file = fresh;
}

static int counting(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!file) pthread_once(&once, create);
    return file != NULL;
}

/* With `fresh`, a counter that is missing is taken, and the caller then fills it in and marks it ready. */
static hs_counter *probe(uint64_t key, int *fresh) {
    key |= 1; /* zero marks a free counter */
    for (size_t i = 0, start = hs_slot(key, COUNTER_BITS); i < MOST_PROBES; i++) {
        hs_counter *counter = &file->counters[(start + i) % COUNTERS];
        uint64_t held = counter->key;
        if (!held && !fresh) break;
        if (!held && (*fresh = atomic_compare_exchange_strong(&counter->key, &held, key))) return counter;
        if (held == key) return counter;
    }
    return NULL;
}

static hs_counter nowhere;

hs_counter *hs_counter_find(uint64_t key) { return counting() ? probe(key, NULL) : &nowhere; }

hs_counter *hs_counter_add(uint64_t key, const hs_request *r) {
    int fresh = 0;
    hs_counter *counter = counting() ? probe(key, &fresh) : NULL;
    if (!fresh) return counter;
    counter->identity = r->identity;
    counter->algorithm[0] = r->algo && !r->transposed ? 0 : -1;
    size_t size;
    for (int i = 0; i < ALGO_ATTRIBUTES && counter->algorithm[0] >= 0; i++)
        hs_api.cublasLtMatmulAlgoConfigGetAttribute(r->algo, i, &counter->algorithm[i], i < ALGO_FIRST_SHORT ? 4 : 2, &size);
    counter->ready = 1;
    return counter;
}

hs_counter *hs_counter_of_obstacle(const char *function, hs_obstacle obstacle) {
    int64_t words[6] = {obstacle};
    int fresh = 0;
    strncpy((char *)(words + 1), function, sizeof nowhere.function - 1);
    hs_counter *counter = counting() ? probe(hs_hash(words, 6), &fresh) : NULL;
    if (fresh) counter->obstacle = obstacle, memcpy(counter->function, words + 1, sizeof counter->function), counter->ready = 1;
    return counter;
}

void hs_count(hs_counter *counter, hs_event event) {
    if (counter) atomic_fetch_add_explicit(&counter->events[event], 1, memory_order_relaxed);
    else if (counting() && event < CHECKED) ++*(event == HIT ? &file->undescribed_hits : &file->undescribed_others);
}

uint32_t hs_tag_of(const hs_counter *counter, hs_event event) {
    uint32_t number = counter && counter != &nowhere ? counter - file->counters : COUNTERS;
    return (number + 1) | event << TAG_EVENT_SHIFT | TAG_FIRST;
}

int hs_recording, hs_clocked;

__attribute__((constructor)) static void read_mode(void) {
    hs_recording = getenv("HOTSHAPE_RECORD") != NULL, hs_clocked = getenv("HOTSHAPE_CLOCK") != NULL;
}
