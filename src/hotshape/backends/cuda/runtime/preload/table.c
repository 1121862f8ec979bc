/* The table that HOTSHAPE_PLANS names. It is read once, before any lookup, and never changes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"

enum { FORMAT = 3, BUCKET_BITS = 12, MOST_BYTES = 1 << 30 };

typedef struct {
    char magic[8];
    int64_t format;
    uint64_t checksum; /* of all that follows it */
    int64_t model_count, record_count, scratch_limit;
} header;

typedef struct {
    char name[256];
    int64_t sm_count, library_version;
} model;

static const header *table;
static const model *models;
static int64_t library_version;
static hs_entry *entries, *buckets[1 << BUCKET_BITS];

/* An entry is filed under the two sizes that are not its token count. */
static hs_entry **bucket(int64_t m, int64_t other, int64_t tokens_are_k) {
    return &buckets[hs_slot(hs_hash((int64_t[]){m, other, tokens_are_k}, 3), BUCKET_BITS)];
}

static int64_t *read_words(const char *path, size_t *count) {
    FILE *file = fopen(path, "rbe");
    long bytes = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    int64_t *words = bytes >= (long)sizeof(header) && bytes < MOST_BYTES && bytes % 8 == 0 ? malloc(bytes) : NULL;
    if (words && (fseek(file, 0, SEEK_SET) || fread(words, 1, bytes, file) != (size_t)bytes)) free(words), words = NULL;
    if (file) fclose(file);
    *count = bytes / 8;
    return words;
}

/* Returns what is wrong with the table, or NULL. */
static const char *index_table(const int64_t *words, size_t count) {
    const char *damaged = "is missing or damaged";
    const header *head = (const header *)words;
    if (!words || memcmp(head->magic, "hotshape", 8)) return damaged;
    if (head->format != FORMAT) return "was written by another version of hotshape";
    if (head->checksum != hs_hash(words + 3, count - 3)) return damaged;
    if ((uint64_t)head->model_count > count || (uint64_t)head->record_count > count) return damaged;
    size_t at = (sizeof *head + head->model_count * sizeof(model)) / 8;
    if (at > count || !(entries = calloc(head->record_count + 1, sizeof *entries))) return damaged;
    for (int64_t i = 0; i < head->record_count; i++) {
        const hs_record *record = entries[i].record = (const hs_record *)(words + at);
        if ((at += sizeof *record / 8) > count || (uint64_t)record->plan_word_count > count - at) return damaged;
        if ((uint64_t)record->model >= (uint64_t)head->model_count || record->plan_word_count < 1) return damaged;
        at += record->plan_word_count;
    }
    table = head, models = (const model *)(head + 1);
    for (int64_t i = head->record_count - 1; i >= 0; i--) { /* so that each chain keeps the file's order */
        const hs_record *r = entries[i].record;
        if (models[r->model].library_version != library_version) continue;
        hs_entry **first = bucket(r->base[0], r->base[r->tokens_are_k ? 1 : 2], r->tokens_are_k);
        entries[i].next = *first, *first = &entries[i];
    }
    return NULL;
}

void hs_table_open(void) {
    const char *path = getenv("HOTSHAPE_PLANS");
    if (!path) return;
    for (int part = 0, value = 0; part < 3; part++) {
        hs_api.cublasLtGetProperty(part, &value);
        library_version = library_version * 100 + value;
    }
    size_t count;
    int64_t *words = read_words(path, &count);
    const char *fault = index_table(words, count);
    if (fault) {
        free(words);
        hs_warn("%s %s, so the program runs as before.", path, fault);
        return;
    }
    for (int64_t i = 0; i < table->model_count; i++)
        if (models[i].library_version == library_version) return;
    if (table->model_count)
        hs_warn("the winners are for cuBLAS %ld and the program loaded %ld, so it runs as before; tune with that library.",
                (long)models[0].library_version, (long)library_version);
}

int64_t hs_table_scratch_limit(void) { return table->scratch_limit; }

int64_t hs_table_scratch_reserve(const hs_entry *entry, int64_t limit) {
    int64_t most = 0;
    for (const hs_entry *other = entries; other < entries + table->record_count; other++) {
        const hs_record *r = other->record;
        int better = r->model == entry->record->model && r->saving > entry->record->saving && !other->had_scratch;
        if (better && r->plan_words[0] > most && r->plan_words[0] <= limit) most = r->plan_words[0];
    }
    return most;
}

static int serves_sizes(const hs_record *r, int64_t m, int64_t n, int64_t k) {
    int64_t tokens = r->tokens_are_k ? k : n;
    return r->base[0] == m && (r->tokens_are_k ? r->base[1] == n : r->base[2] == k) && r->low <= tokens && tokens <= r->high;
}

int hs_table_knows_sizes(int64_t m, int64_t n, int64_t k) {
    for (int tokens_are_k = 0; tokens_are_k < 2; tokens_are_k++)
        for (hs_entry *entry = *bucket(m, tokens_are_k ? n : k, tokens_are_k); entry; entry = entry->next)
            if (serves_sizes(entry->record, m, n, k)) return 1;
    return 0;
}

static int serves(const hs_record *r, const hs_gemm *gemm) {
    if (!serves_sizes(r, gemm->m, gemm->n, gemm->k)) return 0;
    int64_t words[GEMM_WORDS], tokens = r->tokens_are_k ? gemm->k : gemm->n;
    for (int i = 0; i < GEMM_WORDS; i++) words[i] = r->base[i] + r->slope[i] * tokens;
    hs_gemm wanted = *gemm;
    if (wanted.sm_count_target >= models[r->model].sm_count) wanted.sm_count_target = 0; /* the whole GPU */
    return !memcmp(words, &wanted, sizeof words);
}

/* For the same problem, the library may add in another order if it is called in another way. */
static int keeps_its_promise(const hs_record *r, const hs_identity *call) {
    return !(r->flags & SAME_BITS) ||
           (r->api == call->api && r->workspace_bytes == call->workspace_bytes && r->excluded_reductions == call->excluded_reductions);
}

hs_entry *hs_table_find(int model_number, const hs_identity *call) {
    const hs_gemm *gemm = &call->gemm;
    hs_entry *misaligned = NULL;
    for (int tokens_are_k = 0; tokens_are_k < 2; tokens_are_k++)
        for (hs_entry *entry = *bucket(gemm->m, tokens_are_k ? gemm->n : gemm->k, tokens_are_k); entry; entry = entry->next) {
            if (entry->record->model != model_number || !serves(entry->record, gemm) || !keeps_its_promise(entry->record, call)) continue;
            if (!memcmp(entry->record->alignment, call->alignment, sizeof entry->record->alignment)) return entry;
            misaligned = entry;
        }
    return misaligned;
}

int hs_table_model(int device) {
    static atomic_int known[MOST_DEVICES]; /* the answer plus two */
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (device < 0 || device >= MOST_DEVICES) return -1;
    if (known[device]) return known[device] - 2;
    char name[256] = "";
    int sm_count = 0, found = -1;
    hs_api.cuDeviceGetName(name, sizeof name, device);
    hs_api.cuDeviceGetAttribute(&sm_count, SM_COUNT_ATTRIBUTE, device);
    for (int64_t i = 0; i < table->model_count; i++)
        if (!strncmp(models[i].name, name, sizeof name) && models[i].sm_count == sm_count &&
            models[i].library_version == library_version)
            found = i;
    if (found < 0 && !atomic_flag_test_and_set(&warned))
        hs_warn("the winners are for %.200s with %ld multiprocessors, not %s with %d, so that GPU runs as before.",
                models[0].name, (long)models[0].sm_count, name, sm_count);
    known[device] = found + 2;
    return found;
}
