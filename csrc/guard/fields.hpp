#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hetstage::guard {

/// The body of a message: `key=value` and a zero byte, any number of times. Keys may repeat.
class Fields {
 public:
  explicit Fields(std::string bytes = "") : bytes_(std::move(bytes)) {}

  const std::string& bytes() const { return bytes_; }

  Fields& add(std::string_view key, std::string_view value) {
    bytes_.append(key).append("=").append(value).push_back('\0');
    return *this;
  }

  std::vector<std::string> all(const std::string& key) const {
    std::vector<std::string> values;
    for (std::size_t at = 0; at < bytes_.size();) {
      const std::string_view field = bytes_.c_str() + at;
      if (field.starts_with(key + "=")) values.emplace_back(field.substr(key.size() + 1));
      at += field.size() + 1;
    }
    return values;
  }

  /// Empty if there is none.
  std::string one(const std::string& key) const {
    const auto values = all(key);
    return values.empty() ? "" : values.front();
  }

 private:
  std::string bytes_;
};

}  // namespace hetstage::guard
