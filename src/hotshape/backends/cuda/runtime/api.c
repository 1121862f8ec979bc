#include "api.h"

#include <dlfcn.h>

hs_functions hs_api;

const char *hs_resolve(void *cublaslt, void *driver, hs_functions *out) {
#define LOOK_UP(name, ...) *(void **)&out->name = dlsym(library, #name);
#define RESOLVE(name, ...) LOOK_UP(name) if (!out->name) return #name;
    void *library = cublaslt;
    HS_LT_FUNCTIONS(RESOLVE)
    HS_OPTIONAL_LT_FUNCTIONS(LOOK_UP)
    library = driver;
    HS_DRIVER_FUNCTIONS(RESOLVE)
    HS_OPTIONAL_DRIVER_FUNCTIONS(LOOK_UP)
    return NULL;
}
