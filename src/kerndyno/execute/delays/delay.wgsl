// One invocation in 128 waits, and holds up its subgroup. WGSL has no clock, and only atomics are sure to be kept.
var<workgroup> kerndyno_calls: atomic<u32>;
// Set where the entry point takes it. Without it, all workgroups would wait at the same barriers, and none at others.
var<private> kerndyno_position: vec3u;

fn kerndyno_delay() {
  let seed = 104729u * kerndyno_position.x + 15485863u * kerndyno_position.y + 32452843u * kerndyno_position.z;
  var hash = (atomicAdd(&kerndyno_calls, 1u) + 1u + seed) * 0x9E3779B1u;
  hash = (hash ^ (hash >> 15u)) * 0x85EBCA6Bu;
  for (var left = select(0u, (hash >> 4u) % KERNDYNO_DELAY, hash >> 25u == 0u); left > 0u; left--) {
    if atomicAdd(&kerndyno_calls, 1u) == 0xFFFFFFFFu { break; }
  }
}
