#include "hdf5/arrays/borrowed_puts.hpp"

#include <sys/mman.h>
#include <sys/uio.h>

#include "hdf5/library/library.hpp"
#include "hdf5/service/file_io.hpp"

namespace hetstage::hdf5 {

void BorrowedPuts::lend(const ElementSource& to, const std::string& dtype, const Box& box,
                        const StridedView& from) {
  constexpr std::int64_t min_bytes = 64 << 10;  // Less is quicker to copy than to lend.
  BorrowedPut loan{to.name, from, box.shape(), size_of_dtype(dtype)};
  if (box.volume() * loan.element_bytes < min_bytes) return put(to, dtype, box, from);
  loan.sample = sample_of(loan);
  loan.request = start_put(hetstage_put_borrowed, to, dtype, box, from);
  puts_.push_back(std::move(loan));
}

std::optional<std::size_t> BorrowedPuts::sample_of(const BorrowedPut& loan) {
  constexpr std::int64_t samples = 251, most_bytes = 16;
  const std::size_t each_bytes = std::min(loan.element_bytes, most_bytes);
  const std::int64_t last = Box::whole(loan.shape).volume() - 1;
  iovec parts[samples];
  for (std::int64_t n = 0; n < samples; ++n) {
    std::int64_t rest = n * last / (samples - 1), offset = 0;
    for (std::size_t axis = loan.shape.size(); axis-- > 0; rest /= loan.shape[axis]) {
      offset += rest % loan.shape[axis] * loan.elements.strides_bytes[axis];
    }
    parts[n] = {loan.elements.data + offset, each_bytes};
  }
  // The kernel reads them, as it reports unmapped memory where this process would crash.
  const Descriptor copy(checked(::memfd_create("hetstage-sample", MFD_CLOEXEC), "memfd_create"));
  std::string bytes(samples * each_bytes, 0);
  if (::writev(copy.get(), parts, samples) != std::ssize(bytes)) return std::nullopt;
  read_at(copy.get(), 0, bytes.data(), bytes.size());
  return std::hash<std::string>{}(bytes);
}

void BorrowedPuts::check() const {
  for (const BorrowedPut& loan : puts_) {
    if (sample_of(loan) == loan.sample) continue;
    refuse("a buffer that was written to the shallow dataset ", in_quotes(loan.name), " has been ",
           "changed or freed before the close. Keep it until then, or take `shallow` off.");
  }
}

void BorrowedPuts::wait_all() {
  for (BorrowedPut& loan : puts_) check_status(hetstage_wait(&loan.request));
  puts_.clear();
}

void BorrowedPuts::drop() {
  for (BorrowedPut& loan : std::exchange(puts_, {})) hetstage_wait(&loan.request);
}

}  // namespace hetstage::hdf5
