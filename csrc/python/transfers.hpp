#pragma once

// Puts and gets of NumPy arrays.

#include "client/client.hpp"
#include "client/frontend/block.hpp"
#include "client/frontend/recycled.hpp"
#include "python/arrays.hpp"

namespace hetstage::python {

/// The arguments of a put, as in hetstage.client.blocks.Block.
struct Block {
  py::handle name;
  py::handle arrays;  ///< A NumPy array, or a dict with one for each field.
  py::handle step, box, shape;
  py::handle attrs = Py_None;     ///< JSON.
  py::handle transfer = Py_None;  ///< Given if the arrays stand in for a GPU's.
  py::handle dtype = Py_None;     ///< Of the records that a dict makes up.

  static Block from(const py::tuple& members);
};

/// Where a block goes. With no `block_shape`, the block is as large as the box.
client::Placement placement_from(const Dims* block_shape, py::handle box, py::handle shape);

/// The checked arguments of a put.
struct PutCall {
  PutCall(const Block& block, py::handle timeout, bool blocking);

  const client::Wait wait;
  const client::Recycled<wire::Put> put;
  client::BlockSource source;
};

void put(client::Client& client, const Block& block, py::handle timeout);

using ChosenBlock = std::optional<client::BlockChoice>;

/// Makes `get`, which may be recycled, a blocking one of this box. It is for the host, and its
/// halo and layout are left.
void describe_get(wire::Get& get, py::handle name, py::handle step, py::handle box,
                  const client::Wait& wait);

/// A new array, in the get's layout.
py::object get_new_array(client::Client& client, const wire::Get& get, const ChosenBlock& block,
                         const client::Wait& wait);

/// Fills a writable NumPy array, which stands in for a GPU's if `transfer` is not None.
void get_into(py::array out, py::handle transfer, client::Client& client, wire::Get& get,
              const ChosenBlock& block, const client::Wait& wait);

/// A new array for each of these whole steps, which the rank holds.
std::vector<py::object> get_all(client::Client& client,
                                const std::vector<std::pair<std::string, Step>>& steps);

}  // namespace hetstage::python
