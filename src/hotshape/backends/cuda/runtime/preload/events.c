/* What the profiler and the step clock see goes to numbered files under HOTSHAPE_EVENTS, which hotshape reads and
 * deletes while the program runs (backends/cuda/watching/spool.py).
 */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"

enum { FILE_BYTES = 4 << 20, MOST_FILES = 16, FLUSH_US = 100000 };

static char stem[PATH_MAX - 64];
static pid_t owner;
static void (*flush)(int last);

/* So that a program that is killed keeps what it had done. */
static void *keep_flushing(void *unused) {
    while (!usleep(FLUSH_US)) flush(0);
    return unused;
}

static void flush_at_exit(void) {
    if (getpid() == owner) flush(1);
}

int hs_events_open(void) {
    const char *folder = getenv("HOTSHAPE_EVENTS");
    if (owner || !folder || access(folder, W_OK) || !hs_may_write(2 * FILE_BYTES)) return 0;
    struct timespec now; /* containers repeat each other's process ids */
    clock_gettime(CLOCK_REALTIME, &now);
    return snprintf(stem, sizeof stem, "%s/%s@%d-%lx", folder, hs_counts_name(), (int)(owner = getpid()), now.tv_nsec) < (int)sizeof stem;
}

void hs_events_start(void (*source)(int last)) {
    sigset_t all, before;
    pthread_t thread;
    flush = source;
    sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, &before); /* the program's signals are for its own threads */
    if (!pthread_create(&thread, NULL, keep_flushing, NULL)) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    atexit(flush_at_exit);
}

int hs_events_note(const char *suffix, const void *bytes, size_t size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.%s", stem, suffix);
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600), whole = file >= 0 && write(file, bytes, size) == (ssize_t)size;
    if (file >= 0) close(file);
    return whole;
}

/* If nobody is reading, events are dropped rather than let the folder grow. */
void hs_events_write(const char *kind, const void *events, size_t size) {
    static size_t number, bytes;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.%zu.%s", stem, number - MOST_FILES, kind);
    if (!size || (!bytes && !access(name, F_OK))) return;
    snprintf(name, sizeof name, "%zu.%s", number, kind);
    if (!hs_events_note(name, events, size) || (bytes += size) >= FILE_BYTES) number++, bytes = 0;
}
