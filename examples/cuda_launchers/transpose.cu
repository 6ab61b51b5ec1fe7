// Transposes a matrix in square tiles, which the tensor memory accelerator of Hopper and later GPUs loads.
// The launcher builds the tensor map. Rows must be a multiple of 16 bytes long.
#include <cuda.h>

constexpr int WARPS = 8;

__global__ void transpose(const __grid_constant__ CUtensorMap map, float* y, int rows, int cols) {
  __shared__ alignas(128) float tile[TILE][TILE];
  __shared__ unsigned long long arrived;
  const unsigned barrier = __cvta_generic_to_shared(&arrived), target = __cvta_generic_to_shared(tile);
  const int left = blockIdx.x * TILE, top = blockIdx.y * TILE;

  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(TILE * TILE * 4) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(target), "l"(&map), "r"(left), "r"(top), "r"(barrier) : "memory");
  }
  __syncthreads();
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier) : "memory");

  for (int i = threadIdx.x; i < TILE * TILE; i += 32 * WARPS) {
    const int row = i % TILE, col = i / TILE;
    if (top + row < rows && left + col < cols) y[(size_t)(left + col) * rows + top + row] = tile[row][col];
  }
}

CUresult launch_transpose(const float* x, float* y, int rows, int cols, cudaStream_t stream) {
  const cuuint64_t shape[] = {cuuint64_t(cols), cuuint64_t(rows)}, row_bytes[] = {cols * sizeof(float)};
  const cuuint32_t box[] = {TILE, TILE}, steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status = cuTensorMapEncodeTiled(
      &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, const_cast<float*>(x), shape, row_bytes, box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status == CUDA_SUCCESS)
    transpose<<<dim3((cols + TILE - 1) / TILE, (rows + TILE - 1) / TILE), 32 * WARPS, 0, stream>>>(map, y, rows, cols);
  return status;
}
