#include "hdf5/file.hpp"

namespace hetstage::hdf5 {

File::File(Name name, Hid mpio) : name(std::move(name)), team(mpio ? Team(mpio) : Team()) {
  if (mpio) mpio_access_list = Id(h5().H5Pcopy(mpio));
}

Array& File::begin_array(Size address, const std::string& path, std::string dtype,
                         std::optional<Dims> fixed_shape) {
  const auto variable = variable_for(path);
  Source source = variable && names_taken_.insert(*variable).second ? Source{*variable, version}
                                                                    : private_source();
  source.shape = fixed_shape;
  return arrays.try_emplace(address, std::move(dtype), std::move(source)).first->second;
}

void File::drop_array(Size address) {
  std::erase(unnamed.lost, address);
  const auto gone = arrays.extract(address);
  if (!gone) return;
  for (const Source& source : gone.mapped().sources()) {
    // Other ranks may still be writing to it.
    if (team.several()) {
      dropped.push_back(source);
    } else if (source.step == version && process == ::getpid()) {
      discard(source);
    }
  }
}

void File::end_lending() {
  if (process != ::getpid()) return;
  lends = false;
  try {
    loans.check();
    loans.take_back();
  } catch (...) {
    failure = describe_exception();
  }
}

void File::pin(Size address, int change) {
  auto& pins = unnamed.pins;
  const auto known = std::ranges::find(pins, address, &Unnamed::Pin::address);
  (known != pins.end() ? *known : pins.emplace_back(Unnamed::Pin{address})).count += change;
}

Source File::overlay_for(Size address) const {
  return {name.key + "/./at" + std::to_string(address), version};
}

Source File::private_source() {
  return {name.key + "/./" + std::to_string(private_sources_++), version};
}

std::optional<std::string> File::variable_for(const std::string& path) const {
  if (!path.starts_with('/') || !is_variable_name(name.key + path)) return std::nullopt;
  return name.key + path;
}

File* Connector::numbered(unsigned long file_number) {
  for (File& file : files) {
    for (const DriverFile* driver : file.drivers) {
      if (driver->file_number == file_number) return &file;
    }
  }
  return nullptr;
}

}  // namespace hetstage::hdf5
