#include "server/core/workers.hpp"

#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace hetstage::server {

Workers::Workers(int threads_per_kind, Scheduler scheduler)
    : threads_per_kind_(threads_per_kind),
      scheduler_(std::move(scheduler)),
      signal_(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

void Workers::stop() {
  for (ThreadPool& pool : pools_) {
    {
      const std::lock_guard lock(pool.mutex);
      pool.stopping = true;
    }
    pool.wake.notify_all();
    for (auto& thread : std::exchange(pool.threads, {})) thread.join();
  }
}

void Workers::submit(WorkKind kind, std::function<void()> work,
                     std::function<void(const Outcome&)> done) {
  ThreadPool& pool = pools_[static_cast<int>(kind)];
  ++pool.outstanding;
  {
    const std::lock_guard lock(pool.mutex);
    pool.jobs.push_back(std::make_unique<Job>(Job{kind, std::move(work), std::move(done)}));
    if (scheduler_) {
      scheduler_([this, &jobs = pool.jobs, job = pool.jobs.back().get()] {
        const auto queued = std::ranges::find(jobs, job, &std::unique_ptr<Job>::get);
        run(std::move(*queued));
        jobs.erase(queued);
      });
    } else if (pool.jobs.size() > pool.idle && pool.threads.size() < threads_per_kind_) {
      pool.threads.emplace_back(&Workers::serve, this, kind);
    }
  }
  pool.wake.notify_one();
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
    --pools_[static_cast<int>(job->kind)].outstanding;
    job->done(job->outcome);
    job.reset();
  }
}

void Workers::serve(WorkKind kind) {
  if (kind == WorkKind::ahead) {
    const sched_param none{};
    ::sched_setscheduler(0, SCHED_IDLE, &none);
  }
  ThreadPool& pool = pools_[static_cast<int>(kind)];
  while (true) {
    std::unique_lock lock(pool.mutex);
    ++pool.idle;
    pool.wake.wait(lock, [&] { return pool.stopping || !pool.jobs.empty(); });
    --pool.idle;
    if (pool.stopping) return;
    auto job = std::move(pool.jobs.front());
    pool.jobs.pop_front();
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
