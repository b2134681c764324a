#include "server/core/workers.hpp"

#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace hetstage::server {

Workers::Workers(int threads_per_lane, Scheduler scheduler)
    : threads_per_lane_(threads_per_lane),
      scheduler_(std::move(scheduler)),
      signal_(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

void Workers::stop() {
  for (Crew& crew : crews_) {
    {
      const std::lock_guard lock(crew.mutex);
      crew.stopping = true;
    }
    crew.wake.notify_all();
    for (auto& thread : std::exchange(crew.threads, {})) thread.join();
  }
}

void Workers::submit(Lane lane, std::function<void()> work,
                     std::function<void(const Outcome&)> done) {
  Crew& crew = crews_[static_cast<int>(lane)];
  ++crew.outstanding;
  {
    const std::lock_guard lock(crew.mutex);
    crew.jobs.push_back(std::make_unique<Job>(Job{lane, std::move(work), std::move(done)}));
    if (scheduler_) {
      scheduler_([this, &jobs = crew.jobs, job = crew.jobs.back().get()] {
        const auto queued = std::ranges::find(jobs, job, &std::unique_ptr<Job>::get);
        run(std::move(*queued));
        jobs.erase(queued);
      });
    } else if (crew.jobs.size() > crew.idle && crew.threads.size() < threads_per_lane_) {
      crew.threads.emplace_back(&Workers::serve, this, lane);
    }
  }
  crew.wake.notify_one();
}

void Workers::collect() {
  eventfd_t count = 0;
  ::eventfd_read(fd(), &count);
  std::vector<std::unique_ptr<Job>> jobs;
  {
    const std::lock_guard lock(finished_mutex_);
    jobs.swap(finished_);
  }
  for (auto& job : jobs) {
    --crews_[static_cast<int>(job->lane)].outstanding;
    job->done(job->outcome);
    job.reset();
  }
}

void Workers::serve(Lane lane) {
  if (lane == Lane::ahead) {
    const sched_param none{};
    ::sched_setscheduler(0, SCHED_IDLE, &none);
  }
  Crew& crew = crews_[static_cast<int>(lane)];
  while (true) {
    std::unique_lock lock(crew.mutex);
    ++crew.idle;
    crew.wake.wait(lock, [&] { return crew.stopping || !crew.jobs.empty(); });
    --crew.idle;
    if (crew.stopping) return;
    auto job = std::move(crew.jobs.front());
    crew.jobs.pop_front();
    lock.unlock();
    run(std::move(job));
  }
}

void Workers::run(std::unique_ptr<Job> job) {
  try {
    job->work();
  } catch (const std::exception& error) {
    job->outcome = error.what();
  }
  {
    const std::lock_guard lock(finished_mutex_);
    finished_.push_back(std::move(job));
  }
  ::eventfd_write(fd(), 1);
}

}  // namespace hetstage::server
