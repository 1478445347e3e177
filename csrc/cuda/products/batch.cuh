// What every job knows of the batch: its shape, its lengths, and where a packed token lies.
#pragma once

#include "../cell/place.cuh"
#include "plan.h"

namespace aalstm::cuda {

struct Batch {
  Shape shape;
  Extras<void> extras;
  const Index *lengths, *ranks;  // as in Lengths
  bool has_table;
  const int* uploaded;  // the table, unless it is carried here
  int carried[kMostCarried];

  AALSTM_DEVICE int length(Index sequence) const {
    if (!has_table || sequence >= shape.batch) return length_of(shape, lengths, sequence);
    const Index at = rank(sequence);
    return entry(at + 1) - entry(at);
  }

  // In a matrix that leaves the padding out; see ProductsPlan.
  AALSTM_DEVICE int first_row(Index sequence) const { return entry(rank(sequence)); }

  // Only for a live token.
  AALSTM_DEVICE Index packed_row(int position, Index sequence) const {
    return entry(shape.batch + 1 + position) + rank(sequence);
  }

 private:
  AALSTM_DEVICE int entry(Index at) const { return uploaded ? uploaded[at] : carried[at]; }

  AALSTM_DEVICE Index rank(Index sequence) const {
    const Index given = ranks ? ranks[sequence] : sequence;
    return given < 0 ? 0 : given < shape.batch ? given : shape.batch - 1;
  }
};

// The job that writes the lengths where the recurrence will read them.
struct WriteLengths {
  Index* to;
  int* first_rows;  // or null
  Index count;

  AALSTM_INLINE Index blocks() const { return ceil_div(count, kJobThreads); }

  AALSTM_DEVICE void run(const Batch& batch, unsigned block) const {
    const Index sequence = Index{block} * kJobThreads + threadIdx.x;
    if (sequence >= count) return;
    const Index length = to[sequence] = batch.length(sequence);
    if (first_rows) first_rows[sequence] = batch.first_row(sequence);
    AALSTM_ASSERT((batch.has_table || batch.lengths[sequence] == length) &&
                  "lengths must lie between 0 and the input's number of steps");
  }
};

// An element of the caller's tensor, rounded as a cast to the stored type would leave it.
template <Precision P>
AALSTM_DEVICE Real<P> read(const Array<const void>& array, Index at) {
  if (stored_bytes(P) > 2 || !array.is_full_precision) return read<P>(array.data, at);
  return static_cast<Real<P>>(static_cast<Stored<P>>(static_cast<const float*>(array.data)[at]));
}

template <Precision P>
AALSTM_DEVICE void write(const Array<void>& array, Index at, Real<P> value) {
  if (stored_bytes(P) > 2 || !array.is_full_precision) return write<P>(array.data, at, value);
  static_cast<Real<P>*>(array.data)[at] = value;
}

}  // namespace aalstm::cuda
