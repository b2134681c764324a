#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "geometry/hyperslab.hpp"

namespace hetstage {

/// What is visible when boxes are laid over one another: disjoint tiles, each from one owner.
///
/// Tiles live in static bounding-box trees of 1, 2, 4, ... tiles, merged like the digits of a
/// binary counter, so both laying a box and finding one take polylogarithmic time.
class BoxOverlay {
 public:
  struct Tile {
    Box box;
    std::uint64_t owner = 0;
  };

  /// Lays a box on top, and returns the parts of other tiles that it hides. A box that is
  /// empty, or has another number of axes than the first, is ignored.
  std::vector<Tile> lay(const Tile& tile);

  /// Visits every tile that intersects `box`.
  void find(const Box& box, const std::function<void(const Tile&)>& visit) const;

  /// How many elements of `hyperslab` are under a tile.
  std::int64_t covered(const Hyperslab& hyperslab) const;

  /// A box around some elements of `hyperslab` that no tile covers, if there are any.
  std::optional<Box> hole(const Hyperslab& hyperslab) const;

  /// What it has allocated.
  std::size_t capacity_bytes() const { return words_.capacity() * sizeof words_[0]; }

 private:
  void add(const Tile& tile);
  /// Makes one tree of the tiles from this node on.
  void rebuild_from(std::size_t first);

  /// The nodes of all trees, largest tree first, with no more words than their axes need.
  std::vector<std::int64_t> words_;
  std::uint32_t ndim_ = 0;
  std::uint32_t removed_ = 0;  ///< Nodes whose tiles no longer show.
};

}  // namespace hetstage
