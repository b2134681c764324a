#include "geometry/box_overlay.hpp"

#include <numeric>
#include <span>

namespace hetstage {
namespace {

/// The words of a node: these, and then the corners of its tile and of its subtree's bounds.
constexpr std::size_t owner_word = 0, mark_word = 1, first_corner_word = 2;

/// The bits of the mark. Above them, the first and the last node of a tree have its size.
constexpr std::int64_t is_removed = 1;
constexpr std::int64_t is_bare = 2;  ///< All of the subtree is removed.
constexpr int size_shift = 2;

/// The middle node of any range is the root of that range's tree.
template <class Word>
struct Nodes {
  std::span<Word> words;
  std::size_t ndim;

  std::size_t stride() const { return first_corner_word + 4 * ndim; }
  std::size_t size() const { return words.size() / stride(); }
  Word* operator[](std::size_t node) const { return words.data() + node * stride(); }
  Word* box(std::size_t node) const { return (*this)[node] + first_corner_word; }
  Word* bounds(std::size_t node) const { return box(node) + 2 * ndim; }
  Word& mark(std::size_t node) const { return (*this)[node][mark_word]; }
  std::size_t tree_size(std::size_t first_or_last) const {
    return mark(first_or_last) >> size_shift;
  }

  BoxOverlay::Tile tile(std::size_t node) const {
    BoxOverlay::Tile found{.owner = std::uint64_t((*this)[node][owner_word])};
    for (std::size_t axis = 0; axis < ndim; ++axis) {
      found.box.lo.push_back(box(node)[axis]);
      found.box.hi.push_back(box(node)[ndim + axis]);
    }
    return found;
  }

  bool meets(const Word* corners, const Box& other) const {
    for (std::size_t axis = 0; axis < ndim; ++axis) {
      if (std::max(corners[axis], other.lo[axis]) >= std::min(corners[ndim + axis], other.hi[axis]))
        return false;
    }
    return true;
  }

  /// Visits the nodes whose tiles intersect `wanted`. If the nodes are mutable, it marks bare
  /// subtrees.
  template <class Visit>
  void search(const Box& wanted, const Visit& visit) const {
    if (wanted.ndim() != ndim) return;
    for (std::size_t first = 0, end = size(); first < end; first += tree_size(first)) {
      search(first, tree_size(first), wanted, visit);
    }
  }

  /// Returns whether the tree is bare.
  template <class Visit>
  bool search(std::size_t first, std::size_t count, const Box& wanted, const Visit& visit) const {
    const auto root = first + count / 2;
    if (count == 0 || mark(root) & is_bare) return true;
    if (!meets(bounds(root), wanted)) return false;
    const bool left = search(first, count / 2, wanted, visit);
    if (!(mark(root) & is_removed) && meets(box(root), wanted)) visit(root);
    const bool right = search(root + 1, (count - 1) / 2, wanted, visit);
    const bool bare = left && right && mark(root) & is_removed;
    if constexpr (!std::is_const_v<Word>) mark(root) |= bare * is_bare;
    return bare;
  }

  /// Writes a tree of these nodes of `from`, starting at `first`.
  void build(std::size_t first, const Nodes& from, std::span<std::size_t> chosen) const {
    if (chosen.empty()) return;
    const auto middle = chosen.size() / 2;
    const auto root = first + middle;
    std::size_t widest = 0;
    std::int64_t widest_spread = -1;
    for (std::size_t axis = 0; axis < ndim; ++axis) {
      auto lo = from.box(chosen[0])[axis], last_start = lo, hi = lo;
      for (const auto node : chosen) {
        lo = std::min(lo, from.box(node)[axis]);
        last_start = std::max(last_start, from.box(node)[axis]);
        hi = std::max(hi, from.box(node)[ndim + axis]);
      }
      bounds(root)[axis] = lo;
      bounds(root)[ndim + axis] = hi;
      if (last_start - lo <= widest_spread) continue;
      widest_spread = last_start - lo;
      widest = axis;
    }
    if (chosen.size() > 1) {
      std::ranges::nth_element(chosen, chosen.begin() + middle, {},
                               [&](std::size_t node) { return from.box(node)[widest]; });
    }
    std::copy(from[chosen[middle]], from.bounds(chosen[middle]), (*this)[root]);
    mark(root) = 0;
    build(first, from, chosen.first(middle));
    build(root + 1, from, chosen.subspan(middle + 1));
  }
};

using MutableNodes = Nodes<std::int64_t>;

}  // namespace

std::vector<BoxOverlay::Tile> BoxOverlay::lay(const Tile& tile) {
  if (words_.empty()) ndim_ = tile.box.ndim();
  if (tile.box.empty() || tile.box.ndim() != ndim_) return {};
  std::vector<Tile> hidden;
  const MutableNodes nodes{words_, ndim_};
  nodes.search(tile.box, [&](std::size_t node) {
    nodes.mark(node) |= is_removed;
    hidden.push_back(nodes.tile(node));
  });
  removed_ += hidden.size();
  if (removed_ > nodes.size() / 2) {
    rebuild_from(0);
    words_.shrink_to_fit();
  }
  for (Tile& under : hidden) {
    for (const Box& rest : subtract(under.box, tile.box)) add({rest, under.owner});
    under.box = intersection(under.box, tile.box);
  }
  add(tile);
  return hidden;
}

void BoxOverlay::add(const Tile& tile) {
  words_.resize(words_.size() + MutableNodes{words_, ndim_}.stride());
  const MutableNodes nodes{words_, ndim_};
  const auto last = nodes.size() - 1;
  nodes[last][owner_word] = tile.owner;
  nodes.mark(last) = 1 << size_shift;
  for (std::int64_t* corners : {nodes.box(last), nodes.bounds(last)}) {
    std::ranges::copy(tile.box.hi, std::ranges::copy(tile.box.lo, corners).out);
  }
  auto first = last;
  while (first > 0 && nodes.tree_size(first - 1) <= nodes.size() - first) {
    first -= nodes.tree_size(first - 1);
  }
  if (first < last) rebuild_from(first);
}

void BoxOverlay::rebuild_from(std::size_t first) {
  const auto stride = MutableNodes{words_, ndim_}.stride();
  std::vector<std::int64_t> old_words(words_.begin() + first * stride, words_.end());
  const MutableNodes old{old_words, ndim_};
  std::vector<std::size_t> shown(old.size());
  std::iota(shown.begin(), shown.end(), 0);
  removed_ -= std::erase_if(shown, [&](std::size_t node) { return old.mark(node) & is_removed; });
  words_.resize((first + shown.size()) * stride);
  if (shown.empty()) return;
  const MutableNodes nodes{words_, ndim_};
  nodes.build(first, old, shown);
  nodes.mark(first) = nodes.mark(nodes.size() - 1) = shown.size() << size_shift;
}

void BoxOverlay::find(const Box& box, const std::function<void(const Tile&)>& visit) const {
  const Nodes<const std::int64_t> nodes{words_, ndim_};
  nodes.search(box, [&](std::size_t node) { visit(nodes.tile(node)); });
}

std::int64_t BoxOverlay::covered(const Hyperslab& hyperslab) const {
  std::int64_t elements = 0;
  find(hyperslab.bounds(), [&](const Tile& tile) {
    if (const auto part = hyperslab.within(tile.box)) elements += part->volume();
  });
  return elements;
}

std::optional<Box> BoxOverlay::hole(const Hyperslab& hyperslab) const {
  const auto elements = covered(hyperslab);
  if (elements == hyperslab.volume()) return std::nullopt;
  const Box bounds = hyperslab.bounds();
  if (elements == 0) return bounds;
  // Some tile has a face inside the bounds. Bisect at the most central one.
  Box below = bounds;
  Box above = bounds;
  double best_balance = 0;
  find(bounds, [&](const Tile& tile) {
    for (std::size_t axis = 0; axis < bounds.ndim(); ++axis) {
      for (const auto face : {tile.box.lo[axis], tile.box.hi[axis]}) {
        const auto shorter = std::min(face - bounds.lo[axis], bounds.hi[axis] - face);
        const double balance = static_cast<double>(shorter) / (bounds.hi[axis] - bounds.lo[axis]);
        if (balance <= best_balance) continue;
        best_balance = balance;
        below = above = bounds;
        below.hi[axis] = above.lo[axis] = face;
      }
    }
  });
  if (const auto found = hole(*hyperslab.within(below))) return found;
  return hole(*hyperslab.within(above));
}

}  // namespace hetstage
