#pragma once

#include <functional>
#include <map>
#include <set>

#include "geometry/box_overlay.hpp"
#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

/// A staged dataset of a closed file, or one layer of a flushed one.
struct StoredArray {
  std::uint64_t address = 0;  ///< Of the dataset, in the skeleton.
  std::string dtype;
  ElementSource source;
  std::vector<Box> boxes;  ///< Those that have been written.
  HETSTAGE_FIELDS(address, dtype, source, boxes)
};

/// What a file knows of objects that no path may lead to.
struct UnlinkedObjects {
  /// An object that the program keeps alive with H5Oincr_refcount, if `count` is above 0.
  struct Pin {
    std::uint64_t address = 0;
    std::int64_t count = 0;
    HETSTAGE_FIELDS(address, count)
  };

  std::vector<Pin> pins;
  /// Staged datasets that a close has freed, as no path led to them. A circle of groups may still
  /// hold one.
  std::vector<std::uint64_t> lost;
  HETSTAGE_FIELDS(pins, lost)
};

/// The staged elements of one dataset. Where there are none, the skeleton's show: usually the fill
/// value. Published elements never change, so what overwrites them goes to a new layer, and the
/// close merges the layers.
class Array {
 public:
  /// Writes go to `source`.
  Array(std::string dtype, ElementSource source);
  /// For a file that has been loaded. Writes go to `overlay`, but a sole writer adds new elements
  /// to the stored step.
  Array(const StoredArray& stored, ElementSource overlay, bool only_writer);

  const std::string& dtype() const { return dtype_; }
  /// The sources of all its layers.
  std::vector<ElementSource> sources() const;
  const ElementSource& source_of(const BoxOverlay::Tile& tile) const {
    return layers_.at(tile.owner).source;
  }
  std::int64_t element_bytes() const { return size_of_dtype(dtype_); }
  bool empty() const { return volume_ == 0; }
  bool is_partly_on_disk() const;
  bool covers(const Hyperslab& what) const { return tiles_.covered(what) == what.volume(); }
  /// What has been written, in as few boxes as is easy.
  std::vector<BoxOverlay::Tile> tiles() const;
  std::vector<Box> boxes() const;

  /// Leaves alone the elements of `to` that have not been written.
  void read(const Hyperslab& what, const StridedView& to) const;
  /// `shared` says that other ranks write to the dataset too.
  void write(const Box& box, const StridedView& from, bool shared = false,
             const PutFunction& put_box = put);
  /// Visits all that has been written, or these boxes of it, in dense copies of a modest size.
  using SlabVisitor = std::function<void(const Box&, void*)>;
  void each_slab(const SlabVisitor& visit) const { each_slab(boxes(), visit); }
  void each_slab(std::vector<Box> boxes, const SlabVisitor& visit) const;
  /// Learns what other ranks have written.
  void merge_other_ranks();
  /// Adds a layer that another process has written, on top of the others.
  void add(const StoredArray& layer);
  /// Forgets all elements outside `kept`, or all if that is none. Later writes go to `next`.
  void truncate(const std::optional<Box>& kept, ElementSource next);
  /// Copies all elements to `next`, where writes go on.
  void consolidate(ElementSource next);
  /// Completes the steps that this process has put with no shape.
  void finish();

  /// The layers of all its elements; and those that this process has written since the last
  /// `publish`.
  std::vector<StoredArray> layers(std::uint64_t address) const;
  std::vector<StoredArray> take_unflushed(std::uint64_t address);
  /// Makes its elements immutable: what overwrites them now goes to `overlay`. Removes the layers
  /// that are wholly hidden, and returns their sources.
  std::vector<ElementSource> publish(ElementSource overlay);

  /// The source, if one has all its elements and no others.
  const ElementSource* only_source() const;
  /// The same, if that is exactly a dataset of this shape, holes apart.
  const ElementSource* whole_source(const Dims& shape) const;
  const Box& bounds() const { return bounds_; }

 private:
  struct Layer {
    ElementSource source;
    std::int64_t shown = 0;  ///< How many of its elements no later layer hides.
    bool is_put_to = false;
    bool is_exact = true;  ///< It has no elements that the dataset lacks.
  };
  using Key = std::uint64_t;  ///< Of a layer, and so the owner of its tiles.

  Key add_layer(ElementSource source);
  void lay(const Box& box, Key layer);
  void put_into(Key layer, const Box& box, const StridedView& from, const PutFunction& put_box);
  /// The parts of the box that have not been published.
  std::vector<Box> unpublished_in(const Box& box) const;
  std::vector<StoredArray> grouped(std::uint64_t address,
                                   const std::vector<BoxOverlay::Tile>& tiles) const;

  std::string dtype_;
  std::map<Key, Layer> layers_;
  std::map<std::pair<std::string, std::int64_t>, Key> keys_;  ///< By the source's name and step.
  Key next_key_ = 0;
  Key overlay_ = 0;             ///< The layer for writes over published elements.
  std::optional<Key> base_;     ///< The layer for other writes, if there is one.
  std::set<Key> maybe_hidden_;  ///< Layers that may be wholly hidden.
  BoxOverlay tiles_, published_;
  std::vector<BoxOverlay::Tile> unflushed_;  ///< This process' writes, in order.
  /// All ranks' writes since the last `publish`, once there is a base.
  std::vector<Box> unpublished_;
  std::int64_t volume_ = 0;
  Box bounds_;
};

}  // namespace hetstage::hdf5
