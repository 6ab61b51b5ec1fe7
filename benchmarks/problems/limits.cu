// Kernels whose limit is known by construction. See ../limits.py.
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void scale(const float4* x, float4* y, int n) {
  if (THREAD >= n / 4) return;
  const float4 v = x[THREAD];
  y[THREAD] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}

// One value from each pair of sectors.
extern "C" __global__ void strided(const float* x, float* y, int n) {
  if (THREAD < n / 16) y[THREAD] = 2 * x[16 * THREAD];
}

extern "C" __global__ void chase(const int* next, int* end, int steps) {
  int at = 0;
  for (int i = 0; i < steps; i++) at = next[at];
  *end = at;
}

// Each thread sums a row of the tile, so all of a warp's loads go to one bank.
extern "C" __global__ void conflicts(const float* x, float* y, int n) {
  __shared__ volatile float tile[256][32];
  for (int k = 0; k < 32; k++) tile[threadIdx.x][k] = x[THREAD];
  float s = 0;
  for (int k = 0; k < 32; k++) s += tile[threadIdx.x][k];
  y[THREAD] = s / 16;
}

// It has 96 live values, and is compiled for 32 registers.
extern "C" __global__ void __launch_bounds__(256, 8) spills(const float* x, float* y, int n) {
  float v[96];
#pragma unroll
  for (int k = 0; k < 96; k++) v[k] = x[THREAD] + k;
#pragma unroll 1
  for (int step = 0; step < 32; step++)
#pragma unroll
    for (int k = 0; k < 96; k++) v[k] = v[k] * 0.5f + v[(k + 7) % 96] * 0.25f;
  float s = 0;
#pragma unroll
  for (int k = 0; k < 96; k++) s += v[k];
  y[THREAD] = s;
}

extern "C" __global__ void scale_all(const float* x, float* y, int n) {
  for (int i = THREAD; i < n; i += gridDim.x * blockDim.x) y[i] = 2 * x[i];
}

extern "C" __global__ void multiply_add(const float* x, float* y, int n) {
  float v = x[THREAD];
#pragma unroll
  for (int step = 0; step < 1024; step++) v = v * 0.5f + 1;
  y[THREAD] = v;
}

// Its literals are doubles.
extern "C" __global__ void doubles(const float* x, float* y, int n) {
  double v = x[THREAD];
#pragma unroll
  for (int step = 0; step < 512; step++) v = v * 0.5 + 1.0;
  y[THREAD] = v;
}

extern "C" __global__ void transpose(const float* x, float* y, int n) {
  y[THREAD % n * n + THREAD / n] = x[THREAD];
}

extern "C" __global__ void one_total(const float* x, float* total, int n) { atomicAdd(total, x[THREAD]); }
