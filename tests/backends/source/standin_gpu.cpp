// A stand-in for libcuda and libamdhip64: device memory is host memory, and work runs at once. A launch of `twice`
// takes as many microseconds as it has threads in a block, and a third more outside a graph. The GPU heats up
// while it works with no flush between.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string>

static double now_us;
static int fault;
static size_t dirty_bytes;
static double flushed_at_us, captured_at_us;
static bool capturing;
template <class T> static T argument(void **arguments, int place) { return *(T *)arguments[place]; }
static int copy(void *to, const void *from, size_t size) { memcpy(to, from, size); return fault; }

extern "C" {
void standin_spend(double us) { now_us += us; }
double standin_busy_us() { return now_us - flushed_at_us; }
size_t standin_dirty_bytes() { return dirty_bytes; }

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuGetErrorName(int, const char **name) { *name = "ERROR"; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int, int) { strcpy(name, "Stand-in GPU"); return 0; }
int cuDeviceGetPCIBusId(char *address, int, int device) { strcpy(address, std::to_string(device).c_str()); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int) { *value = attribute == 75 ? 9 : attribute == 76 ? 0 : 64; return 0; }
int cuDevicePrimaryCtxRetain(void **, int) { return 0; }
int cuCtxSetCurrent(void *) { return 0; }
int cuStreamCreate(void **, unsigned) { return 0; }
int cuStreamSynchronize(void *) { return capturing ? 900 : fault; }
// Work runs when it is captured, and its time counts when the graph is launched.
int cuStreamBeginCapture_v2(void *, int) { capturing = true, captured_at_us = now_us; return 0; }
int cuStreamEndCapture(void *, double **graph) {
    *graph = new double(now_us - captured_at_us), now_us = captured_at_us, capturing = false;
    return 0;
}
int cuGraphInstantiateWithFlags(double **executable, double *graph, size_t) { *executable = new double(*graph); return 0; }
int cuGraphUpload(double *, void *) { return fault; }
int cuGraphLaunch(double *executable, void *) { now_us += 3 + *executable; return fault; }
int cuGraphDestroy(double *graph) { delete graph; return 0; }
int cuGraphExecDestroy(double *executable) { delete executable; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = 1 << 30; return 0; }
int cuMemAlloc_v2(void **address, size_t size) { *address = malloc(size); return 0; }
int cuMemFree_v2(void *address) { free(address); return 0; }
int cuMemHostAlloc(void **address, size_t size, unsigned) { return cuMemAlloc_v2(address, size); }
int cuMemsetD8Async(void *to, int value, size_t size, void *) { memset(to, value, dirty_bytes = size); return fault; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *) { return copy(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *) { return copy(to, from, size); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size, void *) { return copy(to, from, size); }
int cuEventCreate(double **event, unsigned) { *event = new double; return 0; }
int cuEventRecord(double *event, void *) { *event = now_us; return fault; }
int cuEventElapsedTime(float *ms, double *start, double *stop) { *ms = (*stop - *start) / 1000; return 0; }
int cuModuleLoadData(void **, const void *image) { return memcmp(image, "\177ELF", 4) ? 200 : 0; }
int cuModuleGetFunction(char **function, void *, const char *name) { *function = strdup(name); return 0; }
int cuFuncSetAttribute(void *, int, int) { return 0; }

int cuLaunchKernel(const char *name, int blocks, int, int, int threads, int, int, int, void *, void **arguments, void **) {
    if (threads > 1024) return 1;
    if (!strcmp(name, "flush")) dirty_bytes = 0, flushed_at_us = now_us;
    if (!strcmp(name, "spacer")) now_us += capturing ? 1 : 2;
    if (!strcmp(name, "differ")) {
        if (memcmp(argument<void *>(arguments, 0), argument<void *>(arguments, 1), 8 * argument<size_t>(arguments, 2)))
            *argument<int *>(arguments, 3) = 1;
    } else if (!strcmp(name, "twice")) {
        if (threads == 13) fault = 700;
        int *x = argument<int *>(arguments, 0), *out = argument<int *>(arguments, 1);
        for (int i = 0; i < std::min(blocks * threads, argument<int>(arguments, 2)); i++) out[i] = 2 * x[i];
        now_us += threads * (capturing ? 1 : 4 / 3.0);
    } else if (!strcmp(name, "store_scalars")) {
        double *out = argument<double *>(arguments, 0);
        out[0] = argument<long long>(arguments, 1), out[1] = argument<double>(arguments, 2), out[2] = argument<float>(arguments, 3);
        now_us += 8;
    } else if (!strcmp(name, "stencil")) {
        const float *in = argument<float *>(arguments, 0);
        float *out = argument<float *>(arguments, 1);
        for (int n = argument<int>(arguments, 2), at = 0; at < n * n; at++) {
            out[at] = 0;
            for (int i = 0; i < 25; i++) out[at] += in[(at / n + i / 5) * (n + 4) + at % n + i % 5] / 25;
        }
        now_us += 8;
    } else if (!strcmp(name, "softmax")) {  // a row of 128 for each block, as its default has it
        for (int row = 0; row < blocks; row++) {
            float *x = argument<float *>(arguments, 0) + 128 * row, *out = argument<float *>(arguments, 1) + 128 * row;
            double sum = 0;
            for (int i = 0; i < 128; i++) sum += exp(x[i]);
            for (int i = 0; i < 128; i++) out[i] = exp(x[i]) / sum;
        }
        now_us += 8;
    }
    return 0;
}

const char *hipGetErrorName(int) { return "ERROR"; }
int hipSetDevice(int) { return 0; }
int hipDeviceGetName(char *name, int size, int device) { return cuDeviceGetName(name, size, device); }
int hipRuntimeGetVersion(int *version) { *version = 1; return 0; }
int hipMemGetInfo(size_t *free, size_t *total) { return cuMemGetInfo_v2(free, total); }
int hipMalloc(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int hipFree(void *address) { return cuMemFree_v2(address); }
int hipMemcpy(void *to, void *from, size_t size, int) { return copy(to, from, size); }
int hipMemsetAsync(void *, int, size_t, void *) { return 0; }
int hipDeviceSynchronize() { return 0; }
int hipEventCreate(double **event) { return cuEventCreate(event, 0); }
int hipEventRecord(double *event, void *stream) { return cuEventRecord(event, stream); }
int hipEventElapsedTime(float *ms, double *start, double *stop) { return cuEventElapsedTime(ms, start, stop); }
}
