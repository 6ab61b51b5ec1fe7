// Radix sort, least significant digit first, BITS bits at a time. BITS must give an even number of passes.
#include <stdint.h>

void radix(const uint32_t *keys, uint32_t *sorted, uint32_t *spare, int64_t n) {
    const uint32_t mask = (1u << BITS) - 1;
    const uint32_t *from = keys;
    uint32_t *to = spare;
    for (int shift = 0; shift < 32; shift += BITS) {
        int64_t starts[(1 << BITS) + 1] = {0};
        for (int64_t i = 0; i < n; i++) starts[(from[i] >> shift & mask) + 1]++;
        for (uint32_t digit = 0; digit < mask; digit++) starts[digit + 1] += starts[digit];
        for (int64_t i = 0; i < n; i++) to[starts[from[i] >> shift & mask]++] = from[i];
        from = to;
        to = to == spare ? sorted : spare;
    }
}
