// SPH over a cell list that a counting sort builds (Green 2010, "Particle simulation using CUDA"; Hoetzlein 2014, "Fast
// fixed-radius nearest neighbors"). A thread takes one sorted particle and walks the rows of cells around it, so that a
// warp reads nearly the same candidates. A cell may hold any number of particles.
//
// Half of the candidates are beyond the radius, and each row takes a warp as long as its longest run. So a step
// searches only once: the pass for the density notes the neighbours, and the pass for the forces visits no others.
#include "grid.h"

enum { WARP = 32, SPAN = 2 * ROWS + 1 };

INLINE int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Zero, for what is negative.
INLINE unsigned truncated(float x) { return __float2uint_rz(x); }
INLINE unsigned truncated(double x) { return __double2uint_rz(x); }

INLINE unsigned upper_bits(float x) { return __float_as_uint(x); }
INLINE unsigned upper_bits(double x) { return __double2hiint(x); }

INLINE int cell_at(Grid grid, Vector at) {
  const Vector cells = in_cells(grid, at);
  return row_at(grid, cells) * grid.nx + whole(cells.x, grid.nx);
}

// `starts` is a whole number of tiles, in which each of SCAN_BLOCK threads has four cells.
__global__ void clear_cells(int4* starts) { starts[thread_index()] = make_int4(0, 0, 0, 0); }

__global__ void count_cells(const elem_t* __restrict__ position, int* starts, int* ranks, Point* points, SCALARS) {
  const int i = thread_index();
  if (i < UNROLL) points[count + i] = Point{};  // the last run is read past its end
  if (i >= count) return;
  ranks[i] = atomicAdd(starts + cell_at(GRID, row_of(position, i)), 1);
  // The sort scatters parts of cache lines, which takes far longer if L2 must fetch the rest of each.
  points[i] = Point{};
}

// The sum of `value` over this thread and the block's earlier ones.
INLINE int scan_block(int value) {
  __shared__ int warps[SCAN_BLOCK / WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  for (int step = 1; step < WARP; step *= 2) {
    const int earlier = __shfl_up_sync(~0u, value, step);
    if (lane >= step) value += earlier;
  }
  __syncthreads();
  if (lane == WARP - 1) warps[warp] = value;
  __syncthreads();
  for (int other = 0; other < warp; other++) value += warps[other];
  return value;
}

__global__ void sum_tiles(const int4* __restrict__ starts, int* tiles) {
  const int4 counts = starts[thread_index()];
  const int sum = scan_block(counts.x + counts.y + counts.z + counts.w);
  if (threadIdx.x == SCAN_BLOCK - 1) tiles[blockIdx.x] = sum;
}

// Turns each cell's count into the number of particles before it.
__global__ void scan_tiles(int4* starts, const int* __restrict__ tiles) {
  __shared__ int before_tile;
  int share = 0;
  for (int tile = threadIdx.x; tile < blockIdx.x; tile += SCAN_BLOCK) share += tiles[tile];
  share = scan_block(share);
  if (threadIdx.x == SCAN_BLOCK - 1) before_tile = share;
  const int4 counts = starts[thread_index()];
  const int own = counts.x + counts.y + counts.z + counts.w, before_thread = scan_block(own) - own;
  const int first = before_tile + before_thread, third = first + counts.x + counts.y;
  starts[thread_index()] = make_int4(first, first + counts.x, third, third + counts.z);
}

// Turns each particle's rank in its cell into its rank among all.
__global__ void sort_points(const elem_t* __restrict__ position, const int* __restrict__ starts, int* ranks,
                            Point* points, SCALARS) {
  const int i = thread_index();
  if (i >= count) return;
  const Vector at = row_of(position, i);
  points[ranks[i] += starts[cell_at(GRID, at)]] = {at, i};
}

// Calls `visit(begin, end)` with runs of sorted particles: all within `radius` of `at`, and some beyond it. A radius
// is ROWS rows wide. Narrow rows fit the sphere better, and there are more of them to look up.
template <class Visit>
INLINE void for_runs(Grid grid, const int* __restrict__ starts, Vector at, elem_t radius, Visit visit) {
  const Vector cells = in_cells(grid, at);
  const int first_y = whole(cells.y, grid.ny) - ROWS, own_z = whole(cells.z, grid.nz);
  const elem_t reach = radius * grid.per_width, last_x = grid.nx - 1;
  const auto gap = [](elem_t from, int row) { return larger(larger(row - from, from - (row + 1)), (elem_t)0); };
  elem_t across[SPAN];
#pragma unroll
  for (int k = 0; k < SPAN; k++) {
    const elem_t gap_y = gap(cells.y, first_y + k);
    across[k] = (unsigned)(first_y + k) < grid.ny ? reach * reach - gap_y * gap_y : 0;
  }
#pragma unroll 1
  for (int z = own_z - ROWS; z <= own_z + ROWS; z++) {
    if ((unsigned)z >= grid.nz) continue;
    const elem_t gap_z = gap(cells.z, z);
    // A layer's rows are looked up together. Only the chord that the sphere cuts from each is read.
    int begins[SPAN] = {}, ends[SPAN] = {};
#pragma unroll
    for (int k = 0; k < SPAN; k++) {
      const elem_t left = across[k] - gap_z * gap_z, half_chord = root(left);
      const unsigned row = (z * grid.ny + first_y + k) * grid.nx;
      if (left > 0) {
        begins[k] = starts[row + truncated(smaller(cells.x - half_chord * SLICES, last_x))];
        ends[k] = (starts + 1)[row + truncated(smaller(cells.x + half_chord * SLICES, last_x))];
      }
    }
#pragma unroll
    for (int k = 0; k < SPAN; k++) visit(begins[k], ends[k]);
  }
}

// Calls `note(begin, end, mask)` for each run. Bit b says whether particle end - 1 - b is within the radius.
template <class Note>
INLINE elem_t density_at(const Fluid* fluid, Grid grid, const int* starts, const Point* points, Vector at, Note note) {
  const elem_t per_radius = spline_of(fluid).per_radius;
  elem_t outers = 0, inners = 0;
  for_runs(grid, starts, at, fluid->radius, [&](int begin, int end) {
    unsigned beyond = ~0u;
    int left = end - begin;
#pragma unroll 1
    for (; left > 0; left -= UNROLL) {
      const Point* next = points + (end - left);
#pragma unroll
      for (int k = 0; k < UNROLL; k++) {
        const Point other = next[k];  // whole, which is one load
        // The terms of `weight`, with the outer one's sign kept. What is past the end of the run weighs nothing.
        const elem_t r = root(squared(minus(at, other.at))), peak = k == 0 || k < left;
        const elem_t outer = peak - r * per_radius, inner = ramp(r, -2 * per_radius, peak);
        outers += ramp(outer, fabs(outer), (elem_t)0) * outer;
        inners += inner * inner * inner;
        beyond = __funnelshift_l(upper_bits(outer), beyond, 1);
      }
    }
    note(begin, end, ~beyond >> -left);
  });
  return density_from(fluid, 2 * outers - inners);
}

// Left to choose the second bound, the compiler spills registers to fit more blocks.
#define BOUNDS __launch_bounds__(BLOCK, sizeof(elem_t) == 4 ? 1024 / BLOCK : 1)

__global__ void BOUNDS find_density(const Fluid* __restrict__ fluid, const int* __restrict__ starts,
                                    const Point* __restrict__ points, elem_t* density, SCALARS) {
  const int i = thread_index();
  const auto ignore = [](int, int, unsigned) {};
  if (i < count) density[points[i].particle] = density_at(fluid, GRID, starts, points, points[i].at, ignore);
}

// A particle's list is a heading, a run for each row that holds neighbours, and an empty run. The heading's `last` is
// the number of neighbours, or is negative if a run was too long for a mask. A warp's lists are interleaved.
struct alignas(8) Run { int last; unsigned mask; };
enum { LIST = SPAN * SPAN + 2, LONGEST_RUN = 33 - UNROLL, TOO_LONG = -(1 << 30) };

INLINE size_t list_of(unsigned i) { return (size_t)(i / WARP) * (WARP * LIST) + i % WARP; }

__global__ void BOUNDS find_pressure(const Fluid* __restrict__ fluid, const int* __restrict__ starts,
                                     const Point* __restrict__ points, const elem_t* __restrict__ velocity,
                                     Place* places, Motion* motions, Run* lists, SCALARS) {
  const int i = thread_index();
  if (i >= count) return;
  const Point own = points[i];
  const Vector moving = row_of(velocity, own.particle);
  Run* const list = lists + list_of(i);
  Run* next = list + WARP;
  int neighbours = 0;
  const elem_t density = density_at(fluid, GRID, starts, points, own.at, [&](int begin, int end, unsigned mask) {
    neighbours = end - begin > LONGEST_RUN ? TOO_LONG : neighbours + __popc(mask);
    if (mask) {
      *next = {end - 1, mask};
      next += WARP;
    }
  });
  *list = {neighbours};
  *next = {};
  places[i] = {own.at, stress_at(fluid, density)};
  motions[i] = {moving, density};
}

// Once `run` is used up, it becomes `next`, which is loaded anew. Left to the compiler, this would wait for the load.
INLINE void refill(Run& run, Run& next, const Run*& from) {
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mov.b32 %0, %2; @p mov.b32 %1, %3; @p add.u64 %4, %4, %5;"
      " @p ld.global.nc.v2.u32 {%2, %3}, [%4]; }"
      : "+r"(run.last), "+r"(run.mask), "+r"(next.last), "+r"(next.mask), "+l"(from)
      : "n"(WARP * sizeof(Run)));
}

// Has the part of a warp's lists that is usually filled fetched into L2.
INLINE void prefetch(const Run* runs) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(runs), "n"(SPAN * (SPAN - 1) * WARP * sizeof(Run)));
#endif
}

struct ALIGNED Outcome { Vector push; elem_t density; };

__global__ void BOUNDS find_pushes(const Fluid* __restrict__ fluid, const int* __restrict__ starts,
                                   const Place* __restrict__ places, const Motion* __restrict__ motions,
                                   const Run* __restrict__ lists, Outcome* outcomes, SCALARS) {
  const int i = thread_index();
  if (i >= count) return;
  const Spline spline = spline_of(fluid);
  const Place place = places[i];
  const Motion motion = motions[i];
  Vector push = {0, 0, 0};
  const auto meet = [&](int j) { push = pushed(push, spline, place, motion, places[j], motions[j]); };

  const Run* from = lists + list_of(i) + WARP;
  const int neighbours = from[-WARP].last;
  Run run = {}, next = *from;
  if (i % WARP == 0) prefetch(from + WARP);
#pragma unroll 2
  for (int k = 0; k < neighbours; k++) {
    refill(run, next, from);
    const int bit = 31 - __clz(run.mask);
    run.mask ^= 1u << bit;
    meet(run.last - bit);
  }
  if (neighbours < 0)
    for_runs(GRID, starts, place.at, fluid->radius, [&](int begin, int end) {
#pragma unroll 1
      for (int j = begin; j < end; j++) meet(j);
    });
  outcomes[i] = {push, motion.density};
}

// In the caller's order: one scattered load is cheaper than seven scattered stores.
__global__ void advance(const Fluid* __restrict__ fluid, const int* __restrict__ ranks,
                        const Outcome* __restrict__ outcomes, elem_t* position, elem_t* velocity, elem_t* density,
                        int count) {
  const int i = thread_index();
  if (i >= count) return;
  const Vector at = row_of(position, i), moving = row_of(velocity, i);
  const Outcome outcome = outcomes[ranks[i]];
  move(fluid, i, at, moving, outcome.push, position, velocity);
  density[i] = outcome.density;
}
