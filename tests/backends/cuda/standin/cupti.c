/* A stand-in for CUPTI, which traces the stand-in driver's kernels. Its records, callbacks and numbers are those of
 * NVIDIA's own headers, so the profiler's copy of them is held against the original.
 */
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

extern void (*standin_tracer)(const char *name, double start_us, double us, uint64_t node);

static CUpti_CallbackFunc callback;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static char enabled[CUPTI_CB_DOMAIN_RESOURCE + 1][1024];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t size, valid;
static int tracing;
static uint32_t correlation;

static void tell(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    if (enabled[domain][id]) callback(NULL, domain, id, data);
}

static void hand_over(void) {
    if (buffer) complete(NULL, 0, buffer, size, valid);
    buffer = NULL, valid = 0;
}

static void launch(const char *name, int is_graph, uint64_t new_node) {
    if (!correlation++ && getenv("CUDA_INJECTION64_PATH"))
        ((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_LAZY), "InitializeInjection"))();
    CUpti_CallbackId id = is_graph ? CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx;
    cuGraphLaunch_params of_graph = {.hGraph = (CUgraphExec)name};
    cuLaunchKernelEx_params of_kernel = {.f = (CUfunction)name};
    CUpti_CallbackData call = {CUPTI_API_ENTER, .functionParams = is_graph ? (void *)&of_graph : &of_kernel, .correlationId = correlation};
    tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
    CUpti_GraphData graph = {.node = (CUgraphNode)new_node};
    if (new_node) tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_ResourceData){.resourceDescriptor = &graph});
    call.callbackSite = CUPTI_API_EXIT, tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
}

/* As on a GPU, an untraced node writes its end into its last record. */
static void spoil(uint64_t node, double end_us) {
    pthread_mutex_lock(&lock);
    CUpti_ActivityKernel9 *records = (void *)buffer;
    size_t at = valid / sizeof *records;
    while (at && records[at - 1].graphNodeId != node) at--;
    if (at) records[at - 1].end = 1e3 * (1e3 + end_us);
    pthread_mutex_unlock(&lock);
}

/* A node without a start is being captured. The host is always far ahead of the GPU. */
static void trace(const char *name, double start_us, double us, uint64_t node) {
    static uint64_t replayed = UINT64_MAX; /* the last node, while a graph runs */
    int in_replay = node && start_us >= 0;
    if (!in_replay || node <= replayed) launch(name, in_replay, in_replay ? 0 : node);
    replayed = in_replay ? node : UINT64_MAX;
    if (in_replay && !tracing) spoil(node, start_us + us);
    if (start_us < 0 || !tracing) return;
    CUpti_ActivityKernel9 record = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = 1e3 * (1e3 + start_us),
                                    .end = 1e3 * (1e3 + start_us + us), .correlationId = correlation, .name = name, .graphNodeId = node};
    pthread_mutex_lock(&lock);
    if (valid + sizeof record > size) hand_over();
    if (!buffer) request(&buffer, &size, &(size_t){0});
    memcpy(buffer + valid, &record, sizeof record), valid += sizeof record;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void attach(void) { standin_tracer = trace; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *data) {
    callback = function;
    return getenv("STANDIN_OTHER_PROFILER") ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : 0;
}
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    return enabled[domain][id] = on, 0;
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc first, CUpti_BuffersCallbackCompleteFunc second) {
    return request = first, complete = second, 0;
}
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *bytes, void *value) { return 0; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return tracing |= kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, 0; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return tracing &= kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, 0; }
CUptiResult cuptiActivityFlushAll(uint32_t flags) { return pthread_mutex_lock(&lock), hand_over(), pthread_mutex_unlock(&lock); }
CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t bytes, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(CUpti_ActivityKernel9) : records;
    return next < records + bytes ? (*record = (CUpti_Activity *)next, 0) : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) { return *id = (uint64_t)node, 0; }
CUptiResult cuptiGetTimestamp(uint64_t *now) { return *now = 0, 0; }
