// The jobs that only an input_index or recurrent dropout needs, ahead of backward's products.
#pragma once

#include "batch.cuh"

namespace aalstm::cuda {

// Lists, in the batch's order, the sequences that read each sentence of x.
struct LinkReaders {
  Index sentences, batch;
  Index* links;    // (S + B): each sentence's first reader, then each sequence's next; B for none
  Index* lengths;  // (S): 0 for a sentence that nothing reads

  AALSTM_INLINE Index blocks() const { return ceil_div(sentences + batch, kJobThreads); }

  AALSTM_DEVICE void run(const Batch& all, unsigned block) const {
    const Index at = Index{block} * kJobThreads + threadIdx.x;
    if (at >= sentences + batch) return;
    const bool is_first = at < sentences;
    const Index sentence = is_first ? at : sentence_of(all.extras, at - sentences);
    Index reader = is_first ? 0 : at - sentences + 1;
    while (reader < batch && sentence_of(all.extras, reader) != sentence) ++reader;
    links[at] = reader;
    if (is_first) lengths[at] = all.length(reader);
  }
};

// A token of x gets the dz of all the sequences that read it. A block does one token.
template <Precision P>
struct SumOverReaders {
  LinkReaders readers;
  Index rows;       // D * T * S
  Matrix<void> dz;  // (D * T * B, G * H)
  Matrix<void> to;  // (D * T * S, 4H)

  AALSTM_INLINE Index blocks() const { return rows; }

  AALSTM_DEVICE void run(const Batch& all, unsigned row) const {
    using Terms = Pack<Stored<P>>;
    const Index sentences = readers.sentences, first_row = row / sentences * readers.batch;
    // The last pack may run into the aspect's gates, and so into `to`'s padding.
    for (Index column = threadIdx.x * Terms::kSize; column < kOwnGates * all.shape.hidden;
         column += kJobThreads * Terms::kSize) {
      const auto pack_at = [&](const Matrix<void>& matrix, Index at) -> Terms& {
        return *reinterpret_cast<Terms*>(static_cast<Stored<P>*>(matrix.data) + at * matrix.pitch +
                                         column);
      };
      Real<P> sums[Terms::kSize] = {};
      for (Index reader = readers.links[row % sentences]; reader < readers.batch;
           reader = readers.links[sentences + reader]) {
        const Terms terms = pack_at(dz, first_row + reader);
        AALSTM_UNROLL
        for (int i = 0; i < Terms::kSize; ++i) sums[i] += static_cast<Real<P>>(terms.at[i]);
      }
      Terms rounded;
      AALSTM_UNROLL
      for (int i = 0; i < Terms::kSize; ++i) rounded.at[i] = static_cast<Stored<P>>(sums[i]);
      pack_at(to, row) = rounded;
    }
  }
};

// Turns the h that each token read into what its gates saw. A warp does one token.
template <Precision P>
struct ScalePreviousH {
  Index tokens;    // D * T * B
  Matrix<void> h;  // (D, rows, H), and perhaps x beside it
  bool is_compact;

  AALSTM_INLINE Index blocks() const { return ceil_div(tokens, kJobThreads / kWarpSize); }

  AALSTM_DEVICE void run(const Batch& all, unsigned block) const {
    const Shape& shape = all.shape;
    const Index index = Index{block} * (kJobThreads / kWarpSize) + threadIdx.x / kWarpSize;
    if (index >= tokens) return;
    const int direction = index >= shape.tokens();
    const unsigned token = static_cast<unsigned>(index - direction * shape.tokens());
    const unsigned batch = static_cast<unsigned>(shape.batch), sequence = token % batch;
    const int step = token / batch;
    if (step >= all.length(sequence)) return;
    const Index row = is_compact ? all.first_row(sequence) + step : token;
    const Real<P>* const scale = static_cast<const Real<P>*>(all.extras.h_scale) +
                                 (direction * shape.batch + sequence) * shape.hidden;
    for (Index unit = threadIdx.x % kWarpSize; unit < shape.hidden; unit += kWarpSize) {
      const Index at = direction * h.stride + row * h.pitch + unit;
      write<P>(h.data, at, read<P>(h.data, at) * scale[unit]);
    }
  }
};

}  // namespace aalstm::cuda
