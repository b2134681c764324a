#pragma once

// Private. The Kokkos kernel that changes layouts on GPUs. It runs on any execution space, but a
// host does better with the library's vector loops. C++17.

#include <Kokkos_Core.hpp>

#include "tiling.hpp"

namespace hetstage::detail {

template <class Space>
inline constexpr bool is_host = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

struct alignas(16) WideWord {
  std::uint64_t low, high;
};

/// Each team copies one tile. A transposing one passes through scratch memory, so that neighbouring
/// threads touch neighbouring words of both arrays; its lines are padded to spread over the banks.
/// A thread loads `batch` words before it stores one.
template <class Space, class Word, int team_size = 256, int batch = 8>
struct TeamCopy {
  // The hint passes the functor as the kernel's argument. Otherwise one of this size goes through
  // constant memory, and each launch waits for the one before.
  using Policy = Kokkos::TeamPolicy<Space, Kokkos::LaunchBounds<team_size>,
                                    Kokkos::Experimental::WorkItemProperty::HintLightWeight_t>;
  using Team = typename Policy::member_type;
  struct alignas(16) Offsets {
    std::int64_t to, from;
  };

  Tiling tiling;
  unsigned row_tiles = static_cast<unsigned>(tiling.rows.tiles());
  unsigned swap = 0;//TUNE

  KOKKOS_FUNCTION int height() const { return 1 << tiling.rows.tile_bits; }
  KOKKOS_FUNCTION int width() const { return 1 << tiling.columns.tile_bits; }
  KOKKOS_FUNCTION int pitch() const { return width() + (sizeof(Word) < 4 ? 4 / sizeof(Word) : 1); }

  KOKKOS_FUNCTION std::size_t scratch_bytes() const {
    const auto tile_bytes = tiling.transposes ? height() * pitch() * sizeof(Word) : 0;
    return (height() + width()) * sizeof(Offsets) + tile_bytes;
  }

  KOKKOS_FUNCTION static Offsets offsets_at(const Side& side, std::uint64_t index) {
    Offsets offsets{0, 0};
    for (int number = 0; number < side.ndim; ++number) {
      const Axis& axis = side.axes[number];
      const std::uint64_t rest = number + 1 < side.ndim ? index / axis.extent : 0;
      const std::int64_t position = index - rest * axis.extent;
      offsets.to += position * axis.to_stride;
      offsets.from += position * axis.from_stride;
      index = rest;
    }
    return offsets;
  }

  /// Copies the word at `from(a, b)` to `to(a, b)` for all `a < a_count` and `b < b_count`, with
  /// neighbouring threads on neighbouring values of `a`.
  template <class To, class Load>
  KOKKOS_FUNCTION static void move(const Team& team, int a_bits, int a_count, int b_count, To to,
                                   Load load) {
    const int step = (b_count + batch - 1) / batch;
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, step << a_bits), [&](int index) {
      const int a = index & ((1 << a_bits) - 1);
      const int first = (index >> a_bits) * batch;
      if (a >= a_count) return;
      const auto line = to(a);
      const auto move_some = [&](int count) {
        Word words[batch] = {};
        for (int i = 0; i < batch; ++i) {
          if (i < count) words[i] = load(a, first + i);
        }
        for (int i = 0; i < batch; ++i) {
          if (i < count) *line(first + i) = words[i];
        }
      };
      // The first call is compiled without the tests.
      first + batch <= b_count ? move_some(batch) : move_some(b_count - first);
    });
  }

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const unsigned rank = team.league_rank();
    auto first_row = std::int64_t{rank % row_tiles} * height();
    auto first_column = std::int64_t{rank / row_tiles} * width();
    if (swap) { const unsigned g = rank / (swap * row_tiles), r = rank % (swap * row_tiles); first_row = std::int64_t{r / swap} * height(); first_column = std::int64_t{g * swap + r % swap} * width(); if (first_column >= tiling.columns.count) return; }//TUNE
    const auto left = [](std::int64_t count, int most) { return count < most ? int(count) : most; };
    const int row_count = left(tiling.rows.count - first_row, height());
    const int column_count = left(tiling.columns.count - first_column, width());

    auto* const rows =
        static_cast<Offsets*>(team.team_shmem().get_shmem_aligned(scratch_bytes(), 16));
    auto* const columns = rows + height();
    auto* const tile = reinterpret_cast<Word*>(columns + width());
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, height() + width()), [&](int i) {
      rows[i] = i < height() ? offsets_at(tiling.rows, first_row + i)
                             : offsets_at(tiling.columns, first_column + i - height());
    });
    team.team_barrier();

    const auto source = [&](int row, int column) {
      return *reinterpret_cast<const Word*>(tiling.from + rows[row].from + columns[column].from);
    };
    const auto target_row = [&](int row) {
      char* const start = tiling.to + rows[row].to;
      return [=](int column) { return reinterpret_cast<Word*>(start + columns[column].to); };
    };
    if (!tiling.transposes) {
      return move(team, tiling.rows.tile_bits, row_count, column_count, target_row,
                  [&](int row, int column) { return tiling.from ? source(row, column) : Word{}; });
    }
    const int line = pitch();
    move(
        team, tiling.columns.tile_bits, column_count, row_count,
        [&](int column) { return [=](int row) { return tile + row * line + column; }; },
        [&](int column, int row) { return source(row, column); });
    team.team_barrier();
    move(team, tiling.rows.tile_bits, row_count, column_count, target_row,
         [&](int row, int column) { return tile[row * line + column]; });
  }

  void launch(const Space& space) const {
    auto teams = static_cast<int>(row_tiles * tiling.columns.tiles());
    if (swap) teams = row_tiles * ((tiling.columns.tiles() + swap - 1) / swap * swap);//TUNE
    Policy policy(space, teams, is_host<Space> ? 1 : team_size);
    policy.set_scratch_size(0, Kokkos::PerTeam(scratch_bytes() + 16));
    Kokkos::parallel_for("hetstage::copy_tiles", policy, *this);
  }
};

/// Queues a copy on `space`, which must be able to reach both arrays.
template <class Space>
void copy_tiles(const Space& space, const Copy& copy) {
  if (copy.from && std::all_of(copy.shape, copy.shape + copy.ndim, [](auto n) { return n == 1; })) {
    using Memory = typename Space::memory_space;
    const Kokkos::View<char*, Memory> to(static_cast<char*>(copy.to), copy.element_bytes);
    const Kokkos::View<const char*, Memory> from(static_cast<const char*>(copy.from), to.size());
    return Kokkos::deep_copy(space, to, from);
  }
  const Tiling tiling(copy);
  switch (tiling.word_bytes) {
    case 1:
      return TeamCopy<Space, std::uint8_t>{tiling}.launch(space);
    case 2:
      return TeamCopy<Space, std::uint16_t>{tiling}.launch(space);
    case 4:
      return TeamCopy<Space, std::uint32_t>{tiling}.launch(space);
    case 8:
      return TeamCopy<Space, std::uint64_t>{tiling}.launch(space);
    default:
      return TeamCopy<Space, WideWord>{tiling}.launch(space);
  }
}

}  // namespace hetstage::detail
