#include "hdf5/publish/flush.hpp"

#include "hdf5/datasets/dataset.hpp"
#include "hdf5/files/flush_log.hpp"
#include "hdf5/files/load.hpp"
#include "hdf5/publish/consolidate.hpp"
#include "hdf5/publish/disk_copy.hpp"
#include "hdf5/service/placeholder.hpp"

namespace hetstage::hdf5 {
namespace {

/// What one rank has written to one dataset.
struct RankWrites {
  Size address = 0;
  WrittenDataset dataset;
  std::vector<StoredArray> layers;
  HETSTAGE_FIELDS(address, dataset, layers)
};

/// Collective. Afterwards every rank's arrays have what all ranks have written.
std::vector<RankWrites> gather_writes(File& file) {
  std::vector<RankWrites> all;
  for (auto& [address, dataset] : std::exchange(file.flushes.unflushed, {})) {
    all.push_back({address, std::move(dataset), file.arrays.at(address).take_unflushed(address)});
  }
  if (file.comm.is_parallel()) {
    std::string own;
    wire::encode(own, std::exchange(all, {}));
    const std::string gathered = file.comm.gather(own);
    for (std::string_view rest = gathered; !rest.empty();) wire::decode(rest, all);
    for (const RankWrites& writes : all) {
      for (const StoredArray& layer : writes.layers) file.array_at(layer).add(layer);
    }
  }
  for (const auto& [address, dataset, layers] : all) {
    if (dataset.holds_addresses) {
      file.flushes.unreadable.insert(address);
    } else if (file.arrays.contains(address)) {
      file.flushes.pending_steps[address] = dataset;
    }
  }
  return all;
}

/// Collective. The first flush replaces the ordinary file in which some datasets may be.
void restage_arrays(File& file) {
  for (auto& [address, array] : file.arrays) {
    if (!array.is_partly_on_disk()) continue;
    file.comm.run_on_root([&, &array = array] { return restage(array), ""; });
    if (!file.comm.is_root()) array.merge_other_ranks();
    file.flushes.cleared.insert(address);
  }
}

/// A dataset may get its name after it has been written.
void name_open_datasets(File& file) {
  const auto has_no_name = [](const auto& entry) { return entry.second.path.empty(); };
  if (std::ranges::none_of(file.flushes.unflushed, has_no_name)) return;
  for (const auto& [object, binding] : connector().bindings) {
    if (binding.file == &file) Dataset(object).note_name();
  }
}

bool is_partly_on_disk(const File& file) {
  return file.name.mode != Mode::memory &&
         std::ranges::count(file.name.datasets, Mode::memory, &DatasetRule::mode) > 0;
}

FlushRecord record_of(File& file, std::vector<Skeleton::Patch> patches) {
  const Skeleton& skeleton = *file.skeleton;
  FlushRecord record{.patches = std::move(patches),
                     .size_bytes = std::max(skeleton.size(), skeleton.allocated_bytes),
                     .unlinked = file.unlinked,
                     .is_partly_on_disk = is_partly_on_disk(file),
                     .state = file.flushes.count + 1};
  std::ranges::copy(file.flushes.unreadable, std::back_inserter(record.unlinked.lost));
  return record;
}

void add_layers(FlushRecord& record, Size address, const Array& array) {
  std::ranges::move(array.layers(address), std::back_inserter(record.layers));
}

/// The datasets that become a step of their variables: `only` that one, or all that have changed.
/// A step has one source, so a dataset that is overwritten in part is copied, if anybody follows.
std::vector<wire::FlushedDataset> take_steps(File& file, std::optional<Size> only) {
  std::vector<wire::FlushedDataset> steps;
  FlushState& flushes = file.flushes;
  std::erase_if(flushes.pending_steps, [&](const auto& entry) {
    const auto& [address, dataset] = entry;
    Array& array = file.arrays.at(address);
    const auto variable = file.variable_for(dataset.path);
    if (only.value_or(address) != address || !variable || array.empty()) return false;
    if (!array.only_source() && flushes.is_followed && !file.comm.is_parallel()) {
      array.consolidate(file.private_source());
      flushes.cleared.insert(address);
    }
    const ElementSource* source = array.only_source();
    if (!source) return false;
    steps.push_back({*variable, {source->name, source->step}, dataset.shape});
    return true;
  });
  return steps;
}

/// Rank 0's part, for a file in memory.
wire::FileChanges log_flush(File& file, const std::vector<RankWrites>& writes,
                            std::optional<Size> only) {
  FlushState& flushes = file.flushes;
  FlushRecord record = record_of(file, file.skeleton->take_changes());
  for (const RankWrites& one : writes)
    std::ranges::copy(one.layers, std::back_inserter(record.layers));
  if (file.name.mode != Mode::memory) {
    if (!flushes.disk_copy) flushes.disk_copy = std::make_shared<DiskCopy>();
    if (file.follow_moves()) flushes.disk_copy->update(file, record);
  } else {
    file.placeholder = write_placeholder(file.name, file.version, record.state, false);
  }
  auto steps = take_steps(file, only);
  std::erase_if(record.layers,
                [&](auto& layer) { return flushes.cleared.contains(layer.address); });
  for (const Size address : flushes.cleared) {
    record.cleared.push_back(address);
    if (file.arrays.contains(address)) add_layers(record, address, file.arrays.at(address));
  }
  wire::FileChanges changes = append_to_log(file, record, [&] {
    FlushRecord whole = record_of(file, file.skeleton->whole());
    for (const auto& [address, array] : file.arrays) add_layers(whole, address, array);
    return whole;
  });
  changes.datasets = std::move(steps);
  return changes;
}

/// Collective. From now on the elements that have been written stay as they are.
void freeze_arrays(File& file, const std::vector<RankWrites>& writes, wire::FileChanges& changes) {
  FlushState& flushes = file.flushes;
  std::set<Size> changed = std::exchange(flushes.cleared, {});
  for (const RankWrites& one : writes) changed.insert(one.address);
  std::vector<ElementSource> hidden = std::exchange(file.dropped, {});
  ++flushes.count;
  for (const Size address : changed) {
    if (!file.arrays.contains(address)) continue;
    ElementSource overlay = file.overlay_for(address);
    overlay.name += "-" + std::to_string(flushes.count);
    std::ranges::move(file.arrays.at(address).publish(overlay), std::back_inserter(hidden));
  }
  for (const ElementSource& source : hidden) {
    if (file.has_put(source)) changes.retired.push_back(source.name);
  }
}

void publish_flush(File& file, std::optional<Size> only) {
  FlushState& flushes = file.flushes;
  if (!file.skeleton) {
    const bool is_news = std::exchange(flushes.count, 1) == 0 || flushes.is_swmr;
    if (!is_news || !file.comm.is_root()) return;
    file.follow_moves();
    flush_version(file.name.key, file.version, flushes.is_swmr);
    return;
  }
  file.comm.run_on_all([&] {
    if (!file.failure.empty()) refuse(file.failure);
    file.write_behind.wait_all();
    file.borrowed.check();
    file.borrowed.wait_all();
  });
  name_open_datasets(file);
  const auto writes = gather_writes(file);
  if (flushes.count == 0) restage_arrays(file);
  wire::FileChanges changes;
  std::optional<std::string> moved_to;
  file.comm.run_on_root([&] {
    moved_to = file.take_rename_target();
    changes = log_flush(file, writes, only);
    return "";
  });
  freeze_arrays(file, writes, changes);
  file.comm.run_on_root([&] {
    flushes.is_followed =
        flush_version(file.name.key, file.version, flushes.is_swmr, std::move(changes));
    if (moved_to) move_over(file.name.path, *moved_to);
    return "";
  });
}

/// After a failure the log may lack what the file has forgotten, so it begins anew.
void publish_flush_or_reset(File& file, std::optional<Size> only) {
  try {
    publish_flush(file, only);
  } catch (...) {
    const std::string cause = describe_exception();
    file.flushes.log_room_bytes = 0;
    file.flushes.disk_copy.reset();
    for (const auto& [address, array] : file.arrays) file.flushes.cleared.insert(address);
    const std::string message = text("cannot flush ", in_quotes(file.name.key), ": ", cause);
    print_warning(message);
    refuse(message);
  }
}

File* file_at(const NativeObject& at) {
  for (File& file : connector().files) {
    if (file.mpio_object == at.object) return &file;
  }
  const Location self{at.id_type};
  return file_of_object(at.object, &self, default_transfer());
}

File* written_file_at(const NativeObject& at) {
  File* file = file_at(at);
  return file && file->writing && file->process == ::getpid() ? file : nullptr;
}

void flush_skeleton(const NativeObject& at) {
  Operation<FlushFile> all{file_flush, {at.id_type}};
  ok(h5().native.file.specific(at.object, as_any_operation(all), default_transfer(), nullptr));
}

}  // namespace

Status flush(const NativeObject& at, bool alone, const NativeCall& natively) {
  File* file = written_file_at(at);
  std::optional<Size> only;
  if (const Location self{at.id_type}; file && alone) {
    only = info_at(at.object, &self, default_transfer()).address;
  }
  ok(natively());
  if (!file) return 0;
  // Only under SWMR is a file whole after any flush. There, others' new extents must not show yet.
  if (alone && !file->flushes.is_swmr) flush_skeleton(at);
  publish_flush_or_reset(*file, only);
  return 0;
}

Status begin_swmr(const NativeObject& at, const NativeCall& natively) {
  // Not afterwards: HDF5 then has a property list in its context that it has closed.
  File* file = written_file_at(at);
  ok(natively());
  if (!file) return 0;
  file->flushes.is_swmr = true;
  publish_flush_or_reset(*file, std::nullopt);
  return 0;
}

Status refresh(const NativeObject& at, const NativeCall& natively) {
  if (File* file = file_at(at)) load_newer(*file);
  return natively();
}

void gather_last_writes(File& file) { file.flushes.has_late_writes = !gather_writes(file).empty(); }

void log_close(File& file, const std::vector<ListedDataset>& datasets,
               const std::vector<StoredArray>& stored, wire::FileChanges& changes) {
  const FlushState& flushes = file.flushes;
  for (std::size_t n = 0; n < stored.size(); ++n) {
    const auto& [address, dtype, source, boxes] = stored[n];
    const bool has_changed =
        flushes.pending_steps.contains(address) || flushes.cleared.contains(address);
    const auto variable = file.variable_for(datasets[n].path);
    if (has_changed && variable && !source.on_disk) {
      changes.datasets.push_back({*variable, {source.name, source.step}, datasets[n].shape});
    }
  }
  if (changes.renamed.empty()) return;
  file.flushes.log_room_bytes = 0;
  const wire::FileChanges logged = append_to_log(file, {}, [&] {
    FlushRecord whole = record_of(file, file.skeleton->whole());
    whole.layers = stored;
    return whole;
  });
  changes.log = logged.log;
  std::ranges::copy(logged.retired, std::back_inserter(changes.retired));
}

}  // namespace hetstage::hdf5
