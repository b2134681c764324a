#include "folder.hpp"

#include <fstream>

#include "wire/placeholder.hpp"

namespace hetstage::simulation::files {

Folder::Folder(const Setting& setting, std::filesystem::path path)
    : setting_(setting),
      path_(std::move(path)),
      hidden_(path_of(text(wire::hidden_prefix, 0))),
      watcher_(setting.world, setting.cluster, 0, setting.hello_to_run()) {
  std::filesystem::create_directory(path_);
}

wire::PathState Folder::path_state_of(const std::string& name) const {
  return wire::path_state_at(path_of(name));
}

void Folder::leave_placeholder(const std::string& name, wire::WriteId write) {
  std::ofstream file(hidden_);
  struct stat status = {};
  ::stat(hidden_.c_str(), &status);
  file << wire::placeholder_start << "2\n" << name << '\n' << path_of(name) << '\n' << write;
  file << "\nNote" << wire::inode_start << status.st_ino << std::endl;
  std::filesystem::rename(hidden_, path_of(name));
  setting_.cluster.notice_moves();
}

void Folder::rename(const std::string& from, const std::string& to) {
  setting_.world.note(from, " is renamed to ", to);
  std::filesystem::rename(path_of(from), path_of(to));
  setting_.cluster.notice_moves();
}

void Folder::watch() {
  watcher_.open([this] { follow_news(); });
}

void Folder::follow_news() {
  watcher_.ask(wire::WatchFiles{}, {}, [this](const Client::Result& result) {
    const auto* news = std::get_if<wire::FileUpdates>(&result.reply);
    if (!news) return;  // The run has ended.
    for (const auto& entry : news->entries) {
      if (entry.shown || entry.write == 0 || path_state_of(entry.name).id != entry.write) continue;
      setting_.world.note("the placeholder of ", entry.name, " is removed");
      std::filesystem::rename(path_of(entry.name), hidden_);
      std::filesystem::remove(hidden_);
    }
    follow_news();
  });
}

}  // namespace hetstage::simulation::files
