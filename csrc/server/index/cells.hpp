#pragma once

#include "server/core/ids.hpp"

namespace hetstage::server {

/// The common decomposition: a step's array is cut into near-cubic cells, each indexed by one
/// server. Every server works it out from the name and the shape alone, so none has to be asked.
class Cells {
 public:
  struct Cell {
    NodeId owner = 0;
    Box box;
  };

  explicit Cells(const Group& group) : owners_(group.stores) {}

  /// The cells that `box` meets. A step with no shape is one cell.
  std::vector<Cell> meeting(const wire::StepHeader& header, const Box& box);

 private:
  const Dims& grid(const Dims& shape);

  const std::vector<NodeId>& owners_;
  std::vector<std::pair<Dims, Dims>> grids_;  ///< Of the latest shapes.
};

}  // namespace hetstage::server
