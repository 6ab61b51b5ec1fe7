// RMS normalisation (Zhang and Sennrich 2019), a row to a thread at a time. A thread sums the squares of its next row while
// it writes this one from the cache, so that reads from memory overlap writes.
// Values go 32 bytes at a time, widened to float.
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "../streaming.h"

enum { LANES = sizeof(Bits) / sizeof(elem_t), AHEAD_BYTES = sizeof(elem_t) == 4 ? 512 : 1024 };
typedef float Floats __attribute__((vector_size(32)));
typedef uint32_t Words __attribute__((vector_size(32)));
typedef struct { Floats a, b; } Wide;  // in whichever order is quickest; for float32, b is zeros

#if BFLOAT16
static inline Wide widen(Bits bits) { return (Wide){(Floats)((Words)bits << 16), (Floats)((Words)bits & 0xffff0000)}; }
static inline Words rounded(Floats v) { return (Words)v + 0x8000; }  // to the nearest, with ties away from zero
static inline Bits narrow(Wide v) { return (Bits)(rounded(v.a) >> 16 | (rounded(v.b) & 0xffff0000)); }
#elif FLOAT16 && defined(__F16C__)
typedef short Shorts __attribute__((vector_size(16)));
typedef union { Bits bits; Shorts half[2]; } Halves;
// By name, because immintrin.h takes five times as long to compile as the rest.
static inline Floats from_halves(Shorts h) {
  Floats v;
  __asm__("vcvtph2ps %1, %0" : "=x"(v) : "xm"(h));
  return v;
}
static inline Wide widen(Bits bits) {
  const Halves h = {bits};
  return (Wide){from_halves(h.half[0]), from_halves(h.half[1])};
}
static inline Bits narrow(Wide v) {
  const Shorts a = __builtin_ia32_vcvtps2ph256(v.a, 0), b = __builtin_ia32_vcvtps2ph256(v.b, 0);
  return (Bits)__builtin_shufflevector(a, b, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}
#else
typedef union { Bits bits; elem_t at[LANES]; } Values;
static inline Wide widen(Bits bits) {
  const Values values = {bits};
  Wide v = {0};
  for (int i = 0; i < 8; i++) v.a[i] = values.at[i], v.b[i] = LANES > 8 ? values.at[(i + 8) % LANES] : 0;
  return v;
}
static inline Bits narrow(Wide v) {
  Values values;
  for (int i = 0; i < LANES; i++) values.at[i] = i < 8 ? v.a[i % 8] : v.b[i % 8];
  return values.bits;
}
#endif

static inline Wide load(const elem_t* from, int count) {
  Bits bits = {0};
  memcpy(&bits, from, count * sizeof(elem_t));
  return widen(bits);
}

static inline void add_squares(Wide* sum, Wide v) {
  sum->a += v.a * v.a;
  if (LANES > 8) sum->b += v.b * v.b;
}

static inline Bits scaled(Wide x, Wide weight, float scale) {
  return narrow((Wide){x.a * scale * weight.a, x.b * scale * weight.b});
}

// Writes the row `x` times `scale`, if `y` is given, and returns the scale of the row `next`.
static inline __attribute__((always_inline)) float sweep(const elem_t* x, const elem_t* weight, elem_t* y, float scale,
                                                         const elem_t* next, int cols, float epsilon, int streaming) {
  const int pairs = cols / (2 * LANES) * (2 * LANES);
  Wide sums[2] = {0};  // two, so that one addition need not wait for the last
  for (int at = 0; at < pairs; at += 2 * LANES) {
    __builtin_prefetch((const void*)((uintptr_t)(next + at) + AHEAD_BYTES));
    for (int k = 0, i = at; k < 2; k++, i += LANES) {
      add_squares(sums + k, load(next + i, LANES));
      if (y) store(y + i, scaled(load(x + i, LANES), load(weight + i, LANES), scale), streaming);
    }
  }
  Wide rest = {0};
  for (int at = pairs, count; at < cols; at += count) {
    count = cols - at < LANES ? cols - at : LANES;
    add_squares(&rest, load(next + at, count));
    if (y) {
      const Bits last = scaled(load(x + at, count), load(weight + at, count), scale);
      memcpy(y + at, &last, count * sizeof(elem_t));
    }
  }
  const Floats total = sums[0].a + sums[0].b + sums[1].a + sums[1].b + rest.a + rest.b;
  float sum = 0;
  for (int i = 0; i < 8; i++) sum += total[i];
  return 1 / sqrtf(sum / cols + epsilon);
}

void rmsnorm(const elem_t* x, const elem_t* weight, elem_t* y, int rows, int cols, float epsilon) {
#if PARALLEL
#pragma omp parallel
#endif
  {
    float scale = 0;
    int64_t scaled_row = -1;
#if PARALLEL
#pragma omp for schedule(static) nowait
#endif
    for (int64_t row = 0; row < rows; row++) {
      const elem_t *own = x + row * cols, *next = row + 1 < rows ? own + cols : own;
      elem_t* out = y + row * cols;
      if (row != scaled_row) scale = sweep(0, 0, 0, 0, own, cols, epsilon, 0);
      if (!out) __builtin_unreachable();
      scale = STREAM && can_stream_to(out) ? sweep(own, weight, out, scale, next, cols, epsilon, 1)
                                           : sweep(own, weight, out, scale, next, cols, epsilon, 0);
      scaled_row = row + 1;
    }
    finish_streaming();
  }
}
