#include "hdf5/service/file_requests.hpp"

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "base/random.hpp"
#include "client/transport/session.hpp"
#include "hdf5/service/errors.hpp"
#include "hdf5/service/placeholder.hpp"
#include "include/hetstage.h"

namespace hetstage::hdf5 {
namespace {

struct Session {
  pid_t process = 0;
  std::shared_ptr<client::Session> link;
  std::map<wire::WriteId, std::weak_ptr<const void>> open;
};

std::mutex session_mutex;

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (!value) refuse(name, " is not set. Leave the environment as hetstage sets it.");
  return value;
}

wire::TaskRank own_rank() {
  return {from_environment("HETSTAGE_TASK"), std::atoi(from_environment("HETSTAGE_RANK").c_str())};
}

/// Never destroyed, as files are closed in exit handlers. A forked child has a new one.
Session& session() {
  static Session* current = nullptr;
  if (current && current->process == ::getpid()) return *current;
  return *(current = new Session{::getpid(), open_session()});
}

wire::FolderId site_of(const std::string& path) {
  struct stat folder = {};
  ::stat(std::filesystem::path(path).parent_path().c_str(), &folder);
  return {host_name(), folder.st_ino};
}

std::string this_program(const std::string& host) {
  const char* task = std::getenv("HETSTAGE_TASK");
  return text(task ? "task " : "", in_quotes(task ? task : program_invocation_short_name),
              " (process ", std::to_string(::getpid()), " on ", host, ")");
}

/// Linux counts it in ticks since the boot. This is rounded up, so that what happened before the
/// start never seems to be later.
std::int64_t process_start_ns() {
  constexpr int start_field = 22;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));  // The name is the second.
  std::int64_t ticks = 0;
  for (int field = 3; field < start_field; ++field) fields >> line;
  fields >> ticks;
  timespec since_boot, now;
  ::clock_gettime(CLOCK_BOOTTIME, &since_boot);
  ::clock_gettime(CLOCK_REALTIME, &now);
  return wire::nanoseconds_of(now) - wire::nanoseconds_of(since_boot) +
         (ticks + 1) * (1'000'000'000 / ::sysconf(_SC_CLK_TCK));
}

}  // namespace

std::shared_ptr<client::Session> open_session() {
  const client::ConnectOptions route{from_environment("HETSTAGE_ADDRESS")};
  wire::Hello hello;
  if (in_workflow()) hello.proxy_for = own_rank();
  return client::Session::open(route, std::move(hello), client::Wait::for_seconds(10));
}

wire::FileCall call_for(Verb verb, const StagedPath& name) {
  wire::FileCall call{.verb = verb,
                      .path = name.path,
                      .alias = name.key,
                      .found = inspect_path(name.path),
                      .site = site_of(name.path)};
  if (in_workflow()) return call;
  static const std::int64_t started_ns = process_start_ns();
  call.started_ns = started_ns;
  call.program = this_program(call.site.host);
  return call;
}

std::optional<wire::FileReply> send(wire::FileCall call, const std::function<bool()>& gives_up) {
  struct GivenUp {};
  if (in_workflow()) {
    const auto [task, rank] = own_rank();
    call.task = task;
    call.rank = rank;
  }
  // What is answered at once must not be given up: it may have taken effect.
  const bool may_give_up = gives_up && call.blocking;
  const client::Wait wait{.check_interrupt = [&] {
    if (may_give_up && gives_up()) throw GivenUp{};
  }};
  std::unique_lock lock(session_mutex);
  client::RetryableCall retryable(session().link, std::move(call));
  lock.unlock();
  wire::Reply reply;
  try {
    retryable.run(wait, [&](client::Call& call) { reply = call.await(wait); }).mark_finished();
  } catch (const GivenUp&) {
    return std::nullopt;
  }
  return client::expect<wire::FileReply>(std::move(reply));
}

void report_rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  const auto report = [](const std::string& old_path, const std::string& path) {
    send({.verb = Verb::rename,
          .path = path,
          .found = wire::path_state_at(path),
          .renamed_from = old_path});
  };
  if (from.filename().native().starts_with(wire::hidden_prefix)) return;
  if (!is_directory(to)) return report(from, to);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(
           to, std::filesystem::directory_options::skip_permission_denied)) {
    const auto old_path = from / entry.path().lexically_relative(to);
    if (entry.is_regular_file() && staged_name(old_path)) report(old_path, entry.path());
  }
}

std::shared_ptr<const void> keep_open(wire::WriteId write) {
  const std::lock_guard lock(session_mutex);
  auto& open = session().open;
  std::erase_if(open, [](const auto& entry) { return entry.second.expired(); });
  if (auto shared = open[write].lock()) return shared;
  const std::shared_ptr<const void> token(&open[write], [write, process = ::getpid()](const void*) {
    try {
      if (process == ::getpid()) send({.verb = Verb::close, .write = write});
    } catch (const std::exception&) {  // With the service or the rank, the open has gone too.
    }
  });
  open[write] = token;
  return token;
}

}  // namespace hetstage::hdf5

/// For the preloaded library, with the arguments of a `renameat` that has succeeded.
extern "C" HETSTAGE_API void hetstage_report_rename(int from_folder, const char* from,
                                                    int to_folder, const char* to) {
  namespace fs = std::filesystem;
  const auto resolved = [](int folder, fs::path path) {
    path = (folder == AT_FDCWD ? fs::current_path()
                               : "/proc/self/fd" / fs::path(std::to_string(folder))) /
           path;
    if (!path.has_filename()) path = path.parent_path();
    return fs::weakly_canonical(path.parent_path()) / path.filename();
  };
  try {
    hetstage::hdf5::report_rename(resolved(from_folder, from), resolved(to_folder, to));
  } catch (const std::exception& error) {
    hetstage::hdf5::print_warning(
        hetstage::text("readers may miss ", hetstage::in_quotes(to), ": ", error.what()));
  }
}
