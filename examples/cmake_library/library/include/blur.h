#pragma once

typedef struct {
    float *pixels;
    int rows, cols;
} Image;

// Each pixel of `to` becomes a weighted mean of the 3 by 3 pixels around it in `from`. The edges repeat.
// Returns 0, or -1 if the images differ in size or are too wide.
int blur(Image from, Image to);
