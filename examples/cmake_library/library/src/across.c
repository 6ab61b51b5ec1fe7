#include "passes.h"

void blur_across(const float *row, float *restrict to, int cols) {
    to[0] = 0.25f * (3 * row[0] + row[1]);
    for (int c = 1; c < cols - 1; c++) to[c] = 0.25f * (row[c - 1] + 2 * row[c] + row[c + 1]);
    to[cols - 1] = 0.25f * (row[cols - 2] + 3 * row[cols - 1]);
}
