// Kernels whose limit is known by construction. See ../limits.py.
#include <stdint.h>

void scale(const float* restrict x, float* restrict y, int n) {
  for (int i = 0; i < n; i++) y[i] = 2 * x[i];
}

// One value from each cache line.
void strided(const float* restrict x, float* restrict y, int n) {
  for (int i = 0; i < n / 16; i++) y[i] = 2 * x[16 * i];
}

void transpose(const float* restrict x, float* restrict y, int n) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) y[j * n + i] = x[i * n + j];
}

void chase(const int32_t* next, int32_t* end, int steps) {
  int32_t at = 0;
  for (int i = 0; i < steps; i++) at = next[at];
  *end = at;
}

// The early exit, which is never taken, keeps it from being vectorised.
void scalar(const float* restrict x, float* restrict y, int n) {
  for (int i = 0; i < n; i++) {
    const float v = x[i];
    if (v < 0) return;
    y[i] = (((v + 1) * v + 2) * v + 3) * v + 4;
  }
}

void sum(const float* x, float* total, int n) {
  float s = 0;
  for (int i = 0; i < n; i++) s += x[i];
  *total = s;
}

void multiply_add(const float* restrict x, float* restrict y, int n) {
  typedef float Floats __attribute__((vector_size(32)));
  for (int i = 0; i < n / 8; i += 8) {
    Floats v[8];
    for (int k = 0; k < 8; k++) v[k] = ((const Floats*)x)[i + k];
    for (int step = 0; step < 256; step++)
      for (int k = 0; k < 8; k++) v[k] = v[k] * 0.5f + 1;
    for (int k = 0; k < 8; k++) ((Floats*)y)[i + k] = v[k];
  }
}

void tiny(const float* restrict x, float* restrict y, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; i++) y[i] = 2 * x[i];
}
