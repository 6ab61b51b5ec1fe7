// Loops that reach what the processor can do at best. Each thread times its own short bursts, so a thread that is
// interrupted spoils only one. Every function adds each thread's rate to each burst's total.
#include <stddef.h>
#include <stdint.h>
#include <time.h>
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#endif

#define EXPORT __attribute__((visibility("default")))

#if defined(__AVX512F__)
enum { BYTES = 64 };
#elif defined(__AVX__)
enum { BYTES = 32 };
#else
enum { BYTES = 16 };
#endif

static int64_t now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC_RAW, &t);
  return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

// Operations per second. Twelve chains hide the latency, and fit the registers.
#define MULTIPLY_ADD(name, type)                                             \
  static double name##_burst(void) {                                         \
    enum { STEPS = 50000, LANES = BYTES / sizeof(type) };                    \
    typedef type Vector __attribute__((vector_size(BYTES)));                 \
    const int64_t start = now_ns();                                          \
    volatile type unknown = 0.5;                                             \
    const Vector factor = (Vector){0} + unknown;                             \
    Vector x[12];                                                            \
    for (int k = 0; k < 12; k++) x[k] = factor * (type)k;                    \
    for (int step = 0; step < STEPS; step++)                                 \
      _Pragma("GCC unroll 12") for (int k = 0; k < 12; k++) x[k] = x[k] * factor + factor; \
    for (int k = 1; k < 12; k++) x[0] += x[k];                               \
    for (int i = 0; i < LANES; i++) unknown = x[0][i];                       \
    return 2e9 * 12 * LANES * STEPS / (now_ns() - start);                    \
  }                                                                          \
  EXPORT void name(double* totals, int bursts, int all_threads) {            \
    _Pragma("omp parallel if (all_threads)") for (int burst = 0; burst < bursts; burst++) { \
      const double rate = name##_burst();                                    \
      _Pragma("omp atomic") totals[burst] += rate;                           \
    }                                                                        \
  }
MULTIPLY_ADD(float32, float)
MULTIPLY_ADD(float64, double)

typedef long long Bits __attribute__((vector_size(BYTES)));
enum Pattern { READ, COPY, UPDATE };

// One pass over `count` vectors, which is a multiple of 16. It gives the bytes read plus the bytes written.
static size_t pass(volatile Bits* data, size_t count, enum Pattern pattern) {
  if (pattern == READ)
    for (volatile Bits* at = data; at < data + count; at += 8) {
#pragma GCC unroll 8
      for (int k = 0; k < 8; k++) {
        const Bits loaded = at[k];
        (void)loaded;
      }
    }
  else
    for (volatile Bits *at = data, *to = data + (pattern == COPY) * count / 2; to < data + count; at += 8, to += 8) {
#pragma GCC unroll 8
      for (int k = 0; k < 8; k++) to[k] = at[k];
    }
  return count * BYTES * (pattern == UPDATE ? 2 : 1);
}

// Bytes per second. Each thread makes `passes` over its own part of the data, after one more that brings it there.
EXPORT void stream(double* totals, int bursts, int all_threads, Bits* data, size_t bytes, int passes, int pattern) {
#pragma omp parallel if (all_threads)
  {
    const size_t count = bytes / BYTES / omp_get_num_threads() / 16 * 16;
    Bits* own = data + count * omp_get_thread_num();
    pass(own, count, pattern);
    for (int burst = 0; burst < bursts; burst++) {
      const int64_t start = now_ns();
      size_t moved = 0;
      for (int done = 0; done < passes; done++) moved += pass(own, count, pattern);
      const double rate = 1e9 * moved / (now_ns() - start);
#pragma omp atomic
      totals[burst] += rate;
    }
  }
}

// args: data, bytes, pattern, all_threads. One pass, for the harness to time: threads that timed themselves would
// each count the memory's whole bandwidth whenever they did not overlap.
EXPORT void stream_once(void** args) {
#pragma omp parallel if (args[3] != 0)
  {
    const size_t count = (size_t)args[1] / BYTES / omp_get_num_threads() / 16 * 16;
    pass((Bits*)args[0] + count * omp_get_thread_num(), count, (enum Pattern)(uintptr_t)args[2]);
  }
}

// args: target, source, bytes, all_threads. Its stores go around the cache, which memcpy's may not.
EXPORT void copy_around_cache(void** args) {
  typedef long long Half __attribute__((vector_size(16)));
  Half* target = args[0];
  const Half* source = args[1];
  const size_t count = (size_t)args[2] / sizeof(Half);
#pragma omp parallel for schedule(static) if (args[3] != 0)
  for (size_t i = 0; i < count; i++) {
#if defined(__clang__)
    __builtin_nontemporal_store(source[i], target + i);
#elif defined(__SSE2__)
    __builtin_ia32_movntdq(target + i, source[i]);
#else
    target[i] = source[i];
#endif
  }
}
