/* Load and launch a compiled kernel. Loading is rare, and must not spoil a capture that is under way. */
#include "steps.h"

enum { MOST_SHARED_BYTES_ATTRIBUTE = 8, LARGE_CLUSTERS_ATTRIBUTE = 14, CLUSTER_SIZE = 4 };
enum { MOST_PORTABLE_CLUSTER = 8 };

int hs_kernel_load(hs_kernel *kernel, const void *binary, const char *name, int shared_bytes) {
    int mode = RELAXED_CAPTURE;
    if (hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return STATUS_NOT_SUPPORTED;
    int error = hs_api.cuLibraryLoadData(&kernel->library, binary, NULL, NULL, 0, NULL, NULL, 0);
    if (error) kernel->library = NULL;
    else error = hs_api.cuLibraryGetKernel(&kernel->handle, kernel->library, name);
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    kernel->shared_bytes = shared_bytes;
    return error ? STATUS_NOT_SUPPORTED : STATUS_SUCCESS;
}

void hs_kernel_free(hs_kernel *kernel) {
    int mode = RELAXED_CAPTURE;
    if (!kernel->library || hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return;
    hs_api.cuLibraryUnload(kernel->library);
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
}

static int is_ready(hs_kernel *kernel, int64_t cluster) {
    int device, mode = RELAXED_CAPTURE;
    if (hs_api.cuCtxGetDevice(&device) || device >= MOST_DEVICES) return 0;
    if (kernel->ready_devices >> device & 1) return 1;
    if (hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return 0;
    void *function;
    int ready = !hs_api.cuKernelGetFunction(&function, kernel->handle) &&
                !hs_api.cuKernelSetAttribute(MOST_SHARED_BYTES_ATTRIBUTE, kernel->shared_bytes, kernel->handle, device) &&
                (cluster <= MOST_PORTABLE_CLUSTER ||
                 !hs_api.cuKernelSetAttribute(LARGE_CLUSTERS_ATTRIBUTE, 1, kernel->handle, device));
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    kernel->ready_devices |= (uint64_t)ready << device;
    return ready;
}

int hs_kernel_launch(hs_kernel *kernel, const hs_geometry *g, void *argument, void *stream) {
    if (g->grid[0] > INT32_MAX || g->grid[1] > MOST_GRID_Y || g->grid[2] > MOST_GRID_Y) return STATUS_NOT_SUPPORTED;
    if (!is_ready(kernel, g->cluster)) return STATUS_NOT_SUPPORTED;
    cu_launch_attribute cluster = {CLUSTER_SIZE, 0, {g->cluster, 1, 1}};
    cu_launch launch = {{g->grid[0], g->grid[1], g->grid[2]}, {g->threads, 1, 1}, kernel->shared_bytes, stream, &cluster, g->cluster > 1};
    /* A launch that the driver answers with an error has not been enqueued. */
    return hs_api.cuLaunchKernelEx(&launch, kernel->handle, &argument, NULL) ? STATUS_NOT_SUPPORTED : STATUS_SUCCESS;
}
