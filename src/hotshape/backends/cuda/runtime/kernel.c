/* Load and launch a compiled kernel. Loading is rare, and must not spoil a capture that is under way. */
#include <string.h>

#include "steps.h"

enum { MOST_SHARED_BYTES_ATTRIBUTE = 8, LARGE_CLUSTERS_ATTRIBUTE = 14, CLUSTER_SIZE = 4 };
enum { MOST_PORTABLE_CLUSTER = 8, MOST_GRID_Y = 65535 };

int hs_kernel_load(hs_kernel *kernel, const void *binary) {
    if (!memchr(kernel->fields->entry, 0, sizeof kernel->fields->entry)) return STATUS_INVALID_VALUE;
    int mode = RELAXED_CAPTURE;
    if (hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return STATUS_NOT_SUPPORTED;
    int error = hs_api.cuLibraryLoadData(&kernel->library, binary, NULL, NULL, 0, NULL, NULL, 0);
    if (error) kernel->library = NULL;
    else error = hs_api.cuLibraryGetKernel(&kernel->handle, kernel->library, kernel->fields->entry);
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    return error ? STATUS_NOT_SUPPORTED : STATUS_SUCCESS;
}

void hs_kernel_free(hs_kernel *kernel) {
    int mode = RELAXED_CAPTURE;
    if (!kernel->library || hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return;
    hs_api.cuLibraryUnload(kernel->library);
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
}

static int is_ready(hs_kernel *kernel) {
    int device, mode = RELAXED_CAPTURE;
    if (hs_api.cuCtxGetDevice(&device) || device >= MOST_DEVICES) return 0;
    if (kernel->ready_devices >> device & 1) return 1;
    if (hs_api.cuThreadExchangeStreamCaptureMode(&mode)) return 0;
    void *function;
    int ready = !hs_api.cuKernelGetFunction(&function, kernel->handle) &&
                !hs_api.cuKernelSetAttribute(MOST_SHARED_BYTES_ATTRIBUTE, kernel->fields->shared_bytes, kernel->handle, device) &&
                (kernel->fields->cluster <= MOST_PORTABLE_CLUSTER ||
                 !hs_api.cuKernelSetAttribute(LARGE_CLUSTERS_ATTRIBUTE, 1, kernel->handle, device));
    hs_api.cuThreadExchangeStreamCaptureMode(&mode);
    kernel->ready_devices |= (uint64_t)ready << device;
    return ready;
}

int hs_run_kernel(hs_kernel *kernel, hs_frame *frame, int only_check) {
    const hs_kernel_fields *f = kernel->fields;
    const int64_t *grid = frame->grid;
    if (grid[0] > INT32_MAX || grid[1] > MOST_GRID_Y || grid[2] > MOST_GRID_Y || !is_ready(kernel)) return STATUS_NOT_SUPPORTED;
    if (only_check) return STATUS_SUCCESS;
    cu_launch_attribute cluster = {CLUSTER_SIZE, 0, {f->cluster, 1, 1}};
    cu_launch launch = {{grid[0], grid[1], grid[2]}, {f->threads, 1, 1}, f->shared_bytes, frame->call.stream, &cluster, f->cluster > 1};
    /* A launch that the driver answers with an error has not been enqueued. */
    return hs_api.cuLaunchKernelEx(&launch, kernel->handle, (void *[]){frame->argument}, NULL) ? STATUS_NOT_SUPPORTED : STATUS_SUCCESS;
}
