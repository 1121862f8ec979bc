/* Which launches the profiler traces. CUPTI delays a graph's launch by over a microsecond for each node that it traces,
 * which a program that waits for each replay feels in full. So while the launches go round a cycle that holds a graph, a
 * window begins with one traced turn, whose events stand for all the window's turns. The first other launch ends it.
 *
 * An untraced replay still writes its end into the records of that graph's last traced one. So a second turn is traced,
 * only to be spoilt.
 */
#include <pthread.h>

#include "preload.h"

enum { HISTORY = 4096, WINDOWS = 256, TURNS_BEFORE = 8, TRACED_TURNS = 2, MOST_TURNS = 128, MOST_TICKS = 4 };

/* Its places are correlation ids less `first`. The events before `cut` were in a last, partial turn too. */
typedef struct { uint32_t first, second_turn, end, cut, turns; } window;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t history[HISTORY], launches, period, matched;
static window windows[WINDOWS];
static uint32_t closed; /* the number of the window that is open, or will be next */
static uint32_t seen, ticks, first_turn[HISTORY]; /* of the open one, which has seen a launch */

static void close_window(void) {
    if (!seen) return;
    window *w = &windows[closed++ % WINDOWS];
    w->turns = seen / period, w->cut = seen % period ? first_turn[seen % period - 1] + 1 : 0;
    seen = ticks = 0;
}

static void add_to_window(uint32_t correlation) {
    window *w = &windows[closed % WINDOWS];
    if (!seen) *w = (window){.first = correlation, .second_turn = UINT32_MAX};
    uint32_t place = correlation - w->first;
    if (seen < period) first_turn[seen] = place;
    if (seen == period) w->second_turn = place;
    w->end = place + 1, seen++;
}

static uint64_t launches_since(uint64_t what) {
    for (uint64_t back = 1; back < HISTORY && back <= launches; back++)
        if (history[(launches - back) % HISTORY] == what) return back;
    return 0;
}

int hs_sampling_traces(uint64_t what, int is_graph, uint32_t correlation) {
    static uint32_t latest;
    pthread_mutex_lock(&lock);
    /* Threads can get here in another order than they got their ids. */
    int repeats = period && what == history[(launches - period) % HISTORY] && (int32_t)(correlation - latest) > 0;
    if (!repeats || seen == MOST_TURNS * period) close_window();
    if (!repeats) period = is_graph ? launches_since(what) : 0, matched = 0;
    history[launches++ % HISTORY] = what, latest = correlation;
    if (period && matched++ >= TURNS_BEFORE * period) add_to_window(correlation);
    int traces = seen <= TRACED_TURNS * period;
    pthread_mutex_unlock(&lock);
    return traces;
}

void hs_sampling_tick(int last) {
    pthread_mutex_lock(&lock);
    if (seen && (last || ++ticks == MOST_TICKS)) close_window();
    pthread_mutex_unlock(&lock);
}

int hs_sampling_weigh(uint32_t correlation, hs_weight *weight) {
    pthread_mutex_lock(&lock);
    int known = !seen || (int32_t)(correlation - windows[closed % WINDOWS].first) < 0;
    uint32_t number = closed;
    while (number && closed - number < WINDOWS - 1 && (int32_t)(correlation - windows[(number - 1) % WINDOWS].first) < 0) number--;
    const window *w = &windows[(number - 1) % WINDOWS];
    uint32_t place = correlation - w->first;
    if (!number || place >= w->end) *weight = (hs_weight){1, number};
    else *weight = (hs_weight){place < w->second_turn ? w->turns + (place < w->cut) : 0, number - 1};
    pthread_mutex_unlock(&lock);
    return known;
}
