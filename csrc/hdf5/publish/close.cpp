#include "hdf5/publish/close.hpp"

#include <atomic>

#include "hdf5/publish/consolidate.hpp"
#include "hdf5/publish/disk_copy.hpp"
#include "hdf5/publish/disk_file.hpp"
#include "hdf5/publish/flush.hpp"
#include "hdf5/service/placeholder.hpp"

namespace hetstage::hdf5 {
namespace {

std::atomic<bool> exit_is_failing = false;
std::atomic<pid_t> lost_a_file = 0;

void publish(File& file) {
  const StagedPath& name = file.name;
  const bool is_removed = !file.follow_moves();
  if (!file.skeleton) return publish_version(name.key, file.version, {Manifest::Kind::on_disk}, {});
  const bool is_on_disk = file.flushes.disk_copy && file.flushes.disk_copy->is_final(file);
  const std::int64_t state = file.flushes.count > 0 ? file.flushes.count + 1 : 0;
  const auto datasets = staged_datasets(file);
  for (const ListedDataset& dataset : datasets) {
    if (dataset.mode != Mode::file) restage(*dataset.array);
  }
  if (name.mode == Mode::memory) {
    write_placeholder(name, file.version, state, true);
  } else if (!is_on_disk && !is_removed) {
    swap_in_file(name.path, [&](const auto& path) { write_ordinary_file(file, datasets, path); });
  }
  const bool is_partly_on_disk =
      name.mode != Mode::memory &&
      std::ranges::count(datasets, Mode::memory, &ListedDataset::mode) > 0;
  wire::FileChanges changes;
  const Manifest manifest{Manifest::Kind::in_memory, consolidate_datasets(file, datasets, changes),
                          stamp_of(name.path),       file.unlinked,
                          is_partly_on_disk,         state};
  if (file.flushes.count > 0) log_close(file, datasets, manifest.arrays, changes);
  publish_version(name.key, file.version, manifest, file.skeleton->bytes(), std::move(changes));
}

/// Collective. If it fails on any rank, the file is given up.
void finish_writes(File& file) {
  try {
    file.comm.run_on_all([&] {
      if (!file.failure.empty()) refuse(file.failure);
      file.write_behind.wait_all();
      file.borrowed.check();
      for (auto& [address, array] : file.arrays) array.finish();
    });
    if (file.skeleton && file.flushes.count > 0) gather_last_writes(file);
  } catch (...) {
    if (file.comm.is_root()) drop_claim(file.name.key, file.version, false);
    throw;
  }
}

void finish_file(File& file) {
  if (file.process != ::getpid() || exit_is_failing) return;
  if (file.writing && !file.opened && file.comm.is_root())
    drop_claim(file.name.key, file.version, true);
  if (file.writing && file.opened) {
    finish_writes(file);
    file.comm.run_on_root([&] {
      std::optional<std::string> moved_to;
      try {
        moved_to = file.take_rename_target();
        publish(file);
      } catch (...) {
        const std::string cause = describe_exception();
        drop_claim(file.name.key, file.version, false);
        refuse(cause);
      }
      if (moved_to) move_over(file.name.path, *moved_to);
      return "";
    });
    file.borrowed.wait_all();
  }
  file.comm.free();
}

}  // namespace

void publish_closed_files() {
  auto& files = connector().files;
  std::list<File> closed;
  for (auto next = files.begin(); next != files.end();) {
    const auto file = next++;
    if (is_closed(*file) && &*file != connector().opening) closed.splice(closed.end(), files, file);
  }
  for (File& file : closed) {
    try {
      finish_file(file);
    } catch (...) {
      print_warning(text(in_quotes(file.name.key),
                         " is lost, as it could not be closed: ", describe_exception()));
      lost_a_file = ::getpid();
      file.borrowed.drop();
    }
  }
}

void close_open_files() {
  const auto is_ours = [](const File& file) { return file.writing && file.process == ::getpid(); };
  if (!exit_is_failing && std::ranges::any_of(connector().files, is_ours)) {
    for (const unsigned kinds : {objects_but_files, files_only}) {
      for (Hid id = 0, last = 0; h5().H5Fget_obj_ids(any_file, kinds, 1, &id) > 0 && id != last;) {
        for (last = id; h5().H5Idec_ref(id) > 0;) continue;
      }
    }
  }
  for (File& file : connector().files) {
    file.process = 0;
    file.mpio_access_list.release();
  }
}

void note_failing_exit() { exit_is_failing = true; }

void end_process() {
  disconnect(has_claims() ? "it ended with a file open" : nullptr);
  if (lost_a_file != ::getpid() || exit_is_failing) return;
  std::fflush(nullptr);
  ::_exit(1);
}

}  // namespace hetstage::hdf5
