#include "capi/session.hpp"

#include <pthread.h>

#include <cstdio>

#include "base/random.hpp"
#include "client/frontend/exit_status.hpp"
#include "wire/address.hpp"

// From glibc 2.32. It is weak, so that a library built for an older one finds it where it runs.
extern "C" [[gnu::weak]] char __libc_single_threaded;

namespace hetstage::capi {
namespace {

bool has_no_threads() { return &__libc_single_threaded && __libc_single_threaded; }

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

int count_variable(const char* name) {
  const std::string value = variable(name);
  std::string_view digits = value;
  const auto count = take_count(digits);
  if (count && digits.empty() && *count <= INT32_MAX) return *count;
  refuse(HETSTAGE_ERR_WORKFLOW, name, " is ", in_quotes(excerpt(value)),
         ". Leave it as `hetstage run` sets it.");
}

void join_task(wire::Hello& hello, const hetstage_connect_options& options) {
  hello.task = variable("HETSTAGE_TASK");
  hello.rank = count_variable("HETSTAGE_RANK");
  hello.ranks = count_variable("HETSTAGE_RANKS");
  if (options.ranks == 0 || options.ranks == hello.ranks) return;
  refuse(
      HETSTAGE_ERR_WORKFLOW, "task ", in_quotes(hello.task), " was started with ", hello.ranks,
      " ranks, but the program counts ", options.ranks, ". Pass those of MPI_COMM_WORLD. If ",
      "these are, the mpiexec that started it does not belong to the MPI library that it loads: ",
      "run `hetstage doctor`, and use one MPI for both.");
}

std::string from_rank_0(const hetstage_connect_options& options, std::string mine) {
  const auto broadcast = [&](void* bytes, std::size_t size_bytes) {
    if (const int error = options.broadcast(bytes, size_bytes, options.context)) {
      refuse(HETSTAGE_ERR_PEER_FAILED, "the broadcast returned ", error, ".");
    }
  };
  std::uint64_t size = mine.size();
  broadcast(&size, sizeof size);
  mine.resize(size);
  if (size > 0) broadcast(mine.data(), size);
  return mine;
}

std::string random_group() { return text(std::hex, random_bits(), '-', random_bits()); }

void join_group(wire::Hello& hello, const hetstage_connect_options& options) {
  if (options.ranks == 0) return;
  hello.rank = options.rank;
  hello.ranks = options.ranks;
  if (options.group) {
    hello.group = check_name(options.group, "a group");
  } else if (options.broadcast) {
    hello.group = from_rank_0(options, random_group());
  } else if (options.ranks > 1) {
    refuse(HETSTAGE_ERR_ARGUMENT, "outside a task, ranks must know each other. Give `broadcast`, ",
           "or a `group` that they share.");
  }
}

/// Thousands of ranks must not all open one file.
std::string shared_directory(const std::string& address, const hetstage_connect_options& options) {
  if (!options.broadcast || wire::is_endpoint(address)) return "";
  std::string directory;
  try {
    if (options.rank == 0) directory = wire::read_address_file(address);
  } catch (const std::exception&) {  // Then each rank reads it, and fails by itself.
  }
  return from_rank_0(options, directory);
}

void check_options(const hetstage_connect_options& options) {
  check_flags(options.flags, HETSTAGE_TCP | HETSTAGE_OUTSIDE | HETSTAGE_ONE_THREAD);
  const bool has_ranks = options.ranks || options.rank || options.group || options.broadcast;
  if (has_ranks && (options.rank < 0 || options.rank >= options.ranks)) {
    refuse(HETSTAGE_ERR_ARGUMENT, "there is no rank ", options.rank, " of ", options.ranks,
           ". Give this process' `rank`, from 0, and the number of `ranks`.");
  }
}

// Never destroyed, as they are used after this library's statics have gone.
auto& open_stages_mutex = *new std::mutex;
auto& open_stages = *new std::set<hetstage_stage*>;

/// A put's elements may be gone by the time of the exit, so it cannot be finished then.
bool report_lost_puts() {
  const std::lock_guard lock(open_stages_mutex);
  return std::ranges::any_of(open_stages, [](hetstage_stage* stage) {
    const auto put = stage->session->client.async_puts.unsettled();
    if (!put) return false;
    const auto failure = put->call->failure();
    const std::string message =
        failure
            ? client::unseen_failure("an asynchronous put", put->name, put->step, failure, 0).what()
            : text("the program ends while an asynchronous put of ", in_quotes(put->name), " step ",
                   put->step, " is under way. Call hetstage_close first.");
    std::fprintf(stderr, "hetstage: %s\n", message.c_str());
    return true;
  });
}

// While the library loads, so that it runs after the exit handlers in which a program may close.
[[maybe_unused]] const bool checks_at_exit = [] {
  const auto unlock = [] { open_stages_mutex.unlock(); };
  ::pthread_atfork([] { open_stages_mutex.lock(); }, unlock, unlock);
  client::check_at_exit<report_lost_puts>();
  return true;
}();

void close_stage(hetstage_stage* stage, const wire::Goodbye& goodbye) {
  if (!stage) return;
  const std::unique_ptr<hetstage_stage> owned(stage);
  {
    const std::lock_guard lock(open_stages_mutex);
    open_stages.erase(stage);
  }
  stage->session->client.close(goodbye);
}

}  // namespace

Session::Session(const client::ConnectOptions& route, const wire::Hello& hello,
                 const client::Wait& wait, bool one_thread)
    : client(route, hello, wait), one_thread_(one_thread) {
  client.async_puts.is_alone = [this] { return one_thread_ && async_gets == 0; };
}

wire::WaitMode Session::patience(const client::Wait& wait, bool blocking) const {
  const bool alone = blocking && !client.has_async_calls() && (one_thread_ || has_no_threads());
  return {blocking, alone, wait.deadline.has_value()};
}

}  // namespace hetstage::capi

using namespace hetstage;
using namespace hetstage::capi;

hetstage_status hetstage_connect(const char* address, const hetstage_connect_options* given_options,
                                 double timeout, hetstage_stage** stage) {
  return guarded("connect", [&](Subject& subject) {
    result(stage, "stage") = nullptr;
    const auto& options = versioned(given_options, "the options");
    check_options(options);
    const auto wait = wait_for(timeout);
    const std::string own = variable("HETSTAGE_ADDRESS");
    client::ConnectOptions route{address && *address ? address : own, "",
                                 (options.flags & HETSTAGE_TCP) > 0};
    if (route.address.empty()) {
      refuse(HETSTAGE_ERR_UNAVAILABLE, "there is no service to connect to, as HETSTAGE_ADDRESS is ",
             "not set. Start this program with `hetstage run`, or pass the address of a service ",
             "or the folder of a run.");
    }
    subject = {"connect to", route.address};
    const bool in_task = !(options.flags & HETSTAGE_OUTSIDE) && std::getenv("HETSTAGE_TASK") &&
                         (route.address == own || route.address == variable("HETSTAGE_RUN_DIR"));
    wire::Hello hello;
    in_task ? join_task(hello, options) : join_group(hello, options);
    route.directory = shared_directory(route.address, options);
    *stage = new hetstage_stage{
        std::make_shared<Session>(route, hello, wait, options.flags & HETSTAGE_ONE_THREAD)};
    const std::lock_guard lock(open_stages_mutex);
    open_stages.insert(*stage);
  });
}

hetstage_status hetstage_close(hetstage_stage* stage) {
  return guarded("close", [&](Subject&) { close_stage(stage, {}); });
}

hetstage_status hetstage_fail(hetstage_stage* stage, const char* reason) {
  return guarded("fail", [&](Subject&) {
    std::string said = excerpt(reason ? reason : "", 1000);
    if (said.ends_with('.')) said.pop_back();  // Readers find it inside a sentence.
    close_stage(stage, {said.empty() ? "failed" : "failed: " + said});
  });
}
