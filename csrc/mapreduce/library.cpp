#include "mapreduce/library.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <exception>
#include <utility>
#include <vector>

namespace hetstage::mapreduce {
namespace {

static_assert(static_cast<int>(Kind::integer) == HETSTAGE_MR_INT &&
              static_cast<int>(Kind::real) == HETSTAGE_MR_FLOAT);

/// Carries exceptions around the library's frames.
template <class Accept>
class Output : public hetstage_mr_output {
 public:
  explicit Output(Accept accept)
      : hetstage_mr_output{HETSTAGE_MAPREDUCE_ABI, on_emit, on_fail}, accept_(std::move(accept)) {}

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  const char* where = nullptr;

 private:
  static int on_emit(hetstage_mr_output* base, hetstage_mr_bytes key, hetstage_mr_bytes value) {
    auto& self = *static_cast<Output*>(base);
    try {
      if (!self.error_) self.accept_(Pair{{key.data, key.size}, {value.data, value.size}});
    } catch (...) {
      self.error_ = std::current_exception();
    }
    return self.error_ != nullptr;
  }

  static void on_fail(hetstage_mr_output* base, const char* message, const char* where) {
    auto& self = *static_cast<Output*>(base);
    if (self.error_) return;
    self.error_ = std::make_exception_ptr(std::runtime_error(message ? message : "no message"));
    self.where = where;
  }

  Accept accept_;
  std::exception_ptr error_;
};

void check_size(const char* what, std::uint32_t kind, Bytes bytes) {
  if (kind != HETSTAGE_MR_BYTES && bytes.size() != 8) {
    throw std::invalid_argument("the library emitted a " + std::string(what) + " of " +
                                std::to_string(bytes.size()) + " bytes, but a number has 8");
  }
}

/// The start of a key, in ASCII.
std::string quoted(Bytes key) {
  constexpr std::size_t max_bytes = 40;
  std::string text = "b'";
  for (const unsigned char byte : key.substr(0, max_bytes)) {
    char escape[] = {static_cast<char>(byte), 0, 0, 0, 0};
    if (byte < ' ' || byte > '~') std::snprintf(escape, sizeof escape, "\\x%02x", byte);
    text += escape;
  }
  return text + (key.size() > max_bytes ? "...'" : "'");
}

}  // namespace

Library::Library(const std::string& path, const std::string& argument) {
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw std::invalid_argument(dlerror() + std::string(". Build it with -shared -fPIC"));
  }
  const auto entry =
      reinterpret_cast<decltype(&hetstage_mapreduce_job)>(dlsym(handle, "hetstage_mapreduce_job"));
  if (entry == nullptr || (job_ = entry()) == nullptr) {
    throw std::invalid_argument("it has no job. End its source with HETSTAGE_MAPREDUCE(Class)");
  }
  if (job_->version < 1 || job_->version > HETSTAGE_MAPREDUCE_ABI) {
    throw std::invalid_argument("its ABI is version " + std::to_string(job_->version) +
                                ", which this hetstage does not know. Build it again");
  }
  if (job_->keys > HETSTAGE_MR_INT || std::max(job_->values, job_->results) > HETSTAGE_MR_FLOAT) {
    throw std::invalid_argument("keys are bytes or integers, and values may also be doubles");
  }
  if (job_->create == nullptr) return;
  Output output([](Pair) { throw std::invalid_argument("it emitted a pair as it started"); });
  state_ = job_->create(argument.c_str(), &output);
  output.rethrow();
}

Library::~Library() {
  if (job_->destroy != nullptr) job_->destroy(state_);
}

void Library::map(const hetstage_mr_input& input, Table& table, std::int64_t& record_at) {
  Output output([&](Pair pair) {
    check_size("key", job_->keys, pair.key);
    check_size("value", job_->values, pair.value);
    if (job_->keys != HETSTAGE_MR_INT) return table.emit(pair);
    table.emit({bytes_of(integer_key(number_in(pair.key))), pair.value});
  });
  job_->map(state_, &input, &output);
  if (std::greater_equal{}(output.where, input.data) &&
      std::less{}(output.where, input.data + input.size)) {
    record_at = output.where - input.data;
  }
  output.rethrow();
}

Function Library::reducer() {
  return [this, encoded = std::vector<hetstage_mr_bytes>()](
             Bytes key, std::span<const Bytes> values, std::string& result) mutable {
    const std::int64_t number = job_->keys == HETSTAGE_MR_INT ? integer_in_key(key) : 0;
    if (job_->keys == HETSTAGE_MR_INT) key = bytes_of(number);
    encoded.clear();
    for (const Bytes value : values) encoded.push_back({value.data(), value.size()});
    int results = 0;
    Output output([&](Pair pair) {
      check_size("result", job_->results, pair.value);
      result = pair.value;
      ++results;
    });
    job_->reduce(state_, {key.data(), key.size()}, encoded.data(), encoded.size(), &output);
    try {
      output.rethrow();
    } catch (const std::exception& error) {
      const auto name = job_->keys == HETSTAGE_MR_INT ? std::to_string(number) : quoted(key);
      throw std::runtime_error("reduce failed at the key " + name + ": " + error.what());
    }
    if (results != 1) {
      throw std::invalid_argument("the library's reducer emitted " + std::to_string(results) +
                                  " results for a key. It must emit one");
    }
  };
}

}  // namespace hetstage::mapreduce
