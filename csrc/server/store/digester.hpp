#pragma once

#include "server/store/block_writer.hpp"

namespace hetstage::server {

/// Computes digests of parts of a step, for late puts. The server that is asked looks the parts up
/// in the index, as for a get, and each block's store digests its own, so no element moves.
class Digester {
 public:
  Digester(const StoreContext& context, BlockStore& store, BlockWriter& writer)
      : context_(context), mail_(context.mail), store_(store), writer_(writer) {}

  void handle(const DigestStep& request);
  void handle(const QueryResult& found);
  void handle(const DigestFragment& request);
  void handle(const FragmentDigested& answer);
  void handle(const Fail& fail) { finish(fail.key, fail.failure); }
  void handle(const FreeStep& message);

  /// Continues with the fragments that wait for a lent block or a check of the disk.
  void resume_waiting();

 private:
  struct Job {
    Query query;
    StepDigested result;
    std::size_t fragments_left = 0;
    bool is_stale = false;  ///< A block has been overwritten since the index named it.
  };

  void look_up(const Job& job);
  void finish(RequestKey key, std::optional<wire::Failure> failure = {});
  /// Returns false if it has to wait for a lender, or for a check.
  bool start(const DigestFragment& request, BlockPart& part);

  const StoreContext& context_;
  Mailbox& mail_;
  BlockStore& store_;
  BlockWriter& writer_;
  ByRequest<Job> jobs_;
  wire::RequestId last_job_ = 0;
  std::list<std::pair<DigestFragment, BlockPart>> waiting_;
};

}  // namespace hetstage::server
