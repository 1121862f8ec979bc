/* The step clock, for the proof. A profiler slows a graph of small kernels by a tenth or more, and so would hide part of
 * a gain. Instead a one-thread kernel notes the GPU's time before the first GEMM of each graph, and now and then before
 * each eager problem. How often such a stamp recurs is how fast the program steps.
 */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "../steps.h"
#include "preload.h"

enum { RING = 1 << 16, PROBLEM_BITS = 12, EAGER_EVERY_NS = 10000000, PORTABLE_AND_MAPPED = 3 };

typedef struct {
    uint64_t time_ns, source, call; /* a graph's stamps have no call, since every replay leaves one */
    _Atomic uint64_t number;        /* from 1, written last */
} stamp;

static const char KERNEL[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n.global .u64 taken;\n"
    ".visible .entry hotshape_stamp(.param .align 8 .b8 p[24]) {\n"
    ".reg .u64 ring, source, call, now, number, at;\n"
    "mov.u64 now, %globaltimer;\n"
    "ld.param.u64 ring, [p]; ld.param.u64 source, [p + 8]; ld.param.u64 call, [p + 16];\n"
    "atom.global.add.u64 number, [taken], 1;\n"
    "and.b64 at, number, 65535; mad.lo.u64 at, at, 32, ring; add.u64 number, number, 1;\n"
    "st.global.v2.u64 [at], {now, source}; st.global.v2.u64 [at + 16], {call, number};\n"
    "}\n";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const hs_kernel_fields FIELDS = {"hotshape_stamp", 1, 0, 1};
static hs_kernel kernel = {&FIELDS};
static stamp *ring;
static void *ring_on_device;
static unsigned long long context; /* the first that calls; one GPU of a process tells its pace */

static void flush(int last) {
    static uint64_t done;
    pthread_mutex_lock(&lock);
    for (size_t count = 1; count; done += count) {
        stamp *first = &ring[done % RING];
        if (first->number > done + 1) done = first->number - 1; /* it was overrun */
        for (count = 0; first + count < ring + RING && first[count].number == done + count + 1;) count++;
        hs_events_write("stamps", first, count * sizeof *first);
    }
    pthread_mutex_unlock(&lock);
    (void)last;
}

static void start(void) {
    int mode = RELAXED_CAPTURE;
    if (!hs_api.cuMemHostRegister_v2 || !hs_events_open() || hs_kernel_load(&kernel, KERNEL)) return;
    /* Memory of our own, which outlasts the context. */
    void *memory = mmap(NULL, RING * sizeof *ring, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return;
    if (!hs_api.cuMemHostRegister_v2(memory, RING * sizeof *ring, PORTABLE_AND_MAPPED) &&
        !hs_api.cuMemHostGetDevicePointer_v2(&ring_on_device, memory, 0))
        ring = memory, hs_events_start(flush);
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
}

void hs_clock_tick(const hs_request *r) {
    static struct { uint64_t source, calls, graphs, stamped_ns; } problems[1 << PROBLEM_BITS];
    static __thread uint64_t last_capture;
    const hs_gemm *g = &r->identity.gemm;
    hs_place place;
    struct timespec now;
    if (!hs_find_place(&place) || !hs_find_capture(r->call.stream, &place) || (place.capture && place.capture == last_capture)) return;
    clock_gettime(CLOCK_MONOTONIC, &now);
    /* From what both sides of a comparison know of a call, whether or not they read all of it. */
    uint64_t source = hs_hash((int64_t[]){g->m * g->n, g->m + g->n, g->k, g->batch}, 4), call = 0;
    uint64_t now_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    pthread_mutex_lock(&lock);
    if (!context) context = place.context, start();
    typeof(*problems) *p = &problems[hs_slot(source, PROBLEM_BITS)];
    if (!p->source) p->source = source;
    int due = ring && context == place.context && p->source == source;
    if (due && place.capture) source += ++p->graphs, last_capture = place.capture;
    else if (due && (call = ++p->calls, due = now_ns > p->stamped_ns + EAGER_EVERY_NS)) p->stamped_ns = now_ns;
    pthread_mutex_unlock(&lock);
    if (!due) return;
    hs_frame frame;
    frame.call.stream = r->call.stream, frame.grid[0] = frame.grid[1] = frame.grid[2] = 1;
    memcpy(frame.argument, (uint64_t[]){(uintptr_t)ring_on_device, source, call}, 24);
    hs_run_kernel(&kernel, &frame, 0);
}
