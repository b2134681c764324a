#include "wire/address.hpp"

#include <fcntl.h>

#include <climits>
#include <fstream>
#include <sstream>

#include "base/files.hpp"
#include "base/random.hpp"

namespace hetstage::wire {
namespace {

constexpr const char* file_name = "address";
constexpr const char* first_line = "hetstage-address 1";
constexpr std::string_view link_line = "hetstage-link 1\n";

void write_file(const std::filesystem::path& folder, const std::string& contents) {
  replace_file(folder / file_name, {contents},
               {.mode = 0600, .suffix = '.' + std::to_string(random_bits()), .sync = false});
}

std::string read_file(const std::filesystem::path& folder) {
  // NFS remembers which files a folder had, until that is opened.
  const Descriptor fresh(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::ostringstream text;
  text << std::ifstream(folder / file_name).rdbuf();
  return text.str();
}

}  // namespace

std::vector<std::uint32_t> Directory::stores_near(const std::string& host) const {
  if (const auto named = near.find(host); named != near.end()) return named->second;
  std::vector<std::uint32_t> all;
  for (std::uint32_t id = 0; id < servers.size(); ++id) {
    if (servers[id].stores) all.push_back(id);
  }
  return all;
}

void publish(const std::filesystem::path& folder, const Directory& directory) {
  std::ostringstream file;
  file << first_line << '\n' << directory.token << '\n';
  for (const auto& [host, endpoint, ip, port, stores] : directory.servers) {
    file << "server " << host << ' ' << endpoint << ' ' << ip << ' ' << port << ' ' << stores
         << '\n';
  }
  for (const auto& [host, servers] : directory.near) {
    file << "near " << host;
    for (const auto id : servers) file << ' ' << id;
    file << '\n';
  }
  write_file(folder, file.str());
}

void link(const std::filesystem::path& folder, const std::filesystem::path& service,
          const std::string& run) {
  write_file(folder, std::string(link_line) + run + '\n' + service.string());
}

std::string read_address_file(const std::filesystem::path& folder) {
  const std::string own = read_file(folder);
  if (!own.starts_with(link_line)) return own;
  const auto path = own.find('\n', link_line.size()) + 1;
  const std::string linked = read_file(own.substr(path));
  return linked.empty() ? ""
                        : linked + "run " + own.substr(link_line.size(), path - link_line.size());
}

Directory parse_directory(const std::string& text) {
  std::istringstream lines(text);
  Directory directory;
  std::string line;
  bool sound =
      std::getline(lines, line) && line == first_line && std::getline(lines, directory.token);
  while (sound && std::getline(lines, line)) {
    std::istringstream words(line);
    std::string kind;
    std::string host;
    words >> kind >> host;
    if (kind == "run") directory.run = host;
    if (kind == "server") {
      auto& [_, endpoint, ip, port, stores] = directory.servers.emplace_back(Contact{host});
      sound = bool(words >> endpoint >> ip >> port >> stores);
    }
    for (std::uint32_t id = 0; kind == "near" && words >> id;) {
      sound = sound && id < directory.servers.size();
      directory.near[host].push_back(id);
    }
  }
  if (!sound || directory.stores_near("").empty()) {
    throw Error(ErrorCode::unavailable,
                "the file `address` there was not written by this version of hetstage. Connect to "
                "the folder of a run, with the version that started it.");
  }
  return directory;
}

std::string host_name() {
  char name[HOST_NAME_MAX + 1]{};
  checked(::gethostname(name, HOST_NAME_MAX), "gethostname");
  return name;
}

}  // namespace hetstage::wire
