#pragma once

// The one kernel that every build has. The driver compiles it for whatever GPU it finds, so that
// neither building nor running hetstage takes a CUDA toolkit.

#include "geometry/dims.hpp"

namespace hetstage::device {

/// Copies `count` words, one for each thread. The kernel knows the offsets of these members.
struct Gather {
  struct Axis {
    std::int64_t to_stride;
    std::int64_t from_stride;
    std::uint32_t extent;
  };

  std::byte* to;
  const std::byte* from;  ///< Null to write zeros.
  std::uint32_t count;
  std::uint32_t word_bytes;  ///< 1, 2, 4, 8 or 16.
  Axis axes[max_dims + 1];   ///< Fastest first. Their extents multiply to `count`.
};
static_assert(sizeof(Gather::Axis) == 24 && sizeof(Gather) == 432);

inline constexpr char gather_ptx[] = R"(
.version 6.0
.target sm_50
.address_size 64

.visible .entry gather(.param .align 8 .b8 job[432]) {
  .reg .pred %done, %is<5>;
  .reg .u32 %block, %threads, %index, %count, %extent, %rest, %position, %size;
  .reg .u64 %to, %from, %axis, %steps, %stride, %low, %high;

  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %block, %threads, %index;
  ld.param.u32 %count, [job + 16];
  setp.ge.u32 %done, %index, %count;
  @%done ret;

  // Take one digit of the index after another, and step along its axis in both arrays.
  ld.param.u64 %to, [job];
  ld.param.u64 %from, [job + 8];
  mov.u64 %axis, job;
next_axis:
  add.u64 %axis, %axis, 24;
  ld.param.u32 %extent, [%axis + 16];
  div.u32 %rest, %index, %extent;
  mul.lo.u32 %position, %rest, %extent;
  sub.u32 %position, %index, %position;
  cvt.u64.u32 %steps, %position;
  ld.param.u64 %stride, [%axis];
  mad.lo.u64 %to, %steps, %stride, %to;
  ld.param.u64 %stride, [%axis + 8];
  mad.lo.u64 %from, %steps, %stride, %from;
  mov.u32 %index, %rest;
  setp.eq.u32 %done, %index, 0;
  @!%done bra next_axis;

  ld.param.u32 %size, [job + 20];
  setp.eq.u32 %is0, %size, 1;
  setp.eq.u32 %is1, %size, 2;
  setp.eq.u32 %is2, %size, 4;
  setp.eq.u32 %is3, %size, 8;
  setp.eq.u32 %is4, %size, 16;
  mov.u64 %low, 0;
  mov.u64 %high, 0;
  setp.eq.u64 %done, %from, 0;
  @%done bra store;
  @%is0 ld.global.u8 %low, [%from];
  @%is1 ld.global.u16 %low, [%from];
  @%is2 ld.global.u32 %low, [%from];
  @%is3 ld.global.u64 %low, [%from];
  @%is4 ld.global.v2.u64 {%low, %high}, [%from];
store:
  @%is0 st.global.u8 [%to], %low;
  @%is1 st.global.u16 [%to], %low;
  @%is2 st.global.u32 [%to], %low;
  @%is3 st.global.u64 [%to], %low;
  @%is4 st.global.v2.u64 [%to], {%low, %high};
  ret;
}
)";

}  // namespace hetstage::device
