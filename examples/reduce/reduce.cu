// Each block sums its share of an array, by a tree in shared memory. A second launch, of one block, sums those sums.
template <int THREADS> __global__ void partial_sums(const int* x, int* sums, int count) {
  __shared__ int tree[THREADS];
  int sum = 0;
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS) sum += x[i];
  tree[threadIdx.x] = sum;
  for (int half = THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) tree[threadIdx.x] += tree[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = tree[0];
}
