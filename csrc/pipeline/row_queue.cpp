#include "pipeline/row_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

namespace fastio {
namespace {

// One lock for all queues, so that fork can hold it and the child never inherits it locked.
std::mutex queues_mutex;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { queues_mutex.lock(); }, [] { queues_mutex.unlock(); }, [] { queues_mutex.unlock(); });

}  // namespace

uint64_t RowQueue::new_ticket() {
  static std::atomic<uint64_t> tickets{0};
  return tickets++;
}

void RowQueue::fill_all(uint64_t ticket, size_t row_count, const Fill& fill, Buffers& buffers) {
  Job job{fill, row_count};
  std::unique_lock lock(queues_mutex);
  forget_jobs_after_fork();
  waiting_[ticket] = &job;
  lock.unlock();
  help(ticket, buffers);
  lock.lock();
  job.is_left.wait(lock, [&] { return job.threads_at_work == 0; });
  if (job.error) std::rethrow_exception(job.error);
}

void RowQueue::help(uint64_t ticket, Buffers& buffers) {
  std::unique_lock lock(queues_mutex);
  forget_jobs_after_fork();
  while (!waiting_.empty() && waiting_.begin()->first <= ticket) {
    const auto [oldest, job] = *waiting_.begin();
    const size_t position = job->next_position++;
    if (job->next_position == job->row_count) waiting_.erase(oldest);
    ++job->threads_at_work;
    lock.unlock();
    std::exception_ptr error;
    try {
      job->fill(position, buffers);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    lock.lock();
    if (error && !job->error) {
      job->error = error;
      waiting_.erase(oldest);
    }
    if (--job->threads_at_work == 0) job->is_left.notify_one();
  }
}

// Their threads are gone.
void RowQueue::forget_jobs_after_fork() {
  if (const int process = getpid(); process != process_) waiting_.clear(), process_ = process;
}

}  // namespace fastio
