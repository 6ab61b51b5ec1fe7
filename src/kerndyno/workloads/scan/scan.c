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
enum { LANES = 32 / sizeof(elem_t), WIDE = sizeof(elem_t) == 8 };

// Picks 32-bit words of a vector; index 8 is zero.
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

static inline Vector scan_lanes(Vector v) {
  // Each half first, because shuffles within 16 bytes are the cheap ones.
  if (!WIDE) v += PICK(v, 8, 0, 1, 2, 8, 4, 5, 6);
  v += PICK(v, 8, 8, 0, 1, 8, 8, 4, 5);
  return v + (WIDE ? PICK(v, 8, 8, 8, 8, 2, 3, 2, 3) : PICK(v, 8, 8, 8, 8, 3, 3, 3, 3));
}

static inline Vector last_lane(Vector v) {
  return WIDE ? PICK(v, 6, 7, 6, 7, 6, 7, 6, 7) : PICK(v, 7, 7, 7, 7, 7, 7, 7, 7);
}

// Scans `count` values on top of `before`. Returns the sum of as many values at `next`, if that is given.
static inline __attribute__((always_inline)) elem_t scan_span(const elem_t* x, elem_t* y, int64_t count, elem_t before,
                                                              const elem_t* next) {
  const int streaming = STREAM && can_stream_to(y);
  Vector carry = (Vector){0} + before, sums = {0};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    const Vector scanned = scan_lanes(load(x + i));
    store(y + i, (Bits)(scanned + carry), streaming);
    carry += last_lane(scanned);
    if (next) sums += load(next + i);
  }
  for (elem_t sum = carry[0]; i < count; i++) y[i] = sum += x[i];
  return scan_lanes(sums)[LANES - 1];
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
    const int64_t stride = (int64_t)threads * CHUNK, rounds = count / stride;
    elem_t total = 0;
    Vector first = {0};
    for (int i = 0; rounds && i < CHUNK; i += LANES) first += load(x + me * CHUNK + i);
    sums[0][me][0] = scan_lanes(first)[LANES - 1];
    for (int64_t round = 0; round < rounds; round++) {
#pragma omp barrier
      elem_t before = 0;
      for (int t = 0; t < threads; t++) {
        if (t == me) before = total;
        total += sums[round & 1][t][0];
      }
      const int64_t at = round * stride + me * CHUNK;
      sums[~round & 1][me][0] = scan_span(x + at, y + at, CHUNK, before, x + at + (round + 1 < rounds ? stride : 0));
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
