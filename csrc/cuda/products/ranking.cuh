// The job that orders a ragged batch longest first, so that a group's sequences end together.
#pragma once

#include "staging.cuh"

namespace aalstm::cuda {

// A warp counts the sequences that go before one. That is quadratic, so a huge batch is ordered a
// window at a time.
struct RankSequences {
  static constexpr int kWindow = 1024;
  int* order;  // (B): the sequence of each rank
  Index count;

  // An empty job, with no order, for a dense batch.
  template <Precision P>
  static RankSequences of(Staging<P>& staging) {
    const Index count = staging.is_ragged() ? staging.batch.shape.batch : 0;
    return {count ? staging.template array<int>(count) : nullptr, count};
  }

  AALSTM_INLINE Index blocks() const { return ceil_div(count, kJobThreads / kWarpSize); }

  AALSTM_DEVICE void run(const Batch& batch, unsigned block) const {
    const Index sequence = Index{block} * (kJobThreads / kWarpSize) + threadIdx.x / kWarpSize;
    if (sequence >= count) return;
    const Index first = sequence / kWindow * kWindow, lane = threadIdx.x % kWarpSize;
    const int length = batch.length(sequence);
    Index rank = first;
    for (Index others = first; others < first + kWindow && others < count; others += kWarpSize) {
      const int other = batch.length(others + lane);  // 0 past the batch's end
      const bool goes_before = other > length || (other == length && others + lane < sequence);
      rank += __popc(__ballot_sync(~0u, goes_before));
    }
    if (lane == 0) order[rank] = static_cast<int>(sequence);
  }
};

}  // namespace aalstm::cuda
