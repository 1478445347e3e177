// The gradients of weights and biases: sums over rows, of the gradient of a gate's affine part (dz)
// times what the weights multiplied.
#pragma once

#include "product.h"
#include "team.h"

namespace aalstm::cpu::AALSTM_ISA {

// The gradient of each gate's affine part: a (rows, H) matrix a gate, one after another.
template <class E>
struct GateGradients {
  Panels<E> panels;
  Index hidden;
  Index skipped = CellLayout::kNone;  // a gate that `of` passes over

  Panels<E> of(Index gate) const {
    return panels.from((gate + (gate >= skipped)) * panel_count<E>(hidden), 0);
  }
  GateGradients with_h(CellLayout cell) const { return {panels, hidden, cell.without_h}; }
  GateGradients from(Index gate, Index row) const { return {of(gate).from(0, row), hidden}; }
};

template <class E>
class WeightGradients {
  using T = Sum<E>;

 public:
  WeightGradients(Arena& arena, Index most_rows, int threads)
      : paired_(arena.right_factor<E>(most_rows, kTerms<E> > 1 ? threads : 0)) {}

  // gradient (+)= dz^T * operand, for a (gates * H, columns) gradient, which may be null.
  void of_weights(const Team& team, T* gradient, GateGradients<E> dz, Index gates,
                  Panels<E> operand, Index columns, Index rows, bool add) const {
    if (!gradient) return;
    const Index hidden = dz.hidden, blocks = block_count<E>(hidden);
    const Matrix<T> whole{gradient, gates * hidden, columns, columns};
    if constexpr (kTerms<E> == 1) {
      if (0 < rows && rows <= kFewRows) {
        return team.for_each(gates * hidden, [&](Index index) {
          const Index unit = index % hidden;
          const T* const factors =
              dz.of(index / hidden).block(unit / kBlock<E>, 0) + unit % kBlock<E>;
          write_in_order(whole.row(index), factors, operand, columns, rows, add);
        });
      }
    }
    const EvenParts bands({0, block_count<E>(columns)}, kCachedLines * kTerms<E>);
    for (Index i = 0; i < bands.count(); ++i) {
      team.for_each(gates * blocks, [&](Index index) {
        const Index gate = index / blocks, block = index % blocks;
        const Range units = columns_of<E>({block, block + 1}, hidden);
        const Panels<E> part{dz.of(gate).block(block, 0), dz.panels.stride};
        multiply_transposed(whole.part({gate * hidden + units.begin, gate * hidden + units.end},
                                       columns_of<E>(bands[i], columns)),
                            as_factor(team, part, rows), operand.from(bands[i].begin, 0), rows, add,
                            Upcoming::at(part.data, part.stride, rows * kLine<E>));
      });
    }
  }

  // gradient (+)= the sum of dz's rows, for each (gates * H) gradient that is not null.
  static void of_biases(const Team& team, std::initializer_list<T*> gradients, GateGradients<E> dz,
                        Index gates, Index rows, bool add) {
    if (std::none_of(gradients.begin(), gradients.end(), [](T* wanted) { return wanted; })) return;
    const Index hidden = dz.hidden, blocks = block_count<E>(hidden);
    team.for_each(gates * blocks, [&](Index index) {
      const Index gate = index / blocks, block = index % blocks;
      Line<T> sum = 0;
      for (Index row = 0; row < rows; ++row) sum += dz.of(gate).at(block, row);
      for (T* const gradient : gradients) {
        if (gradient) write_block(gradient + gate * hidden, block, hidden, sum, add);
      }
    });
  }

 private:
  // With so few terms, writing the gradient takes longer than summing it, and tiles would scatter
  // their writes over many of its rows.
  static constexpr Index kFewRows = 4;

  // One row of the gradient. Its factors lie a line apart.
  static void write_in_order(T* row, const T* factors, Panels<T> operand, Index columns, Index rows,
                             bool add) {
    for (Index block = 0; block < block_count<T>(columns); ++block) {
      Line<T> sum = operand.at(block, 0) * factors[0];
      AALSTM_NO_UNROLL
      for (Index r = 1; r < rows; ++r) sum += operand.at(block, r) * factors[r * kLine<T>];
      write_block(row, block, columns, sum, add);
    }
  }

  // One block of dz as a transposed left factor. In bfloat16 that takes pairing its rows.
  Panels<E> as_factor(const Team& team, Panels<E> block, Index rows) const {
    if constexpr (kTerms<E> == 1) return block;
    const Panels<E> mine = paired_.from(team.rank(), 0);
    pack_rows(mine, {0, word_count<E>(rows)}, rows, kBlock<E>,
              [&](Index row) { return block.line(0, row); });
    return mine;
  }

  const Panels<E> paired_;  // a panel per thread
};

}  // namespace aalstm::cpu::AALSTM_ISA
