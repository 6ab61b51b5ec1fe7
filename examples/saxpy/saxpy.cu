// y = 2x + y. Each thread takes ITEMS elements, a block's width apart so that a warp's accesses coalesce.
__global__ void saxpy(const elem_t* __restrict__ x, elem_t* __restrict__ y, int count) {
  for (int k = 0; k < ITEMS; k++) {
    const int i = (blockIdx.x * ITEMS + k) * BLOCK + threadIdx.x;
    if (i < count) y[i] += elem_t(2) * x[i];
  }
}
