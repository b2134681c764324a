#include "device/memory.hpp"

#include "base/error.hpp"

namespace hetstage::device {
namespace {

template <class Work>
void clean_up(const Context& context, pid_t owner, const Work& work) noexcept {
  if (::getpid() != owner) return;
  try {
    const ContextScope current(context);
    work();
  } catch (const Error&) {  // The context has failed or gone, so it runs no kernels either.
  }
}

}  // namespace

Fence::~Fence() { clean_up(context_, process_, await_device); }

void Fence::await() const {
  const ContextScope current(context_);
  await_device();
}

Buffer::Buffer(const Context& context, std::int64_t size_bytes) : context_(context) {
  const ContextScope current(context);
  data_ = allocate(std::max<std::int64_t>(size_bytes, 1));
}

Buffer::~Buffer() {
  clean_up(context_, process_, [this] {
    await_device();
    deallocate(data_);
  });
}

SharedMapping::SharedMapping(const Context& context, int descriptor, std::int64_t size_bytes,
                             bool writable)
    : context_(context), size_bytes_(size_bytes) {
  const ContextScope current(context);
  data_ = map_shared(context, descriptor, size_bytes, writable);
}

SharedMapping::~SharedMapping() {
  clean_up(context_, process_, [this] { unmap_shared(data_, size_bytes_); });
}

void SharedMapping::copy_to_host(std::byte* to, std::int64_t offset,
                                 std::int64_t size_bytes) const {
  const ContextScope current(context_);
  device::copy_to_host(to, data_ + offset, size_bytes);
}

}  // namespace hetstage::device
