#include "passes.h"

void blur_down(const float *above, const float *row, const float *below, float *restrict to, int cols) {
    for (int c = 0; c < cols; c++) to[c] = 0.25f * (above[c] + 2 * row[c] + below[c]);
}
