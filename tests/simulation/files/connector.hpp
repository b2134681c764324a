#pragma once

#include "folder.hpp"
#include "plot.hpp"
#include "record.hpp"

namespace hetstage::simulation::files {

inline const Dims dataset_shape{2, 3};

struct FileSetting : Setting {
  const Plot& plot;
  Folder& folder;
  FileHistory& files;
};

/// A process with the HDF5 connector in it: one session for orders, and one for data. Its calls
/// return by way of `Then`, unless it is killed first.
class Connector : public Program {
 public:
  using Then = std::function<void()>;
  using Verb = wire::FileCall::Verb;

  void doom(int call) override { calls_to_live_ = 3 * call; }
  void kill() override { end(true); }

 protected:
  using Answered = std::function<void(const wire::Reply&)>;

  /// With `is_task`, its data session is the rank's own, as for a program that calls hetstage.
  Connector(const FileSetting& setting, Actor actor, OnExit on_exit, bool is_task = false);
  virtual void main() = 0;
  void exit(bool failed);

  /// With `name`, it is asked again if it is refused and the path has changed meanwhile.
  void send_call(Verb verb, const std::string& name, wire::WriteId write, Answered then,
                 wire::FileCall details = {});
  /// Throws Violation if it is refused.
  void put(const Dataset& dataset, Then then);
  /// Throws Violation unless each is there, with its value.
  void verify(std::vector<Dataset> datasets, Then then);
  /// Gives the value of all its elements, or else the failure.
  void get(const wire::StepName& part,
           std::function<void(std::optional<Value>, const wire::Reply&)> then);
  /// Any other request of the data session.
  void ask(wire::Request request, Answered then);
  /// Has the program go on after a pause, which may be its last.
  void call(Then then);

  const FileSetting setting_;
  const Plot& plot_;
  const Actor actor_;

 private:
  void end(bool failed);

  OnExit on_exit_;
  Client calls_;
  Client data_;
  std::optional<int> calls_to_live_;
  std::int64_t changes_ = 0;
};

}  // namespace hetstage::simulation::files
