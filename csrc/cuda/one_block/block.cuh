// What both one-block passes share: a thread's cell and weights, and the cells' way to the product.
#pragma once

#include "../cell/place.cuh"
#include "product.cuh"

namespace aalstm::cuda {

// The directions take blocks in turn.
template <Precision P, int Gates, int Units, Pass Which>
class OneBlock {
  static constexpr int kSequences = OneBlockLayout::kSequences;
  static constexpr int kThreads = OneBlockLayout{Units}.threads();

 public:
  static constexpr int kChunks = OneBlockLayout{Units}.chunks(kPerWord<P>);
  static constexpr int kPrefetchSteps = 8;  // by which a cell's inputs are brought into L2

  const Place place;
  const int steps;  // of the block's longest sequence

  static AALSTM_DEVICE Place find_place(const Call& call) {
    const Index group = blockIdx.x >> (call.shape.directions - 1);
    const int direction = blockIdx.x & (call.shape.directions - 1);
    return {call, direction, group * kSequences + sequence(), unit(), true};
  }

  AALSTM_DEVICE OneBlock(const Call& call, const uint4* packed_weights)
      : place(find_place(call)),
        steps(warp_max(length_of(call.shape, call.lengths, place.sequence))) {
    constexpr Region kShared = OneBlockLayout{Units}.shared(Which, kPerWord<P>, Gates);
    constexpr int kChunkUnits = Units / kChunks;
    load_weights<kThreads>(weights_, packed_weights, place.direction);
    uint2* const first = shared_array<uint2>(kShared);
    words_ = ptx::kept_shared(first + threadIdx.x % kWarpSize);
    own_ = ptx::kept_shared(reinterpret_cast<Stored<P>*>(first) +
                            (unit() / kChunkUnits * kSequences + sequence()) * kChunkUnits +
                            unit() % kChunkUnits);
  }

  // Gives the next product this cell's h, or one gate of its dz.
  AALSTM_DEVICE void publish(float value, int vector = 0) const {
    own_[buffer_ * 2 * kPerWord<P> + vector * kThreads] = to_operand<P>(value);
  }

  // The whole block calls this between publishing and multiplying. With two buffers, one barrier a
  // step is enough: a buffer is written again only after the next step's barrier, which each thread
  // reaches once it has read that buffer.
  AALSTM_DEVICE void exchange() {
    __syncthreads();
    buffer_ ^= kBufferPairs;
  }

  // This lane's words of a chunk: of its first half in the even columns, and its second in the odd.
  AALSTM_DEVICE uint2 published(int chunk, int vector = 0) const {
    return words_[(buffer_ ^ kBufferPairs) + (vector * kChunks + chunk) * kWarpSize];
  }

  // For the even columns, the second half.
  AALSTM_DEVICE uint2 second_half(int chunk) const {
    return words_[(buffer_ ^ kBufferPairs) + chunk * kWarpSize + (threadIdx.x & 4 ? 0 : 4)];
  }

  AALSTM_DEVICE const uint4& weights(int chunk, int gate) const {
    return weights_[chunk * Gates + gate];
  }

 private:
  // Shared memory is (2 buffers, vectors, chunks, sequences, a chunk's units).
  static constexpr int kBufferPairs = (Which == Pass::kForward ? 1 : Gates) * kChunks * kWarpSize;

  // As SplitProduct leaves its sums.
  static AALSTM_DEVICE int sequence() { return threadIdx.x % kSequences; }
  static AALSTM_DEVICE int unit() { return threadIdx.x / kSequences; }

  uint4 weights_[kChunks * Gates];
  const uint2* words_;
  Stored<P>* own_;
  int buffer_ = 0;  // where the cells publish, in pairs of words
};

}  // namespace aalstm::cuda
