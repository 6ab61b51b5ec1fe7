// Notes where the calling thread is, and what its registers hold, at each tick of a timer. Linux only.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

// A row is the instruction's address, and on x86 the sixteen registers in the order of `REGISTERS` in x86.py.
static uint64_t (*rows)[17];
static volatile int taken, most;
static timer_t timer;

static void note(int signal, siginfo_t* info, void* context) {
  if (taken >= most) return;
  const mcontext_t* machine = &((ucontext_t*)context)->uc_mcontext;
#if defined(__x86_64__)
  rows[taken][0] = machine->gregs[REG_RIP];
  for (int i = 0; i < 16; i++) rows[taken][1 + i] = machine->gregs[i];
#elif defined(__aarch64__)
  rows[taken][0] = machine->pc;
#endif
  taken++;
}

// A timer of the processor's time would tick only as often as the scheduler does.
EXPORT int start(void* into, int room, int period_ns) {
  rows = into, taken = 0, most = room;
  const struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
#ifdef sigev_notify_thread_id
  event.sigev_notify_thread_id = syscall(SYS_gettid);
#else
  event._sigev_un._tid = syscall(SYS_gettid);
#endif
  const struct itimerspec every = {{0, period_ns}, {0, period_ns}};
  return sigaction(SIGPROF, &action, 0) || timer_create(CLOCK_MONOTONIC, &event, &timer) ||
         timer_settime(timer, 0, &every, 0);
}

EXPORT int stop(void) {
  most = 0;
  timer_delete(timer);
  return taken;
}

// The path of the library that holds an address, and where that library starts.
EXPORT const char* library_of(const void* address, uint64_t* base) {
  Dl_info found;
  if (!dladdr(address, &found)) return "";
  *base = (uint64_t)found.dli_fbase;
  return found.dli_fname;
}
