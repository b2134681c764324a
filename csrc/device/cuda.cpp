// driver.hpp on CUDA's driver API, version 12 or later. Its calls and constants are a stable ABI,
// so they are named here, and no header or library of CUDA's is needed to build.

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"

#include "kernels/axes.hpp"
#include "kernels/device_copy.hpp"

namespace hetstage::device {
namespace {

constexpr int success = 0, out_of_memory = 2, not_found = 500;
constexpr int context_attribute = 1, memory_type_attribute = 2, ordinal_attribute = 9;
constexpr unsigned device_memory = 2;
constexpr unsigned portable_and_mapped = 1 | 2;
constexpr unsigned non_blocking = 1;
constexpr unsigned without_timing = 2;
constexpr int posix_descriptor = 1;
constexpr int read_only = 1, read_write = 3;
constexpr int minimum_granularity = 0;
constexpr std::uint64_t no_flags = 0;
constexpr const char* driver_name = "libcuda.so.1";

/// CUmemLocation.
struct Location {
  int type = 1;  // A device.
  int device;
};

/// CUmemAllocationProp.
struct AllocationProperties {
  int type = 1;  // Pinned: it does not migrate.
  int handle_types = posix_descriptor;
  Location location;
  void* windows_metadata = nullptr;
  std::uint64_t flags = 0;
};

/// CUmemAccessDesc.
struct AccessRights {
  Location location;
  int flags;
};

/// CUDA_MEMCPY2D.
struct RowCopy {
  struct {
    std::int64_t x = 0, y = 0;
    int memory_type = 4;  // Unified: the driver looks it up.
    const void *host = nullptr, *address = nullptr, *array = nullptr;
    std::int64_t pitch_bytes = 0;
  } from, to;
  std::int64_t row_bytes, count;
};

/// The driver, if the process has loaded it. Looking for it searches folders, so that is done only
/// when some library has been loaded since the last time.
void* library() {
  static std::atomic<void*> found = nullptr;
  static std::atomic<unsigned long long> loads_seen = 0;
  if (found) return found;
  unsigned long long loads = 0;
  ::dl_iterate_phdr(
      [](dl_phdr_info* first, std::size_t, void* count) {
        *static_cast<unsigned long long*>(count) = first->dlpi_adds;
        return 1;
      },
      &loads);
  if (loads != loads_seen) {
    if (void* handle = ::dlopen(driver_name, RTLD_LAZY | RTLD_NOLOAD)) found = handle;
    loads_seen = loads;
  }
  return found;
}

/// Each argument must have the size of the function's parameter.
template <class... Argument>
int attempt(const char* name, Argument... arguments) {
  void* const function = ::dlsym(library(), name);
  return function ? reinterpret_cast<int (*)(Argument...)>(function)(arguments...) : not_found;
}

const char* cause_of(int status) {
  const char* cause = nullptr;
  attempt("cuGetErrorString", status, &cause);
  return cause ? cause : "unknown error";
}

template <class... Argument>
void call(const char* name, Argument... arguments) {
  const int status = attempt(name, arguments...);
  if (status == success) return;
  const char* remedy = status == out_of_memory ? "Leave more of the GPU's memory free."
                       : status == not_found   ? "Install a driver for CUDA 12 or later."
                                               : "Check the array's address, strides and stream, "
                                                 "and the kernels that ran before.";
  throw Error(status == out_of_memory ? ErrorCode::full : ErrorCode::invalid,
              text("CUDA's ", name, " failed: ", cause_of(status), ". ", remedy));
}

/// For the functions whose first parameter is their result.
template <class Result, class... Argument>
Result result_of(const char* name, Argument... arguments) {
  Result result{};
  call(name, &result, arguments...);
  return result;
}

struct ReleaseAllocation {
  void operator()(void* handle) const { attempt("cuMemRelease", handle); }
};
/// A handle of shared memory. Descriptors and mappings outlast it.
using Allocation = std::unique_ptr<void, ReleaseAllocation>;

/// Loads the driver if need be.
int device_count() {
  if (!library() && !::dlopen(driver_name, RTLD_LAZY)) {
    throw Error(ErrorCode::invalid, text("there is no CUDA driver (", ::dlerror(),
                                         "). Run on a host with an NVIDIA GPU."));
  }
  const int status = attempt("cuInit", 0u);
  if (status == success) return result_of<int>("cuDeviceGetCount");
  throw Error(ErrorCode::invalid, text("CUDA does not start: ", cause_of(status),
                                       ". Check nvidia-smi and CUDA_VISIBLE_DEVICES."));
}

/// Each kernel is a module of its own, so that the driver compiles only those that are used.
void* tile_function(const detail::TilePlan& plan) {
  struct Module {
    int unit_bytes, word_bytes;
    const char* ptx;
  };
  using detail::Word16, detail::Word8;
  static constexpr Module modules[] = {
#include "device/tile_kernels.inc"
  };
  const Module* const module = std::ranges::find_if(modules, [&](const Module& each) {
    return each.unit_bytes == plan.unit_bytes && each.word_bytes == plan.word_bytes;
  });
  static std::mutex mutex;
  // Never destroyed, as threads may outlast `main`.
  static auto& functions = *new std::map<std::pair<std::uint64_t, const Module*>, void*>;
  const std::lock_guard lock(mutex);
  void*& function = functions[{context_id(), module}];
  if (!function) {
    void* const compiled = result_of<void*>("cuModuleLoadData", module->ptx);
    function = result_of<void*>("cuModuleGetFunction", compiled, "copy_tile");
  }
  return function;
}

}  // namespace

std::optional<Context> context_of(const void* address) {
  if (!library()) return std::nullopt;
  Context context;
  unsigned memory_type = 0;
  int attributes[] = {memory_type_attribute, context_attribute, ordinal_attribute};
  void* values[] = {&memory_type, &context.handle, &context.device};
  // It fails if the driver has not been initialized, and then there is no device memory.
  if (attempt("cuPointerGetAttributes", 3u, attributes, values, address) != success ||
      memory_type != device_memory) {
    return std::nullopt;
  }
  // Memory from a pool, or mapped by hand, belongs to no context.
  return context.handle ? context : primary_context(context.device);
}

Context primary_context(int device) {
  if (const int count = device_count(); device < 0 || device >= count) {
    throw Error(ErrorCode::invalid, text("there is no device ", device, ", as this process sees ",
                                         count, ". They count from 0."));
  }
  return {result_of<void*>("cuDevicePrimaryCtxRetain", result_of<int>("cuDeviceGet", device)),
          device};
}

Context primary_context(const std::string& uuid) {
  for (int device = 0, count = device_count(); device < count; ++device) {
    if (uuid_of({.device = device}) == uuid) return primary_context(device);
  }
  throw Error(ErrorCode::invalid,
              "this process does not see that GPU. Check CUDA_VISIBLE_DEVICES.");
}

std::string uuid_of(const Context& context) {
  const int device = result_of<int>("cuDeviceGet", context.device);
  std::string digits;
  for (const auto byte : result_of<std::array<std::uint8_t, 16>>("cuDeviceGetUuid_v2", device)) {
    for (const int digit : {byte / 16, byte % 16}) digits += "0123456789abcdef"[digit];
  }
  return digits;
}

ContextScope::ContextScope(const Context& context) { call("cuCtxPushCurrent_v2", context.handle); }

ContextScope::~ContextScope() {
  void* popped = nullptr;
  attempt("cuCtxPopCurrent_v2", &popped);
}

std::uint64_t context_id() {
  std::uint64_t id = 0;
  call("cuCtxGetId", nullptr, &id);
  return id;
}

Stream default_stream() { return nullptr; }

Stream make_stream() { return result_of<Stream>("cuStreamCreate", non_blocking); }

std::byte* allocate(std::int64_t size_bytes) {
  return result_of<std::byte*>("cuMemAlloc_v2", size_bytes);
}

std::byte* allocate_pinned(std::int64_t size_bytes) {
  return result_of<std::byte*>("cuMemHostAlloc", size_bytes, 0u);
}

void deallocate(std::byte* data) { call("cuMemFree_v2", data); }

SharedMemory allocate_shared(const Context& context, std::int64_t size_bytes) {
  const AllocationProperties properties{.location = {.device = context.device}};
  size_bytes = kernels::round_up(
      size_bytes,
      result_of<std::int64_t>("cuMemGetAllocationGranularity", &properties, minimum_granularity));
  const Allocation allocation(result_of<void*>("cuMemCreate", size_bytes, &properties, no_flags));
  Descriptor descriptor(
      result_of<int>("cuMemExportToShareableHandle", allocation.get(), posix_descriptor, no_flags));
  ::fcntl(descriptor.get(), F_SETFD, FD_CLOEXEC);
  return {std::move(descriptor), size_bytes};
}

std::byte* map_shared(const Context& context, int descriptor, std::int64_t size_bytes,
                      bool writable) {
  const Allocation allocation(result_of<void*>("cuMemImportFromShareableHandle",
                                               std::intptr_t{descriptor}, posix_descriptor));
  constexpr std::size_t any_alignment = 0, offset = 0, count = 1;
  auto* const data =
      result_of<std::byte*>("cuMemAddressReserve", size_bytes, any_alignment, nullptr, no_flags);
  try {
    call("cuMemMap", data, size_bytes, offset, allocation.get(), no_flags);
    const AccessRights rights{{.device = context.device}, writable ? read_write : read_only};
    call("cuMemSetAccess", data, size_bytes, &rights, count);
  } catch (const Error&) {
    unmap_shared(data, size_bytes);
    throw;
  }
  return data;
}

void unmap_shared(std::byte* data, std::int64_t size_bytes) noexcept {
  attempt("cuMemUnmap", data, size_bytes);
  attempt("cuMemAddressFree", data, size_bytes);
}

void await(Stream stream) { call("cuStreamSynchronize", stream); }

void await_device() { call("cuCtxSynchronize"); }

Event::Event(Stream stream)
    : event_(result_of<void*>("cuEventCreate", without_timing),
             [](void* event) { attempt("cuEventDestroy_v2", event); }) {
  call("cuEventRecord", event_.get(), stream);
}

void Event::await() const { call("cuEventSynchronize", event_.get()); }

void Event::make_wait(Stream stream) const { call("cuStreamWaitEvent", stream, event_.get(), 0u); }

bool pin(std::byte* data, std::int64_t size_bytes) {
  return attempt("cuMemHostRegister_v2", data, size_bytes, portable_and_mapped) == success;
}

bool is_pinned(const std::byte* data) {
  const std::byte* on_device = nullptr;
  return attempt("cuMemHostGetDevicePointer_v2", &on_device, data, 0u) == success &&
         on_device == data;
}

void unpin(const Context& context, std::byte* data) noexcept {
  try {
    const ContextScope current(context);
    call("cuMemHostUnregister", data);
  } catch (const Error&) {  // The context has gone, and its pins with it.
  }
}

void copy_to_host(std::byte* to, const std::byte* from, std::int64_t size_bytes) {
  call("cuMemcpyDtoH_v2", to, from, size_bytes);
}

void queue_bytes(std::byte* to, const std::byte* from, std::int64_t size_bytes, Stream stream) {
  call("cuMemcpyAsync", to, from, size_bytes, stream);
}

void queue_rows(std::byte* to, const std::byte* from, std::int64_t row_bytes,
                std::int64_t pitch_bytes, std::int64_t count, Stream stream) {
  const RowCopy copy{{.address = from, .pitch_bytes = pitch_bytes},
                     {.address = to, .pitch_bytes = row_bytes},
                     row_bytes,
                     count};
  call("cuMemcpy2DAsync_v2", &copy, stream);
}

void queue_elements(const kernels::SimpleCopy& copy, Stream stream) {
  if (copy.from.data && product(copy.shape) == 1) {
    return queue_bytes(copy.to.data, copy.from.data, copy.element_bytes, stream);
  }
  detail::TilePlan plan = detail::Tiling(kernels::to_device_copy(copy)).plan();
  void* parameters[] = {&plan};
  call("cuLaunchKernel", tile_function(plan), plan.tiles, 1u, 1u, detail::team_size, 1u, 1u,
       plan.scratch_bytes, stream, parameters, nullptr);
}

}  // namespace hetstage::device
