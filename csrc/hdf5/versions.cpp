#include "hdf5/versions.hpp"

#include <atomic>
#include <chrono>
#include <thread>

#include "hdf5/descriptors.hpp"
#include "hdf5/interrupts.hpp"
#include "hdf5/library.hpp"
#include "hdf5/workflow.hpp"

namespace hetstage::hdf5 {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::string_view version_start = "hetstage-hdf5 1\n";
constexpr std::size_t max_key_bytes = 220;
/// A new version ends a wait at once. A failed writer and Ctrl-C are noticed this often.
constexpr double look_seconds = 0.25;
constexpr double say_after_seconds = 10;

std::atomic<int> open_claims = 0;

std::string claims_of(const std::string& key) { return key + "/."; }

/// Fit for a key of attrs, and for JSON without escapes.
std::string this_writer() {
  char host[64] = {};
  ::gethostname(host, sizeof host - 1);
  const char* task = std::getenv("HETSTAGE_TASK");
  const std::string program = task ? task : program_invocation_short_name;
  std::string said = text(task ? "task " : "", in_quotes(program.substr(0, 100)), " (process ",
                          std::to_string(::getpid()), " on ", host, ")");
  std::ranges::replace_if(
      said, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; }, '?');
  return said;
}

/// Each claimant is a key of the claim's attrs.
std::vector<std::string> claimants(const std::string& key, std::int64_t version) {
  const Info info = info_on({claims_of(key), version});
  std::istringstream attrs(info ? info->attrs : "");
  std::vector<std::string> names;
  for (std::string name; std::getline(attrs, name, '"') && std::getline(attrs, name, '"');) {
    names.push_back(name);
  }
  return names;
}

struct State {
  std::int64_t published = -1;
  std::int64_t claimed = -1;
  std::string writer;  ///< Of a claim that is newer than what is published.
  bool failed = false;
};

void check_key(const std::string& key) {
  if (key.size() > max_key_bytes || !is_variable_name(key)) {
    refuse("a staged file's name is at most ", max_key_bytes, " printable bytes. Rename it.");
  }
}

State state_of(const std::string& key) {
  check_key(key);
  const std::string claims = claims_of(key);
  for (;;) {
    State state{.claimed = latest_step(claims)};
    state.published = latest_step(key);
    if (state.claimed <= state.published) return state;
    // While its writer lives and has not finished, the last of all steps is still to come.
    const hetstage_step_info* next = nullptr;
    const auto status = hetstage_info(stage(), claims.c_str(), max_extent, 0, &next);
    hetstage_info_free(next);
    state.failed = status == HETSTAGE_ERR_PEER_FAILED || status == HETSTAGE_ERR_MISSING;
    if (!state.failed && status != HETSTAGE_ERR_TIMEOUT) must(status);
    const auto names = claimants(key, state.claimed);
    if (names.empty() || latest_step(key) != state.published) continue;
    state.writer = names.front();
    if (latest_step(claims) == state.claimed) return state;
  }
}

[[noreturn]] void refuse_failed(const State& state) {
  refuse("its writer, ", state.writer, ", has ended or failed without closing it. See that ",
         "writer's output for the cause, and write the file anew.");
}

std::vector<Source> complete_variables(const std::string& key) {
  std::vector<Source> found;
  for (const std::string& name : variables_under(key + "/")) {
    found.push_back({name, latest_step(name)});
    if (found.back().step < 0 || name == claims_of(key)) return {};
  }
  return found;
}

void await_step(const std::string& key, std::int64_t step, double seconds) {
  const hetstage_step_info* info = nullptr;
  const auto status = hetstage_info(stage(), key.c_str(), step, seconds, &info);
  hetstage_info_free(info);
  // The variable remembers an earlier writer's end, or a deletion, until the step is put.
  if (status != HETSTAGE_OK && status != HETSTAGE_ERR_TIMEOUT) std::this_thread::sleep_for(50ms);
}

bool is_deleted(const std::string& key, std::int64_t version) {
  const Info info = info_on({key, version});
  return !info || std::string_view(info->attrs).find("deleted") != std::string_view::npos;
}

void free_unless_kept(const Manifest& old, const Manifest& kept) {
  std::vector<std::pair<std::string, std::int64_t>> sources;
  for (const auto& array : kept.arrays) sources.emplace_back(array.source.name, array.source.step);
  std::ranges::sort(sources);
  for (const auto& array : old.arrays) {
    const std::pair source(array.source.name, array.source.step);
    if (!std::ranges::binary_search(sources, source)) discard(array.source);
  }
}

/// Whether a program has put an ordinary file of its own in the version's place.
bool is_replaced(const Name& name, const wire::StepName& version) {
  if (!is_ordinary_file(name.path)) return false;
  if (name.mode == Mode::memory) return true;
  const auto manifest = fetch_version(version.name, version.step, -1);
  return manifest && is_written_over(name.path, manifest->left);
}

}  // namespace

Found await_version(const std::string& key, bool expected) {
  const auto start = Clock::now();
  const Interrupts interrupts;
  for (bool said = false;;) {
    const State state = state_of(key);
    if (state.failed) refuse_failed(state);
    if (state.writer == this_writer()) refuse("this process is still writing it. Close it first.");
    if (state.writer.empty()) {
      if (state.published >= 0 && !is_deleted(key, state.published)) return {key, state.published};
      if (latest_step(key) != state.published) continue;
      if (auto found = complete_variables(key); !found.empty()) return {key, -1, std::move(found)};
      if (!expected || wait_seconds() == 0) return {key};
    }
    const double waited = std::chrono::duration<double>(Clock::now() - start).count();
    const std::string awaited =
        state.writer.empty() ? "a program to write it" : state.writer + " to close it";
    if (interrupts.came()) refuse("interrupted while waiting for ", awaited, ".");
    if (waited >= wait_seconds()) {
      refuse("the time ran out while waiting for ", awaited, ". Allow it longer.");
    }
    if (waited > say_after_seconds && !std::exchange(said, true)) {
      tell_user(
          text("the open of ", in_quotes(key), " is waiting for ", awaited, ".",
               state.writer.empty() ? " If it is an ordinary file, narrow the pattern." : ""));
    }
    await_step(key, std::max(state.claimed, state.published + 1),
               std::min(look_seconds, wait_seconds() - waited));
  }
}

bool has_version(const std::string& key) {
  const auto version = state_of(key).published;
  return version >= 0 && !is_deleted(key, version);
}

std::optional<Manifest> fetch_version(const std::string& key, std::int64_t version, int skeleton) {
  hetstage_lease* view = nullptr;
  const auto status =
      hetstage_view(stage(), key.c_str(), version, nullptr, nullptr, HETSTAGE_FOREVER, &view);
  if (status == HETSTAGE_ERR_MISSING) return std::nullopt;
  must(status);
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
  if (skeleton >= 0) write_at(skeleton, 0, bytes.data(), bytes.size());
  return manifest;
}

std::int64_t claim_version(const std::string& key, bool continues) {
  const State state = state_of(key);
  if (state.failed && continues) refuse_failed(state);
  if (!state.writer.empty() && !state.failed) {
    refuse(state.writer, " is writing it. Let one writer at a time have it; ranks that write it ",
           "together must use the MPI-IO driver.");
  }
  const std::string claims = claims_of(key);
  const std::int64_t version = std::max(state.claimed, state.published) + 1;
  char mark = 0;
  const std::string attrs = text("{\"", this_writer(), "\": 1}");
  const hetstage_array block{.version = HETSTAGE_ABI, .dtype = "u1", .data = &mark};
  const hetstage_placement where{.version = HETSTAGE_ABI, .attrs = attrs.c_str()};
  must(hetstage_put(stage(), claims.c_str(), version, &block, &where, HETSTAGE_FOREVER));
  ++open_claims;
  // Of two that claim at once, at least the later one sees both.
  if (claimants(key, version).size() != 1 || latest_step(key) >= version) {
    drop_claim(key, version, false);
    refuse("another process has opened it for writing at the same time. Let one writer at a time ",
           "have it; ranks that write it together must use the MPI-IO driver.");
  }
  if (state.failed) {
    for (const std::string& name : variables_under(key + "/")) {
      if (name != claims) discard({name, state.claimed});
    }
  }
  return version;
}

wire::FileGrant claim_in_workflow(const Name& name, bool continues, bool exclusive) {
  // Every version has something at its path, unless a program has deleted that. This is certain
  // only once the claim keeps other writers off.
  const auto is_there = [&] { return ::access(name.path.c_str(), F_OK) == 0; };
  const auto grant =
      ask_for(continues ? Verb::change : Verb::create, name, exclusive && is_there());
  const auto& [key, version] = grant.version;
  if (version < 0) return grant;
  ++open_claims;
  try {
    check_key(key);
    if (exclusive && is_there()) refuse("it exists already (errno = 17).");
    if (!grant.on_disk && !continues && name.mode == Mode::memory) set_aside(name.path);
    if (grant.before < 0 || (is_there() && !is_replaced(name, {key, grant.before}))) return grant;
  } catch (...) {
    drop_claim(key, version, true);
    throw;
  }
  drop_claim(key, version, true);
  if (!is_there()) return {};
  return claim_in_workflow({name.key, name.path, Mode::file, name.datasets}, true, false);
}

void publish_version(const std::string& key, std::int64_t version, const Manifest& manifest,
                     int skeleton) {
  const std::int64_t before = in_workflow() ? -1 : latest_step(key);
  const auto old = before < 0 ? std::nullopt : fetch_version(key, before, -1);

  std::string bytes(version_start);
  wire::encode<wire::Style::stored>(bytes, manifest);
  const std::size_t header_bytes = bytes.size();
  if (skeleton >= 0) {
    bytes.resize(header_bytes + size_of(skeleton));
    read_at(skeleton, 0, bytes.data() + header_bytes, bytes.size() - header_bytes);
  }
  const std::int64_t size = bytes.size();
  const hetstage_array block{HETSTAGE_ABI, 1, "u1", bytes.data(), &size};
  const hetstage_placement where{
      .version = HETSTAGE_ABI,
      .attrs = manifest.kind == Manifest::Kind::deleted ? "{\"deleted\": true}" : nullptr};
  must(hetstage_put(stage(), key.c_str(), version, &block, &where, HETSTAGE_FOREVER));
  if (in_workflow()) {
    std::vector<wire::StepName> parts{{key, version}};
    for (const auto& array : manifest.arrays) {
      if (!array.source.on_disk) parts.push_back({array.source.name, array.source.step});
    }
    report(Verb::publish, {key, version}, std::move(parts));
    --open_claims;
    return;
  }
  drop_claim(key, version, false);
  for (auto claim = before + 1; claim <= version; ++claim) discard({claims_of(key), claim});
  if (!old) return;
  discard({key, before});
  free_unless_kept(*old, manifest);
}

void drop_claim(const std::string& key, std::int64_t version, bool unchanged) {
  if (in_workflow()) {
    report(unchanged ? Verb::abandon : Verb::lose, {key, version});
  } else {
    if (unchanged) discard({claims_of(key), version});
    must(hetstage_finish(stage(), claims_of(key).c_str()));
  }
  --open_claims;
}

bool has_claims() { return open_claims > 0; }

}  // namespace hetstage::hdf5
