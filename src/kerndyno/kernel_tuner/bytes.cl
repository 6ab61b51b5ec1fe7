// Copies and compares buffers where they are. It also compiles as CUDA and as C. Each thread takes `chunk` bytes.
#if defined(__OPENCL_VERSION__)
#define KERNEL __kernel void
#define BYTES __global unsigned char*
#define THREAD get_global_id(0)
#elif defined(__CUDACC__)
#define KERNEL __global__ void
#define BYTES unsigned char* __restrict__
#define THREAD ((long)blockIdx.x * blockDim.x + threadIdx.x)
#else
#define KERNEL void
#define BYTES unsigned char* __restrict__
#define THREAD 0
#endif

#define EACH_BYTE for (long i = THREAD * chunk, end = i + chunk < count ? i + chunk : count; i < end; i++)

KERNEL copy_bytes(BYTES target, BYTES source, long count, long chunk) {
  EACH_BYTE target[i] = source[i];
}

KERNEL flag_difference(BYTES flag, BYTES one, BYTES other, long count, long chunk) {
  unsigned char differs = 0;
  EACH_BYTE differs |= one[i] ^ other[i];
  if (differs) *flag = 1;
}
