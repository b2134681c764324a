#pragma once

// An *address* is the endpoint of a lone server on this host, or a folder in which a service has
// published its directory. That is the file `address`, which only its owner can read: a line
// "hetstage-address 1", a line with the token, and then a line for each server with the words of a
// Contact. A line "near HOST N..." names the servers nearest to a host that has none.
//
// The folder of a run on a persistent service has a link in its place: a line "hetstage-link 1", a
// line with the run's name, and the path of the service's folder.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "wire/codec.hpp"

namespace hetstage::wire {

/// How to reach one server.
struct Contact {
  std::string host;      ///< Its `gethostname`.
  std::string endpoint;  ///< For clients on that host.
  std::string ip;        ///< For others; it may be a name.
  int port = 0;          ///< 0 if it does not listen for others.
  bool stores = true;    ///< Otherwise it only relays its clients' blocks.
  HETSTAGE_FIELDS(host, endpoint, ip, port, stores)
};

struct Directory {
  std::string token;
  std::vector<Contact> servers;
  std::map<std::string, std::vector<std::uint32_t>> near;
  std::string run;  ///< If it was reached through a link.

  /// The servers that keep blocks: those nearest to `host`, or else all.
  std::vector<std::uint32_t> stores_near(const std::string& host) const;
};

inline bool is_endpoint(const std::string& address) { return address.starts_with('@'); }

/// Replaces the folder's address file in one step.
void publish(const std::filesystem::path& folder, const Directory& directory);

/// Makes `folder` an address of the service in another, for this run.
void link(const std::filesystem::path& folder, const std::filesystem::path& service,
          const std::string& run);

/// The text of the folder's address file, or of the one that it links to and then a line "run
/// NAME". Empty if there is none.
std::string read_address_file(const std::filesystem::path& folder);

/// Throws Error if the text has another format.
Directory parse_directory(const std::string& text);

std::string host_name();

}  // namespace hetstage::wire
