#pragma once

// One libhdf5. A process may hold several, as the h5py and netCDF4 wheels each bring their own, and
// no id may pass from one to another. HDF5 makes one call into the connector at a time.

#include <string>
#include <utility>

#include "hdf5/library/abi.hpp"
#include "hdf5/service/errors.hpp"

namespace hetstage::hdf5 {

struct Library {
  /// `handle` is from dlopen. Throws if a function is missing.
  explicit Library(void* handle);

  /// A function or variable of the library or of one that it links. Null if there is none.
  void* find(const char* name) const;
  /// A predefined id, by the name of its variable.
  const Hid& constant(const char* name) const;

#define X(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  HETSTAGE_HDF5_FUNCTIONS(X)
#undef X

  void* handle;
  ConnectorClass native{};
  const Hid* default_transfer;
  Hid driver = 0;  ///< The connector's file driver, once it is registered.
};

/// The library whose callback is running in this thread.
inline thread_local Library* calling_library = nullptr;
inline Library& h5() { return *calling_library; }

inline Hid default_transfer() { return *h5().default_transfer; }

/// A call of HDF5 has failed. Its error stack is set aside, as the next call would clear it.
struct LibraryFailure {
  Hid stack;
};
[[noreturn]] void throw_library_failure();

template <class Result>
Result ok(Result result) {
  if constexpr (std::is_pointer_v<Result>) {
    if (!result) throw_library_failure();
  } else if (static_cast<std::int64_t>(result) < 0) {
    throw_library_failure();
  }
  return result;
}

/// Puts the exception in flight on HDF5's error stack.
void report_to_library() noexcept;
/// The exception in flight, in words.
std::string describe_exception();

/// Owns an id of the calling library.
class Id {
 public:
  Id() = default;
  explicit Id(Hid id) : id_(ok(id)) {}
  Id(Id&& other) noexcept : id_(other.release()) {}
  Id& operator=(Id other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() {
    if (id_ > 0) h5().H5Idec_ref(id_);
  }

  operator Hid() const { return id_; }
  /// For where closing writes, and so can fail.
  void close() { ok(h5().H5Idec_ref(release())); }
  Hid release() { return std::exchange(id_, 0); }

 private:
  Hid id_ = 0;
};

/// A file access list with which HDF5's calls bypass the connector.
Id native_access_list();

inline Id object_at(Hid file, Size address) { return Id(h5().H5Oopen_by_token(file, {address})); }

/// While this lasts, HDF5 prints nothing of calls that fail.
class SilenceErrors {
 public:
  SilenceErrors() {
    if (h5().H5Eget_auto2(default_stack, &print_, &context_) < 0) print_ = nullptr;
    if (print_) h5().H5Eset_auto2(default_stack, nullptr, nullptr);
  }
  SilenceErrors(const SilenceErrors&) = delete;
  ~SilenceErrors() {
    if (print_) h5().H5Eset_auto2(default_stack, print_, context_);
  }

 private:
  Slot print_ = nullptr, context_ = nullptr;
};

template <class Arguments>
AnyOperation* as_any_operation(Operation<Arguments>& operation) {
  return reinterpret_cast<AnyOperation*>(&operation);
}

}  // namespace hetstage::hdf5
