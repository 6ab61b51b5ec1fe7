// Copies with 16-byte accesses. Each thread has all its VECTORS loads in flight before its first store.
__global__ void __launch_bounds__(BLOCK) copy(const elem_t* __restrict__ x, elem_t* __restrict__ y, long long count) {
  const long long bytes = count * sizeof(elem_t), vectors = bytes / 16;
  const long long first = blockIdx.x * (long long)(BLOCK * VECTORS) + threadIdx.x;
  uint4 held[VECTORS];
#pragma unroll
  for (int k = 0; k < VECTORS; k++)
    if (first + k * BLOCK < vectors) held[k] = ((const uint4*)x)[first + k * BLOCK];
#pragma unroll
  for (int k = 0; k < VECTORS; k++)
    if (first + k * BLOCK < vectors) ((uint4*)y)[first + k * BLOCK] = held[k];
  if (first < bytes % 16) ((char*)y)[16 * vectors + first] = ((const char*)x)[16 * vectors + first];
}
