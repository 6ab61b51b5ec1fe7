// The back end's own kernels. The CUPTI timer tells them from the user's by the prefix of their names.
typedef unsigned long long u64;

__device__ u64 now_ns() {
  u64 t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
  return t;
}

// Holds the stream until the host has queued the run behind it. It always ends, whatever the host does.
extern "C" __global__ void kerndyno_gate(const volatile u64* opened, u64 ticket, u64 limit_ns) {
  const u64 start = now_ns();
  while (*opened < ticket && now_ns() - start < limit_ns) {}
}

extern "C" __global__ void kerndyno_start() {}
extern "C" __global__ void kerndyno_join() {}
extern "C" __global__ void kerndyno_end() {}

// Reads a buffer larger than L2. Reading leaves clean lines, so the next kernel pays for no write-backs.
extern "C" __global__ void kerndyno_evict(uint4* words, u64 count) {
  unsigned seen = 0;
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += gridDim.x * (u64)blockDim.x) {
    const uint4 word = __ldcg(words + i);
    seen |= word.x | word.y | word.z | word.w;
  }
  if (seen) words->x = 0;  // never, as the buffer holds zeros, but the compiler must keep the loads
}

extern "C" __global__ void kerndyno_busy(u64 duration_ns) {
  const u64 start = now_ns();
  while (now_ns() - start < duration_ns) {}
}

// Timed as if it were the user's, to find the timer's floor.
extern "C" __global__ void timed_nothing() {}

// Counts as part of the user's run. `words` is 16-byte aligned.
extern "C" __global__ void timed_fill(uint4* words, u64 bytes, u64 byte) {
  const unsigned w = 0x01010101u * (unsigned)byte;
  const u64 first = blockIdx.x * (u64)blockDim.x + threadIdx.x;
  for (u64 i = first; i < bytes / 16; i += gridDim.x * (u64)blockDim.x) words[i] = make_uint4(w, w, w, w);
  if (first < bytes % 16) ((unsigned char*)words)[bytes / 16 * 16 + first] = byte;
}

// Integers have no mantissa. Of the narrow floats, only float8_e4m3fn (3 bits) has no infinities.
__device__ double decode(u64 bits, int size, int mantissa_bits) {
  if (size == 8) return __longlong_as_double(bits);
  if (size == 4) return __uint_as_float(bits);
  const int top = (1 << (8 * size - 1 - mantissa_bits)) - 1, one = 1 << mantissa_bits;
  const int exponent = bits >> mantissa_bits & top, mantissa = bits & (one - 1);
  float magnitude = ldexpf(exponent ? one + mantissa : mantissa, max(exponent, 1) - top / 2 - mantissa_bits);
  if (exponent == top && (mantissa_bits != 3 || mantissa == 7))
    magnitude = __uint_as_float(mantissa ? 0x7fc00000 : 0x7f800000);
  return bits >> (8 * size - 1) ? -magnitude : magnitude;
}

__device__ u64 load(const void* p, u64 i, int size) {
  if (size == 4) return ((const unsigned*)p)[i];
  if (size == 8) return ((const u64*)p)[i];
  return size == 2 ? ((const unsigned short*)p)[i] : ((const unsigned char*)p)[i];
}

// result[0] counts the mismatches, and result[1] is the complement of the first one's index. `margins` may be null.
extern "C" __global__ void kerndyno_compare(const void* actual, const void* expected, const void* margins, u64 count,
                                            u64 size, u64 mantissa_bits, double rtol, double atol, u64* result) {
  u64 mismatches = 0, first = 0;
#pragma unroll 1
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += gridDim.x * (u64)blockDim.x) {
    const u64 a_bits = load(actual, i, size), e_bits = load(expected, i, size);
    if (a_bits == e_bits) continue;
    if (mantissa_bits) {
      const double a = decode(a_bits, size, mantissa_bits), e = decode(e_bits, size, mantissa_bits);
      const double limit = atol + rtol * fabs(e) + (margins ? decode(load(margins, i, size), size, mantissa_bits) : 0);
      if (isfinite(e) ? isfinite(a) && fabs(a - e) <= limit : isnan(a) && isnan(e)) continue;
    }
    if (!mismatches++) first = ~i;
  }
  if (mismatches) {
    atomicAdd(result, mismatches);
    atomicMax(result + 1, first);
  }
}
