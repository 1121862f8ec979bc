/* Find the real cuBLAS among the libraries already loaded. None is ever loaded here. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "preload.h"

enum { SITE_BITS = 11, SITES = 1 << SITE_BITS };

hs_classic_functions hs_classic;
static hs_site sites[SITES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *bound_lt, *bound_classic;

void hs_warn(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "hotshape: %s\n", line);
}

static void hold(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void guard_against_fork(void) { pthread_atfork(hold, release, release); }

typedef struct {
    const char *prefix;
    int count;
    char path[PATH_MAX];
} search;

static int visit(struct dl_phdr_info *info, size_t size, void *data) {
    search *s = data;
    const char *slash = strrchr(info->dlpi_name, '/'), *name = slash ? slash + 1 : info->dlpi_name;
    size_t length = strlen(s->prefix);
    /* Wheels that bundle a library put a hash after a hyphen. */
    if (!strncmp(name, s->prefix, length) && (name[length] == '.' || name[length] == '-') && !s->count++)
        snprintf(s->path, sizeof s->path, "%s", info->dlpi_name);
    (void)size;
    return 0;
}

/* The first such library, which stays loaded from now on. */
static void *loaded(const char *prefix, int *count) {
    search s = {.prefix = prefix};
    dl_iterate_phdr(visit, &s);
    *count = s.count;
    return s.count ? dlopen(s.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static void *foreign(void *function) {
    Dl_info theirs, ours;
    return function && dladdr(function, &theirs) && dladdr(sites, &ours) && theirs.dli_fbase != ours.dli_fbase ? function : NULL;
}

/* Among the caller's own dependencies, which tells cuBLAS 12 from 13 when both are loaded. */
static void *linked_by(void *caller, const char *name) {
    Dl_info info;
    void *library = dladdr(caller, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *function = library ? foreign(dlsym(library, name)) : NULL;
    if (library) dlclose(library);
    return function;
}

/* The loader's lock is never taken under ours, since a library's constructor may call us under it. */
static hs_site resolve(const char *name, void *caller) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    int lts, classics, drivers, wants_lt = !strncmp(name, "cublasLt", 8);
    void *lt = loaded("libcublasLt", &lts), *classic = loaded("libcublas", &classics);
    void *driver = loaded("libcuda", &drivers), *library = wants_lt ? lt : classic;
    void *first = library ? dlsym(library, name) : NULL;
    int several = lts > 1 || classics > 1;
    hs_site site = {.name = name, .original = several ? linked_by(caller, name) : NULL};
    if (!site.original) site.original = foreign(dlsym(RTLD_NEXT, name));
    if (!site.original) site.original = first;
    if (several && !atomic_flag_test_and_set(&warned))
        hs_warn("the program has loaded two copies of cuBLAS, so its calls run as before.");
    if (several || !lt || !driver || !first) return site;

    hs_functions functions;
    if (hs_resolve(lt, driver, &functions)) return site;
    hs_classic_functions getters = {0};
    if (!wants_lt) {
        *(void **)&getters.get_stream = dlsym(classic, "cublasGetStream_v2");
        *(void **)&getters.get_pointer_mode = dlsym(classic, "cublasGetPointerMode_v2");
        *(void **)&getters.get_math_mode = dlsym(classic, "cublasGetMathMode");
        *(void **)&getters.get_sm_count_target = dlsym(classic, "cublasGetSmCountTarget");
        if (!getters.get_stream || !getters.get_pointer_mode || !getters.get_math_mode || !getters.get_sm_count_target)
            return site;
    }
    hold();
    if (!bound_lt) {
        bound_lt = lt, hs_api = functions;
        hs_table_open();
    }
    if (!wants_lt && !bound_classic) bound_classic = classic, hs_classic = getters;
    site.ours = lt == bound_lt && (wants_lt || classic == bound_classic);
    release();
    return site;
}

hs_site hs_find_site(const char *name, void *caller) {
    size_t start = hs_slot((uintptr_t)caller ^ (uintptr_t)name, SITE_BITS);
    for (size_t i = 0; i < SITES; i++) {
        hs_site *site = &sites[(start + i) % SITES];
        void *known = atomic_load_explicit(&site->caller, memory_order_acquire);
        if (known == caller && site->name == name) return (hs_site){NULL, name, site->original, site->ours};
        if (!known) break;
    }
    hs_site found = resolve(name, caller);
    if (!found.original) return found; /* the library may yet be loaded */
    hold();
    for (size_t i = 0; i < SITES; i++) {
        hs_site *site = &sites[(start + i) % SITES];
        if (site->caller) continue;
        site->name = name, site->original = found.original, site->ours = found.ours;
        atomic_store_explicit(&site->caller, caller, memory_order_release);
        break;
    }
    release();
    return found;
}
