// 32-byte vectors for the C workloads, and stores that go around the cache.
#pragma once
#include <stdint.h>
#include <string.h>

typedef long long Bits __attribute__((vector_size(32)));

// A streaming store saves reading the line that it overwrites, but leaves nothing in the cache. It needs alignment.
static inline void store(void* to, Bits value, int streaming) {
#if defined(__clang__)
  if (streaming) return __builtin_nontemporal_store(value, (Bits*)to);
#elif defined(__AVX__)
  if (streaming) return __builtin_ia32_movntdq256((Bits*)to, value);
#endif
  memcpy(to, &value, sizeof value);
}

static inline int can_stream_to(const void* to) { return (uintptr_t)to % sizeof(Bits) == 0; }

// Each thread calls this after its last streaming store, which is otherwise not ordered with anything.
static inline void finish_streaming(void) {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}
