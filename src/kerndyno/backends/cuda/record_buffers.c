// The buffers that CUPTI writes its records into. It calls `lend` and `take_back` from any thread, holding its own locks
// and the driver's. Python must not run there: waiting for the GIL, or collecting garbage that frees GPU memory, deadlocks.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define EXPORT __attribute__((visibility("default")))

typedef struct Buffer {
  uint64_t records[1 << 15];  // first, so that their address is the buffer's
  size_t used_bytes;
  struct Buffer* next;
} Buffer;

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static Buffer *spare, *filled;

static void push(Buffer** list, Buffer* buffer) {
  pthread_mutex_lock(&guard);
  buffer->next = *list;
  *list = buffer;
  pthread_mutex_unlock(&guard);
}

static Buffer* pop(Buffer** list) {
  pthread_mutex_lock(&guard);
  Buffer* buffer = *list;
  if (buffer) *list = buffer->next;
  pthread_mutex_unlock(&guard);
  return buffer;
}

// With no buffer CUPTI drops records, which the samplers notice.
EXPORT void lend(Buffer** buffer, size_t* bytes, size_t* most_records) {
  if (!(*buffer = pop(&spare))) *buffer = calloc(1, sizeof(Buffer));
  *bytes = sizeof((*buffer)->records);
  *most_records = 0;
}

EXPORT void take_back(void* context, uint32_t stream, Buffer* buffer, size_t bytes, size_t used_bytes) {
  if (!buffer) return;
  buffer->used_bytes = used_bytes;
  push(&filled, buffer);
}

// Gives its bytes in use. The buffer is null when none is left, and goes to `recycle` once it has been read.
EXPORT size_t next_filled(Buffer** buffer) { return (*buffer = pop(&filled)) ? (*buffer)->used_bytes : 0; }

EXPORT void recycle(Buffer* buffer) { push(&spare, buffer); }
