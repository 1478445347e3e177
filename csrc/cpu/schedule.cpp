#include "schedule.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace aalstm::cpu {

namespace {
constexpr Index kChunkRows = 384;
}

Schedule::Schedule(const Shape& shape, const Index* lengths) : batch_(shape.batch) {
  ranked_.reserve(batch_);
  for (Index sequence = 0; sequence < batch_; ++sequence) {
    const Index length = lengths ? lengths[sequence] : shape.steps;
    if (length < 0 || length > shape.steps) {
      throw std::invalid_argument("lengths[" + std::to_string(sequence) + "] is " +
                                  std::to_string(length) + ", expected 0 to " +
                                  std::to_string(shape.steps));
    }
    ranked_.push_back({sequence, length});
  }
  std::stable_sort(ranked_.begin(), ranked_.end(),
                   [](const Entry& a, const Entry& b) { return a.length > b.length; });

  const Index steps = batch_ > 0 ? length(0) : 0;
  first_row_.push_back(0);
  for (Index step = 0, alive = batch_; step < steps; ++step) {
    while (length(alive - 1) <= step) --alive;
    first_row_.push_back(first_row_.back() + alive);
  }
  if (steps == 0) return;

  // Chunks of about equal size: a small last one would pay for a whole pass over the weights.
  const Index target = ceil_div(total_rows(), ceil_div(total_rows(), kChunkRows));
  for (Range chunk{0, 0}; chunk.end < steps; chunk.begin = chunk.end) {
    while (chunk.end < steps && rows(chunk) < target) ++chunk.end;
    chunks_.push_back(chunk);
    largest_chunk_ = std::max(largest_chunk_, rows(chunk));
  }
}

Place Schedule::place(Range chunk, Index row) const {
  const Index number = first_row(chunk.begin) + row;
  const auto starts = first_row_.begin();
  const Index step =
      std::upper_bound(starts + chunk.begin, starts + chunk.end, number) - starts - 1;
  return {step, number - first_row(step)};
}

}  // namespace aalstm::cpu
