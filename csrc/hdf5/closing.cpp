#include "hdf5/closing.hpp"

#include <fcntl.h>

#include <atomic>

#include "hdf5/descriptors.hpp"
#include "hdf5/driver.hpp"
#include "hdf5/placeholder.hpp"
#include "hdf5/space.hpp"

namespace hetstage::hdf5 {
namespace {

std::atomic<bool> exit_is_failing = false;
std::atomic<pid_t> lost_a_file = 0;

/// A staged dataset that a path still leads to.
struct Listed {
  Size address;
  std::string path;
  const Array* array = nullptr;
  Dims shape;
  bool is_fixed = true;
};

/// The array of a dataset, with all that any rank has written. Null if there is nothing.
const Array* final_array(File& file, Size address) {
  if (file.team.several() && !file.arrays.contains(address)) {
    const Source overlay = file.overlay_for(address);
    if (const Info info = info_on(overlay)) file.arrays.try_emplace(address, info->dtype, overlay);
  }
  const auto found = file.arrays.find(address);
  if (found == file.arrays.end()) return nullptr;
  if (file.team.several()) found->second.catch_up();
  return found->second.empty() ? nullptr : &found->second;
}

std::vector<Listed> staged_datasets(File& file) {
  std::vector<Listed> all;
  if (file.arrays.empty() && !file.team.several()) return all;
  const Opening opening(file);
  const Id skeleton(h5().H5Fopen(file.name.path.c_str(), 0, past_connector(true)));
  const Visitor note = [](Hid, const char* name, const ObjectInfo* info, void* list) {
    if (info->type != dataset_object) return 0;
    static_cast<std::vector<Listed>*>(list)->push_back({info->address, std::string("/") + name});
    return 0;
  };
  ok(h5().H5Ovisit3(skeleton, by_name_index, increasing, note, &all, info_basic));
  for (Listed& listed : all) {
    if (!(listed.array = final_array(file, listed.address))) continue;
    const Id dataset(h5().H5Dopen2(skeleton, listed.path.c_str(), default_list));
    const Extent extent(Id(h5().H5Dget_space(dataset)));
    listed.shape = extent.shape();
    listed.is_fixed = extent.is_fixed();
  }
  std::erase_if(all, [](const Listed& listed) { return !listed.array; });
  return all;
}

void write_ordinary_file(const File& file, const std::vector<Listed>& datasets,
                         const std::string& path) {
  {
    const Descriptor copy(checked(::creat(path.c_str(), 0666), "creat"));
    std::vector<char> bytes(size_of(file.skeleton.get()));
    read_at(file.skeleton.get(), 0, bytes.data(), bytes.size());
    write_at(copy.get(), 0, bytes.data(), bytes.size());
  }
  Id ordinary(h5().H5Fopen(path.c_str(), access_write, past_connector(false)));
  for (const Listed& listed : datasets) {
    Id dataset(h5().H5Dopen2(ordinary, listed.path.c_str(), default_list));
    const Id type(h5().H5Dget_type(dataset));
    listed.array->each_slab([&](const Box& box, void* elements) {
      ok(h5().H5Dwrite(dataset, type, space_for(box.shape()),
                       space_for(listed.shape, lattice_of(box)), default_list, elements));
    });
    ok(h5().H5Idec_ref(dataset.release()));
  }
  ok(h5().H5Idec_ref(ordinary.release()));
}

void put_again(const StoredArray& to, const Box& box, const hetstage_lease* held) {
  const hetstage_array* piece = nullptr;
  const std::int64_t* position = nullptr;
  for (int index = 0; must(hetstage_lease_piece(held, index, &piece, &position)) == 0; ++index) {
    Box part = box;
    for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
      part.hi[axis] = (part.lo[axis] += position[axis]) + piece->shape[axis];
    }
    put(to.source, to.dtype, part,
        {static_cast<std::byte*>(piece->data), dims_at(piece->strides_bytes, box.ndim())});
  }
}

/// Leaves each dataset as one step of the variable `FILE/PATH`, and frees all else that this writer
/// has put. Only those are copied that were renamed, cut, or overwritten since an earlier close.
std::vector<StoredArray> bring_together(File& file, const std::vector<Listed>& datasets) {
  struct Move {
    std::size_t array;
    Box box;
    Lease held;
  };
  std::vector<StoredArray> stored;
  std::vector<Move> moves;
  std::set<std::string> staying;
  for (const auto& [address, path, array, shape, is_fixed] : datasets) {
    const auto variable = file.variable_for(path);
    const Source* whole = array->whole_source(shape);
    const bool stays = whole && (variable ? whole->name == variable
                                          : whole->name.starts_with(file.name.key + "/./"));
    Source source = stays      ? *whole
                    : variable ? Source{*variable, file.version}
                               : file.private_source();
    if (!stays && (is_fixed || array->bounds().hi != shape)) source.shape = shape;
    if (stays && source.step == file.version) staying.insert(source.name);
    stored.push_back({address, array->dtype(), source});
    for (const auto& [box, owner] : array->tiles()) {
      stored.back().boxes.push_back(box);
      if (!stays) moves.push_back({stored.size() - 1, box, hold(array->sources()[owner], box)});
    }
  }
  std::vector<Source> sources = file.dropped;
  for (const auto& [address, array] : file.arrays) {
    std::ranges::copy(array.sources(), std::back_inserter(sources));
  }
  for (const Source& source : sources) {
    if (source.step == file.version && !staying.contains(source.name)) discard(source);
  }
  for (std::size_t next = 0; next < moves.size(); ++next) {
    const auto [array, box, held] = std::move(moves[next]);
    put_again(stored[array], box, held.get());
    if (next + 1 < moves.size() && moves[next + 1].array == array) continue;
    must(hetstage_finish(stage(), stored[array].source.name.c_str()));
  }
  return stored;
}

void publish(File& file) {
  const Name& name = file.name;
  if (!file.skeleton) return publish_version(name.key, file.version, {Manifest::Kind::on_disk}, -1);
  const auto datasets = staged_datasets(file);
  if (name.mode == Mode::memory) {
    write_placeholder(name, file.version);
  } else {
    replace_file(name.path, [&](const auto& path) { write_ordinary_file(file, datasets, path); });
  }
  const Manifest manifest{Manifest::Kind::in_memory, bring_together(file, datasets),
                          stamp_of(name.path)};
  publish_version(name.key, file.version, manifest, file.skeleton.get());
}

void conclude(File& file) {
  if (file.process != ::getpid() || exit_is_failing) return;
  if (file.writing && !file.opened && file.team.leads())
    drop_claim(file.name.key, file.version, true);
  if (file.writing && file.opened) {
    for (auto& [address, array] : file.arrays) array.finish();
    file.team.barrier();
    file.team.decide([&] {
      try {
        publish(file);
      } catch (...) {
        const std::string cause = describe_exception();
        drop_claim(file.name.key, file.version, false);
        refuse(cause);
      }
      return "";
    });
  }
  file.team.disband();
}

}  // namespace

void conclude_closed_files() {
  auto& files = connector().files;
  std::list<File> closed;
  for (auto next = files.begin(); next != files.end();) {
    const auto file = next++;
    if (is_closed(*file) && &*file != connector().opening) closed.splice(closed.end(), files, file);
  }
  for (File& file : closed) {
    try {
      conclude(file);
    } catch (...) {
      tell_user(text(in_quotes(file.name.key),
                     " is lost, as it could not be closed: ", describe_exception()));
      lost_a_file = ::getpid();
    }
  }
}

void close_leftovers() {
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
  leave_stage(has_claims() ? "it ended with a file open" : nullptr);
  if (lost_a_file != ::getpid() || exit_is_failing) return;
  std::fflush(nullptr);
  ::_exit(1);
}

}  // namespace hetstage::hdf5
