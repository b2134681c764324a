#include "hdf5/workflow.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "client/link.hpp"
#include "hdf5/interrupts.hpp"
#include "hdf5/library.hpp"
#include "hdf5/placeholder.hpp"
#include "include/hetstage.h"
#include "wire/proxy.hpp"
#include "wire/random.hpp"

namespace hetstage::hdf5 {
namespace {

struct Session {
  pid_t process = 0;
  std::shared_ptr<client::Link> link;
  std::map<wire::StepName, std::weak_ptr<const void>> open;
};

std::mutex session_mutex;

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (!value) refuse(name, " is not set. Leave the environment as `hetstage run` sets it.");
  return value;
}

wire::Principal own_rank() {
  return {from_environment("HETSTAGE_TASK"), std::atoi(from_environment("HETSTAGE_RANK").c_str())};
}

/// Never destroyed, as files are closed in exit handlers. A forked child has a new one.
Session& session() {
  static Session* current = nullptr;
  if (current && current->process == ::getpid()) return *current;
  const client::Route route{from_environment("HETSTAGE_ADDRESS")};
  auto link = client::Link::open(route, {}, client::Wait::for_seconds(10));
  return *(current = new Session{::getpid(), std::move(link)});
}

wire::FileGrant send(wire::FileOrder order, const client::Wait& wait) {
  const auto [task, rank] = own_rank();
  order.task = task;
  order.rank = rank;
  std::unique_lock lock(session_mutex);
  client::Errand errand(session().link, std::move(order));
  lock.unlock();
  wire::Reply reply;
  errand.run(wait, [&](client::Call& call) { reply = call.await(wait); }).settle();
  return client::expect<wire::FileGrant>(std::move(reply));
}

}  // namespace

bool in_workflow() {
  static const char* const settings = std::getenv("HETSTAGE_HDF5");
  static const bool is = settings && std::strstr(settings, "\nworkflow ");
  return is;
}

std::string group_for_task() { return wire::proxy_group(own_rank(), random_bits()); }

wire::FileGrant ask_for(Verb verb, const Name& name, bool exclusive) {
  const Interrupts interrupts;
  const client::Wait wait{.check_interrupt = [&] {
    if (interrupts.came()) refuse("interrupted while waiting.");
  }};
  try {
    return send({.verb = verb,
                 .path = name.path,
                 .alias = name.key.find('/') == std::string::npos ? name.key : "",
                 .exists = is_ordinary_file(name.path),
                 .exclusive = exclusive,
                 .on_disk = name.mode == Mode::file},
                wait);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::missing) throw NoSuchFile(error.what());
    throw;
  }
}

void report(Verb verb, const wire::StepName& version, std::vector<wire::StepName> parts) {
  send({.verb = verb, .version = version, .parts = std::move(parts)}, {});
}

std::shared_ptr<const void> keep_open(const wire::StepName& version) {
  const std::lock_guard lock(session_mutex);
  auto& open = session().open;
  std::erase_if(open, [](const auto& entry) { return entry.second.expired(); });
  if (auto shared = open[version].lock()) return shared;
  const std::shared_ptr<const void> token(&open, [version, process = ::getpid()](const void*) {
    try {
      if (process == ::getpid()) report(Verb::close, version);
    } catch (const std::exception&) {  // With the service or the rank, the open has gone too.
    }
  });
  open[version] = token;
  return token;
}

}  // namespace hetstage::hdf5

/// For netCDF, which gives up on a path that does not exist. Returns whether it does now.
extern "C" HETSTAGE_API int hetstage_await_file(const char* path) {
  using namespace hetstage::hdf5;
  try {
    const auto name = in_workflow() ? staged_name(path) : std::nullopt;
    return name && ask_for(Verb::look, *name).version.step >= 0;
  } catch (const std::exception& error) {
    tell_user(hetstage::text("cannot open ", hetstage::in_quotes(path), ": ", error.what()));
    return 0;
  }
}
