#include "schedule.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

namespace aalstm::cpu {

namespace {

// Enough for the large products to run at full speed. The gates' gradients exist only for a chunk.
constexpr Index kChunkRows = 384;

Index checked(const char* name, const Index* values, Index at, Index most) {
  if (0 <= values[at] && values[at] <= most) return values[at];
  throw std::invalid_argument(name + ("[" + std::to_string(at) + "] is ") +
                              std::to_string(values[at]) + ", expected 0 to " +
                              std::to_string(most));
}

}  // namespace

Schedule::Schedule(const Shape& shape, const Index* lengths, const Index* input_index,
                   Index sentences, const Index* ranks)
    : batch_(shape.batch), input_ranks_(shape.batch) {
  ranked_.reserve(batch_);
  for (Index b = 0; b < batch_; ++b) {
    ranked_.push_back({b,
                       input_index ? checked("input_index", input_index, b, sentences - 1)
                       : ranks     ? ranks[b]
                                   : b,
                       lengths ? checked("lengths", lengths, b, shape.steps) : shape.steps});
  }
  std::stable_sort(ranked_.begin(), ranked_.end(), [](const Entry& a, const Entry& b) {
    return a.length != b.length ? a.length > b.length : a.sentence < b.sentence;
  });

  const Index steps = batch_ > 0 ? length(0) : 0;
  first_row_.push_back(0);
  for (Index step = 0, alive = batch_; step < steps; ++step) {
    while (length(alive - 1) <= step) --alive;
    first_row_.push_back(first_row_.back() + alive);
  }
  if (input_index || sentences != batch_) {  // an empty index has no address
    share_inputs(shape, sentences);
    for (const Range& outer : inputs_->chunks()) cut_into_chunks(outer);
  } else {
    std::iota(input_ranks_.begin(), input_ranks_.end(), 0);
    if (steps > 0) cut_into_chunks({0, steps});
  }
}

void Schedule::share_inputs(const Shape& shape, Index sentences) {
  std::vector<Index> lengths(sentences);
  for (Index rank = 0; rank < batch_; ++rank) {
    const Entry& entry = ranked_[rank];
    if (rank == 0 || entry.sentence != ranked_[rank - 1].sentence) {
      readers_.push_back({rank, rank});
      if (lengths[entry.sentence] == 0) lengths[entry.sentence] = entry.length;
    }
    if (lengths[entry.sentence] != entry.length) {
      throw std::invalid_argument("sequences with one input_index have different lengths");
    }
    ++readers_.back().end;
    input_ranks_[rank] = static_cast<Index>(readers_.size()) - 1;
  }
  Shape own = shape;
  own.batch = sentences;
  inputs_ = std::make_unique<Schedule>(own, lengths.data(), nullptr, sentences);
}

// Of about equal size: a small last one would pay for a whole pass over the weights.
void Schedule::cut_into_chunks(Range steps) {
  const Index target = ceil_div(rows(steps), ceil_div(rows(steps), kChunkRows));
  for (Range chunk{steps.begin, steps.begin}; chunk.end < steps.end; chunk.begin = chunk.end) {
    while (chunk.end < steps.end && rows(chunk) < target) ++chunk.end;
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
