// C = A * B for row-major float matrices of any shape: A is M x K, and B is K x N.
// A block of 16 x 16 threads makes a tile of ROWS x COLS. It passes slices of A and B through shared memory, and reads
// the next into registers meanwhile.
// With SPLIT > 1, that many blocks share the depth of each tile and add their sums to C, which `clear` zeroes first.

#define THREADS 256
#define DEPTH (ROWS + COLS > 96 ? 16 : 32)
#define OWN_ROWS (ROWS / 16)
#define OWN_COLS (COLS / 16)
#define A_LOADS (ROWS * DEPTH / THREADS)
#define B_LOADS (COLS * DEPTH / THREADS)

// A thread's rows and columns come in runs of up to four, which it reads from shared memory as one vector.
__device__ int place(int thread, int index, int own) {
  const int run = own < 4 ? own : 4;
  return (index / run * 16 + thread) * run + index % run;
}

extern "C" __global__ void clear(const float* a, const float* b, float* c, int m, int n, int k) {
  const size_t first = (size_t)blockIdx.x * 4 * THREADS + threadIdx.x;
  for (int i = 0; i < 4; i++)
    if (first + i * THREADS < (size_t)m * n) c[first + i * THREADS] = 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    sgemm(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ __align__(16) float a_slice[DEPTH][ROWS + 4];
  __shared__ __align__(16) float b_slice[DEPTH][COLS];
  const int t = threadIdx.x, row = blockIdx.x * ROWS, col = blockIdx.y * COLS;
  const int share = (k + SPLIT * DEPTH - 1) / (SPLIT * DEPTH) * DEPTH;
  const int begin = blockIdx.z * share, end = min(k, begin + share);
  if (SPLIT > 1 && begin >= end) return;

  float sums[OWN_ROWS][OWN_COLS] = {{0}}, a_next[A_LOADS], b_next[B_LOADS];
  for (int next = begin;; next += DEPTH) {
#pragma unroll
    for (int i = 0; i < A_LOADS; i++) {
      const int r = row + t / DEPTH + i * (THREADS / DEPTH), d = next + t % DEPTH;
      a_next[i] = r < m && d < end ? a[(size_t)r * k + d] : 0;
    }
#pragma unroll
    for (int i = 0; i < B_LOADS; i++) {
      const int d = next + t / COLS + i * (THREADS / COLS), q = col + t % COLS;
      b_next[i] = d < end && q < n ? b[(size_t)d * n + q] : 0;
    }
    if (next > begin) {
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
#pragma unroll
          for (int j = 0; j < OWN_COLS; j++)
            sums[i][j] += a_slice[d][place(t / 16, i, OWN_ROWS)] * b_slice[d][place(t % 16, j, OWN_COLS)];
    }
    if (next >= end) break;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < A_LOADS; i++) a_slice[t % DEPTH][t / DEPTH + i * (THREADS / DEPTH)] = a_next[i];
#pragma unroll
    for (int i = 0; i < B_LOADS; i++) b_slice[t / COLS + i * (THREADS / COLS)][t % COLS] = b_next[i];
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < OWN_ROWS; i++)
#pragma unroll
    for (int j = 0; j < OWN_COLS; j++) {
      const int r = row + place(t / 16, i, OWN_ROWS), q = col + place(t % 16, j, OWN_COLS);
      if (r >= m || q >= n) continue;
      if (SPLIT > 1)
        atomicAdd(&c[(size_t)r * n + q], sums[i][j]);
      else
        c[(size_t)r * n + q] = sums[i][j];
    }
}
