#include "client/frontend/attrs.hpp"

#include "client/frontend/arguments.hpp"

namespace hetstage::client {
namespace {

void check_attrs_size(std::string_view attrs) {
  if (attrs.size() <= 1 << 20) return;
  refuse(BadArgument::value, "attrs take more than 1 MiB as JSON. Put large data as a variable.");
}

/// Null is allowed: it takes back the names that earlier puts have given.
void check_dims(const Json& dims, std::size_t ndim) {
  const auto is_string = [](const Json& json) { return json.kind == Json::Kind::string; };
  const bool names_each_axis = dims.kind == Json::Kind::list && dims.items.size() == ndim &&
                               std::ranges::all_of(dims.items, is_string);
  if (names_each_axis || dims.dump() == "null") return;
  refuse(BadArgument::value, "attrs[\"dims\"] is ", excerpt(dims.dump()), ". Give a list of ", ndim,
         " names, one an axis.");
}

/// A block that lacks axis N calls it "dim_N", which does not replace a name from another block.
void keep_known_dims(Json& dims, const Json& known) {
  for (std::size_t axis = 0; axis < std::min(dims.items.size(), known.items.size()); ++axis) {
    if (dims.items[axis].text == "dim_" + std::to_string(axis))
      dims.items[axis] = known.items[axis];
  }
}

}  // namespace

std::string check_attrs(std::string_view source, std::size_t ndim) {
  check_attrs_size(source);
  const Json object = Json::parse(source, "attrs");
  if (object.kind != Json::Kind::object) {
    refuse(BadArgument::value, "attrs is not a JSON object. Write it as {\"time\": 0.5}.");
  }
  if (const Json* dims = object.find("dims")) check_dims(*dims, ndim);
  MergedAttrs attrs;
  for (std::size_t index = 0; index < object.keys.size(); ++index) {
    // Keys name the attributes of an archive, and HDF5 does not take every text.
    if (!is_name(object.keys[index])) {
      refuse(BadArgument::value, in_quotes(excerpt(object.keys[index])),
             " cannot be a key of attrs. Use 1 to 255 printable characters.");
    }
    attrs.set(object.keys[index], object.items[index]);
  }
  std::string dumped = attrs.dump();
  check_attrs_size(dumped);
  return dumped;
}

MergedAttrs::MergedAttrs(const std::vector<std::string>& objects) {
  for (const std::string& source : objects) {
    Json object = Json::parse(source, "attrs");
    for (std::size_t index = 0; index < object.keys.size(); ++index) {
      const std::string* known = object.keys[index] == "dims" ? find("dims") : nullptr;
      if (known) keep_known_dims(object.items[index], Json::parse(*known, "dims"));
      set(object.keys[index], object.items[index]);
    }
  }
}

const std::string* MergedAttrs::find(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

std::string MergedAttrs::dump() const {
  std::string members;
  for (const std::string& key : keys_) {
    members.append(members.empty() ? "" : ", ").append(Json::of(key).dump());
    members.append(": ").append(*find(key));
  }
  return '{' + members + '}';
}

void MergedAttrs::set(const std::string& key, const Json& value) {
  if (values_.insert_or_assign(key, value.dump()).second) keys_.push_back(key);
}

}  // namespace hetstage::client
