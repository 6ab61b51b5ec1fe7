// Insertion sort: quadratic, but with nothing to set up.
#include <stdint.h>

void insertion(const uint32_t *keys, uint32_t *sorted, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        int64_t place = i;
        for (; place > 0 && sorted[place - 1] > keys[i]; place--) sorted[place] = sorted[place - 1];
        sorted[place] = keys[i];
    }
}
