#pragma once

// Local blocks, and lists of blocks.

#include "python/transfers.hpp"

namespace hetstage::python {

/// `origin` is None, or a task, a rank and an index.
void put_block(client::Client& client, const Block& block, py::handle timeout, py::handle origin);

/// The dtype's text, and a list for each other member of hetstage.BlockInfo, with the
/// attrs as JSON.
py::tuple list_blocks(client::Client& client, py::handle name, py::handle step, py::handle timeout);

/// From a hetstage.BlockInfo or a position. Raises TypeError for anything else.
client::BlockChoice block_choice_from(py::handle block);

}  // namespace hetstage::python
