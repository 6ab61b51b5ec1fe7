// Loops that reach what the GPU can do at best. Each is compiled alone, with the constants that ceilings.py gives.
// They take a buffer of zeros, its length in 16-byte words, and a number of steps.
typedef unsigned long long u64;
// Without the 1, the compiler may spill the sums so that more blocks fit.
#define LOOP extern "C" __global__ void __launch_bounds__(256, 1) kerndyno_ceiling(uint4* words, u64 count, u64 steps)

#if defined(LOAD)
// Eight loads a step. `count` is a power of two.
LOOP {
  unsigned seen = 0, at = blockIdx.x * 2048 + threadIdx.x;
#pragma unroll 1
  for (unsigned step = 0; step < (unsigned)steps; step++, at += 37 * 2048) {
    const uint4* from = words + (at & ((unsigned)count - 1));
    uint4 w[8];
#pragma unroll
    for (int k = 0; k < 8; k++)
      asm volatile(LOAD " {%0, %1, %2, %3}, [%4];"
                   : "=r"(w[k].x), "=r"(w[k].y), "=r"(w[k].z), "=r"(w[k].w)
                   : "l"(from + 256 * k));
#pragma unroll
    for (int k = 0; k < 8; k++) seen |= w[k].x | w[k].y | w[k].z | w[k].w;
  }
  if (seen) words->x = 0;  // never, but the compiler must keep the loads
}

#elif defined(REAL)
// 128 multiply-adds a step, in eight independent chains.
LOOP {
  REAL x[8];
  for (int k = 0; k < 8; k++) x[k] = threadIdx.x + k;
#pragma unroll 1
  for (unsigned step = 0; step < (unsigned)steps; step++)
#pragma unroll
    for (int k = 0; k < 128; k++) x[k % 8] = fma(x[k % 8], (REAL)0.5, (REAL)1);
  if (x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7] == (REAL)0.25) words->x = 0;  // never
}

#elif defined(WARP_PRODUCT)
// Eight independent products of a warp a step. %0 to %3 hold the sums, and %4 serves as every part of both factors.
LOOP {
  SUM d[8][4] = {};
  const FACTOR zero = words->x;
#pragma unroll
  for (int k = 0; k < 8; k++) d[k][0] = k;
#pragma unroll 1
  for (unsigned step = 0; step < (unsigned)steps; step++)
#pragma unroll
    for (int k = 0; k < 8; k++)
      asm volatile(WARP_PRODUCT : SUM_IS(d[k][0]), SUM_IS(d[k][1]), SUM_IS(d[k][2]), SUM_IS(d[k][3]) : FACTOR_IS(zero));
  SUM total = 0;
#pragma unroll
  for (int k = 0; k < 32; k++) total += d[k / 4][k % 4];
  if (total == 1) words->x = 0;  // never
}

#elif defined(GROUP_PRODUCT)
// Eight products of a group of four warps a step. %0 to %127 hold the sums, and %128 describes both factors.
#define FOUR(i) SUM_IS(d[i]), SUM_IS(d[i + 1]), SUM_IS(d[i + 2]), SUM_IS(d[i + 3])
#define THIRTY_TWO(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12), FOUR(i + 16), FOUR(i + 20), FOUR(i + 24), FOUR(i + 28)
LOOP {
  __shared__ __align__(1024) uint4 tile[2048];
  for (int i = threadIdx.x; i < 2048; i += 256) tile[i] = words[0];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  // Rows of 128 bytes, swizzled, with 1,024 bytes from one group of eight to the next.
  const u64 layout = (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
  SUM d[128] = {};
#pragma unroll 1
  for (unsigned step = 0; step < (unsigned)steps; step++) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < 8; k++)
      asm volatile(GROUP_PRODUCT : THIRTY_TWO(0), THIRTY_TWO(32), THIRTY_TWO(64), THIRTY_TWO(96) : "l"(layout));
    asm volatile("wgmma.commit_group.sync.aligned;\n"
                 "wgmma.wait_group.sync.aligned 0;"
                 : THIRTY_TWO(0), THIRTY_TWO(32), THIRTY_TWO(64), THIRTY_TWO(96)::"memory");
  }
  SUM total = 0;
#pragma unroll
  for (int k = 0; k < 128; k++) total += d[k];
  if (total == 1) words->x = 0;  // never
}
#endif
