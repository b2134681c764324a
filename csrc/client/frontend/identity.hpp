#pragma once

// Which service a process connects to, and as whom.

#include "client/transport/discovery.hpp"

namespace hetstage::client {

/// What a program says when it connects.
struct ConnectArguments {
  std::string address;   ///< Empty for the service of this process' workflow.
  bool outside = false;  ///< Even in a task, it does not speak for the task's rank.
  int world_size = 0;    ///< Of MPI_COMM_WORLD, if known. It must be the size of the task.
  bool proxy = false;    ///< With `outside`, in a task: see wire::Hello::proxy_for.

  // Outside a task, these make ranks one program to the service. There are none if `ranks` is 0.
  int rank = 0;
  int ranks = 0;
  std::optional<std::string> group;
  /// Collective: returns rank 0's text. It may be empty.
  std::function<std::string(std::string)> broadcast;
};

/// The address that `given` stands for. Throws Error if there is none.
std::string resolve_address(const std::string& given);

/// Takes the task and rank from the environment, or forms a group of ranks; and has rank 0 read the
/// address file for all. Throws Error or BadArgument.
std::pair<ConnectOptions, wire::Hello> identify(const ConnectArguments& arguments);

}  // namespace hetstage::client
