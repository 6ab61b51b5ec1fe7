// Copies in 64 KiB pieces, on one core or all: with the C library's memcpy, or with streaming stores.
#include <stdint.h>
#include <string.h>

#include "../streaming.h"

enum { PIECE = 65536 };

static void copy_piece(const char* from, char* to, int64_t bytes) {
  int64_t done = 0;
  if (STREAM && can_stream_to(to)) {
    for (Bits value; done + 32 <= bytes; done += 32) {
      memcpy(&value, from + done, 32);
      store(to + done, value, 1);
    }
    finish_streaming();
  }
  memcpy(to + done, from + done, bytes - done);
}

void copy(const elem_t* x, elem_t* y, int64_t count) {
  const int64_t bytes = count * (int64_t)sizeof(elem_t);
#if PARALLEL
#pragma omp parallel for schedule(static)
#endif
  for (int64_t at = 0; at < bytes; at += PIECE)
    copy_piece((const char*)x + at, (char*)y + at, bytes - at < PIECE ? bytes - at : PIECE);
}
