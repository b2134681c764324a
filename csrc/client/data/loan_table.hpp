#pragma once

#include "client/data/put_operation.hpp"

namespace hetstage::client {

/// Keeps the blocks that a client has only lent, and copies one when its server asks for it. That
/// takes a thread, which lives while there are loans. Thread-safe.
class LoanTable : public std::enable_shared_from_this<LoanTable> {
 public:
  /// What has become of a loan.
  struct Loan {
    wire::RequestId id = 0;
    bool over = false;
    std::optional<Error> failure;
    std::string name;
    Step step = 0;
  };

  /// Returns when the block is there for all to read. `source` must stay as it is until the
  /// loan is over.
  std::shared_ptr<Loan> lend(std::shared_ptr<Connection> connection, wire::Put put,
                             BlockSource source, const Wait& wait);

  bool is_over(const Loan& loan);
  /// Has the block copied, if it is still wanted. Throws Error if the loan has failed.
  void reclaim(const Loan& loan, const Wait& wait);
  /// Likewise, for a program that has dropped the loan, and so does not see its failure.
  void reclaim_unseen(const Loan& loan, const Wait& wait);
  /// Ends all loans, failed or not.
  void reclaim_all(const Wait& wait);
  /// Throws Error if loans of this variable, or of any, have failed, and nobody has been told.
  void throw_unseen_failure(const std::string& name);

 private:
  struct Lent {
    Call call;
    OutgoingBlock block;
    std::shared_ptr<Loan> loan;
  };

  void serve(const std::shared_ptr<Connection>& connection);
  bool answer(Lent& lent);

  const pid_t pid_ = ::getpid();
  std::mutex mutex_;
  std::condition_variable ended_;
  std::map<wire::RequestId, Lent> lent_;  ///< The thread runs until it has taken the last one out.
  std::map<wire::RequestId, std::shared_ptr<Loan>> failed_unseen_;
};

}  // namespace hetstage::client
