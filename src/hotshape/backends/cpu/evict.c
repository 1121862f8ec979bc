/* Push memory out of every cache, so that a timed call reads its operands as cold as a model's weights. */
#include <stdint.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

void hs_evict(char *start, int64_t bytes) {
    for (char *line = start - (uintptr_t)start % 64; line < start + bytes; line += 64) {
#if defined(__CLFLUSHOPT__)
        _mm_clflushopt(line);
#elif defined(__x86_64__)
        _mm_clflush(line);
#else
        __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
#endif
    }
#if defined(__x86_64__)
    _mm_mfence();
#else
    __asm__ volatile("dsb sy" : : : "memory");
#endif
}
