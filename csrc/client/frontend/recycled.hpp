#pragma once

#include <atomic>

namespace hetstage::client {

/// A T that an earlier call has used, with whatever that left in it. Its strings and vectors have
/// kept their memory, so a loop of like calls allocates nothing. Any number may be in use at once.
template <class T>
class Recycled {
 public:
  Recycled() : object_(spare_.exchange(nullptr)) {
    if (!object_) object_ = new T;
  }
  Recycled(const Recycled&) = delete;
  ~Recycled() { delete spare_.exchange(object_); }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  /// Not thread-local, since exit handlers make calls after those have been destroyed.
  static inline std::atomic<T*> spare_ = nullptr;
  T* object_;
};

}  // namespace hetstage::client
