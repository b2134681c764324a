// Emits the elements of a staged array of doubles by their first index, or the numbers of a text by
// their last digit. Its reducer takes the mean.
#include <hetstage_mapreduce.h>

#include <numeric>
#include <stdexcept>

struct Means : hetstage::mr::Job<int64_t, double> {
  double scale;

  explicit Means(std::string_view argument) : scale(std::stod(std::string(argument))) {}

  void map(const Input& input, Emitter& emit) {
    if (input.ndim > 0) return map_box(input, emit);
    for (std::string_view text(input.data, input.size); !text.empty();) {
      const auto line = text.substr(0, text.find('\n'));
      emit.where = line.data();
      const int number = std::stoi(std::string(line));
      emit(number % 10, number * scale);
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
  }

  void map_box(const Input& input, Emitter& emit) {
    if (std::string_view(input.dtype) != "<f8") throw std::invalid_argument("it needs doubles");
    const auto* elements = reinterpret_cast<const double*>(input.data);
    const size_t count = input.size / sizeof(double), row = count / input.extents[0];
    for (size_t i = 0; i < count; ++i) {
      emit.where = input.data + i * sizeof(double);
      if (elements[i] < 0) throw std::domain_error("a negative element");
      emit(input.corner[0] + i / row, elements[i] * scale);
    }
  }

  double reduce(int64_t key, const Values& values) {
    if (key == 99) throw std::out_of_range("too large");
    return std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  }
};

HETSTAGE_MAPREDUCE(Means)
