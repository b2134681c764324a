#pragma once

// Part of Kokkos_StagingSpace.hpp: the process' connection, and its copies that are under way.

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../hetstage.h"

namespace Kokkos::Staging {

/// What every failed call throws. The message names the variable, version, cause and remedy.
class Error : public std::runtime_error {
 public:
  Error(hetstage_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  hetstage_status status() const { return status_; }

 private:
  hetstage_status status_;
};

}  // namespace Kokkos::Staging

namespace hetstage::detail {

using Kokkos::Staging::Error;

inline hetstage_status checked(hetstage_status status) {
  if (status < 0) throw Error(status, hetstage_last_error());
  return status;
}

/// Memory in a Kokkos space, which a non-blocking put is sent from.
struct Snapshot {
  std::shared_ptr<void> owner;
  void* data = nullptr;
  std::size_t size_bytes = 0;
  std::string space;
};

/// Thread-safe.
class Session {
 public:
  static Session& get() {
    static Session& session = *new Session;  // Its views must not be freed after Kokkos has ended.
    return session;
  }

  bool is_open() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return stage_ != nullptr;
  }

  hetstage_stage* stage() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (stage_) return stage_;
    throw Error(HETSTAGE_ERR_UNAVAILABLE,
                "there is no connection to staging. Call Kokkos::Staging::initialize() first.");
  }

  void open(const char* address, const hetstage_connect_options* options, double timeout) {
    if (!Kokkos::is_initialized()) {
      throw Error(HETSTAGE_ERR_ARGUMENT, "Kokkos::Staging needs Kokkos::initialize() first.");
    }
    const std::lock_guard<std::mutex> lock(mutex_);
    if (stage_) {
      throw Error(HETSTAGE_ERR_ARGUMENT, "Kokkos::Staging is initialized already. Finalize it.");
    }
    checked(hetstage_connect(address, options, timeout, &stage_));
    Kokkos::push_finalize_hook([this] { close_without_throwing(); });
  }

  /// During an exception it leaves as failed, so that readers see that the stream was cut short.
  void close() {
    std::unique_lock<std::mutex> lock(mutex_);
    hetstage_stage* const stage = std::exchange(stage_, nullptr);
    auto pending = std::exchange(pending_, {});
    const auto snapshots = std::exchange(snapshots_, {});
    open_step_.reset();
    lock.unlock();
    if (!stage) return;
    if (std::uncaught_exceptions() > 0) {
      hetstage_fail(stage, "threw an exception");
      for (Pending& each : pending) hetstage_wait(&each.request);
      return;
    }
    try {
      finish(std::move(pending));
    } catch (const Error& error) {
      hetstage_fail(stage, error.what());
      throw;
    }
    checked(hetstage_close(stage));
  }

  /// With no `names`, the step covers all variables.
  void begin_step(std::int64_t step, const std::vector<const char*>& names) {
    hetstage_stage* const stage = this->stage();
    const std::lock_guard<std::mutex> lock(mutex_);
    checked(hetstage_begin_step(stage, step, names.empty() ? nullptr : names.data(),
                                static_cast<std::int32_t>(names.size())));
    open_step_ = OpenStep{step, {names.begin(), names.end()}};
  }

  /// The open step, if it covers this variable.
  std::optional<std::int64_t> open_step(const std::string& name) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (open_step_ && open_step_->includes(name)) return open_step_->number;
    return std::nullopt;
  }

  /// Aborts the step instead, if one of its non-blocking puts has failed.
  void end_step() {
    try {
      finish(leave_step());
    } catch (const Error&) {
      hetstage_abort_step(stage());
      throw;
    }
    checked(hetstage_end_step(stage()));
  }

  void abort_step() {
    for (Pending& each : leave_step()) hetstage_cancel(&each.request);
    checked(hetstage_abort_step(stage()));
  }

  /// `put_name` is empty for a get. `memory` lives as long as the request.
  void add(hetstage_request* request, std::string put_name, std::shared_ptr<void> memory) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool in_step = !put_name.empty() && open_step_ && open_step_->includes(put_name);
    pending_.push_back({request, std::move(put_name), std::move(memory), in_step});
  }

  void finish_all() {
    finish(take([](const Pending&) { return true; }));
  }

  void finish_puts(const std::string& name) {
    finish(take([&](const Pending& each) { return !name.empty() && each.put_name == name; }));
  }

  /// A variable keeps its snapshot's memory, as allocating on a device waits for all its work.
  template <class Memory>
  Snapshot snapshot(const std::string& name, std::size_t size_bytes) {
    const std::lock_guard<std::mutex> lock(mutex_);
    Snapshot& kept = snapshots_[name];
    if (kept.owner.use_count() != 1 || kept.size_bytes < size_bytes ||
        kept.space != Memory::name()) {
      kept = {};
      const auto view = std::make_shared<Kokkos::View<char*, Memory>>(
          Kokkos::view_alloc(Kokkos::WithoutInitializing, "hetstage::snapshot"), size_bytes);
      kept = {view, view->data(), size_bytes, Memory::name()};
    }
    return kept;
  }

 private:
  struct Pending {
    hetstage_request* request;
    std::string put_name;
    std::shared_ptr<void> memory;
    bool in_step;
  };

  struct OpenStep {
    std::int64_t number;
    std::vector<std::string> names;

    bool includes(const std::string& name) const {
      return names.empty() || std::count(names.begin(), names.end(), name) > 0;
    }
  };

  /// Returns the step's puts that are under way.
  std::list<Pending> leave_step() {
    std::unique_lock<std::mutex> lock(mutex_);
    open_step_.reset();
    lock.unlock();
    return take([](const Pending& each) { return each.in_step; });
  }

  /// For `Kokkos::finalize`. Only its exit status can then say that the program has lost a put.
  void close_without_throwing() {
    const auto succeeds = [](const auto& call) {
      try {
        call();
        return true;
      } catch (const Error& error) {
        std::cerr << "Kokkos::Staging: " << error.what() << std::endl;
        return false;
      }
    };
    if (std::uncaught_exceptions() == 0) {
      succeeds([&] { finish(take([](const Pending& each) { return each.put_name.empty(); })); });
    }
    if (!succeeds([&] { close(); })) std::exit(EXIT_FAILURE);
  }

  template <class Wanted>
  std::list<Pending> take(const Wanted& wanted) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::list<Pending> taken;
    for (auto next = pending_.begin(); next != pending_.end();) {
      const auto each = next++;
      if (wanted(*each)) taken.splice(taken.end(), pending_, each);
    }
    return taken;
  }

  /// Waits for all the requests, and then throws the first failure.
  static void finish(std::list<Pending> pending) {
    std::exception_ptr failure;
    for (Pending& each : pending) {
      try {
        checked(hetstage_wait(&each.request));
      } catch (const Error&) {
        if (!failure) failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  }

  std::mutex mutex_;
  hetstage_stage* stage_ = nullptr;
  std::list<Pending> pending_;
  std::optional<OpenStep> open_step_;
  std::map<std::string, Snapshot> snapshots_;
};

}  // namespace hetstage::detail
