// A separable binomial filter: each row is blurred with its neighbours, and then along itself.
#include "blur.h"

#include <stddef.h>

#include "passes.h"

enum { MOST_COLS = 4096 };

int blur(Image from, Image to) {
    const int rows = from.rows, cols = from.cols;
    if (to.rows != rows || to.cols != cols || cols < 2 || cols > MOST_COLS) return -1;
#pragma omp parallel for
    for (int r = 0; r < rows; r++) {
        float between[MOST_COLS];
        const float *row = from.pixels + (size_t)r * cols;
        blur_down(r > 0 ? row - cols : row, row, r < rows - 1 ? row + cols : row, between, cols);
        blur_across(between, to.pixels + (size_t)r * cols, cols);
    }
    return 0;
}
