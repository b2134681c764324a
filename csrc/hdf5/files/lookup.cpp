#include "hdf5/files/lookup.hpp"

#include <chrono>

#include "hdf5/files/versions.hpp"
#include "hdf5/library/library.hpp"
#include "hdf5/service/file_requests.hpp"
#include "hdf5/service/interrupts.hpp"
#include "wire/placeholder.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr double say_after_seconds = 10;

/// Returns whether the service has such a version.
bool import_v1(const StagedPath& name, const wire::StepName& version) {
  const auto manifest = fetch_version(version.name, version.step, nullptr);
  if (!manifest || manifest->kind != Manifest::Kind::in_memory) return false;
  wire::FileCall call = call_for(Verb::import_v1, name);
  if (!call.found.is_placeholder() && stamp_of(name.path).tied() != manifest->left.tied()) {
    return false;
  }
  call.parts = parts_of(version, *manifest);
  send(std::move(call));
  return true;
}

void import_v1_placeholder(const StagedPath& name) {
  const auto left = in_workflow() ? std::nullopt : read_placeholder(name.path);
  if (!left || !left->version) return;
  // The data goes with the original, not with a copy.
  StagedPath original = name;
  if (wire::path_state_at(left->path).id == left->write) original.path = left->path;
  import_v1(original, *left->version);
}

wire::FileReply peek_version(const StagedPath& name) {
  wire::FileCall call = call_for(Verb::probe, name);
  call.blocking = false;
  return *send(std::move(call));
}

/// An answer that only says what is at the path holds only if that has not changed meanwhile.
std::optional<wire::FileReply> ask_about_path(const wire::FileCall& call,
                                              const std::function<bool()>& gives_up) {
  const auto has_changed = [&] { return wire::path_state_at(call.path) != call.found; };
  try {
    auto reply = send(call, [&] { return gives_up() || has_changed(); });
    return reply && reply->write == 0 && has_changed() ? std::nullopt : reply;
  } catch (const Error& error) {
    if (has_changed()) return std::nullopt;
    if (error.code() == ErrorCode::missing) throw NoSuchFile(error.what());
    throw;
  }
}

/// The service knows whether there is hope, and reports a long wait.
wire::FileReply find_in_workflow(const StagedPath& name, Verb verb, bool live) {
  for (const InterruptWatch interrupts; !interrupts.interrupted();) {
    wire::FileCall call = call_for(verb, name);
    call.live = live;
    if (auto reply = ask_about_path(call, [&] { return interrupts.interrupted(); })) return *reply;
  }
  refuse("interrupted while waiting.");
}

wire::FileReply find_under_exec(const StagedPath& name, Verb verb, bool live) {
  const auto start = std::chrono::steady_clock::now();
  const InterruptWatch interrupts;
  for (bool said = false, has_tried_steps = false;;) {
    import_v1_placeholder(name);
    wire::FileCall call = call_for(verb, name);
    call.live = live;
    call.blocking = false;
    const auto reply = ask_about_path(call, [] { return false; });
    if (!reply) continue;
    if (reply->is_unlisted && !std::exchange(has_tried_steps, true) &&
        import_v1(name, {name.key, latest_step(name.key)})) {
      continue;
    }
    if (reply->awaited.empty() || (!reply->is_open && wait_seconds() == 0)) return *reply;

    const std::string awaited = reply->awaited.substr(std::string_view("waits ").size());
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (interrupts.interrupted()) refuse("interrupted while waiting ", awaited, ".");
    if (waited.count() >= wait_seconds()) {
      refuse("the time ran out while waiting ", awaited, ". Allow it longer.");
    }
    if (waited.count() > say_after_seconds && !std::exchange(said, true)) {
      print_warning(text("an open is waiting ", awaited, ".",
                         reply->is_open ? "" : " If none is going to, set `--hdf5-wait 0`."));
    }
    // A close ends this at once. What else happens to the path is noticed a moment later.
    call.verb = Verb::probe;
    call.blocking = true;
    try {
      send(call, [] { return true; });
    } catch (const Error&) {  // It is about the path as it was, and the next round will tell.
    }
  }
}

}  // namespace

wire::FileReply find_version(const StagedPath& name, bool expected, bool live) {
  const Verb verb = expected ? Verb::open : Verb::open_target;
  return in_workflow() ? find_in_workflow(name, verb, live) : find_under_exec(name, verb, live);
}

bool has_version(const StagedPath& name) {
  try {
    return peek_version(name).write != 0;
  } catch (const Error&) {  // An open will tell the cause.
    return false;
  }
}

void import_v1_file(const StagedPath& name) {
  import_v1_placeholder(name);
  if (in_workflow() || !is_ordinary_file(name.path)) return;
  if (peek_version(name).is_unlisted) import_v1(name, {name.key, latest_step(name.key)});
}

}  // namespace hetstage::hdf5

/// For netCDF, which reads a file's first bytes itself. Returns once they are the right ones.
extern "C" HETSTAGE_API void hetstage_await_file(const char* path) {
  using namespace hetstage::hdf5;
  try {
    const auto name = in_workflow() ? staged_name(path) : std::nullopt;
    if (name && !read_placeholder(name->path)) find_in_workflow(*name, Verb::probe, false);
  } catch (const std::exception& error) {
    print_warning(hetstage::text("cannot open ", hetstage::in_quotes(path), ": ", error.what()));
  }
}
