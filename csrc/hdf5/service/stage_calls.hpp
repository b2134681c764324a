#pragma once

// The process' connection to the service, and the few forms in which the connector uses the C API.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "geometry/hyperslab.hpp"
#include "include/hetstage.h"
#include "wire/codec.hpp"

namespace hetstage::hdf5 {

/// Connects at the first call, and again in a forked child.
hetstage_stage* stage();
/// Ends the connection, if there is one: in order, or else as a failure that readers are told of.
void disconnect(const char* failure);
/// Throws an error's message.
hetstage_status check_status(hetstage_status status);

/// The elements that were asked for have been freed.
struct StepFreed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A dataset of an ordinary file.
struct OnDisk {
  std::string path, identity;
  std::uint64_t address = 0;
  HETSTAGE_FIELDS(path, identity, address)
};

/// One step of one variable.
struct ElementSource {
  std::string name;
  std::int64_t step = 0;
  std::optional<Dims> shape;      ///< None, if it is to grow with its dataset.
  std::optional<OnDisk> on_disk;  ///< If set, the elements are there, and there is no variable.
  HETSTAGE_FIELDS(name, step, shape, on_disk)

  bool is(const ElementSource& other) const { return name == other.name && step == other.step; }
};

/// Elements in memory.
struct StridedView {
  std::byte* data;
  Dims strides_bytes;
};

using Lease = std::unique_ptr<hetstage_lease, void (*)(hetstage_lease*)>;
using StepInfo = std::unique_ptr<const hetstage_step_info, void (*)(const hetstage_step_info*)>;

std::vector<std::string> variables_under(const std::string& prefix);
/// The newest complete step, or -1.
std::int64_t latest_step(const std::string& name);
/// Null if nothing of the step is there.
StepInfo step_info(const ElementSource& source);
/// The boxes of its blocks.
std::vector<Box> blocks_of(const ElementSource& source);
Dims dims_at(const std::int64_t* values, std::size_t count);
void discard(const ElementSource& source);

std::int64_t size_of_dtype(const std::string& dtype);

void put(const ElementSource& to, const std::string& dtype, const Box& box,
         const StridedView& from);
/// `put`, or something that puts later.
using PutFunction = std::function<decltype(put)>;
/// `call` is hetstage_put_async or hetstage_put_borrowed.
hetstage_request* start_put(decltype(&hetstage_put_async) call, const ElementSource& to,
                            const std::string& dtype, const Box& box, const StridedView& from);
/// These are for elements that have been put, so they do not wait for a writer.
void get(const ElementSource& from, const std::string& dtype, const Hyperslab& what,
         const StridedView& to);
/// Leases the pieces of a box. They stay valid even if the step is freed.
Lease lease_box(const ElementSource& from, const Box& box);

}  // namespace hetstage::hdf5
