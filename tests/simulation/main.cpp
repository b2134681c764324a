// Usage: hetstage_histories FIRST_SEED COUNT | hetstage_histories SEED
//
// Runs a history for each seed, and checks it against the model. With one seed, it prints that
// history: the programs' calls, and indented, what the servers say.

#include <unistd.h>

#include <csignal>

#include "launcher.hpp"
#include "model.hpp"
#include "printing.hpp"
#include "wire/invariant.hpp"

namespace hetstage::simulation {
namespace {

constexpr int max_failures = 20;
constexpr int seconds_for_a_history = 120;

/// For a signal handler, which can format nothing.
std::string last_words;

void report_signal(int signal) {
  [[maybe_unused]] const auto written =
      ::write(STDOUT_FILENO, last_words.data(), last_words.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void run_history(std::uint64_t seed, bool prints, const std::filesystem::path& folder,
                 Counts& counts) {
  World world(seed, prints, counts);
  const Scenario scenario = random_scenario(world.random);
  if (prints) std::cout << show(scenario) << '\n';
  History history;
  Cluster cluster(world, scenario, folder);
  Launcher launcher({world, scenario, cluster, history});
  launcher.run();
  check(scenario, history, counts);
  launcher.clean_up();
  // It is the same whenever the history is.
  counts["fingerprint"] += world.random.between(0, 999'999);
}

/// Returns how many have failed.
int run_histories(std::uint64_t first, std::uint64_t count, bool prints) {
  const std::filesystem::path folder = text("/dev/shm/hetstage-simulation-", ::getpid());
  std::filesystem::create_directory(folder);
  Counts counts;
  int failures = 0;
  for (auto seed = first; seed < first + count && failures < max_failures; ++seed) {
    last_words = text("seed ", seed, ": a server has crashed, or does not return\n");
    ::alarm(prints ? 0 : seconds_for_a_history);
    try {
      run_history(seed, prints, folder, counts);
      ++counts["histories"];
    } catch (const std::exception& error) {
      std::cout << "seed " << seed << ": " << error.what() << std::endl;
      ++failures;
    }
  }
  std::filesystem::remove_all(folder);
  for (const auto& [what, number] : counts)
    std::cout << std::setw(12) << number << "  " << what << '\n';
  return failures;
}

}  // namespace
}  // namespace hetstage::simulation

int main(int argc, char** argv) {
  using namespace hetstage::simulation;
  if (argc != 2 && argc != 3) {
    std::cerr << "arguments: FIRST_SEED COUNT, or SEED to print its history\n";
    return 2;
  }
  hetstage::checks_invariants = true;
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGALRM}) std::signal(signal, report_signal);
  return run_histories(std::stoull(argv[1]), argc == 3 ? std::stoull(argv[2]) : 1, argc == 2) > 0;
}
