// Builds one padded batch in one call. It sizes the batch from the clips' headers, and then takes
// one clip at a time from its file to its place there, while its samples are in the CPU's cache.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/buffer_pool.h"
#include "pipeline/clip.h"
#include "pipeline/row_queue.h"

namespace fastio {

enum class ValueType { kFloat32, kFloat16, kBfloat16 };

// How one output is held in the batch.
struct Slot {
  std::shared_ptr<BufferPool> pool;  // null if the host allocates
  ValueType type = ValueType::kFloat32;
  int64_t samples_multiple = 1;  // the width is that of the longest clip, rounded up to this
};

struct BuiltOutput {
  std::shared_ptr<void> values;
  OutputShape shape;
  int64_t width;
  std::vector<int64_t> lengths;  // without the frames that a fixed length adds
  std::vector<int64_t> extents;  // with them
};

// Only a clip's own fault may be skipped.
enum class RowFault { kClip, kSideRow, kRate };

struct RowOutcome {
  bool is_dropped = false;
  std::string error;      // empty if the host dropped the row
  size_t clip = 0;        // that failed
  Handle part = nullptr;  // that failed, if the fault lies with one
  RowFault fault = RowFault::kClip;
};

class BatchJob {
 public:
  // A batch of at least `min_shared_bytes` is built through `queue`.
  BatchJob(std::vector<Slot> slots, size_t row_count, const Host& host, RowQueue& queue,
           size_t min_shared_bytes);

  // Builds `outputs` from the rows that do not fail. Throws HostError and std::bad_alloc.
  void run();
  // Only the first step of `run`: it learns how many samples each clip's outputs are of.
  void open();

  // Clip `i` belongs to row `i % row_count`, so a row can have a second clip as its reference.
  // The outputs of a row's clips fill the slots in order. Its recipes may differ from another
  // row's in all but those outputs.
  std::deque<Clip> clips;
  std::vector<RowOutcome> rows;
  std::vector<BuiltOutput> outputs;
  Worker worker;

 private:
  // Returns false if the row has failed.
  template <typename Work>
  bool attempt(size_t clip, Work work);
  // Sets the outputs' shapes, and returns their sizes in bytes.
  std::vector<size_t> measure(const std::vector<size_t>& kept);
  void allocate(const std::vector<size_t>& sizes, const std::function<void()>& meanwhile);
  // These three return false if the batch's shape no longer holds.
  bool fill_alone(const std::vector<size_t>& kept);
  bool fill_shared(const std::vector<size_t>& kept);
  bool fill_row(size_t row, int64_t position, Worker& worker);
  void fill_branch(Clip& clip, size_t branch, size_t first_slot, int64_t position, Worker& worker);

  const std::vector<Slot> slots_;
  RowQueue& queue_;
  const size_t min_shared_bytes_;
  const uint64_t ticket_ = RowQueue::new_ticket();
};

}  // namespace fastio
