#include "api.h"

#include <dlfcn.h>

hs_functions hs_api;

const char *hs_resolve(void *cublaslt, void *driver, hs_functions *out) {
#define RESOLVE(name, ...) \
    if (!(*(void **)&out->name = dlsym(library, #name))) return #name;
    void *library = cublaslt;
    HS_LT_FUNCTIONS(RESOLVE)
    library = driver;
    HS_DRIVER_FUNCTIONS(RESOLVE)
    return NULL;
}
