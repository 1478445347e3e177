// Backward's products of a few rows with weights that are read where they lie.
//
// As in dots.h, packing would cost more than the product. Here each result is a weighted sum of the
// weights' rows, which are read once, in the order of memory.
#pragma once

#include "packing.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class E>
class RowSums {
  using T = Sum<E>;
  static constexpr int kTogether = 4;  // rows of the weights, for each pass over the results

 public:
  static constexpr Index kMostRows = 8;  // beyond which a tile's registers repay the packing

  // Some blocks of result (+)= left * weights.
  static void multiply(Panels<T> result, Panels<E> left, Matrix<const E> weights, Index row_count,
                       Range blocks, bool add) {
    for (Index block = blocks.begin; block < blocks.end && !add; ++block) {
      std::fill_n(result.line(block, 0), row_count * kLine<T>, T{0});
    }
    for (Index first = 0; first < weights.rows; first += kBlock<E>) {
      T factors[kMostRows][kBlock<E>];
      for (Index r = 0; r < row_count; ++r) left.at(first / kBlock<E>, r).store_to(factors[r]);
      const Index count = std::min(kBlock<E>, weights.rows - first);
      const Matrix<const E> rows = weights.part({first, first + count}, {0, weights.columns});
      Index k = 0;
      for (; k + kTogether <= count; k += kTogether)
        add_rows<kTogether>(result, factors, rows, k, row_count, blocks);
      for (; k < count; ++k) add_rows<1>(result, factors, rows, k, row_count, blocks);
    }
  }

 private:
  template <int N>
  static void add_rows(Panels<T> result, const T (*factors)[kBlock<E>], Matrix<const E> weights,
                       Index first, Index row_count, Range blocks) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      Line<T> terms[N];
      AALSTM_UNROLL
      for (int i = 0; i < N; ++i) {
        terms[i] = read_block(weights.row(first + i), block, weights.columns);
        prefetch(weights.row(first + i), N * weights.stride + block * kBlock<E>);
      }
      AALSTM_NO_UNROLL
      for (Index r = 0; r < row_count; ++r) {
        Line<T> sum = result.at(block, r);
        AALSTM_UNROLL
        for (int i = 0; i < N; ++i) sum += terms[i] * factors[r][first + i];
        sum.store_to(result.line(block, r));
      }
    }
  }
};

}  // namespace aalstm::cpu::AALSTM_ISA
