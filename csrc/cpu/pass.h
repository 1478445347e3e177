// What the forward and backward passes have in common: sizes, and where a token's data lies.
#pragma once

#include "layer.h"
#include "product.h"
#include "team.h"

namespace aalstm::cpu::AALSTM_ISA {

// The recurrent weights can outgrow the second-level cache. So steps sweep them forwards (1) and
// backwards (-1) in turn, and each begins with what the last one left there.
constexpr Index sweep_of(Index step) { return step % 2 ? -1 : 1; }

template <class T, int Gates>
class PassBase {
 protected:
  static constexpr bool kHasAspect = Gates > kLstmGates;
  static constexpr int kSaved = saved_count(kHasAspect);

  explicit PassBase(const Call<T>& call)
      : shape(call.shape),
        schedule(*call.schedule),
        in(call.in),
        input_size(call.input_size),
        hidden(shape.hidden),
        batch(shape.batch),
        blocks(panel_count<T>(hidden)) {}

  // Offset into a (D, B, H) array.
  Index state_at(Index direction, Index rank) const {
    return (direction * batch + schedule.sequence(rank)) * hidden;
  }

  // Offset into a (T, B, D * H) array.
  Index output_at(Index direction, Index step, Index rank) const {
    return (schedule.token(direction, step, rank) * shape.directions + direction) * hidden;
  }

  // Offset of the kSaved lines of one block of one token. A step's part of the reserve is (blocks,
  // live, kSaved) lines, so a thread runs through it in order.
  Index reserve_at(Index direction, Index step, Index block, Index rank) const {
    const Index cell = schedule.first_row(step) * blocks + block * schedule.live(step) + rank;
    return direction * shape.reserve_per_direction() + cell * kSaved * kLine<T>;
  }

  AALSTM_INLINE void prefetch_next_block(const T* saved, Index step, Index sweep) const {
    const Index next = sweep * schedule.live(step) * kSaved;
    AALSTM_UNROLL
    for (int i = 0; i < kSaved; ++i) prefetch(saved, (next + i) * kLine<T>);
  }

  // The (H, H) matrix by which h enters a gate, or its gradient.
  template <class Element>
  Element* recurrent_matrix(const Weights<Element>& weights, Index gate) const {
    return gate < kLstmGates
               ? offset_or_null(weights.weight_hh, gate * hidden * hidden)
               : offset_or_null(weights.weight_ha, (gate - kLstmGates) * hidden * hidden);
  }

  // Calls `work(step, rank, row)` on this thread's share of a chunk's tokens, where `row` counts
  // from the start of the chunk.
  template <class Work>
  void for_each_token(const Team& team, Range chunk, Work work) const {
    Index step = chunk.begin;
    team.for_each(schedule.rows(chunk), [&](Index row) {
      while (row >= schedule.rows({chunk.begin, step + 1})) ++step;
      work(step, row - schedule.rows({chunk.begin, step}), row);
    });
  }

  // Zeroes what lies past each sequence's end in a (T, B, width) array.
  void zero_padding(const Team& team, T* array, Index width) const {
    team.for_each(shape.steps, [&](Index t) {
      for (Index rank = batch - 1; rank >= 0 && schedule.length(rank) <= t; --rank) {
        std::fill_n(array + (t * batch + schedule.sequence(rank)) * width, width, T{0});
      }
    });
  }

  const Shape shape;
  const Schedule& schedule;
  const Inputs<const T>& in;
  const Index input_size, hidden, batch;
  const Index blocks;  // of hidden units, one panel wide
};

}  // namespace aalstm::cpu::AALSTM_ISA
