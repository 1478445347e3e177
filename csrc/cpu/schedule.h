// The order in which a ragged batch is worked through.
//
// Sequences are ranked longest first, so those live at a step are always ranks [0, live(step)) and
// padding is never touched. Consecutive steps form chunks of a few hundred tokens: enough rows for
// the products that do not depend on h to run at full speed, few enough to stay in cache.
#pragma once

#include <memory>
#include <vector>

#include "../arguments.h"
#include "range.h"

namespace aalstm::cpu {

// A live token.
struct Place {
  Index step, rank;
};

class Schedule {
 public:
  // `lengths` is (B), or null for a dense batch. So is `input_index`, whose entries are below
  // `sentences`. Throws if either holds a value out of range. A packed batch may come with `ranks`,
  // which must agree with its lengths.
  Schedule(const Shape& shape, const Index* lengths, const Index* input_index, Index sentences,
           const Index* ranks = nullptr);

  // The schedule of x's own sequences, in which one that nothing reads is empty. The readers of
  // each have neighbouring ranks, and each of its chunks is a run of this one's.
  const Schedule& inputs() const { return inputs_ ? *inputs_ : *this; }
  bool shares_inputs() const { return inputs_ != nullptr; }
  const Index* input_ranks() const { return input_ranks_.data(); }  // by rank
  Range readers(Index input_rank) const { return readers_[input_rank]; }

  Index batch() const { return batch_; }

  // Where the sequence of this rank stands in the caller's batch.
  Index sequence(Index rank) const { return ranked_[rank].sequence; }
  Index length(Index rank) const { return ranked_[rank].length; }

  // The offset of the row that is read and written there. Packed rows are in this very order.
  Index token(const Strides& strides, Index direction, Place place) const {
    const Index at = position(direction, place.step, length(place.rank));
    return strides.is_packed ? (first_row(at) + place.rank) * strides.sequence
                             : at * strides.step + sequence(place.rank) * strides.sequence;
  }

  // Live tokens are numbered step by step, and by rank within a step.
  Index first_row(Index step) const { return first_row_[step]; }
  Index rows(Range steps) const { return first_row(steps.end) - first_row(steps.begin); }
  Index live(Index step) const { return rows({step, step + 1}); }
  Place place(Range chunk, Index row) const;  // of the chunk's token with that number

  const std::vector<Range>& chunks() const { return chunks_; }
  Index largest_chunk() const { return largest_chunk_; }
  Index total_rows() const { return first_row_.back(); }

 private:
  struct Entry {
    Index sequence;
    Index sentence;  // which orders equal lengths; in a packed batch, the rank
    Index length;
  };

  void share_inputs(const Shape& shape, Index sentences);
  void cut_into_chunks(Range steps);

  Index batch_;
  Index largest_chunk_ = 0;
  std::vector<Entry> ranked_;
  std::vector<Index> first_row_;
  std::vector<Range> chunks_;
  std::unique_ptr<const Schedule> inputs_;
  std::vector<Index> input_ranks_;
  std::vector<Range> readers_;
};

}  // namespace aalstm::cpu
