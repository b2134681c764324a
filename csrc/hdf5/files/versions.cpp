#include "hdf5/files/versions.hpp"

#include <map>
#include <mutex>
#include <set>

#include "base/random.hpp"
#include "client/frontend/arguments.hpp"
#include "hdf5/library/library.hpp"
#include "hdf5/service/file_requests.hpp"
#include "hdf5/service/interrupts.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr std::string_view version_start = "hetstage-hdf5 1\n";
constexpr std::size_t max_key_bytes = 220;

/// A version that this process is writing.
struct OwnWrite {
  wire::WriteId id = 0;
  std::string path;
  Descriptor placeholder;
  std::int64_t changes = 0;
};

std::mutex writes_mutex;
/// Never destroyed, as files are closed in exit handlers.
auto& own_writes = *new std::map<wire::StepName, OwnWrite>;
auto& written_paths = *new std::set<wire::WriteId>;  ///< Hashed, with the process' id.

OwnWrite& own_write(const wire::StepName& version) {
  const std::lock_guard lock(writes_mutex);
  return own_writes.at(version);
}

/// A call about a claimed version, with what its writer has left at the path.
wire::FileCall call_about(Verb verb, const wire::StepName& version,
                          wire::FileChanges changes = {}) {
  OwnWrite& write = own_write(version);
  changes.serial = ++write.changes;
  const wire::PathState own{wire::PathState::Kind::placeholder, write.id};
  return {.verb = verb,
          .path = write.path,
          .found = write.placeholder ? own : wire::path_state_at(write.path),
          .write = write.id,
          .changes = std::move(changes)};
}

void end_write(const wire::StepName& version, wire::FileCall call) {
  send(std::move(call));
  const std::lock_guard lock(writes_mutex);
  own_writes.erase(version);
}

}  // namespace

std::optional<Manifest> fetch_version(const std::string& key, std::int64_t version,
                                      Skeleton* skeleton) {
  hetstage_lease* view = nullptr;
  const auto status =
      hetstage_view(stage(), key.c_str(), version, nullptr, nullptr, HETSTAGE_FOREVER, &view);
  if (status == HETSTAGE_ERR_MISSING) return std::nullopt;
  check_status(status);
  const Lease lease(view, hetstage_lease_free);
  const hetstage_array& array = *hetstage_lease_array(view);
  std::string_view bytes(static_cast<const char*>(array.data),
                         array.ndim == 1 ? array.shape[0] : 0);
  if (!bytes.starts_with(version_start)) {
    refuse("the variable ", in_quotes(key), " is no file of this release of hetstage. To open an ",
           "array as a file, put it as ", in_quotes(key + "/NAME"), ".");
  }
  bytes.remove_prefix(version_start.size());
  Manifest manifest;
  wire::decode<wire::Style::stored>(bytes, manifest);
  if (skeleton) *skeleton = Skeleton(bytes);
  return manifest;
}

std::vector<wire::StepName> parts_of(const wire::StepName& version, const Manifest& manifest) {
  std::vector<wire::StepName> parts{version};
  for (const auto& array : manifest.arrays) {
    if (!array.source.on_disk) parts.push_back({array.source.name, array.source.step});
  }
  return parts;
}

wire::FileReply claim_version(const StagedPath& name, bool continues, bool exclusive,
                              bool on_disk) {
  for (const InterruptWatch interrupts;;) {
    wire::FileCall call = call_for(continues ? Verb::change : Verb::create, name);
    call.exclusive = exclusive;
    call.on_disk = on_disk;
    call.write = random_bits() | 1;
    // What is at the path is certain only once the claim keeps other writers off.
    const auto has_changed = [&] { return wire::path_state_at(name.path) != call.found; };
    const auto abandon = [&] { send({.verb = Verb::abandon, .write = call.write}); };
    std::optional<wire::FileReply> reply;
    try {
      reply = send(call, [&] { return interrupts.interrupted(); });
    } catch (const Error&) {
      if (has_changed()) continue;
      throw;
    }
    if (!reply || has_changed()) {
      abandon();
      if (!reply) refuse("interrupted while waiting.");
      continue;
    }
    if (reply->write == 0) return *reply;
    const std::string& key = reply->version.name;
    if (key.size() > max_key_bytes || !client::is_name(key)) {
      abandon();
      refuse("a staged file's name is at most ", max_key_bytes, " printable bytes. Rename it.");
    }
    const std::lock_guard lock(writes_mutex);
    written_paths.insert(wire::id_from(name.path, ::getpid()));
    own_writes[reply->version] = {reply->write, name.path};
    return *reply;
  }
}

int write_placeholder(const StagedPath& name, std::int64_t version, std::int64_t state,
                      bool is_last) {
  OwnWrite& write = own_write({name.key, version});
  if (!write.placeholder) write.placeholder = make_placeholder(name, write.id);
  if (state > 0) note_state(write.placeholder.get(), state, is_last);
  return write.placeholder.get();
}

void move_claim(const std::string& key, std::int64_t version, const std::string& path) {
  own_write({key, version}).path = path;
}

bool flush_version(const std::string& key, std::int64_t version, bool live,
                   wire::FileChanges changes) {
  wire::FileCall call = call_about(Verb::flush, {key, version}, std::move(changes));
  call.live = live;
  // An interrupt ends only the wait for followers.
  const InterruptWatch interrupts;
  const auto reply = send(std::move(call), [&] { return interrupts.interrupted(); });
  return !reply || reply->is_followed;
}

void publish_version(const std::string& key, std::int64_t version, const Manifest& manifest,
                     std::string_view skeleton, wire::FileChanges changes) {
  // Whoever sees the new step of FILE finds the datasets under their names.
  if (!changes.renamed.empty()) {
    send(call_about(Verb::apply, {key, version}, changes));
    for (const auto& [from, to] : changes.renamed)
      check_status(hetstage_finish(stage(), to.c_str()));
    changes = {};
  }
  std::string bytes(version_start);
  wire::encode<wire::Style::stored>(bytes, manifest);
  bytes += skeleton;
  const std::int64_t size = bytes.size();
  const hetstage_array block{HETSTAGE_ABI, 1, "u1", bytes.data(), &size};
  check_status(hetstage_put(stage(), key.c_str(), version, &block, nullptr, HETSTAGE_FOREVER));
  wire::FileCall call = call_about(Verb::publish, {key, version}, std::move(changes));
  call.parts = parts_of({key, version}, manifest);
  end_write({key, version}, std::move(call));
}

void drop_claim(const std::string& key, std::int64_t version, bool unchanged) {
  end_write({key, version}, call_about(unchanged ? Verb::abandon : Verb::fail, {key, version}));
}

bool has_written(const std::string& path) {
  const std::lock_guard lock(writes_mutex);
  return written_paths.contains(wire::id_from(path, ::getpid()));
}

bool has_claims() {
  const std::lock_guard lock(writes_mutex);
  return !own_writes.empty();
}

}  // namespace hetstage::hdf5
