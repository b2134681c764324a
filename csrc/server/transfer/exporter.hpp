#pragma once

#include <list>

#include "server/store/block_writer.hpp"

namespace hetstage::server {

/// Sends other servers the elements of this one's blocks that their readers want.
class Exporter {
 public:
  Exporter(const Context& context, Shelf& shelf, Freight& freight, Reorganizer& reorganizer,
           Intake& intake)
      : context_(context),
        shelf_(shelf),
        freight_(freight),
        reorganizer_(reorganizer),
        intake_(intake) {}

  void handle(Fetch& request);

  /// Goes on with the fetches that wait for a lent block or a conversion.
  void settle() {
    waiting_.remove_if([this](Export& one) { return advance(one); });
  }

 private:
  struct Export {
    Fetch fetch;
    Part part;
    bool assigned = false;
  };

  /// Returns whether it waits no longer.
  bool advance(Export& one);
  void ship(Export one);
  void send(const Fetch& fetch, SpacePtr space, std::int64_t offset, std::int64_t bytes);

  const Context& context_;
  Shelf& shelf_;
  Freight& freight_;
  Reorganizer& reorganizer_;
  Intake& intake_;
  std::list<Export> waiting_;
};

}  // namespace hetstage::server
