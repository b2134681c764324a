#pragma once

#include <map>

#include "server/node.hpp"

namespace hetstage::fuzz {

/// Ends the process, as a sanitizer would.
void require(bool holds, const char* what);

/// A folder in memory that goes with this process. No file outside it can be opened by the engine,
/// since an input may name any path.
const std::filesystem::path& scratch();
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

struct Line {
  unsigned client = 0;
  wire::RequestId id = 0;
  wire::Request request;
};

/// A launcher, two writers, a reader and an outsider. The first `at_its_height` lines leave steps,
/// readers and writers in every state.
std::vector<Line> conversation(const std::string& run);
extern const std::size_t at_its_height;

server::Config private_config();
/// With an empty keep folder.
server::Config persistent_config();

/// One real server, with calls in place of its sockets.
class Rig final : server::Runtime {
 public:
  explicit Rig(server::Config config) : node_(std::move(config), *this) {}

  /// As a connection would. Returns the reply, if that comes soon.
  std::optional<wire::Reply> say(Line line, int timeout_ms = 1);
  void hang_up(unsigned client);
  /// Lets a few seconds pass.
  void ring_alarms();
  /// Has a new client look at every step that there is.
  void look_around();

 private:
  struct Client {
    server::SessionId session = 0;
    server::ClientId client;
  };

  void reply(server::RequestKey key, const wire::Reply& reply) override;
  void forward(server::NodeId, std::string_view) override { require(false, "there is one server"); }
  void transfer(const server::Transfer&) override { require(false, "there is one server"); }
  void set_alarm(const server::Alarm& alarm) override { alarms_.push_back(alarm); }
  void stop() override {}

  std::map<unsigned, Client> clients_;
  server::SessionId last_session_ = 0;
  std::map<server::RequestKey, wire::Reply> replies_;
  std::vector<server::Alarm> alarms_;
  server::Node node_;
};

}  // namespace hetstage::fuzz
