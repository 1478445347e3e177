// The job that ends a backward pass: the biases' gradients, and the aspect's from both directions.
#pragma once

#include "batch.cuh"
#include "block_sums.cuh"

namespace aalstm::cuda {

template <Precision P>
struct FinalSums {
  Shape shape;
  Matrix<void> dz_sums, d_aspect;  // as in BackwardArguments
  InputsOf<Array<void>> gradients;

  // The first blocks sum each gate's units over the batch. The rest have a thread for each element
  // of the aspect.
  AALSTM_INLINE Index gate_rows() const { return shape.cell.gates * shape.hidden; }
  AALSTM_INLINE Tiling of_biases() const {
    return {shape.directions * gate_rows(), shape.batch, kInFlight};
  }
  AALSTM_INLINE Index aspect_threads() const {
    return gradients.aspect.data ? shape.batch * shape.hidden : 0;
  }
  AALSTM_INLINE Index blocks() const {
    return of_biases().blocks() + ceil_div(aspect_threads(), kJobThreads);
  }

  AALSTM_DEVICE void run(const Batch&, unsigned block) const {
    const Tiling tiling = of_biases();
    if (block < tiling.blocks()) return sum_for_biases(tiling, block);
    const Index at = (block - tiling.blocks()) * kJobThreads + threadIdx.x;
    if (at >= aspect_threads()) return;
    const Real<P>* const first = static_cast<const Real<P>*>(d_aspect.data) +
                                 at / shape.hidden * d_aspect.pitch + at % shape.hidden;
    write<P>(gradients.aspect, at, shape.directions > 1 ? *first + first[d_aspect.stride] : *first);
  }

 private:
  static constexpr int kInFlight = 16;  // loads that share one trip to L2

  AALSTM_DEVICE void sum_for_biases(const Tiling& tiling, unsigned block) const {
    const BlockSums own(tiling, block, false);
    const Real<P>* const column = static_cast<const Real<P>*>(dz_sums.data) + own.tile +
                                  (own.tile < gate_rows() ? 0 : dz_sums.stride - gate_rows());
    Real<P> sum[1] = {};
    AALSTM_DO_NOT_UNROLL
    for (Index first = own.part; first < shape.batch; first += kInFlight * tiling.parts) {
      Real<P> terms[kInFlight] = {};
      AALSTM_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (const Index sequence = first + i * tiling.parts; sequence < shape.batch)
          terms[i] = column[sequence * dz_sums.pitch];
      }
      AALSTM_UNROLL
      for (const Real<P> term : terms) sum[0] += term;
    }
    own.finish(sum, [&](Index tile, int, Real<P> total) {
      const int direction = tile >= gate_rows();
      const Index row = tile - direction * gate_rows(), lstm_rows = kOwnGates * shape.hidden;
      const WeightsOf<Array<void>>& biases = gradients.weights[direction];
      if (row >= lstm_rows) return write<P>(biases.bias_a, row - lstm_rows, total);
      if (row < shape.weight_rows()) write<P>(biases.bias_ih, row, total);
      const Index gap = shape.cell.without_h * shape.hidden;
      if (row < gap) write<P>(biases.bias_hh, row, total);
      if (row >= gap + shape.hidden) write<P>(biases.bias_hh, row - shape.hidden, total);
    });
  }
};

}  // namespace aalstm::cuda
