#include "service.hpp"

#include <sys/socket.h>

#include "wire/tcp.hpp"

namespace hetstage {

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "hetstage-threads-XXXXXX";
  checked(::mkdtemp(name.data()) ? 0 : -1, "mkdtemp");
  path = name;
}

Service::Service(const std::filesystem::path& folder, const server::Config& config) {
  const std::string endpoint = text('@', folder.filename().string());
  server::Listeners listeners(endpoint, "127.0.0.1");
  const wire::Directory directory{
      "token", {{wire::host_name(), endpoint, "127.0.0.1", wire::port_of(listeners.tcp)}}};
  int ends[2];
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "socketpair");
  mover_ = Descriptor(ends[0]);
  std::vector<Descriptor> movers;
  movers.emplace_back(ends[1]);
  server_.emplace(config, directory, std::move(listeners), std::move(movers));
  wire::publish(folder, directory);
  loop_ = std::async(std::launch::async, [this] { server_->run(-1, false); });
}

Service::~Service() {
  mover_ = {};
  loop_.get();
}

void in_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads;
  for (int index = 0; index < count; ++index) {
    threads.push_back(std::async(std::launch::async, work, index));
  }
  for (auto& thread : threads) thread.get();
}

}  // namespace hetstage
