#include "client/frontend/identity.hpp"

#include "base/random.hpp"
#include "client/frontend/arguments.hpp"
#include "wire/address.hpp"

namespace hetstage::client {
namespace {

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

int environment_count(const char* name) {
  const std::string value = environment_text(name);
  std::string_view digits = value;
  const auto count = take_count(digits);
  if (count && digits.empty() && *count <= INT32_MAX) return *count;
  throw Error(ErrorCode::workflow, text(name, " is ", in_quotes(excerpt(value)),
                                        ". Leave it as `hetstage run` sets it."));
}

bool is_own_service(const std::string& address) {
  return std::getenv("HETSTAGE_TASK") && (address == environment_text("HETSTAGE_ADDRESS") ||
                                          address == environment_text("HETSTAGE_RUN_DIR"));
}

wire::Hello as_task(int world_size) {
  const wire::Hello hello{.task = environment_text("HETSTAGE_TASK"),
                          .rank = environment_count("HETSTAGE_RANK"),
                          .ranks = environment_count("HETSTAGE_RANKS")};
  if (world_size == 0 || world_size == hello.ranks) return hello;
  throw Error(
      ErrorCode::workflow,
      text("task ", in_quotes(hello.task), " was started with ", hello.ranks,
           " ranks, but the program counts ", world_size,
           ". If its MPI_COMM_WORLD has that size, the mpiexec that started it does not "
           "belong to the MPI library that it loads: run `hetstage doctor`, and use one MPI "
           "for both."));
}

wire::Hello as_outsider(const ConnectArguments& arguments) {
  if (arguments.ranks == 0) return {};
  wire::Hello hello{.rank = arguments.rank, .ranks = arguments.ranks};
  if (arguments.group) {
    hello.group = check_name(*arguments.group, "a group");
  } else if (arguments.broadcast) {
    hello.group = arguments.broadcast(text(std::hex, random_bits(), '-', random_bits()));
  } else if (arguments.ranks > 1) {
    refuse(BadArgument::value, "outside a task, ranks must know each other. Give `broadcast`, ",
           "or a `group` that they share.");
  }
  return hello;
}

/// Thousands of ranks must not all open one file.
std::string share_address_file(const std::string& address, const ConnectArguments& arguments) {
  if (!arguments.broadcast || wire::is_endpoint(address)) return "";
  std::string contents;
  try {
    if (arguments.rank == 0) contents = wire::read_address_file(address);
  } catch (const std::exception&) {  // Then each rank reads it, and fails by itself.
  }
  return arguments.broadcast(contents);
}

}  // namespace

std::string resolve_address(const std::string& given) {
  const std::string address = given.empty() ? environment_text("HETSTAGE_ADDRESS") : given;
  if (!address.empty()) return address;
  throw Error(ErrorCode::unavailable,
              "there is no service to connect to, as HETSTAGE_ADDRESS is not set. Start this "
              "program with `hetstage run`, or pass the address of a service or the folder of a "
              "run.");
}

std::pair<ConnectOptions, wire::Hello> identify(const ConnectArguments& arguments) {
  const std::string address = resolve_address(arguments.address);
  const bool in_task = !arguments.outside && is_own_service(address);
  wire::Hello hello = in_task ? as_task(arguments.world_size) : as_outsider(arguments);
  if (arguments.proxy && arguments.outside && is_own_service(address)) {
    hello.proxy_for = {environment_text("HETSTAGE_TASK"), environment_count("HETSTAGE_RANK")};
  }
  return {{address, share_address_file(address, arguments)}, std::move(hello)};
}

}  // namespace hetstage::client
