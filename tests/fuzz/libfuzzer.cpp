// fuzz CORPUS [-OPTION]...: the corpus folder's own name is the target's.

#include "rig.hpp"
#include "targets.hpp"

namespace fuzz = hetstage::fuzz;

static const fuzz::Target* target;

extern "C" int LLVMFuzzerInitialize(int*, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[1];
  target = &fuzz::target_named(corpus.filename().string());
  std::filesystem::create_directories(corpus);
  int number = 0;
  for (const auto& seed : target->seeds()) {
    fuzz::write_file(corpus / hetstage::text("seed-", number++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  target->run({bytes, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(char* bytes, std::size_t size, std::size_t max_size);

// A change of size breaks the lengths around it, and then the parser is all that runs. So most
// mutations keep to the size of a few bytes, and reach what acts on them.
extern "C" std::size_t LLVMFuzzerCustomMutator(char* bytes, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  constexpr std::size_t window_bytes = 8;
  if (seed % 4 == 0 || size <= window_bytes) return LLVMFuzzerMutate(bytes, size, max_size);
  LLVMFuzzerMutate(bytes + seed / 4 % (size - window_bytes + 1), window_bytes, window_bytes);
  return size;
}
