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

void histogram(const float* x, float* bins, int n) {
  int counts[4] = {0};
#pragma omp parallel for
  for (int i = 0; i < n; i++) {
#pragma omp atomic
    counts[(int)(4 * x[i]) & 3]++;
  }
  for (int k = 0; k < 4; k++) bins[k] = counts[k];
}

// Each load is independent of the last, and lands in another line of a table far larger than the cache.
void gather(const int32_t* index, const float* table, float* y, int n) {
  for (int i = 0; i < n; i++) y[i] = table[index[i]];
}

void filter(const float* x, float* y, int n) {
  y[0] = x[0];
  for (int i = 1; i < n; i++) y[i] = 0.9f * y[i - 1] + x[i];
}

void divide(const float* restrict x, float* restrict y, int n) {
  for (int i = 0; i < n; i++) y[i] = 1 / (1 + 1 / (2 + 1 / (3 + x[i])));
}

void field(const float* x, float* y, int n) {
  typedef struct { float position[3], velocity[3], mass, others[25]; } Particle;
  const Particle* particles = (const Particle*)x;
  for (int i = 0; i < n / 32; i++) y[i] = particles[i].mass * particles[i].velocity[0];
}

// Sixteen passes over arrays that fit only the last level of the cache.
void passes(const float* x, float* y, int n) {
  for (int i = 0; i < n; i++) y[i] = 0;
  for (volatile int pass = 0; pass < 16; pass++)
    for (int i = 0; i < n; i++) y[i] += x[i];
}
