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

// `margins` may be null. The last two are the verdict: the number of mismatches, and the lowest index of one.
struct Comparison {
  const void *actual, *expected, *margins;
  u64 count, size, mantissa_bits;
  double rtol, atol;
  u64 mismatches, first;
};

extern "C" __global__ void kerndyno_compare(Comparison* comparisons, u64 number) {
  for (Comparison* c = comparisons; c < comparisons + number; c++) {
    const void *actual = c->actual, *expected = c->expected;
    const u64 count = c->count;
    const int size = c->size, mantissa_bits = c->mantissa_bits;
    u64 mismatches = 0, first = 0;
#pragma unroll 1
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += gridDim.x * (u64)blockDim.x) {
      const u64 a_bits = load(actual, i, size), e_bits = load(expected, i, size);
      if (a_bits == e_bits) continue;
      if (mantissa_bits) {
        const double a = decode(a_bits, size, mantissa_bits), e = decode(e_bits, size, mantissa_bits);
        const double margin = c->margins ? decode(load(c->margins, i, size), size, mantissa_bits) : 0;
        const double limit = c->atol + c->rtol * fabs(e) + margin;
        if (isfinite(e) ? isfinite(a) && fabs(a - e) <= limit : isnan(a) && isnan(e)) continue;
      }
      if (!mismatches++) first = i;
    }
    if (mismatches) {
      atomicAdd(&c->mismatches, mismatches);
      atomicMin(&c->first, first);
    }
  }
}
