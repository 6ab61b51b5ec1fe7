// Inclusive prefix sum in one pass, by decoupled look-back (Merrill and Garland 2016). A block publishes its tile's sum,
// adds up the tiles before it, and publishes that total too, where later look-backs stop. Like the paper's, it relies
// on blocks starting in the order of their index.
//
// A block moves no data while it looks back, so the speed depends on how much each multiprocessor can hold meanwhile.
// A thread holds HELD 16-byte vectors in registers and STAGED more in shared memory. Where the GPU can, a block also
// has a later tile fetched into L2, which keeps the memory at work meanwhile.
//
// The tiles' states must be cleared first, which for a short array costs more than the scan. So up to DIRECT_BYTES
// there are no states: each block adds up everything before its tile by itself.
typedef unsigned long long u64;

constexpr int LANES = 16 / sizeof(elem_t), VECTORS = HELD + STAGED, WARPS = BLOCK / 32, WORDS = sizeof(elem_t) / 4;
constexpr int BATCH = HELD < 8 ? 8 : 1;  // loads in flight in a direct sum, where there are registers to spare
constexpr long long AHEAD_BYTES = 4 << 20;
constexpr unsigned ALL = 0xffffffff;
enum : unsigned { PENDING, TILE_SUM, RUNNING_TOTAL };

struct alignas(16) Vector { elem_t at[LANES]; };
union Value { elem_t value; unsigned words[WORDS]; };

// Every 64-bit word holds the flag beside 32 bits of the value, so a state needs no fence and cannot be read torn.
__device__ void publish(volatile u64* states, int tile, unsigned flag, elem_t value) {
  const Value v = {value};
  for (int w = 0; w < WORDS; w++) states[(size_t)tile * STATE_WORDS + w] = (u64)flag << 32 | v.words[w];
}

__device__ unsigned peek(const volatile u64* states, int tile, elem_t& value) {
  u64 words[WORDS];
  Value v;
  for (int w = 0; w < WORDS; w++) v.words[w] = words[w] = states[(size_t)tile * STATE_WORDS + w];
  value = v.value;
  return words[0] >> 32 == words[WORDS - 1] >> 32 ? words[0] >> 32 : PENDING;
}

__device__ elem_t warp_sum(elem_t value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

// The inclusive scan over the first WIDTH lanes.
template <int WIDTH> __device__ elem_t warp_scan(elem_t value, int lane) {
  for (int step = 1; step < WIDTH; step *= 2) {
    const elem_t lower = __shfl_up_sync(ALL, value, step);
    if (lane >= step) value += lower;
  }
  return value;
}

// The sum of all the tiles before this one, 32 at a time.
__device__ elem_t look_back(const u64* states, int tile, int lane) {
  elem_t sum = 0;
  for (int other = tile - 1 - lane;; other -= 32) {
    elem_t value = 0;
    unsigned flag = other < 0 ? RUNNING_TOTAL : PENDING, totals, needed;
    do {
      if (flag == PENDING) flag = peek(states, other, value);
      totals = __ballot_sync(ALL, flag == RUNNING_TOTAL);
      needed = totals ^ (totals - 1);  // the lanes up to the nearest total; all, if there is none
    } while (__ballot_sync(ALL, flag == PENDING) & needed);
    if (needed >> lane & 1) sum += value;
    if (totals) return warp_sum(sum);
  }
}

__device__ elem_t sum_of(const Vector v) {
  elem_t sum = v.at[0];
  for (int i = 1; i < LANES; i++) sum += v.at[i];
  return sum;
}

// Starts a copy to shared memory; of zeros, unless `present`.
__device__ void stage(Vector* to, const Vector* from, bool present) {
#if __CUDA_ARCH__ >= 800
  const unsigned shared = __cvta_generic_to_shared(to);
  if (present) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
  else *to = Vector{};
#else
  *to = present ? *from : Vector{};
#endif
}

__device__ void prefetch(const elem_t* x, long long count, int tile) {
#if __CUDA_ARCH__ >= 900
  constexpr int TILE_BYTES = BLOCK * VECTORS * sizeof(Vector);
  const long long at = (long long)tile * TILE_BYTES + AHEAD_BYTES;
  if (threadIdx.x == 0 && at + TILE_BYTES <= count * sizeof(elem_t))
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const char*)x + at), "n"(TILE_BYTES) : "memory");
#endif
}

// A warp takes one run of the tile, 32 vectors at a time. The last tile is padded with zeros, not given code of its
// own, which it would have to fetch from memory while everything waits.
__global__ void __launch_bounds__(BLOCK)
    scan(const elem_t* __restrict__ x, elem_t* __restrict__ y, long long count, u64* states) {
  extern __shared__ Vector staged[];
  __shared__ elem_t warp_sums[WARPS], direct_sums[WARPS], before_tile;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, tile = blockIdx.x;
  const bool direct = count * sizeof(elem_t) <= DIRECT_BYTES;
  const long long first = (long long)tile * BLOCK * VECTORS + warp * 32 * VECTORS + lane;
  const int left = min(count / LANES - first, 32LL * VECTORS);  // whole vectors, from this thread's first
  const Vector* from = (const Vector*)x + first;

  Vector held[HELD];
#pragma unroll
  for (int k = 0; k < VECTORS; k++) {
    if (k < HELD) held[k] = 32 * k < left ? from[32 * k] : Vector{};
    else stage(staged + (k - HELD) * BLOCK + threadIdx.x, from + 32 * k, 32 * k < left);
  }
  prefetch(x, count, tile);
  // The values after the last whole vector.
  const long long ragged = count / LANES * LANES + lane;
  const bool takes_ragged = tile == gridDim.x - 1 && warp == WARPS - 1;
  const elem_t extra = takes_ragged && ragged < count ? x[ragged] : 0;

  if (direct) {
    elem_t sum = 0;
#pragma unroll 1
    for (int done = 0; done < tile * VECTORS; done += BATCH) {
      Vector batch[BATCH];
#pragma unroll
      for (int k = 0; k < BATCH; k++)
        batch[k] = done + k < tile * VECTORS ? ((const Vector*)x)[(done + k) * BLOCK + threadIdx.x] : Vector{};
#pragma unroll
      for (int k = 0; k < BATCH; k++) sum += sum_of(batch[k]);
    }
    sum = warp_sum(sum);
    if (lane == 0) direct_sums[warp] = sum;
  }
#if __CUDA_ARCH__ >= 800 && STAGED
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  const auto vector = [&](int k) { return k < HELD ? held[k] : staged[(k - HELD) * BLOCK + threadIdx.x]; };

  elem_t sum = 0;
#pragma unroll
  for (int k = 0; k < VECTORS; k++) sum += sum_of(vector(k));
  sum = warp_sum(sum);
  if (lane == 0) warp_sums[warp] = sum;
  __syncthreads();

  elem_t carry = warp_sum((lane < warp ? warp_sums[lane] : 0) + (direct && lane < WARPS ? direct_sums[lane] : 0));
  if (!direct) {
    if (warp == 0) {
      const elem_t tile_sum = warp_sum(lane < WARPS ? warp_sums[lane] : 0);
      if (lane == 0) publish(states, tile, TILE_SUM, tile_sum);
      const elem_t before = look_back(states, tile, lane);
      if (lane == 0) {
        publish(states, tile, RUNNING_TOTAL, before + tile_sum);
        before_tile = before;
      }
    }
    __syncthreads();
    carry += before_tile;
  }

#pragma unroll
  for (int k = 0; k < VECTORS; k++) {
    Vector v = vector(k);
    for (int i = 1; i < LANES; i++) v.at[i] += v.at[i - 1];
    const elem_t through = warp_scan<32>(v.at[LANES - 1], lane);
    const elem_t lower = __shfl_up_sync(ALL, through, 1), before = lane ? carry + lower : carry;
    carry += __shfl_sync(ALL, through, 31);
    for (int i = 0; i < LANES; i++) v.at[i] += before;
    if (32 * k < left) ((Vector*)y)[first + 32 * k] = v;
  }
  if (takes_ragged) {
    const elem_t through = warp_scan<LANES>(extra, lane);
    if (ragged < count) y[ragged] = carry + through;
  }
}
