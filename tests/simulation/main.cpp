// Usage: hetstage_histories steps|routes|files FIRST_SEED [COUNT]
//
// Runs a history for each seed, and checks it against the model. With no COUNT, it prints that
// history: the programs' calls, and indented, what the servers say.

#include <unistd.h>

#include <csignal>

#include "base/invariant.hpp"
#include "files/model.hpp"
#include "files/programs.hpp"
#include "launcher.hpp"
#include "model.hpp"
#include "printing.hpp"
#include "process.hpp"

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

using Kind = void(World&, const std::filesystem::path& folder, Counts&);

template <Scenario generate(Random&)>
void run_steps(World& world, const std::filesystem::path& folder, Counts& counts) {
  const Scenario scenario = generate(world.random);
  if (world.prints) std::cout << show(scenario) << '\n';
  History history;
  Cluster cluster(world, scenario, folder);
  const Setting setting{world, scenario, cluster, history};
  std::map<std::pair<int, int>, std::set<Step>> windows;  // By task and rank.
  Launcher launcher(setting, [&](Actor actor, Program::OnExit on_exit) {
    return std::make_unique<Process>(setting, actor, windows[{actor.task, actor.rank}], on_exit);
  });
  launcher.run();
  check(scenario, history, counts);
  launcher.clean_up();
}

void run_files(World& world, const std::filesystem::path& folder, Counts& counts) {
  const files::Plot plot = files::random_plot(world.random, folder / "files");
  if (world.prints) std::cout << show(plot.scenario) << "\nstyle " << int(plot.style) << '\n';
  History history;
  Cluster cluster(world, plot.scenario, folder);
  const Setting setting{world, plot.scenario, cluster, history};
  files::Folder shared(setting, folder / "files");
  files::FileHistory files;
  Launcher launcher(setting, [&](Actor actor, Program::OnExit on_exit) {
    return files::spawn({setting, plot, shared, files}, actor, on_exit);
  });
  shared.watch();
  launcher.run();
  files.review = std::get<wire::FileUpdates>(launcher.ask(wire::ReviewFiles{}));
  files::check(plot, history, files, counts);
}

/// Returns how many have failed.
int run_histories(Kind& run, std::uint64_t first, std::uint64_t count, bool prints) {
  // Messages have its path, and must be as long in a replay.
  const std::filesystem::path folder =
      "/dev/shm/hetstage-simulation-" + std::to_string(10'000'000 + ::getpid());
  std::filesystem::create_directory(folder);
  Counts counts;
  int failures = 0;
  for (auto seed = first; seed < first + count && failures < max_failures; ++seed) {
    last_words = text("seed ", seed, ": a server has crashed, or does not return\n");
    ::alarm(prints ? 0 : seconds_for_a_history);
    try {
      World world(seed, prints, counts);
      run(world, folder, counts);
      // It is the same whenever the history is.
      counts["fingerprint"] += world.random.between(0, 999'999);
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
  const std::map<std::string, Kind*> kinds{{"steps", run_steps<random_scenario>},
                                           {"ensembles", run_steps<ensemble_scenario>},
                                           {"routes", run_steps<steady_scenario>},
                                           {"files", run_files}};
  if ((argc != 3 && argc != 4) || !kinds.contains(argv[1])) {
    std::cerr << "arguments: steps|ensembles|routes|files FIRST_SEED COUNT, "
                 "or no COUNT to print one history\n";
    return 2;
  }
  hetstage::checks_invariants = true;
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGALRM}) std::signal(signal, report_signal);
  return run_histories(*kinds.at(argv[1]), std::stoull(argv[2]),
                       argc == 4 ? std::stoull(argv[3]) : 1, argc == 3) > 0;
}
