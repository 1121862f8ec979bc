/* Find the real cuBLAS among the libraries already loaded. None is ever loaded here. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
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

/* The loaded objects, in the order of loading. Nothing is opened while the loader's list is locked. */
typedef struct {
    char **paths;
    int count;
} objects;

static int list_object(struct dl_phdr_info *info, size_t size, void *data) {
    objects *all = data;
    char **more = realloc(all->paths, (all->count + 1) * sizeof *more);
    if (more && ((all->paths = more)[all->count] = strdup(info->dlpi_name))) all->count++;
    (void)size;
    return 0;
}

/* The first such library, which stays loaded from now on. Wheels that bundle one put a hash after a hyphen. */
static void *loaded(const objects *all, const char *prefix, int *count) {
    void *first = NULL;
    size_t length = strlen(prefix);
    *count = 0;
    for (int i = 0; i < all->count; i++) {
        const char *slash = strrchr(all->paths[i], '/'), *name = slash ? slash + 1 : all->paths[i];
        if (!strncmp(name, prefix, length) && (name[length] == '.' || name[length] == '-') && !(*count)++)
            first = dlopen(all->paths[i], RTLD_LAZY | RTLD_NOLOAD);
    }
    return first;
}

static void forget(objects *all) {
    while (all->count) free(all->paths[--all->count]);
    free(all->paths);
}

void *hs_loaded(const char *prefix) {
    objects all = {0};
    int count;
    dl_iterate_phdr(list_object, &all);
    void *library = loaded(&all, prefix, &count);
    forget(&all);
    return library;
}

static const char *path_of(void *address) {
    Dl_info info;
    return address && dladdr(address, &info) ? info.dli_fname : NULL;
}

static void *foreign(void *function) { return function && path_of(function) != path_of(sites) ? function : NULL; }

/* In a library or what it depends on. One that has the function stays loaded, since its address is kept. */
static void *defined_in(const char *path, const char *name) {
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *function = library ? foreign(dlsym(library, name)) : NULL;
    if (library && !function) dlclose(library);
    return function;
}

void *hs_sibling(void *function, const char *name) { return defined_in(path_of(function), name); }

static int position(const objects *all, void *address) {
    const char *path = path_of(address);
    for (int i = 0; path && i < all->count; i++)
        if (!strcmp(all->paths[i], path)) return i;
    return 0; /* the program itself, whose name is empty in the list */
}

/* As the loader would have bound it: to what was global when the caller was loaded, or else to the caller's own
 * dependencies, such as a cuBLAS linked statically. With two dynamic copies, symbol versions make those win.
 */
static void *original_for(const objects *all, const char *name, void *caller, void *dynamic, int several) {
    void *global = foreign(dlsym(RTLD_NEXT, name)), *own = defined_in(path_of(caller), name);
    if (own && (!global || several || (position(all, caller) && position(all, global) > position(all, caller)))) return own;
    void *found = global ? global : dynamic;
    for (int i = 0; !found && i < all->count; i++) found = defined_in(all->paths[i], name);
    return found;
}

/* Whether the site's handles belong to `library`. A tool that wraps only a few functions has no handles of its own. */
static int belongs_to(void *library, const hs_site *site, int is_lt) {
    const char *witness = is_lt ? "cublasLtMatmulDescGetAttribute" : "cublasGetStream_v2";
    void *theirs = hs_sibling(site->original, witness);
    return dlsym(library, site->name) && (!theirs || theirs == dlsym(library, witness));
}

/* The loader's lock is never taken under ours, since a library's constructor may call us under it. */
static hs_site resolve(const char *name, void *caller) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    objects all = {0};
    dl_iterate_phdr(list_object, &all);
    int lts, classics, drivers, wants_lt = !strncmp(name, "cublasLt", 8);
    void *lt = loaded(&all, "libcublasLt", &lts), *classic = loaded(&all, "libcublas", &classics);
    void *driver = loaded(&all, "libcuda", &drivers), *library = wants_lt ? lt : classic;
    int several = lts > 1 || classics > 1;
    hs_site site = {.name = name, .original = original_for(&all, name, caller, library ? dlsym(library, name) : NULL, several)};
    forget(&all);
    if (several && !atomic_flag_test_and_set(&warned))
        hs_warn("the program has loaded two copies of cuBLAS, so its calls run as before.");
    if (several || !lt || !driver || !library || !belongs_to(library, &site, wants_lt)) return site;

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
