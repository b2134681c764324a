// What hetstage calls of CUDA's driver, for machines with no GPU. It is as strict as it can be: the
// CPU crashes on device addresses, a stream does nothing until something waits for it, and a copy
// fails unless its host side lies within one pinned range. There are two devices, and their shared
// memory is files in memory. With SIMULATED_NO_PEERS set, neither can map the other's.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "include/hetstage/tiling.hpp"

namespace {

using namespace hetstage::detail;
constexpr int invalid_value = 1, out_of_memory = 2, invalid_device = 101, invalid_context = 201,
              illegal_address = 700;
constexpr int devices = 2;
constexpr std::size_t granule = 2 << 20, device_bytes = std::size_t{8} << 30;

struct Stream {
  std::deque<std::function<void()>> work;
  std::size_t queued = 0;

  void add(std::function<void()> item) { work.push_back(item), ++queued; }
  void run_to(std::size_t count) {
    while (queued - work.size() < count) {
      const auto item = work.front();
      work.pop_front();
      item();
    }
  }
};

struct Event {
  Stream* stream = nullptr;
  std::size_t count = 0;
};

struct Range {
  std::size_t size;
  std::byte* bytes;  ///< Where they really are.
  int device = 0;
  int access = 3;  ///< 1 to read, and 2 to write.
};

/// Shared memory. The byte after it in its file is the number of its device.
struct Allocation {
  int fd;

  std::size_t size() const { return lseek(fd, 0, SEEK_END) - 1; }
  int device() const {
    char number = 0;
    return pread(fd, &number, 1, size()) == 1 ? number : -1;
  }
};

std::mutex mutex;
std::deque<Stream> streams(1);
std::map<const std::byte*, Range> ranges;
int primary_contexts[devices] = {0, 1};
thread_local std::vector<int*> contexts;

Stream& named(Stream* handle) {
  return handle > reinterpret_cast<Stream*>(2) ? *handle : streams[0];
}

/// Null unless the device can reach these bytes.
std::byte* reach(const std::byte* address, std::size_t size, int access = 1) {
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return nullptr;
  const std::size_t offset = address - (--found)->first;
  const Range& range = found->second;
  return offset + size <= range.size && (range.access & access) ? range.bytes + offset : nullptr;
}

std::byte* map(std::size_t size, int protection) {
  return static_cast<std::byte*>(
      mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

/// The source that the PTX is made of, one thread after another.
void copy_tiles(TilePlan plan) {
  for (char** data : {&plan.load.data, &plan.store.data}) {
    if (*data && !(*data = reinterpret_cast<char*>(reach(reinterpret_cast<std::byte*>(*data), 1))))
      abort();
  }
  std::vector<Word16> scratch(plan.scratch_bytes / sizeof(Word16) + 1, {~0ull, ~0ull});
  with_kernel(plan, [&](auto kernel) {
    for (unsigned tile = 0; tile < plan.tiles; ++tile) {
      typename decltype(kernel)::type(plan, tile, scratch.data()).run([](const auto& step) {
        for (int thread = 0; thread < team_size; ++thread) step(thread);
      });
    }
  });
}

int in_context(const std::function<int()>& call) {
  const std::lock_guard lock(mutex);
  return contexts.empty() ? invalid_context : call();
}

}  // namespace

extern "C" {

long simulated_pinned_bytes = 0;  // In all, so far.
long simulated_pin_refusal = 0;
long simulated_allocations = 0;  // Of cuMemAlloc, and not freed.

int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDeviceGetCount(int* count) { return *count = devices, 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return std::memset(uuid, 0xa0 + device, 16), 0; }
int cuDevicePrimaryCtxRetain(int** context, int device) {
  return *context = &primary_contexts[device], 0;
}
int cuCtxPushCurrent_v2(int* context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(void**) { return contexts.pop_back(), 0; }
int cuCtxGetId(void*, std::uint64_t* id) {
  return in_context([=] { return *id = 1 + *contexts.back(), 0; });
}
int cuGetErrorString(int, const char** text) { return *text = "simulated error", 0; }
int cuModuleLoadData(void** module, const char*) { return *module = &mutex, 0; }
int cuModuleGetFunction(void** function, void*, const char*) { return *function = &mutex, 0; }

int cuPointerGetAttributes(unsigned count, const int* attributes, void** values,
                           std::byte* address) {
  const std::lock_guard lock(mutex);
  const std::byte* bytes = reach(address, 1);
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == 2)
      *static_cast<unsigned*>(values[i]) = !bytes ? 0 : bytes == address ? 1 : 2;
    if (attributes[i] == 9 && bytes)
      *static_cast<int*>(values[i]) = std::prev(ranges.upper_bound(address))->second.device;
  }
  return 0;
}

int cuMemAlloc_v2(std::byte** address, std::size_t size) {
  return in_context([=] {
    ranges[*address = map(size, PROT_NONE)] = {size, map(size, PROT_READ | PROT_WRITE),
                                               *contexts.back()};
    return ++simulated_allocations, 0;
  });
}

int cuMemFree_v2(std::byte* address) {
  const std::lock_guard lock(mutex);
  const Range range = ranges.extract(address).mapped();
  --simulated_allocations;
  return munmap(address, range.size) | munmap(range.bytes, range.size);
}

int cuMemGetAllocationGranularity(std::size_t* size, const void*, int) {
  return *size = granule, 0;
}

int cuMemCreate(Allocation** made, std::size_t size, const int* properties, std::uint64_t) {
  if (size % granule != 0 || properties[0] != 1 || properties[1] != 1 || properties[2] != 1)
    return invalid_value;
  if (size > device_bytes) return out_of_memory;
  *made = new Allocation{memfd_create("simulated-gpu", MFD_CLOEXEC)};
  const char device = properties[3];
  return pwrite((*made)->fd, &device, 1, size) == 1 ? 0 : out_of_memory;
}

int cuMemRelease(Allocation* allocation) { return close(allocation->fd), delete allocation, 0; }

int cuMemExportToShareableHandle(int* fd, Allocation* allocation, int, std::uint64_t) {
  return *fd = dup(allocation->fd), 0;
}

int cuMemImportFromShareableHandle(Allocation** made, std::intptr_t fd, int) {
  return *made = new Allocation{dup(fd)}, 0;
}

int cuMemAddressReserve(std::byte** address, std::size_t size, std::size_t, void*, std::uint64_t) {
  return *address = map(size, PROT_NONE), 0;
}

int cuMemAddressFree(std::byte* address, std::size_t size) { return munmap(address, size); }

int cuMemMap(std::byte* address, std::size_t size, std::size_t offset, Allocation* allocation,
             std::uint64_t) {
  if (offset != 0 || size != allocation->size()) return invalid_value;
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, allocation->fd, 0);
  const std::lock_guard lock(mutex);
  return ranges[address] = {size, static_cast<std::byte*>(bytes), allocation->device(), 0}, 0;
}

int cuMemSetAccess(std::byte* address, std::size_t, const int* rights, std::size_t) {
  const std::lock_guard lock(mutex);
  Range& range = ranges.at(address);
  if (rights[1] != range.device && getenv("SIMULATED_NO_PEERS")) return invalid_device;
  return range.access = rights[2], 0;
}

int cuMemUnmap(std::byte* address, std::size_t size) {
  const std::lock_guard lock(mutex);
  const auto entry = ranges.extract(address);
  return entry ? munmap(entry.mapped().bytes, size) : invalid_value;
}

int cuMemHostAlloc(std::byte** address, std::size_t size, unsigned) {
  return in_context([=] {
    *address = map(size, PROT_READ | PROT_WRITE);
    return ranges[*address] = {size, *address}, 0;
  });
}

int cuMemHostRegister_v2(std::byte* address, std::size_t size, unsigned) {
  return in_context([=] {
    if (simulated_pin_refusal) return out_of_memory;
    const auto next = ranges.lower_bound(address);
    if (reach(address, 1) || (next != ranges.end() && next->first < address + size)) abort();
    simulated_pinned_bytes += size;
    return ranges[address] = {size, address}, 0;
  });
}

int cuMemHostUnregister(std::byte* address) {
  return in_context([=] { return ranges.erase(address) ? 0 : invalid_value; });
}

int cuMemHostGetDevicePointer_v2(std::byte** on_device, std::byte* address, unsigned) {
  return in_context([=] { return (*on_device = reach(address, 1)) ? 0 : invalid_value; });
}

int cuStreamCreate(Stream** stream, unsigned) {
  return in_context([=] { return *stream = &streams.emplace_back(), 0; });
}

int cuStreamSynchronize(Stream* stream) {
  return in_context([=] { return named(stream).run_to(named(stream).queued), 0; });
}

int cuCtxSynchronize() {
  return in_context([] {
    for (Stream& stream : streams) stream.run_to(stream.queued);
    return 0;
  });
}

int cuEventCreate(Event** event, unsigned) { return *event = new Event, 0; }
int cuEventDestroy_v2(Event* event) { return delete event, 0; }

int cuEventRecord(Event* event, Stream* stream) {
  return in_context([=] { return *event = {&named(stream), named(stream).queued}, 0; });
}

int cuEventSynchronize(Event* event) {
  return in_context([=] { return event->stream->run_to(event->count), 0; });
}

int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return in_context(
      [=] { return named(stream).add([at = *event] { at.stream->run_to(at.count); }), 0; });
}

int cuMemcpyAsync(std::byte* to, const std::byte* from, std::size_t size, Stream* stream) {
  return in_context([=] {
    if (!reach(to, size) || !reach(from, size)) return invalid_value;
    if (!reach(to, size, 2)) return illegal_address;
    return named(stream).add([=] { std::memcpy(reach(to, size), reach(from, size), size); }), 0;
  });
}

int cuMemcpy2DAsync_v2(const std::size_t* members, Stream* stream) {
  auto* const from = reinterpret_cast<std::byte*>(members[4]);
  auto* const to = reinterpret_cast<std::byte*>(members[11]);
  const auto from_pitch = members[6], to_pitch = members[13], width = members[14],
             height = members[15];
  if (in_context([=] { return reach(from, from_pitch * height) ? 0 : invalid_value; }))
    return invalid_value;
  for (std::size_t row = 0; row < height; ++row) {
    if (const int status =
            cuMemcpyAsync(to + row * to_pitch, from + row * from_pitch, width, stream))
      return status;
  }
  return 0;
}

int cuLaunchKernel(void*, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned shared_bytes, Stream* stream, void** parameters, void**) {
  const TilePlan plan = *static_cast<TilePlan*>(parameters[0]);
  if (blocks == 0 || blocks != plan.tiles || threads != team_size || shared_bytes > 48 << 10) {
    return invalid_value;
  }
  return in_context([=] {
    if (!reach(reinterpret_cast<std::byte*>(plan.store.data), 1, 2)) return illegal_address;
    return named(stream).add([=] { copy_tiles(plan); }), 0;
  });
}

int cuMemcpyHtoD_v2(std::byte* to, const void* from, std::size_t size) {
  return in_context([=] { return std::memcpy(reach(to, size), from, size), 0; });
}

int cuMemcpyDtoH_v2(void* to, const std::byte* from, std::size_t size) {
  return in_context([=] {
    streams[0].run_to(streams[0].queued);
    return std::memcpy(to, reach(from, size), size), 0;
  });
}
}
