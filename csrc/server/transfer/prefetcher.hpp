#pragma once

#include "server/store/space_allocator.hpp"
#include "server/transfer/importer.hpp"
#include "server/transfer/read_history.hpp"

namespace hetstage::server {

/// Fetches the parts of announced blocks that this server's readers are likely to ask for.
///
/// It makes ordinary mirrors, so a get that comes meanwhile waits for the same transfer, and one of
/// other elements fetches those. It takes only free memory, which puts can take back.
class Prefetcher {
 public:
  Prefetcher(const StoreContext& context, Importer& importer, const SpaceAllocator& allocator)
      : context_(context), importer_(importer), allocator_(allocator) {}

  /// A client's get, some of whose elements are on other servers.
  void note(const Query& query, const Access& access, const Arrangement& wanted);

  void handle(const BlockAnnounced& notice);
  void handle(const AnnouncedStepFreed& notice);
  void handle(const Disconnected& notice);

 private:
  /// Past so many it starts afresh, as programs may use each name only once.
  static constexpr std::size_t max_variables = 4096;

  struct Reader {
    std::string task;
    ReadHistory history;
  };

  /// Returns whether any elements are on their way, or here.
  bool prefetch(const BlockAnnounced& notice, const std::string& task,
                const ReadHistory::Read& read);
  bool has_room(std::int64_t bytes) const;

  const StoreContext& context_;
  Importer& importer_;
  const SpaceAllocator& allocator_;
  std::unordered_map<std::string, std::map<SessionId, Reader>> readers_;  ///< By variable.
  std::unordered_map<StepId, std::string> variable_of_;  ///< For each step that is prefetched.
};

}  // namespace hetstage::server
