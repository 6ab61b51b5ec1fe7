// Work-items wait in groups of 64, which no warp or wavefront straddles.
// The fence is never reached, as a xorshift never comes to 0, but no compiler can tell that and drop the loop.
void kerndyno_delay(uint kerndyno_line) {
  const uint kerndyno_item =
      get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2));
  const uint kerndyno_group = get_group_id(0) + 977 * get_group_id(1) + 7919 * kerndyno_line;
  const uint kerndyno_hash = (kerndyno_group * 0x9E3779B1u ^ kerndyno_item / 64 * 0x85EBCA6Bu) * 0xC2B2AE35u;
  uint kerndyno_left = kerndyno_hash >> 31 ? 0 : (kerndyno_hash >> 8) % (4 * KERNDYNO_DELAY);
  uint kerndyno_state = kerndyno_hash | 1;
  while (kerndyno_left--) {
    kerndyno_state ^= kerndyno_state << 13;
    kerndyno_state ^= kerndyno_state >> 17;
    kerndyno_state ^= kerndyno_state << 5;
  }
  if (!kerndyno_state) mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}
#define barrier(kerndyno_flags) (barrier(kerndyno_flags), kerndyno_delay(__LINE__))
