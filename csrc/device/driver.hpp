#pragma once

// All that hetstage asks of a GPU's driver. cuda.cpp is the only file that knows the vendor.
// Failures throw Error.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "kernels/job.hpp"

namespace hetstage::device {

/// The vendor's handle for a queue of work.
using Stream = void*;

/// One process' state on one device.
struct Context {
  void* handle = nullptr;
  int device = 0;

  bool operator==(const Context&) const = default;
};

/// Nothing for host memory. Loads no driver: a process without one has no device memory.
std::optional<Context> context_of(const void* address);

/// The context that CUDA's runtime, and so every array library, has on a device. These two load the
/// driver.
Context primary_context(int device);
Context primary_context(const std::string& uuid);

std::string uuid_of(const Context& context);

/// Makes a context the calling thread's for a while. All that follows acts on that one.
class ContextScope {
 public:
  explicit ContextScope(const Context& context);
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();
};

/// Never used twice, not even after a reset of the device, unlike a handle.
std::uint64_t context_id();

Stream default_stream();
/// A stream that waits for no other by itself. It lasts as long as the context, as does the memory.
Stream make_stream();
std::byte* allocate(std::int64_t size_bytes);
std::byte* allocate_pinned(std::int64_t size_bytes);

void deallocate(std::byte* data);

/// Memory of the context's device that lasts while any process has its descriptor or a mapping.
struct SharedMemory {
  Descriptor descriptor;
  std::int64_t size_bytes = 0;  ///< Rounded up to what the driver allocates.
};
SharedMemory allocate_shared(const Context& context, std::int64_t size_bytes);
/// Maps all of it for the context's device, which need not be the one that has it.
std::byte* map_shared(const Context& context, int descriptor, std::int64_t size_bytes,
                      bool writable);
void unmap_shared(std::byte* data, std::int64_t size_bytes) noexcept;

/// These sleep or spin, as the program has told the driver to.
void await(Stream stream);
void await_device();

/// Stands for the work that was queued in a stream when it was made.
class Event {
 public:
  explicit Event(Stream stream);

  void await() const;
  /// Makes whatever is queued on `stream` from now on wait for that work.
  void make_wait(Stream stream) const;

 private:
  std::shared_ptr<void> event_;
};

/// Lets all devices reach host memory by themselves, at the same addresses. False if they cannot.
bool pin(std::byte* data, std::int64_t size_bytes);
bool is_pinned(const std::byte* data);
void unpin(const Context& context, std::byte* data) noexcept;

/// Copies to host memory that need not be pinned, and returns when that is done.
void copy_to_host(std::byte* to, const std::byte* from, std::int64_t size_bytes);

/// Queues a copy for a DMA engine. Each side lies in one allocation or pinned range.
void queue_bytes(std::byte* to, const std::byte* from, std::int64_t size_bytes, Stream stream);

/// Likewise for `count` rows that are `pitch_bytes` apart in the source, and follow one another in
/// the target.
void queue_rows(std::byte* to, const std::byte* from, std::int64_t row_bytes,
                std::int64_t pitch_bytes, std::int64_t count, Stream stream);

/// Queues the tile kernel, which takes any strides.
void queue_elements(const kernels::SimpleCopy& copy, Stream stream);

}  // namespace hetstage::device
