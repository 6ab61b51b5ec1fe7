// One warp waits for a number of cycles of its multiprocessor's clock, so the kernel's true length is known.
extern "C" __global__ void spin(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {}
}
