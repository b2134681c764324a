#include "capi/stage.hpp"

#include <pthread.h>

#include <cstdio>

#include "client/frontend/exit_status.hpp"
#include "client/frontend/identity.hpp"

// From glibc 2.32. It is weak, so that a library built for an older one finds it where it runs.
extern "C" [[gnu::weak]] char __libc_single_threaded;

namespace hetstage::capi {
namespace {

bool has_no_threads() { return &__libc_single_threaded && __libc_single_threaded; }

std::string from_rank_0(const hetstage_connect_options& options, std::string mine) {
  const auto broadcast = [&](void* bytes, std::size_t size_bytes) {
    if (const int error = options.broadcast(bytes, size_bytes, options.context)) {
      throw Error(ErrorCode::peer_failed, text("the broadcast returned ", error, "."));
    }
  };
  std::uint64_t size = mine.size();
  broadcast(&size, sizeof size);
  mine.resize(size);
  if (size > 0) broadcast(mine.data(), size);
  return mine;
}

void check_options(const hetstage_connect_options& options) {
  check_flags(options.flags,
              HETSTAGE_TCP | HETSTAGE_OUTSIDE | HETSTAGE_ONE_THREAD | HETSTAGE_PROXY);
  const bool has_ranks = options.ranks || options.rank || options.group || options.broadcast;
  if (has_ranks && (options.rank < 0 || options.rank >= options.ranks)) {
    refuse(BadArgument::value, "there is no rank ", options.rank, " of ", options.ranks,
           ". Give this process' `rank`, from 0, and the number of `ranks`.");
  }
}

// Never destroyed, as they are used after this library's statics have gone.
auto& open_stages_mutex = *new std::mutex;
auto& open_stages = *new std::set<hetstage_stage*>;

/// Reports the asynchronous puts that are unfinished at exit. They cannot be finished then, as
/// their elements may have been freed.
bool report_lost_puts() {
  const std::lock_guard lock(open_stages_mutex);
  return std::ranges::any_of(open_stages, [](hetstage_stage* stage) {
    const auto put = stage->state->client.async_puts.unsettled();
    if (!put) return false;
    const auto failure = put->call->failure();
    const std::string message =
        failure ? unseen_failure("an asynchronous put", put->name, put->step, failure, 0).what()
                : text("the program ends while an asynchronous put of ", in_quotes(put->name),
                       " step ", put->step, " is under way. Call hetstage_close first.");
    std::fprintf(stderr, "hetstage: %s\n", message.c_str());
    return true;
  });
}

// Registered as the library loads, so that it runs after the program's own exit handlers, which
// may still close a stage.
[[maybe_unused]] const bool checks_at_exit = [] {
  const auto unlock = [] { open_stages_mutex.unlock(); };
  ::pthread_atfork([] { open_stages_mutex.lock(); }, unlock, unlock);
  check_at_exit<report_lost_puts>();
  return true;
}();

void close_stage(hetstage_stage* stage, const wire::Goodbye& goodbye) {
  if (!stage) return;
  const std::unique_ptr<hetstage_stage> owned(stage);
  {
    const std::lock_guard lock(open_stages_mutex);
    open_stages.erase(stage);
  }
  stage->state->client.close(goodbye);
}

}  // namespace

StageState::StageState(const ConnectOptions& destination, const wire::Hello& hello,
                       const Wait& wait, bool one_thread)
    : client(destination, hello, wait), one_thread_(one_thread) {
  client.async_puts.is_alone = [this] { return one_thread_ && async_gets == 0; };
}

wire::WaitMode StageState::wait_mode(const Wait& wait, bool blocking) const {
  const bool is_one_thread = one_thread_ || has_no_threads();
  return wait_mode_of(wait, blocking, is_one_thread && !client.has_async_calls());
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
    ConnectArguments arguments{.address = resolve_address(address ? address : ""),
                               .outside = (options.flags & HETSTAGE_OUTSIDE) != 0,
                               .world_size = options.ranks,
                               .proxy = (options.flags & HETSTAGE_PROXY) != 0,
                               .rank = options.rank,
                               .ranks = options.ranks};
    subject = Subject{"connect to", arguments.address}.detached();
    if (options.group) arguments.group = options.group;
    if (options.broadcast) {
      arguments.broadcast = [&](std::string mine) { return from_rank_0(options, mine); };
    }
    auto [destination, hello] = identify(arguments);
    destination.tcp = options.flags & HETSTAGE_TCP;
    *stage = new hetstage_stage{std::make_shared<StageState>(destination, hello, wait,
                                                             options.flags & HETSTAGE_ONE_THREAD)};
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
