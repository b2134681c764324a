#pragma once

#include <future>

#include "client/client.hpp"
#include "server/io/server.hpp"

namespace hetstage {

/// Goes with all that is in it.
struct TemporaryFolder {
  TemporaryFolder();
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path path;
};

/// A real server on a thread of this process, so that a sanitizer sees both ends.
class Service {
 public:
  /// It publishes its address in `folder`.
  Service(const std::filesystem::path& folder, const server::Config& config);
  /// Ends it as a crash would, which a persistent service's clients outlast.
  ~Service();

 private:
  Descriptor mover_;  ///< The server fails when this closes.
  std::optional<server::Server> server_;
  std::future<void> loop_;
};

/// Calls `work(0)` to `work(count - 1)`, each on a thread of its own. Throws what any has thrown.
void in_threads(int count, const std::function<void(int)>& work);

}  // namespace hetstage
