#include "storage/windows/folder.hpp"

#include <fcntl.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "base/files.hpp"

namespace hetstage::windows {
namespace {

constexpr const char* folder_format = "hetstage-windows 1";

/// Makes the folder, or checks that it is from a job of this size.
void claim_folder() {
  const std::string stamp = folder() + "/job";
  const mpi::Communicator world(abi().comm_world);
  const int ranks = world.size();
  if (std::ifstream file(stamp); file) {
    std::string format, word;
    int found = 0;
    std::getline(file, format) >> word >> found;
    if (format != folder_format || word != "ranks") {
      fail(ERANGE, in_quotes(stamp), " is not of this hetstage's making. Use another folder.");
    }
    if (found == ranks) return;
    fail(ERANGE, "the windows in ", in_quotes(folder()), " are from a run with ", found,
         " ranks, and this one has ", ranks, ". Use as many, or another folder.");
  }
  std::error_code error;
  std::filesystem::create_directories(folder(), error);
  if (error) {
    fail(error.value(), "cannot make the folder ", in_quotes(folder()), ": ", error.message(),
         ". Name another.");
  }
  // Every rank may do this at once, each to the same effect.
  try {
    replace_file(stamp, {text(folder_format, "\nranks ", ranks, "\n")},
                 {.suffix = text('.', world.rank())});
  } catch (const std::system_error& failure) {
    fail(errno_of(failure), "cannot write to the folder ", in_quotes(folder()), ": ",
         failure.code().message(), ". Make it writable, free some space, or name another.");
  }
  storage::sync_folder_of(folder());
}

std::string next_file(Kind kind) {
  static std::atomic<long> counts[2];
  const long number = counts[static_cast<int>(kind)]++;
  claim_folder();
  return text(folder(), kind == Kind::window ? "/window-" : "/memory-", number, ".rank-",
              mpi::Communicator(abi().comm_world).rank());
}

}  // namespace

const std::string& folder() {
  static const std::string& path = *[] {
    const char* given = std::getenv("HETSTAGE_WINDOWS_DIR");
    return new std::string(given && *given ? std::filesystem::absolute(given).string() : "");
  }();
  return path;
}

Request read_request(Handle info, Kind kind) {
  Request request{read_hints(info)};
  if (!request.on_storage) {
    request.on_storage = !folder().empty();
    if (static std::atomic_flag has_warned;
        folder().empty() && !request.filename.empty() && !has_warned.test_and_set()) {
      mpi::print_warning(in_quotes(request.filename) +
                         " is not used, as the hint alloc_type is missing. Set it to storage.");
    }
  }
  if (*request.on_storage && request.filename.empty()) {
    if (folder().empty()) {
      fail(EINVAL, "the hint alloc_type is storage, but there is no storage_alloc_filename. ",
           "Add it, or give --windows-dir.");
    }
    request.filename = next_file(kind);
    request.is_automatic = true;
  }
  request.is_new = ::access(request.filename.c_str(), F_OK) != 0;
  return request;
}

}  // namespace hetstage::windows
