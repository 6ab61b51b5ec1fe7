// One warp in four waits. The clock is the same for all of a warp's threads, so they stay together.
static __host__ __device__ __noinline__ void kerndyno_delay() {
#ifdef __CUDA_ARCH__  // the entry may be a host launcher
  unsigned kerndyno_start, kerndyno_warp, kerndyno_now;
  asm volatile("mov.u32 %0, %%clock; mov.u32 %1, %%warpid;" : "=r"(kerndyno_start), "=r"(kerndyno_warp)::"memory");
  const unsigned kerndyno_hash = (kerndyno_start * 0x9E3779B1u ^ kerndyno_warp * 0x85EBCA6Bu) * 0xC2B2AE35u;
  if (kerndyno_hash >> 30) return;
  do asm volatile("mov.u32 %0, %%clock;" : "=r"(kerndyno_now)::"memory");
  while (kerndyno_now - kerndyno_start < (kerndyno_hash >> 8) % (32 * KERNDYNO_DELAY));
#endif
}
#define __syncthreads() (__syncthreads(), kerndyno_delay())
