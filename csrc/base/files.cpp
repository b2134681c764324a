#include "base/files.hpp"

#include <cstdio>

namespace hetstage {

Descriptor open_file(const std::filesystem::path& path, int flags, mode_t mode) {
  return Descriptor(checked(::open(path.c_str(), flags | O_CLOEXEC, mode), path.c_str()));
}

void write_all(const Descriptor& file, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::write(file.get(), bytes.data(), bytes.size()));
    bytes.remove_prefix(checked(count, path.c_str()));
  }
}

void sync_folder(const std::filesystem::path& folder) {
  const Descriptor opened(::open((folder / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const int result = opened ? ::fsync(opened.get()) : 0;
  if (errno != EINVAL && errno != ENOTSUP) checked(result, folder.c_str());
}

void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts,
                  const ReplaceOptions& options) {
  const std::string draft = path.string() + options.suffix;
  ::unlink(draft.c_str());  // A leftover of a crash may have another mode.
  try {
    {  // NFS writes back at the close, which must precede the rename.
      const Descriptor file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, options.mode);
      for (const std::string_view part : parts) write_all(file, part, path);
      if (options.sync) checked(::fsync(file.get()), path.c_str());
    }
    checked(std::rename(draft.c_str(), path.c_str()), path.c_str());
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
  if (options.sync) sync_folder(path.parent_path());
}

}  // namespace hetstage
