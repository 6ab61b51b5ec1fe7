// Comes before each source that nvcc compiles, after describe.cuh. host_code.py calls what it exports.
#include <stdio.h>
#include <string.h>

#include <exception>
#include <new>
#include <type_traits>

struct kerndyno_entry {
  void* function;
  int (*call)(void* function, void** args, char* message);
  const int* codes;
  int count;
};

template <> struct kerndyno_parameter<cudaStream_t> { enum { kerndyno_is = -1 }; };

namespace kerndyno_host {
enum { message_bytes = 512 };

template <int...> struct indices {};
template <int N, int... I> struct count_to : count_to<N - 1, N - 1, I...> {};
template <int... I> struct count_to<0, I...> : indices<I...> {};

// A copy, because NumPy does not align its values as strictly as a struct may ask.
template <class T> struct argument {
  alignas(T) char bytes[sizeof(T)];
  explicit argument(void* value) { memcpy(bytes, value, sizeof(T)); }
  T& get() { return *(T*)bytes; }
};

// `(call, status())` is a status whatever the call gives. CUDA's libraries all return an enum that is 0 for success.
struct status { int value; };
template <class T, class = typename std::enable_if<std::is_enum<T>::value>::type> status operator,(T value, status) {
  return {(int)value};
}

template <class R, class... P, int... I> int apply(R (*function)(P...), void** args, indices<I...>) {
  return (function(static_cast<P&&>(argument<typename std::decay<P>::type>(args[I]).get())...), status()).value;
}

// Gives CUDA's error, and says in `message` what went wrong.
template <class R, class... P> int call(void* function, void** args, char* message) {
  int error = cudaErrorUnknown;
  try {
    const int returned = apply((R(*)(P...))function, args, count_to<sizeof...(P)>());
    error = cudaGetLastError();
    if (!error && std::is_same<R, cudaError_t>::value) error = returned;
    if (error) {
      const cudaError_t known = cudaError_t(error);
      snprintf(message, message_bytes, "%s (%s)", cudaGetErrorString(known), cudaGetErrorName(known));
    } else if (returned) {
      snprintf(message, message_bytes, "it returned the status %d", returned);
      error = cudaErrorUnknown;
    }
    return error;
  } catch (const std::exception& thrown) {
    if (dynamic_cast<const std::bad_alloc*>(&thrown)) error = cudaErrorMemoryAllocation;
    snprintf(message, message_bytes, "it threw an exception: %s", thrown.what());
  } catch (...) {
    snprintf(message, message_bytes, "it threw an exception");
  }
  cudaGetLastError();
  return error;
}
}  // namespace kerndyno_host

template <class R, class... P> kerndyno_entry kerndyno_entry_of(R (*function)(P...)) {
  static const int codes[] = {kerndyno_parameter<typename std::decay<P>::type>::kerndyno_is..., 0};
  return {(void*)function, kerndyno_host::call<R, P...>, codes, sizeof...(P)};
}

// Through it, the driver finds the module of a source that may have no kernel of its own.
static __global__ void kerndyno_anchor() {}

// The driver's handle of a kernel, or of the anchor for a null `function`. It fails for a host function.
extern "C" int kerndyno_find_kernel(void* function, cudaFunction_t* found, char* message) {
  const cudaError_t error = cudaGetFuncBySymbol(found, function ? function : (void*)kerndyno_anchor);
  snprintf(message, kerndyno_host::message_bytes, "%s", cudaGetErrorString(error));
  cudaGetLastError();
  return error;
}
