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
