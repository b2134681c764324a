#include "hdf5/files/load.hpp"

#include "hdf5/arrays/prefetch.hpp"
#include "hdf5/files/flush_log.hpp"
#include "hdf5/library/file_format.hpp"
#include "hdf5/service/file_requests.hpp"

namespace hetstage::hdf5 {
namespace {

/// A writer that has not been given the rules must take nothing off the disk.
void keep_on_disk(StagedPath& name) {
  if (name.mode != Mode::memory) return;
  name.mode = Mode::both;
  for (DatasetRule& rule : name.datasets) rule.mode = Mode::both;
}

bool load_closed(File& file, const wire::StepName& version) {
  Skeleton skeleton;
  const auto manifest = fetch_version(version.name, version.step, &skeleton);
  if (!manifest || manifest->kind != Manifest::Kind::in_memory) return false;
  if (!file.writing && !file.comm.is_parallel()) file.prefetched = prefetch(manifest->arrays);
  file.skeleton = std::move(skeleton);
  file.log = {};
  file.unlinked = manifest->unlinked;
  file.loaded_state = manifest->state;
  if (manifest->is_partly_on_disk) keep_on_disk(file.name);
  file.arrays.clear();
  for (const StoredArray& stored : manifest->arrays) {
    file.arrays.try_emplace(
        stored.address, stored, file.overlay_for(stored.address),
        file.writing && !file.comm.is_parallel() && version.name == file.name.key);
  }
  return true;
}

void replay(File& file, const wire::FileLog& log) {
  const auto records = read_log(file.log, log);
  if (file.log.variable != log.variable) {
    file.skeleton.emplace();
    file.arrays.clear();
  }
  for (const FlushRecord& record : records) {
    file.skeleton->apply(record.patches);
    file.skeleton->resize(record.size_bytes);
    for (const Size address : record.cleared) file.arrays.erase(address);
    for (const StoredArray& layer : record.layers) file.array_at(layer).add(layer);
    file.unlinked = record.unlinked;
    file.loaded_state = record.state;
    if (record.is_partly_on_disk) keep_on_disk(file.name);
  }
  mark_as_closed(*file.skeleton, file.skeleton->size());
  if (!file.writing) file.log = log;
}

}  // namespace

bool load(File& file, const wire::StepName& version, const wire::FileLog& log) {
  if (log.size_bytes == 0) return load_closed(file, version);
  try {
    return replay(file, log), true;
  } catch (const StepFreed&) {
    return load_newer(file);
  }
}

bool lacks_datasets_on_disk(const wire::StepName& version, const wire::FileLog& log) {
  if (log.size_bytes > 0) return read_log({}, log).back().is_partly_on_disk;
  const auto manifest = fetch_version(version.name, version.step, nullptr);
  return manifest && manifest->is_partly_on_disk;
}

bool load_newer(File& file) {
  for (wire::FileLog tried = file.log; file.followed != 0;) {
    const wire::FileReply reply = *send({.verb = Verb::join, .live = true, .write = file.followed});
    const bool is_other_version = std::exchange(file.followed, reply.write) != reply.write;
    if (is_other_version) {
      file.open_token = keep_open(reply.write);
      file.name.key = reply.version.name;
      file.version = reply.version.step;
    }
    if (reply.log.size_bytes == 0) {
      const bool is_loaded = !is_other_version && file.skeleton && file.log.size_bytes == 0;
      return !is_loaded && load_closed(file, reply.version);
    }
    if (std::exchange(tried, reply.log).tied() == reply.log.tied()) break;
    try {
      return replay(file, reply.log), true;
    } catch (const StepFreed&) {  // Its writer has just begun a new log, or has closed the file.
    }
  }
  return false;
}

}  // namespace hetstage::hdf5
