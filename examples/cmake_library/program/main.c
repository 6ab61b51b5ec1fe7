// Blurs images of several sizes, each with the build and the thread count that won at that size.
#include <omp.h>
#include <stdio.h>

#include "blur.h"
#include "blur_table.h"

blur_DISPATCHER(best_blur, blur)

enum { MOST_ROWS = 1024, COLS = 256 };
static float sharp[MOST_ROWS * COLS], blurred[MOST_ROWS * COLS];

int main(void) {
    sharp[COLS + 1] = 16;
    for (int rows = 4; rows <= MOST_ROWS; rows *= 16) {
        const blur_choice choice = blur_lookup(rows);
        if (choice.error) {
            fprintf(stderr, "%s\n", choice.error);
            return 1;
        }
        omp_set_num_threads((int)choice.THREADS);
        if (best_blur(choice)((Image){sharp, rows, COLS}, (Image){blurred, rows, COLS})) return 1;
        printf("%4d rows: %s, THREADS=%d, peak %g\n", rows, choice.FLAGS, (int)choice.THREADS, blurred[COLS + 1]);
    }
    return 0;
}
