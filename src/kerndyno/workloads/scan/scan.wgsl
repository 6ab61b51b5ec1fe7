// Inclusive prefix sum in one pass, by look-back with a fallback (Merrill and Garland 2016; Smith, Levien and Owens
// 2025). A workgroup publishes its tile's sum, adds up the tiles before it, and publishes that total too, where later
// look-backs stop. WebGPU promises no progress to a workgroup that waits, so after PATIENCE looks, a workgroup sums the
// tiles that it still lacks by itself. It then finishes even if no other ever runs again.
//
// A tile is ROUNDS times four rows of BLOCK vectors. Reading past the end is harmless in WGSL, and what it gives
// reaches only later values. Short loops are written out: as loops, they made the scan take twice as long on an H200.
const_assert ROUNDS <= 4 && BLOCK <= 256;

alias Vector = vec4<elem_t>;
struct Round { a: Vector, b: Vector, c: Vector, d: Vector }
struct State { flag: u32, bits: bits_t }

const ROWS = 4 * ROUNDS;
const TILE = ROWS * BLOCK;
const RAKERS = min(16, BLOCK / 4);
const RAKE = BLOCK / RAKERS;
const PENDING = 0u;
const TILE_SUM = 1u;
const RUNNING_TOTAL = 2u;

@group(0) @binding(0) var<storage> x: array<Vector>;
@group(0) @binding(1) var<storage, read_write> y: array<Vector>;
// The count of the tiles that have been taken, and then each tile's state.
@group(0) @binding(2) var<storage, read_write> states: array<array<atomic<u32>, STATE_WORDS>>;
@group(0) @binding(3) var<uniform> count: u32;

// Where its parts start in `sums`, which begins with one for each vector. Two trees follow, with a sum for each thread
// and then for each raker: one over the tile, and one over the look-back.
const OF_TILE = TILE;
const OF_LOOK_BACK = OF_TILE + BLOCK + RAKERS;
const SUMS = OF_LOOK_BACK + BLOCK + RAKERS;
var<workgroup> sums: array<elem_t, SUMS + SUMS / 32>;
var<workgroup> before_tile: elem_t;
var<workgroup> nearest: atomic<u32>;
var<workgroup> announced: u32;

// Threads that each walk a run of sums then use different banks.
fn padded(i: u32) -> u32 { return i + i / 32; }

fn sum(v: Vector) -> elem_t { return v.x + v.y + v.z + v.w; }

fn running(v: Vector) -> Vector { return Vector(v.x, v.x + v.y, v.x + v.y + v.z, sum(v)); }

fn scan_four(first: u32, before: elem_t) -> elem_t {
  let at = padded(first);
  let through = before + running(Vector(sums[at], sums[at + 1], sums[at + 2], sums[at + 3]));
  sums[at] = before;
  sums[at + 1] = through.x;
  sums[at + 2] = through.y;
  sums[at + 3] = through.z;
  return through.w;
}

// Replaces each of a run of sums with the total of those before it, and returns the total of all.
fn scan_run(first: u32, length: u32) -> elem_t {
  var total = scan_four(first, elem_t());
  if length > 4 { total = scan_four(first + 4, total); }
  if length > 8 { total = scan_four(first + 8, total); }
  if length > 12 { total = scan_four(first + 12, total); }
  return total;
}

// Scans a value from each thread into a tree. Only thread 0 gets the total.
fn scan_threads(tree: u32, value: elem_t, thread: u32) -> elem_t {
  sums[padded(tree + thread)] = value;
  workgroupBarrier();
  if thread < RAKERS { sums[padded(tree + BLOCK + thread)] = scan_run(tree + thread * RAKE, RAKE); }
  workgroupBarrier();
  if thread > 0 { return elem_t(); }
  return scan_run(tree + BLOCK, RAKERS);
}

// WGSL orders no two accesses between workgroups. So every word of a state holds the flag beside 16 bits of the value,
// and a state whose flags differ counts as pending.
fn write_part(state: State, tile: u32, part: u32) {
  atomicStore(&states[tile + 1][part], (state.flag << 16) | (u32(state.bits >> (16 * part)) & 0xffff));
}

fn with_part(state: State, tile: u32, part: u32) -> State {
  let word = atomicLoad(&states[tile + 1][part]);
  return State(state.flag & (word >> 16), state.bits | (bits_t(word & 0xffff) << (16 * part)));
}

fn publish(tile: u32, flag: u32, value: elem_t) {
  let state = State(flag, bitcast<bits_t>(value));
  write_part(state, tile, 0);
  write_part(state, tile, 1);
  if WIDE {
    write_part(state, tile, 2);
    write_part(state, tile, 3);
  }
}

fn peek(tile: u32) -> State {
  let low = with_part(with_part(State(TILE_SUM | RUNNING_TOTAL, bits_t()), tile, 0), tile, 1);
  if WIDE { return with_part(with_part(low, tile, 2), tile, 3); }
  return low;
}

// This thread's share of the sum of all the tiles before `tile`. It looks at one of the last that are `left`.
fn look_back(tile: u32, thread: u32) -> elem_t {
  var share = elem_t();
  var left = tile;
  for (var looks = 1u; left > 0; looks++) {
    let window = min(left, WINDOW);
    var state = State();
    if thread < window {
      state = peek(left - 1 - thread);
      if state.flag != TILE_SUM { atomicMax(&nearest, 4 * (left - thread) + state.flag); }
    }
    workgroupBarrier();
    if thread == 0 { announced = atomicExchange(&nearest, 0); }
    let stop = workgroupUniformLoad(&announced);
    if state.flag != PENDING && left >= stop / 4 + thread { share += bitcast<elem_t>(state.bits); }
    if stop % 4 == RUNNING_TOTAL { break; }
    left = max(stop / 4, left - window);
    if stop != 0 && looks >= PATIENCE {
      left--;
      for (var row = 0u; row < ROWS; row++) { share += sum(x[left * TILE + row * BLOCK + thread]); }
    }
  }
  return share;
}

// From here on, `start` is the tile's first vector, and `i` counts from there.
fn load(start: u32, i: u32) -> Round {
  let at = start + i;
  return Round(x[at], x[at + BLOCK], x[at + 2 * BLOCK], x[at + 3 * BLOCK]);
}

fn note_sums(i: u32, held: Round) {
  sums[padded(i)] = sum(held.a);
  sums[padded(i + BLOCK)] = sum(held.b);
  sums[padded(i + 2 * BLOCK)] = sum(held.c);
  sums[padded(i + 3 * BLOCK)] = sum(held.d);
}

fn scanned(i: u32, held: Vector) -> Vector {
  let thread = i / ROWS;
  let before_thread = sums[padded(OF_TILE + BLOCK + thread / RAKE)] + sums[padded(OF_TILE + thread)];
  return running(held) + (before_tile + (before_thread + sums[padded(i)]));
}

fn store_row(start: u32, i: u32, held: Vector) {
  let value = scanned(i, held);
  if start + i < count / 4 { y[start + i] = value; }
}

fn store(start: u32, i: u32, held: Round) {
  store_row(start, i, held.a);
  store_row(start, i + BLOCK, held.b);
  store_row(start, i + 2 * BLOCK, held.c);
  store_row(start, i + 3 * BLOCK, held.d);
}

@compute @workgroup_size(BLOCK)
fn scan(@builtin(local_invocation_index) thread: u32) {
  // Tiles go out in the order in which workgroups start, so only those that are under way can be missing.
  if thread == 0 {
    announced = 0;
    if count > 4 * TILE { announced = atomicAdd(&states[0][0], 1); }
    atomicStore(&nearest, 0);  // lavapipe does not always clear workgroup memory
  }
  let tile = workgroupUniformLoad(&announced);
  let start = tile * TILE;
  if 4 * start >= count { return; }

  var held: array<Round, 4>;
  held[0] = load(start, thread);
  if ROUNDS > 1 { held[1] = load(start, thread + 4 * BLOCK); }
  if ROUNDS > 2 { held[2] = load(start, thread + 8 * BLOCK); }
  if ROUNDS > 3 { held[3] = load(start, thread + 12 * BLOCK); }
  note_sums(thread, held[0]);
  if ROUNDS > 1 { note_sums(thread + 4 * BLOCK, held[1]); }
  if ROUNDS > 2 { note_sums(thread + 8 * BLOCK, held[2]); }
  if ROUNDS > 3 { note_sums(thread + 12 * BLOCK, held[3]); }
  workgroupBarrier();

  let tile_sum = scan_threads(OF_TILE, scan_run(thread * ROWS, ROWS), thread);
  if thread == 0 { publish(tile, TILE_SUM, tile_sum); }
  let before = scan_threads(OF_LOOK_BACK, look_back(tile, thread), thread);
  if thread == 0 {
    publish(tile, RUNNING_TOTAL, before + tile_sum);
    before_tile = before;
  }
  workgroupBarrier();

  store(start, thread, held[0]);
  if ROUNDS > 1 { store(start, thread + 4 * BLOCK, held[1]); }
  if ROUNDS > 2 { store(start, thread + 8 * BLOCK, held[2]); }
  if ROUNDS > 3 { store(start, thread + 12 * BLOCK, held[3]); }
  // The values after the last whole vector.
  let ragged = count / 4;
  if thread == 0 && count % 4 != 0 && ragged - start < TILE {
    y[ragged] = select(y[ragged], scanned(ragged - start, x[ragged]), vec4u(0, 1, 2, 3) < vec4u(count % 4));
  }
}
