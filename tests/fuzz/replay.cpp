// fuzz_replay TARGET COUNT [FILE]...: runs the files, then COUNT seeded mutations of each seed.

#include <iostream>
#include <random>

#include "rig.hpp"
#include "targets.hpp"

namespace fuzz = hetstage::fuzz;

int main(int count, char** arguments) {
  const fuzz::Target& target = fuzz::target_named(arguments[1]);
  for (int index = 3; index < count; ++index) {
    std::cout << arguments[index] << std::endl;
    target.run(fuzz::read_file(arguments[index]));
  }
  std::mt19937 random;
  for (const std::string& seed : target.seeds()) {
    target.run(seed);
    for (int left = std::stoi(arguments[2]); left > 0; --left) {
      std::string input = seed;
      for (int changes = 1 + random() % 3; changes > 0; --changes) {
        const char value = random() % 2 ? random() % 4 : random();
        input[random() % input.size()] = value;
      }
      target.run(input);
    }
  }
}
