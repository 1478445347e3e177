// The copies and fills around a pass's products, gathered so that one launch does them all.
//
// A copy also converts between float32 and 16 bits, and finds a token's row in the caller's tensor
// by its strides or its packing. That is all there is to autocast, batch_first and PackedSequence.
#pragma once

#include <stdexcept>

#include "batch.cuh"

namespace aalstm::cuda {

// Which rows a job writes, and with what. All but the first two work on a row for each token.
enum class Rows : char {
  kAll,        // each from the same row of the source; zeros if there is no source
  kInitialH,   // likewise, but to the first token that a direction reads of each sequence
  kPreviousH,  // for its other tokens, the h that each read, from the reserve; zeros for the
               // padding
  kPadding,    // the padding alone, with zeros
  kGathered,   // from the caller's tensor
  kMasked,     // likewise, but zeros for the padding, where a NaN would spoil a product with dz = 0
  kScattered   // to the caller's tensor
};

struct Extent {
  Index rows, columns;
};

// What a job on tokens must know of its two sides.
struct TokenSides {
  Strides strides;  // of the caller's, whose own pitch is ignored
  Index sequences;
  bool is_compact;  // the scratch matrix has no rows for the padding
  bool is_reverse = false;
};

constexpr Strides kNoStrides{0, 0, 1, false};

// A warp writes each row, or a few of its lanes a short one. The target may be the larger, and gets
// zeros there.
template <Precision P>
struct RowJob {
  // What a lane moves at once: as many bytes as every row allows, or one element to convert.
  enum class Word : char { k2 = 2, k4 = 4, k8 = 8, k16 = 16, kTo16Bits, kToFloat32 };

  // In bytes. On the side of a caller's tokens, the pitch is that of a step.
  const char* from;
  char* to;
  Index from_pitch, to_pitch, sequence_pitch, from_word_pitch, to_word_pitch;
  unsigned rows, target_rows, words, target_words, sequences;
  Rows which;
  Word word;
  bool is_packed, is_compact, is_reverse;
  char lane_bits;  // a row has 2^lane_bits lanes

  static constexpr int kInFlight = 4;  // a lane's loads that share one trip to memory

  AALSTM_INLINE Index blocks() const {
    return ((Index{target_rows} << lane_bits) + kJobThreads - 1) / kJobThreads;
  }

  AALSTM_DEVICE void run(const Batch& batch, unsigned block) const {
    const unsigned row = block * (kJobThreads >> lane_bits) + (threadIdx.x >> lane_bits);
    if (row >= target_rows) return;
    Index source = row < rows ? row * from_pitch : kZeros, target = row * to_pitch;
    if (which != Rows::kAll && !locate(batch, row, source, target)) return;
    const char* const first = from && source != kZeros ? from + source : nullptr;
    if (word == Word::k16) copy<uint4, uint4>(to + target, first);
    if (word == Word::k8) copy<uint2, uint2>(to + target, first);
    if (word == Word::k4) copy<unsigned, unsigned>(to + target, first);
    if constexpr (stored_bytes(P) == 2) {
      if (word == Word::k2) copy<unsigned short, unsigned short>(to + target, first);
      if (word == Word::kTo16Bits) copy<Stored<P>, float>(to + target, first);
      if (word == Word::kToFloat32) copy<float, Stored<P>>(to + target, first);
    }
  }

 private:
  static constexpr Index kZeros = -1;

  // Moves the offsets of a row's source and target to where `which` says. False to skip the row.
  AALSTM_DEVICE bool locate(const Batch& batch, unsigned row, Index& source, Index& target) const {
    const unsigned sequence = row % sequences;
    const int at = row / sequences;
    const bool scatters = which == Rows::kScattered;
    // x's sequences need not be the batch's, so a plain copy takes every token for a live one.
    const bool is_plain = !is_packed && !is_compact && (scatters || which == Rows::kGathered);
    const int length = is_plain ? at + 1 : batch.length(sequence);
    const int first = is_reverse ? length - 1 : 0;
    const auto in_callers = [&](int step, Index step_pitch) {
      return is_packed ? batch.packed_row(step, sequence) * sequence_pitch
                       : step * step_pitch + sequence * sequence_pitch;
    };
    const auto in_scratch = [&](int step, Index pitch) {
      return (is_compact ? batch.first_row(sequence) + step : Index{step} * sequences + sequence) *
             pitch;
    };
    if (at >= length) {
      if (which == Rows::kInitialH || (scatters ? is_packed : is_compact)) return false;
      source = kZeros;
    } else if (which == Rows::kPadding || (which == Rows::kPreviousH && at == first)) {
      return false;
    } else if (scatters) {
      source = in_scratch(at, from_pitch);
    } else if (which == Rows::kPreviousH) {  // a packed reserve has one sequence after another
      const int before = is_reverse ? at + 1 : at - 1;
      source = is_packed ? in_scratch(before, sequence_pitch) : in_callers(before, from_pitch);
    } else if (which != Rows::kInitialH) {
      source = in_callers(at, from_pitch);
    }
    target = scatters ? in_callers(at, to_pitch)
                      : in_scratch(which == Rows::kInitialH ? first : at, to_pitch);
    return true;
  }

  template <class To, class From>
  AALSTM_DEVICE void copy(char* target, const char* source) const {
    const unsigned sourced = source ? words : 0, lanes = 1u << lane_bits;
    AALSTM_DO_NOT_UNROLL
    for (unsigned first = threadIdx.x & (lanes - 1); first < target_words;
         first += kInFlight * lanes) {
      From values[kInFlight] = {};
      AALSTM_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (const unsigned at = first + i * lanes; at < sourced) {
          values[i] = *reinterpret_cast<const From*>(source + at * from_word_pitch);
        }
      }
      AALSTM_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (const unsigned at = first + i * lanes; at < target_words) {
          *reinterpret_cast<To*>(target + at * to_word_pitch) = static_cast<To>(values[i]);
        }
      }
    }
  }
};

template <Precision P>
class RowJobs {
  using Job = RowJob<P>;

 public:
  void add(Extent extent, const Matrix<const void>& from, const Matrix<void>& to) {
    add(extent, from, to, extent);
  }

  void add(Extent extent, const Matrix<const void>& from, const Matrix<void>& to, Extent target) {
    add(Rows::kAll, extent, from, to, target, {kNoStrides, 1, false});
  }

  void add(Rows which, Extent extent, const Matrix<const void>& from, const Matrix<void>& to,
           Extent target, const TokenSides& sides) {
    const Strides& strides = sides.strides;
    if (target.rows == 0) return;
    if (count_ == kMostJobs) throw std::logic_error("too many row jobs for one launch");
    const Index to_bytes = element_bytes(P, to.is_full_precision);
    const Index from_bytes = from.data ? element_bytes(P, from.is_full_precision) : to_bytes;
    const bool scatters = which == Rows::kScattered, gathers = !scatters && which > Rows::kInitialH;
    Job& job = jobs_[count_++];
    job.from = static_cast<const char*>(from.data);
    job.to = static_cast<char*>(to.data);
    job.from_pitch = (gathers ? strides.step : from.pitch) * from_bytes;
    job.to_pitch = (scatters ? strides.step : to.pitch) * to_bytes;
    job.sequence_pitch = strides.sequence * (scatters ? to_bytes : from_bytes);

    Index per_word = 1;
    if (from_bytes == to_bytes && strides.column == 1) {
      const auto bits = [](const void* at) { return reinterpret_cast<std::intptr_t>(at); };
      const Index all = kPackBytes | (extent.columns | target.columns) * to_bytes | job.from_pitch |
                        job.to_pitch | job.sequence_pitch | bits(job.from) | bits(job.to);
      per_word = (all & -all) / to_bytes;
    }
    job.word = from_bytes > to_bytes   ? Job::Word::kTo16Bits
               : from_bytes < to_bytes ? Job::Word::kToFloat32
                                       : static_cast<typename Job::Word>(per_word * to_bytes);
    job.from_word_pitch = (gathers ? strides.column : 1) * per_word * from_bytes;
    job.to_word_pitch = (scatters ? strides.column : 1) * per_word * to_bytes;
    job.rows = static_cast<unsigned>(extent.rows);
    job.target_rows = static_cast<unsigned>(target.rows);
    job.words = static_cast<unsigned>(extent.columns / per_word);
    job.target_words = static_cast<unsigned>(target.columns / per_word);
    job.lane_bits = 2;
    while (job.lane_bits < 5 && (unsigned{Job::kInFlight} << job.lane_bits) < job.target_words)
      ++job.lane_bits;
    job.sequences = static_cast<unsigned>(sides.sequences);
    job.which = which, job.is_packed = strides.is_packed;
    job.is_compact = sides.is_compact, job.is_reverse = sides.is_reverse;
    blocks_ += job.blocks();
  }

  AALSTM_INLINE Index blocks() const { return blocks_; }

  AALSTM_DEVICE void run(const Batch& batch, unsigned block) const {
    const Job* job = jobs_;
    for (; block >= job->blocks(); ++job) block -= static_cast<unsigned>(job->blocks());
    job->run(batch, block);
  }

 private:
  static constexpr int kMostJobs = 22;

  Index blocks_ = 0;
  int count_ = 0;
  Job jobs_[kMostJobs] = {};
};

}  // namespace aalstm::cuda
