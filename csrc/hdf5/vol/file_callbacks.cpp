#include "hdf5/vol/file_callbacks.hpp"

#include <filesystem>

#include "hdf5/files/driver.hpp"
#include "hdf5/files/load.hpp"
#include "hdf5/files/lookup.hpp"
#include "hdf5/files/variable_file.hpp"
#include "hdf5/publish/close.hpp"
#include "hdf5/publish/disk_file.hpp"
#include "hdf5/publish/flush.hpp"
#include "hdf5/service/file_requests.hpp"
#include "hdf5/service/placeholder.hpp"

namespace hetstage::hdf5 {
namespace {

template <class Value>
Value computed_on_root(const Communicator& comm, const std::function<Value()>& choose) {
  const std::string bytes = comm.run_on_root([&] {
    std::string encoded;
    wire::encode(encoded, choose());
    return encoded;
  });
  std::string_view rest = bytes;
  return wire::decode<Value>(rest);
}

/// A grant, or why there is no such file.
struct LookupResult {
  wire::FileReply reply;
  std::string absence;
  HETSTAGE_FIELDS(reply, absence)
};

/// Puts an ordinary file in the place of the placeholder of one that has been loaded.
void write_out(File& file) {
  const auto datasets = staged_datasets(file);
  swap_in_file(file.name.path,
               [&](const auto& path) { write_ordinary_file(file, datasets, path); });
}

/// False if it is to be opened as an ordinary file.
bool prepare_to_read(File& file, unsigned flags, bool expected) {
  for (const File& open : connector().files) expected &= !open.linked.contains(file.name.path);
  // A program that has removed its own file is not waiting for somebody else's.
  expected &= in_workflow() || !has_written(file.name.path);
  const auto [reply, absence] = computed_on_root<LookupResult>(file.comm, [&]() -> LookupResult {
    try {
      return {find_version(file.name, expected, flags & access_swmr_read)};
    } catch (const NoSuchFile& error) {
      return {{}, error.what()};
    }
  });
  if (!absence.empty()) throw NoSuchFile(absence);
  if (reply.write != 0) {
    if (!file.comm.is_root()) send({.verb = Verb::join, .write = reply.write});
    file.open_token = keep_open(reply.write);
    file.comm.barrier();
    file.name.key = reply.version.name;
    file.version = reply.version.step;
    if (flags & access_swmr_read && !reply.on_disk && reply.variables.empty())
      file.followed = reply.write;
  } else if (reply.variables.empty()) {
    if (!read_placeholder(file.name.path)) return false;
    throw NoSuchFile("the run has nothing of it, and only a placeholder is left.");
  }
  if (!reply.variables.empty()) {
    std::vector<ElementSource> variables;
    for (const auto& [name, step] : reply.variables) variables.push_back({name, step});
    file.skeleton.emplace();
    build_variable_file(file, variables);
  } else if (!reply.on_disk && !load(file, reply.version, reply.log)) {
    refuse("its variables have been deleted. Write it anew.");
  }
  if (!reply.is_open && !(flags & access_swmr_read))
    check_state(file.name.path, reply.write, file.loaded_state);
  if (writes_out() && file.skeleton && read_placeholder(file.name.path)) write_out(file);
  // A workflow's writer waits for those that have its file open on disk.
  return file.skeleton || in_workflow();
}

bool has_other_links(const std::string& path) {
  struct stat status;
  return ::stat(path.c_str(), &status) == 0 && status.st_nlink > 1;
}

/// With no write, HDF5 is to find for itself what is wrong with the path.
wire::FileReply claim_to_create(const StagedPath& name, unsigned flags) {
  const std::filesystem::path path = name.path;
  const bool exclusive = flags & access_exclusive;
  const bool in_the_way = exclusive ? exists(path) : is_directory(path);
  if (in_the_way || ::access(path.parent_path().c_str(), W_OK) != 0) return {};
  const bool in_place = has_other_links(name.path) && is_ordinary_file(name.path);
  return claim_version(name, false, exclusive, name.mode == Mode::file || in_place);
}

wire::FileReply claim_to_change(const StagedPath& name, bool is_parallel) {
  import_v1_file(name);
  const auto reply = claim_version(name, true, false, false);
  if (in_workflow() || is_parallel || reply.is_followed || reply.before.step < 0 ||
      !is_ordinary_file(name.path)) {
    return reply;
  }
  // The ordinary file is quicker to change than to write anew, unless it lacks datasets. Ranks also
  // need early allocation, which it lacks if one process wrote it, and SWMR readers follow only
  // changes in memory.
  if (lacks_datasets_on_disk(reply.before, reply.log)) return reply;
  drop_claim(reply.version.name, reply.version.step, true);
  return claim_version(name, true, false, true);
}

bool prepare_to_write(File& file, unsigned flags) {
  const auto reply = computed_on_root<wire::FileReply>(file.comm, [&] {
    return flags & access_create ? claim_to_create(file.name, flags)
                                 : claim_to_change(file.name, file.comm.is_parallel());
  });
  if (reply.write == 0) return false;
  file.name.key = reply.version.name;
  file.version = reply.version.step;
  file.writing = true;
  if (reply.on_disk) return true;
  file.comm.run_on_root([&] {
    if (has_other_links(file.name.path)) {
      refuse("it has other hard links, which would keep the old state. Remove them, use symbolic ",
             "links, or use the mode `file`.");
    }
    file.watch_path();
    return "";
  });
  if (reply.before.step < 0) {
    file.skeleton.emplace();
    file.has_known_paths = true;
  } else if (!load(file, reply.before, reply.log)) {
    refuse("the service no longer has it in memory. Write it anew.");
  }
  check_state(file.name.path, std::nullopt, file.loaded_state);
  return true;
}

/// Null for an ordinary file.
File* prepare(const StagedPath& name, unsigned flags, Hid mpio, bool expected) {
  auto& files = connector().files;
  // HDF5 knows what may be done to a file that it has open already.
  for (File& open : files) {
    if (open.process == ::getpid() && !is_closed(open) && (open.writing || flags & access_write) &&
        open.is_at(name.path)) {
      return &open;
    }
  }
  // It joins the others only when it is ready, lest a close meanwhile take it for a finished one.
  std::list<File> made;
  File& file = made.emplace_back(name, mpio);
  try {
    if (!(flags & access_write ? prepare_to_write(file, flags)
                               : prepare_to_read(file, flags, expected))) {
      file.comm.free();
      return nullptr;
    }
  } catch (const std::exception& error) {
    files.splice(files.end(), made);
    const std::string message = text("cannot open ", in_quotes(name.key), ": ", error.what());
    print_warning(message);
    // h5py looks for this to choose its exception.
    refuse(message, dynamic_cast<const NoSuchFile*>(&error) ? " (errno = 2)" : "");
  }
  for (File& open : files) {
    if (!file.writing && !mpio && !is_closed(open) && open.name.path == name.path &&
        open.open_token == file.open_token && open.version == file.version && file.version >= 0) {
      return &open;
    }
  }
  files.splice(files.end(), made);
  return &file;
}

File* prepare_linked(const char* given, unsigned flags) {
  const auto name = name_to_open(given);
  File* file = name ? prepare(*name, flags, 0, false) : nullptr;
  if (!file) return nullptr;
  file->opened = true;
  keep_link_target_open(connector().origin, *file);
  return file;
}

/// `natively` creates or opens the file with an access list.
void* open_with(const std::optional<StagedPath>& name, unsigned flags, Hid access,
                const std::function<void*(Hid)>& natively) {
  if (!name) return natively(access);
  const Hid driver = ok(h5().H5Pget_driver(access));
  const bool is_mpio = driver != default_driver() && Communicator::is_mpio(driver);
  // No other driver could read a placeholder, and which one reads makes no difference to a program.
  if (driver != default_driver() && !is_mpio &&
      (flags & access_write || !read_placeholder(name->path))) {
    return natively(access);
  }

  publish_closed_files();
  try {
    File* file = prepare(*name, flags, is_mpio ? access : 0, true);
    if (!file) return natively(access);
    const bool keeps_mpio = is_mpio && !file->skeleton;
    const Id driven = keeps_mpio ? Id() : with_driver(access);
    const DriverTarget opening(*file);
    void* object = ok(natively(keeps_mpio ? access : driven));
    if (keeps_mpio && !file->mpio_object) file->mpio_object = object;
    file->opened = true;
    if (flags & access_swmr_write) begin_swmr({object, file_id}, [] { return 0; });
    return object;
  } catch (...) {
    publish_closed_files();
    throw;
  }
}

File* staged_file(void* object, Hid transfer) {
  if (connector().files.empty()) return nullptr;
  unsigned long number = 0;
  Operation<unsigned long*> get{file_get_number, &number};
  ok(h5().native.file.get(object, as_any_operation(get), transfer, nullptr));
  return connector().file_by_number(number);
}

void delete_file(const StagedPath& name) {
  checked(::unlink(name.path.c_str()), "unlink");
  has_version(name);  // The service notices it now.
}

}  // namespace

void* on_file_create(const char* name, unsigned flags, Hid creation, Hid access, Hid transfer,
                     void**) {
  auto staged = staged_name(name);
  Size user_block = 0;
  if (staged) ok(h5().H5Pget_userblock(creation, &user_block));
  if (user_block > 0) staged->mode = Mode::file;  // The program is going to write it by its path.
  return open_with(staged, flags | access_write | access_create, access, [&](Hid list) {
    return h5().native.file.create(name, flags, creation, list, transfer, nullptr);
  });
}

void* on_file_open(const char* name, unsigned flags, Hid access, Hid transfer, void**) {
  return open_with(name_to_open(name), flags, access, [&](Hid list) {
    return h5().native.file.open(name, flags, list, transfer, nullptr);
  });
}

DriverFile* open_for_driver(const char* name, unsigned flags, Hid, Size) {
  File* asked_for = connector().opening;
  return attach_driver(asked_for ? asked_for : prepare_linked(name, flags), name, flags);
}

Status on_file_get(void* object, AnyOperation* operation, Hid transfer, void**) {
  ok(h5().native.file.get(object, operation, transfer, nullptr));
  if (operation->which != file_get_access_list || !h5().driver) return 0;
  // The program is shown the driver that it chose.
  Hid& list = arguments_of<Hid>(operation);
  if (const File* file = staged_file(object, transfer); file && file->comm.uses_mpi()) {
    h5().H5Idec_ref(std::exchange(list, ok(h5().H5Pcopy(file->mpio_access_list))));
  } else if (h5().H5Pget_driver(list) == h5().driver) {
    ok(h5().H5Pset_driver(list, default_driver(), nullptr));
  }
  return 0;
}

Status on_file_specific(void* object, AnyOperation* operation, Hid transfer, void**) {
  const auto natively = [&] {
    return h5().native.file.specific(object, operation, transfer, nullptr);
  };
  if (operation->which == file_flush) {
    return flush({object, arguments_of<FlushFile>(operation).id_type}, false, natively);
  }
  const bool by_name = operation->which == file_is_accessible || operation->which == file_delete;
  const NamedFile& named = arguments_of<NamedFile>(operation);
  const auto name = by_name ? name_to_open(named.name) : std::nullopt;
  if (!name || !read_placeholder(name->path)) return natively();
  if (operation->which == file_is_accessible) return *named.accessible = true, 0;
  const bool is_mpio = Communicator::is_mpio(h5().H5Pget_driver(named.access_list));
  Communicator comm = is_mpio ? Communicator(named.access_list) : Communicator();
  comm.barrier();
  comm.run_on_root([&] { return delete_file(*name), ""; });
  comm.free();
  return 0;
}

Status on_file_optional(void* object, AnyOperation* operation, Hid transfer, void**) {
  using namespace file_optional;
  const int which = operation->which;
  const bool matters = which == image || which == get_atomicity || which == set_atomicity;
  File* file = matters ? staged_file(object, transfer) : nullptr;
  if (file && which == image) {
    if (!std::ranges::all_of(file->arrays,
                             [](const auto& entry) { return entry.second.empty(); })) {
      refuse("a file with staged datasets has no image. Use the mode `file` for it.");
    }
  } else if (file && file->comm.uses_mpi()) {
    // A put is atomic either way.
    if (which == set_atomicity) file->atomic = *static_cast<bool*>(operation->arguments);
    if (which == get_atomicity) **static_cast<bool**>(operation->arguments) = file->atomic;
    return 0;
  }
  const auto natively = [&] {
    return h5().native.file.optional(object, operation, transfer, nullptr);
  };
  return which == start_swmr ? begin_swmr({object, file_id}, natively) : natively();
}

}  // namespace hetstage::hdf5
