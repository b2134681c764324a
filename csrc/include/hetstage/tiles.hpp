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
///
template <class Space, class Word>
struct TeamCopy {
  static constexpr int team_size = 256, batch = Tiling::batch, few = Tiling::few;
  // The hint passes the functor as the kernel's argument. Otherwise one of this size goes through
  // constant memory, and each launch waits for the one before.
  using Policy = Kokkos::TeamPolicy<Space, Kokkos::LaunchBounds<team_size>,
                                    Kokkos::Experimental::WorkItemProperty::HintLightWeight_t>;
  using Team = typename Policy::member_type;
  struct alignas(16) Offsets {
    std::int64_t to, from;
  };

  /// A column of a tile that has been moved up by `skew` rows.
  struct alignas(16) Skewed {
    Word* to;
    int in_tile;
    int skew;
  };

  Tiling tiling;

  KOKKOS_FUNCTION int pitch() const {
    constexpr int bank = sizeof(Word) < 4 ? 4 / sizeof(Word) : 1;
    return ((tiling.width + bank - 1) / bank | 1) * bank;
  }

  KOKKOS_FUNCTION std::size_t scratch_bytes() const {
    const int words = tiling.transposes ? tiling.padded_height * pitch() + few : 0;
    return (tiling.padded_height + tiling.padded_width) * sizeof(Offsets) +
           (tiling.lead ? tiling.padded_width * sizeof(Skewed) : 0) + words * sizeof(Word);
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

  KOKKOS_FUNCTION static std::int64_t clamped(std::int64_t index, std::int64_t most) {
    return index < 0 ? 0 : index < most ? index : most;
  }

  /// Calls `store(a, b, load(a, b))` for all `a < a_count` and `b < b_count`, and for some more
  /// values of `b`, within its last batch. Neighbouring threads take neighbouring values of `a`.
  /// They load `at_once` words before they store one, which hides the latency of global memory.
  template <int at_once, class Load, class Store>
  KOKKOS_FUNCTION static void move(const Team& team, unsigned a_count, int b_count, Load load,
                                   Store store) {
    const int items = a_count * ((b_count + batch - 1) / batch);
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, items), [&](unsigned item) {
      const int a = item % a_count, first = item / a_count * batch;
      const auto move_some = [&](int b, int count) {
        decltype(load(0, 0)) words[at_once];
        for (int i = 0; i < count; ++i) words[i] = load(a, b + i);
        for (int i = 0; i < count; ++i) store(a, b + i, words[i]);
      };
      if (at_once > few && b_count - first > few) return move_some(first, at_once);
      for (int b = first; b < b_count && b < first + (at_once > few ? few : batch); b += few)
        move_some(b, few);
    });
  }

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const unsigned rank = team.league_rank(), band_tiles = tiling.band * tiling.row_tiles;
    const unsigned band_start = rank / band_tiles * tiling.band, in_band = rank % band_tiles;
    const unsigned left = tiling.column_tiles - band_start;
    const unsigned across = left < tiling.band ? left : tiling.band;
    const auto first_row = std::int64_t{in_band / across} * tiling.height;
    const auto unclipped =
        std::int64_t{band_start + in_band % across} * tiling.width - tiling.shift;
    const auto first_column = clamped(unclipped, tiling.columns.count);
    const int lead = tiling.lead;
    // The rows that the array has, counted from `first_row`.
    const int row_begin = first_row > 0 ? -lead : 0;
    const int row_end =
        static_cast<int>(clamped(tiling.rows.count - first_row + lead, tiling.height + lead)) -
        lead;
    const int column_count =
        static_cast<int>(clamped(unclipped + tiling.width, tiling.columns.count) - first_column);

    // The tables have whole batches, so that no load needs a test. Past the array's ends, they
    // repeat its first or last row or column.
    auto* const rows =
        static_cast<Offsets*>(team.team_shmem().get_shmem_aligned(scratch_bytes(), 16));
    auto* const columns = rows + tiling.padded_height;
    auto* const skewed = reinterpret_cast<Skewed*>(columns + tiling.padded_width);
    auto* const tile = reinterpret_cast<Word*>(skewed + (lead ? tiling.padded_width : 0));
    const int line = pitch();
    Kokkos::parallel_for(
        Kokkos::TeamThreadRange(team, tiling.padded_height + tiling.padded_width), [&](int i) {
          if (i < tiling.padded_height) {
            rows[i] = offsets_at(tiling.rows, clamped(first_row - lead + i, tiling.rows.count - 1));
            return;
          }
          const int entry = i - tiling.padded_height,
                    column = entry < column_count ? entry : column_count - 1;
          columns[entry] = offsets_at(tiling.columns, first_column + column);
          if (lead == 0) return;
          Word* const start = reinterpret_cast<Word*>(tiling.to + columns[entry].to) + first_row;
          const int skew = reinterpret_cast<std::uintptr_t>(start) / sizeof(Word) & (lead - 1);
          skewed[entry] = {start - skew, (lead - skew) * line + column, skew};
        });
    team.team_barrier();

    const auto source = [&](int row, int column) {
      return *reinterpret_cast<const Word*>(tiling.from + rows[row].from + columns[column].from);
    };
    const auto store = [&](int row, int column, Word word) {
      if (column < column_count)
        *reinterpret_cast<Word*>(tiling.to + rows[row].to + columns[column].to) = word;
    };
    if (!tiling.transposes) {
      return move<batch>(
          team, row_end, column_count,
          [&](int row, int column) { return tiling.from ? source(row, column) : Word{}; }, store);
    }
    move<batch>(
        team, column_count, lead + row_end,
        [&](int column, int row) { return source(row, column); },
        [&](int column, int row, Word word) { tile[row * line + column] = word; });
    team.team_barrier();
    if (lead == 0) {
      return move<few>(
          team, row_end, column_count,
          [&](int row, int column) { return tile[row * line + column]; }, store);
    }
    move<few>(
        team, tiling.height, column_count,
        [&](int place, int column) {
          const Skewed at = skewed[column];
          const bool inside = unsigned(place - row_begin - at.skew) < unsigned(row_end - row_begin);
          return Kokkos::make_pair(inside ? at.to + place : nullptr,
                                   tile[place * line + at.in_tile]);
        },
        [](int, int, Kokkos::pair<Word*, Word> word) {
          if (word.first) *word.first = word.second;
        });
  }

  void launch(const Space& space) const {
    Policy policy(space, static_cast<int>(tiling.row_tiles * tiling.column_tiles),
                  is_host<Space> ? 1 : team_size);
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
