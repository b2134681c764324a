// What hetstage calls of CUDA's driver, for machines with no GPU. It is as strict as it can be: the
// CPU crashes on device addresses, a stream does nothing until something waits for it, and a copy
// fails unless its host side lies within one pinned range.

#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "include/hetstage/tiling.hpp"

namespace {

using namespace hetstage::detail;
constexpr int invalid_value = 1, out_of_memory = 2, invalid_context = 201;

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
};

std::mutex mutex;
std::deque<Stream> streams(1);
std::map<const std::byte*, Range> ranges;
thread_local int contexts = 0;

Stream& named(Stream* handle) {
  return handle > reinterpret_cast<Stream*>(2) ? *handle : streams[0];
}

/// Null unless the device can reach these bytes.
std::byte* reach(const std::byte* address, std::size_t size) {
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return nullptr;
  const std::size_t offset = address - (--found)->first;
  return offset + size <= found->second.size ? found->second.bytes + offset : nullptr;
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
  return contexts > 0 ? call() : invalid_context;
}

}  // namespace

extern "C" {

long simulated_pinned_bytes = 0;  // In all, so far.
long simulated_pin_refusal = 0;

int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &mutex, 0; }
int cuCtxPushCurrent_v2(void*) { return ++contexts, 0; }
int cuCtxPopCurrent_v2(void**) { return --contexts, 0; }
int cuCtxGetId(void*, std::uint64_t* id) {
  return in_context([=] { return *id = 1, 0; });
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
  }
  return 0;
}

int cuMemAlloc_v2(std::byte** address, std::size_t size) {
  return in_context([=] {
    ranges[*address = map(size, PROT_NONE)] = {size, map(size, PROT_READ | PROT_WRITE)};
    return 0;
  });
}

int cuMemFree_v2(std::byte* address) {
  const std::lock_guard lock(mutex);
  const Range range = ranges.extract(address).mapped();
  return munmap(address, range.size) | munmap(range.bytes, range.size);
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
  return in_context([=] { return named(stream).add([=] { copy_tiles(plan); }), 0; });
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
