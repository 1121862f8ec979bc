#include "api.h"

#include <dlfcn.h>

hs_functions hs_api;

const char *hs_bind(void *cublaslt, void *driver) {
#define BIND(name, ...) \
    if (!(*(void **)&hs_api.name = dlsym(library, #name))) return #name;
    void *library = cublaslt;
    HS_LT_FUNCTIONS(BIND)
    library = driver;
    HS_DRIVER_FUNCTIONS(BIND)
    return NULL;
}
