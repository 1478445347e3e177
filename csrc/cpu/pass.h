// What the forward and backward passes have in common: sizes, and where a token's data lies.
#pragma once

#include "layer.h"
#include "product.h"
#include "regulariser.h"
#include "schedule.h"
#include "team.h"

namespace aalstm::cpu::AALSTM_ISA {

// The recurrent weights can outgrow the second-level cache. So steps sweep them forwards (1) and
// backwards (-1) in turn, and each begins with what the last one left there.
constexpr Index sweep_of(Index step) { return step % 2 ? -1 : 1; }

// However many threads divide a product that has many rows, each gets blocks enough for a full
// tile.
constexpr Index kSharedBlocks = tile_blocks(std::min(6, kTileRows));

template <class E, class Cell>
class PassBase {
 protected:
  static constexpr CellLayout kCell = Cell::layout();
  static constexpr int kGates = kCell.gates, kSaved = kCell.saved();
  static constexpr int kFromX = kCell.weight_gates, kFromH = kCell.gates_with_h();  // gates

  explicit PassBase(const Call<E>& call)
      : shape(call.shape),
        schedule(*call.schedule),
        inputs(schedule.inputs()),
        in(call.in),
        input_size(call.input_size),
        hidden(shape.hidden),
        batch(shape.batch),
        blocks(block_count<E>(hidden)),
        h_size(call.h_size),
        h_blocks(block_count<E>(h_size)),
        x_strides(call.x_strides),
        reserves_h(call.reserves_h()),
        splits_batch(should_split_batch(call)),
        weight_hr_(call.weight_hr) {}

  bool projects() const { return weight_hr_[0] != nullptr; }

  // The row of a (D, B, size) array.
  Index state_row(Index direction, Index rank) const {
    return direction * batch + schedule.sequence(rank);
  }

  // Offset into y, the cells or a gradient of theirs, where each direction has `size` numbers.
  Index output_at(const Strides& strides, Index direction, Place place, Index size) const {
    return schedule.token(strides, direction, place) + direction * size;
  }

  const E* x_at(Index direction, Place place) const {
    return in.x + inputs.token(x_strides, direction, place);
  }

  // Offset of the kSaved lines of one block of one token. A step's part of the reserve is (blocks,
  // live, kSaved) lines, so a thread runs through it in order.
  Index reserve_at(Index direction, Index step, Index block, Index rank) const {
    const Index cell = schedule.first_row(step) * blocks + block * schedule.live(step) + rank;
    return (direction * schedule.total_rows() * shape.reserve_width() + cell * kBlock<E>)*kSaved;
  }

  // From there to the same token's next block.
  Index reserve_stride(Index step) const { return schedule.live(step) * kSaved * kBlock<E>; }

  // The h that the gates saw at a live token, by its number. These rows follow all of those lines.
  template <class Element, class Reserve>
  Element* reserved_h(Reserve* reserve, Index direction, Index token) const {
    Reserve* const first =
        reserve + shape.directions * schedule.total_rows() * shape.reserve_width() * kSaved;
    return reinterpret_cast<Element*>(first) +
           (direction * schedule.total_rows() + token) * h_blocks * kBlock<E>;
  }

  // One gate's rows of (gates * H, columns) weights.
  Matrix<const E> gate_matrix(const E* weights, Index gate, Index columns) const {
    return {weights + gate * hidden * columns, hidden, columns, columns};
  }

  // The matrix by which h enters a gate, by its place in weight_hh and then in weight_ha.
  Matrix<const E> recurrent_matrix(const Weights<const E>& weights, Index gate) const {
    return gate < kOwnGates ? gate_matrix(weights.weight_hh, gate, h_size)
                            : gate_matrix(weights.weight_ha, gate - kOwnGates, h_size);
  }

  Matrix<const E> projection_matrix(Index direction) const {
    return {weight_hr_[direction], h_size, hidden, hidden};
  }

  // Zeroes the rows that lie past each sequence's end.
  template <class Element>
  void zero_padding(const Team& team, const Schedule& of, Element* array, const Strides& strides,
                    Index width) const {
    team.for_each(array && !strides.is_packed ? shape.steps : 0, [&](Index t) {
      for (Index rank = of.batch() - 1; rank >= 0 && of.length(rank) <= t; --rank) {
        std::fill_n(array + t * strides.step + of.sequence(rank) * strides.sequence, width,
                    Element{});
      }
    });
  }

  const Shape shape;
  const Schedule &schedule, &inputs;
  const Inputs<const E, const Sum<E>>& in;
  const Index input_size, hidden, batch;
  const Index blocks;  // of hidden units
  const Index h_size, h_blocks;
  const Strides x_strides;
  const bool reserves_h;
  // Each thread takes whole sequences, and not blocks of units.
  const bool splits_batch;

 private:
  // Where every core's cache can hold all the weights, that saves sending h to the others at each
  // step, and a few rows' product with x is used while it is still in the cache. No sum changes its
  // order, so this may depend on the number of threads.
  static bool should_split_batch(const Call<E>& call) {
    constexpr Index kMostWeightBytes = 640 << 10, kLeastRows = 8;
    const Shape& shape = call.shape;
    const Index weights = shape.hidden * (kFromH * shape.hidden + kFromX * call.input_size);
    return shape.batch >= kLeastRows * call.threads && shape.steps > 1 &&
           weights * Index{sizeof(E)} <= kMostWeightBytes &&
           panel_count<E>(call.input_size) <= kCachedLines && !call.weight_hr[0] &&
           !call.schedule->shares_inputs();
  }

  const Projections<const E> weight_hr_;
};

}  // namespace aalstm::cpu::AALSTM_ISA
