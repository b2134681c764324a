#pragma once

// What an open or a create of a workflow's file comes to, as things stand.

#include "server/flow/ledger.hpp"

namespace hetstage::server {

/// A version, a wait, or neither: then the path is to be treated as any other.
struct FileChoice {
  FileVersion* version = nullptr;
  std::optional<FileWait> wait;
};

/// Which version the rank is to read. `exists` is of an ordinary file at the path. Throws Error if
/// there will be none.
FileChoice choose_file(const Ledger& ledger, FileStream& stream, const std::string& name,
                       const Who& who, wire::FileOrder::Verb verb, bool exists);

/// Why the rank may not begin the next version yet. Throws Error if it never may.
std::optional<FileWait> delay_writing(const Ledger& ledger, FileStream& stream,
                                      const std::string& name, const Who& who, bool on_disk);

/// The wait for a version that is to come. None if the writers can close no more during the rank's
/// job. Throws Error if that is because one has failed.
std::optional<FileWait> await_writers(const Ledger& ledger, FileStream& stream,
                                      const std::string& name, const Who& who);

}  // namespace hetstage::server
