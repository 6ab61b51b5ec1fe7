// Inclusive prefix sum. Within a vector, by log-step shifts (Hillis and Steele 1986). Across cores, by reduce-then-scan
// over chunks that fit the cache, so that memory is read once: a thread sums its next chunk while it scans this one.
#include <stdint.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "../streaming.h"

typedef elem_t Vector __attribute__((vector_size(32)));
typedef int32_t Words __attribute__((vector_size(32)));
enum { LANES = 32 / sizeof(elem_t), WIDE = sizeof(elem_t) == 8, AHEAD_BYTES = 512 };

// Picks 32-bit words of a vector; from index 8 on they are zero. Each zero has the index that lets one instruction do it.
#ifdef __clang__
#define PICK(v, ...) ((Vector)__builtin_shufflevector((Words)(v), (Words){0}, __VA_ARGS__))
#else
#define PICK(v, ...) ((Vector)__builtin_shuffle((Words)(v), (Words){0}, (Words){__VA_ARGS__}))
#endif

static inline Vector load(const elem_t* from) {
  Vector v;
  memcpy(&v, from, sizeof v);
  return v;
}

// Scans a vector on top of `carry`, and adds its sum to that. Shuffles within 16 bytes are the cheap ones.
static inline Vector scan_lanes(Vector v, Vector* carry) {
  if (!WIDE) v += PICK(v, 11, 0, 1, 2, 15, 4, 5, 6);
  v += PICK(v, 10, 11, 0, 1, 14, 15, 4, 5);
  const Vector ends = WIDE ? PICK(v, 2, 3, 2, 3, 6, 7, 6, 7) : PICK(v, 3, 3, 3, 3, 7, 7, 7, 7);
  const Vector swapped = PICK(ends, 4, 5, 6, 7, 0, 1, 2, 3);
  v += PICK(swapped, 8, 9, 10, 11, 4, 5, 6, 7) + *carry;
  *carry += ends + swapped;
  return v;
}

static inline elem_t sum_of(Vector v) { return scan_lanes(v, &(Vector){0})[LANES - 1]; }

// Scans `count` values on top of `before`. Returns the sum of as many values at `next`, if that is given.
static inline __attribute__((always_inline)) elem_t scan_span(const elem_t* x, elem_t* y, int64_t count, elem_t before,
                                                              const elem_t* next) {
  const int streaming = STREAM && can_stream_to(y);
  Vector carry = (Vector){0} + before, sums = {0};
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    __builtin_prefetch((const void*)((uintptr_t)((next ? next : x) + i) + AHEAD_BYTES));
    const Vector low = scan_lanes(load(x + i), &carry), high = scan_lanes(load(x + i + LANES), &carry);
    if (next) sums += load(next + i) + load(next + i + LANES);
    store(y + i, (Bits)low, streaming);
    store(y + i + LANES, (Bits)high, streaming);
  }
  for (elem_t sum = carry[0]; i < count; i++) y[i] = sum += x[i];
  return sum_of(sums);
}

#if PARALLEL && defined(_OPENMP)
// Scans whole rounds, in which each thread takes one chunk. Returns how many values that was.
static int64_t scan_rounds(const elem_t* x, elem_t* y, int64_t count) {
  const int most = omp_get_max_threads();
  elem_t sums[2][most][64 / sizeof(elem_t)];  // a cache line for each thread, for this round and the next
  int64_t scanned = 0;
#pragma omp parallel num_threads(most)
  {
    const int threads = omp_get_num_threads(), me = omp_get_thread_num();
    // The chunks shrink until the rounds come out even, so that little is left for one thread to do alone.
    const int64_t rounds = (count - 1) / ((int64_t)threads * CHUNK) + 1;
    const int64_t chunk = count / (rounds * threads * 2 * LANES) * 2 * LANES, stride = threads * chunk;
    elem_t total = 0;
    Vector first = {0};
    for (int i = 0; i < chunk; i += LANES) first += load(x + me * chunk + i);
    sums[0][me][0] = sum_of(first);
    for (int64_t round = 0; round < rounds; round++) {
#pragma omp barrier
      elem_t before = 0;
      for (int t = 0; t < threads; t++) {
        if (t == me) before = total;
        total += sums[round & 1][t][0];
      }
      const int64_t at = round * stride + me * chunk;
      sums[~round & 1][me][0] = scan_span(x + at, y + at, chunk, before, x + at + (round + 1 < rounds ? stride : 0));
    }
    finish_streaming();
    if (me == 0) scanned = rounds * stride;
  }
  return scanned;
}
#else
static int64_t scan_rounds(const elem_t* x, elem_t* y, int64_t count) { return 0; }
#endif

void scan(const elem_t* x, elem_t* y, int64_t count) {
  const int64_t done = scan_rounds(x, y, count);
  scan_span(x + done, y + done, count - done, done ? y[done - 1] : 0, 0);
  if (STREAM) finish_streaming();
}
