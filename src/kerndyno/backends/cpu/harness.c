// Times kernels from native code, where a call costs nanoseconds, and works the memory system.
#include <fenv.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#define EXPORT __attribute__((visibility("default")))

typedef struct {
  void (*call)(void**);
  void** args;
} Operation;

static int64_t now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC_RAW, &t);
  return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

EXPORT void fill(void** args) { memset(args[0], (int)(uintptr_t)args[1], (size_t)args[2]); }

EXPORT void copy(void** args) { memcpy(args[0], args[1], (size_t)args[2]); }

EXPORT int same(const void* a, const void* b, size_t bytes) { return memcmp(a, b, bytes) == 0; }

static inline float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float from_bfloat16(uint32_t bits) { return from_bits(bits << 16); }

// Put in a float's fields, it is 2^112 times too small. Its top exponent becomes an infinity or a NaN.
static inline float from_float16(uint32_t bits) {
  const uint32_t top = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
  return from_bits((bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | top) * 0x1p112f;
}

// Whether all values are finite and within tolerance. Anything else is looked at more closely in Python.
#define ALL_CLOSE(name, type, decode)                                                      \
  EXPORT int name(const type* a, const type* e, size_t bytes, double rtol, double atol) {  \
    size_t far = 0;                                                                        \
    for (size_t i = 0; i < bytes / sizeof(type); i++) {                                    \
      const double expected = decode(e[i]), error = fabs(decode(a[i]) - expected);         \
      far += !((error <= atol + rtol * fabs(expected)) & (error < INFINITY));              \
    }                                                                                      \
    return far == 0;                                                                       \
  }
ALL_CLOSE(close_float16, uint16_t, from_float16)
ALL_CLOSE(close_bfloat16, uint16_t, from_bfloat16)
ALL_CLOSE(close_float32, float, )
ALL_CLOSE(close_float64, double, )

// Every thread reads its share of a large buffer, which leaves the caches full of clean lines from it.
EXPORT void evict(void** args) {
  const volatile char* bytes = args[0];
  const size_t lines = (size_t)args[1] / 64;
#pragma omp parallel for schedule(static)
  for (size_t i = 0; i < lines; i++) (void)bytes[i * 64];
#ifdef __x86_64__
  __builtin_ia32_mfence();
#endif
}

// The way of rounding, and whether subnormals are flushed.
static int floating_point_mode(void) {
  volatile float tiny = 1e-40f;
  return 2 * fegetround() + (tiny + tiny == 0);
}

// Takes `count` samples: each runs `before` once, then times `repeats` passes over `timed`.
EXPORT void sample(const Operation* before, size_t before_count, const Operation* timed, size_t timed_count,
                   size_t repeats, size_t count, int64_t* elapsed_ns) {
  fenv_t environment;
  fegetenv(&environment);
  const int mode = floating_point_mode();
#ifdef _OPENMP
  const int threads = omp_get_max_threads();
#endif
  for (size_t s = 0; s < count; s++) {
    for (size_t i = 0; i < before_count; i++) before[i].call(before[i].args);
    now_ns();  // an eviction also evicts the clock's own code and data
    const int64_t start = now_ns();
    for (size_t r = 0; r < repeats; r++)
      for (size_t i = 0; i < timed_count; i++) timed[i].call(timed[i].args);
    elapsed_ns[s] = now_ns() - start;
#ifdef _OPENMP
    omp_set_num_threads(threads);  // a kernel's own choice must not carry over to the next one
#endif
  }
  // Nor must its floating-point mode, which would also bend the checking.
  if (floating_point_mode() != mode) {
#pragma omp parallel
    fesetenv(&environment);
  }
  fesetenv(&environment);
}
