// Lets the threads that build large batches all work on the oldest.
//
// One thread takes longer over such a batch than a training step lasts. Built side by side, several
// must then be in memory at once, and the loop waits while their pages are faulted in.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>

#include "pipeline/worker.h"

namespace fastio {

// Serves one pipeline's jobs. Thread-safe and fork-safe.
class RowQueue {
 public:
  using Fill = std::function<void(size_t position, Buffers& buffers)>;

  // Greater than those of the jobs that came before.
  static uint64_t new_ticket();
  // Has `fill` called for each position, here or on a later job's thread, and rethrows what it
  // throws. Rows of earlier jobs come first. `buffers` are this thread's.
  void fill_all(uint64_t ticket, size_t row_count, const Fill& fill, Buffers& buffers);
  // Fills the rows that earlier jobs have waiting.
  void help(uint64_t ticket, Buffers& buffers);

 private:
  struct Job {
    const Fill& fill;
    size_t row_count, next_position = 0;
    int threads_at_work = 0;
    std::exception_ptr error;
    std::condition_variable is_left;
  };

  void forget_jobs_after_fork();

  std::map<uint64_t, Job*> waiting_;  // by ticket, those with rows that no thread has taken
  int process_ = 0;
};

}  // namespace fastio
