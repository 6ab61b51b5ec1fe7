#pragma once

void blur_down(const float *above, const float *row, const float *below, float *restrict to, int cols);
void blur_across(const float *row, float *restrict to, int cols);
