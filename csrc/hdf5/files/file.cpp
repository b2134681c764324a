#include "hdf5/files/file.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "client/frontend/arguments.hpp"
#include "hdf5/library/library.hpp"
#include "wire/placeholder.hpp"

namespace hetstage::hdf5 {
namespace {

std::string link_to(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

}  // namespace

File::File(StagedPath name, Hid mpio)
    : name(std::move(name)), comm(mpio ? Communicator(mpio) : Communicator()) {
  if (mpio) mpio_access_list = Id(h5().H5Pcopy(mpio));
}

Array& File::add_array(Size address, const std::string& path, std::string dtype,
                       std::optional<Dims> fixed_shape) {
  const auto variable = variable_for(path);
  ElementSource source = variable && names_taken_.insert(*variable).second
                             ? ElementSource{*variable, version}
                             : private_source();
  source.shape = fixed_shape;
  return arrays.try_emplace(address, std::move(dtype), std::move(source)).first->second;
}

Array& File::array_at(const StoredArray& layer) {
  return arrays.try_emplace(layer.address, layer.dtype, overlay_for(layer.address)).first->second;
}

void File::drop_array(Size address) {
  std::erase(unlinked.lost, address);
  const auto gone = arrays.extract(address);
  if (!gone) return;
  write_behind.wait_all();
  flushes.unflushed.erase(address);
  flushes.pending_steps.erase(address);
  flushes.unreadable.erase(address);
  flushes.cleared.insert(address);
  for (const ElementSource& source : gone.mapped().sources()) {
    // Other ranks may still be writing to it, and what has been flushed stays until the next flush.
    if (comm.is_parallel() || flushes.count > 0) {
      dropped.push_back(source);
    } else if (has_put(source) && process == ::getpid()) {
      discard(source);
    }
  }
}

void File::end_borrowing() {
  if (process != ::getpid()) return;
  may_borrow = false;
  try {
    borrowed.check();
    borrowed.wait_all();
  } catch (...) {
    failure = describe_exception();
  }
}

bool File::is_at(const std::string& path) const {
  const int own = ordinary ? ordinary.get() : placeholder;
  if (comm.is_parallel()) return path == name.path;
  std::error_code missing;
  if (own < 0) return path == name.path && (writing || std::filesystem::exists(path, missing));
  return std::filesystem::equivalent(link_to(own), path, missing);
}

bool File::follow_moves() {
  if (!ordinary) return true;
  struct stat status;
  const bool is_there = ::fstat(ordinary.get(), &status) == 0 && status.st_nlink > 0;
  const std::string link = link_to(ordinary.get());
  std::error_code failed;
  const std::string now = std::filesystem::read_symlink(link, failed);
  if (is_there && std::filesystem::equivalent(link, now, failed)) name.path = now;
  move_claim(name.key, version, is_there ? name.path : "");
  return is_there;
}

void File::watch_path() {
  if ((replaced = wire::open_to_look(name.path))) return;
  const auto folder = std::filesystem::path(name.path).parent_path();
  replaced = Descriptor(::open(folder.c_str(), O_PATH | O_CLOEXEC));
}

std::optional<std::string> File::take_rename_target() {
  const Descriptor old = std::exchange(replaced, {});
  if (!old) return std::nullopt;
  const std::string link = link_to(old.get());
  std::error_code failed;
  const std::filesystem::path found = std::filesystem::read_symlink(link, failed);
  const auto now = std::filesystem::is_directory(link, failed)
                       ? found / std::filesystem::path(name.path).filename()
                       : found;
  const std::string own_name = now.filename();
  // A removal may go by way of one of these names.
  if (now == name.path || !std::filesystem::equivalent(link, found, failed) ||
      own_name.starts_with(wire::hidden_prefix) || own_name.starts_with(".nfs")) {
    return std::nullopt;
  }
  if (std::filesystem::exists(name.path)) {
    refuse("it has been moved to ", in_quotes(now.native()), " while it was open, and another ",
           "file has taken its place. Flush or close it before it is moved.");
  }
  return now;
}

void File::pin(Size address, int change) {
  flushes.has_removed = flushes.has_removed || change < 0;
  auto& pins = unlinked.pins;
  const auto known = std::ranges::find(pins, address, &UnlinkedObjects::Pin::address);
  (known != pins.end() ? *known : pins.emplace_back(UnlinkedObjects::Pin{address})).count += change;
}

ElementSource File::overlay_for(Size address) const {
  return {name.key + "/./at" + std::to_string(address), version};
}

ElementSource File::private_source() {
  return {name.key + "/./" + std::to_string(private_sources_++), version};
}

std::optional<std::string> File::variable_for(const std::string& path) const {
  if (!path.starts_with('/') || !client::is_name(name.key + path)) return std::nullopt;
  return name.key + path;
}

File* Connector::file_by_number(unsigned long file_number) {
  for (File& file : files) {
    for (const DriverFile* driver : file.drivers) {
      if (driver->file_number == file_number) return &file;
    }
  }
  return nullptr;
}

ObjectInfo info_at(void* object, const Location* location, Hid transfer) {
  ObjectInfo info;
  Operation<GetObjectInfo> get{object_get_info, {info_basic, &info}};
  ok(h5().native.object.get(object, location, as_any_operation(get), transfer, nullptr));
  return info;
}

File* file_of_object(void* object, const Location* location, Hid transfer) {
  if (connector().files.empty()) return nullptr;
  return connector().file_by_number(info_at(object, location, transfer).file_number);
}

void keep_link_target_open(const NativeObject& origin, const File& target) {
  const Location self{origin.id_type};
  const File* from = target.open_token && origin.object
                         ? file_of_object(origin.object, &self, default_transfer())
                         : nullptr;
  if (!from) return;
  for (File& file : connector().files) {
    if (&file == from || file.linked.contains(from->name.path)) {
      file.linked.try_emplace(target.name.path, target.open_token);
    }
  }
}

}  // namespace hetstage::hdf5
