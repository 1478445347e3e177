// The forward pass.
//
// For each chunk of steps: one large product with x, then per step the product with h for all
// gates of a block of units, and the cell applied while that tile is in cache. Only h passes
// between threads, through two buffers, so a step needs one barrier.
#pragma once

#include "pass.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class T, int Gates>
class Forward : PassBase<T, Gates> {
  using Base = PassBase<T, Gates>;
  using Base::batch, Base::blocks, Base::hidden, Base::in, Base::input_size, Base::kHasAspect,
      Base::schedule, Base::shape;

 public:
  Forward(const ForwardCall<T>& call, Arena<T>& arena)
      : Base(call),
        out_(call.out),
        reserve_(call.reserve),
        input_weights_(arena.take(blocks * kLstmGates, input_size)),
        recurrent_weights_(arena.take(blocks * Gates, hidden)),
        aspect_weights_(arena.take(blocks * (Gates - kLstmGates), hidden)),
        bias_(arena.take(blocks, Gates)),
        x_(arena.take(panel_count<T>(input_size), schedule.largest_chunk())),
        from_x_(arena.take(blocks * kLstmGates, schedule.largest_chunk())),
        aspect_(arena.take(blocks, batch)),
        from_aspect_(arena.take(blocks * (Gates - kLstmGates), batch)),
        h_{arena.take(blocks, batch), arena.take(blocks, batch)},
        c_(arena.take(blocks, batch)) {}

  void run(const Team& team) const {
    this->zero_padding(team, out_.y, shape.directions * hidden);
    for (Index direction = 0; direction < shape.directions; ++direction) {
      for (Index gate = 0; gate < Gates; ++gate) {
        team.for_each(blocks,
                      [&](Index block) { pack_weights(in.weights[direction], gate, block); });
      }
      team.for_each(batch, [&](Index rank) { read_initial_state(direction, rank); });
      team.barrier();
      if constexpr (kHasAspect) {
        project(team, from_aspect_, aspect_, aspect_weights_, kAspectGates, batch, hidden);
      }
      for (const Range& chunk : schedule.chunks()) run_chunk(team, direction, chunk);
      team.barrier();
      team.for_each(batch, [&](Index rank) { write_final_state(direction, rank); });
      team.barrier();
    }
  }

 private:
  static constexpr Index kGateTileRows = 48;

  // Weights are packed on every call: no cache could tell that they had been changed in place.
  void pack_weights(const Weights<const T>& weights, Index gate, Index block) const {
    const Index first = block * kLine<T>, width = panel_width<T>(block, hidden);
    read_transposed(recurrent_weights_.line(block * Gates + gate, 0),
                    this->recurrent_matrix(weights, gate) + first * hidden, width, hidden);
    T* const bias = bias_.line(block, gate);
    if (gate < kLstmGates) {
      const Index row = gate * hidden + first;
      read_transposed(input_weights_.line(block * kLstmGates + gate, 0),
                      weights.weight_ih + row * input_size, width, input_size);
      read_line(bias, offset_or_null(weights.bias_ih, row), width);
      if (weights.bias_hh) write_line(bias, weights.bias_hh + row, width, /*add=*/true);
    } else {
      const Index row = (gate - kLstmGates) * hidden + first;
      read_transposed(aspect_weights_.line(block * kAspectGates + gate - kLstmGates, 0),
                      weights.weight_aa + row * hidden, width, hidden);
      read_line(bias, offset_or_null(weights.bias_a, row), width);
    }
  }

  void read_initial_state(Index direction, Index rank) const {
    const Index at = this->state_at(direction, rank);
    read_row(h_[0], rank, offset_or_null(in.h0, at), hidden);
    read_row(c_, rank, offset_or_null(in.c0, at), hidden);
    read_row(aspect_, rank, offset_or_null(in.aspect, this->state_at(0, rank)), hidden);
  }

  void write_final_state(Index direction, Index rank) const {
    const Index at = this->state_at(direction, rank);
    write_row(out_.h_n + at, h_[schedule.length(rank) % 2], rank, hidden);
    write_row(out_.c_n + at, c_, rank, hidden);
  }

  // result = left * weights, which have `gates` panels for each block.
  void project(const Team& team, Panels<T> result, Panels<T> left, Panels<T> weights, Index gates,
               Index row_count, Index depth) const {
    team.for_rectangles(blocks, row_count, [&](Range mine, Range rows) {
      const Index panel = mine.begin * gates;
      multiply(Product<T>{result.from(panel, rows.begin), left.from(0, rows.begin),
                          weights.from(panel, 0), depth, /*add=*/false},
               rows.size(), mine.size() * gates);
    });
  }

  void run_chunk(const Team& team, Index direction, Range chunk) const {
    this->for_each_token(team, chunk, [&](Index step, Index rank, Index row) {
      read_row(x_, row, in.x + schedule.token(direction, step, rank) * input_size, input_size);
    });
    team.barrier();
    project(team, from_x_, x_, input_weights_, kLstmGates, schedule.rows(chunk), input_size);
    for (Index step = chunk.begin; step < chunk.end; ++step) {
      team.barrier();
      const Panels<T> from_x = from_x_.from(0, schedule.rows({chunk.begin, step}));
      team.for_rectangles(blocks, schedule.live(step), [&](Range mine, Range ranks) {
        for (Index turn = 0; turn < mine.size(); ++turn) {
          const Index block = sweep_of(step) < 0 ? mine.end - 1 - turn : mine.begin + turn;
          for (Index first = ranks.begin; first < ranks.end; first += kGateTileRows) {
            run_tile(direction, step, from_x, block,
                     {first, std::min(ranks.end, first + kGateTileRows)});
          }
        }
      });
    }
  }

  // One step of one block of units, for some of the live sequences.
  void run_tile(Index direction, Index step, Panels<T> from_x, Index block, Range ranks) const {
    alignas(kLineBytes) T tile[Gates * kGateTileRows * kLine<T>];
    const Panels<T> from_h{tile, ranks.size() * kLine<T>};
    const Index sweep = sweep_of(step);
    if (step == 0 && !in.h0) {
      std::fill_n(tile, Gates * from_h.stride, T{0});
    } else {
      multiply(Product<T>{from_h, h_[step % 2].from(0, ranks.begin),
                          recurrent_weights_.from(block * Gates, 0), hidden, /*add=*/false,
                          sweep * Gates * recurrent_weights_.stride},
               ranks.size(), Gates);
    }

    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      // Each line that is touched also asks for its twin in the next block.
      const auto take = [&](Panels<T> matrix, Index gates, Index gate) {
        prefetch(matrix.line(block * gates + gate, rank), sweep * gates * matrix.stride);
        return matrix.at(block * gates + gate, rank);
      };
      Line<T> gate[Gates];
      AALSTM_UNROLL
      for (int g = 0; g < Gates; ++g) {
        gate[g] = from_h.at(g, rank - ranks.begin) + bias_.at(block, g) +
                  (g < kLstmGates ? take(from_x, kLstmGates, g)
                                  : take(from_aspect_, kAspectGates, g - kLstmGates));
      }
      const auto next = cell_forward<Activations<T>>(gate, take(aspect_, 1, 0), take(c_, 1, 0));
      T* const h = h_[(step + 1) % 2].line(block, rank);
      next.h.store_to(h);
      next.c.store_to(c_.line(block, rank));
      if (reserve_) {
        T* const saved = reserve_ + this->reserve_at(direction, step, block, rank);
        AALSTM_UNROLL
        for (int g = 0; g < Gates; ++g) gate[g].store_to(saved + g * kLine<T>);
        next.c.store_to(saved + Gates * kLine<T>);
        this->prefetch_next_block(saved, step, sweep);
      }
      T* const y = out_.y + this->output_at(direction, step, rank) + block * kLine<T>;
      prefetch(y, sweep * 2 * kLine<T>);
      write_line(y, h, panel_width<T>(block, hidden));
    }
  }

  const Outputs<T> out_;
  T* const reserve_;

  // Transposed, with panel (block * gates + gate) holding one gate of one block of units.
  const Panels<T> input_weights_, recurrent_weights_, aspect_weights_;
  const Panels<T> bias_;  // a panel per block, a row per gate

  // A row per token of the chunk.
  const Panels<T> x_, from_x_;

  // A row per sequence, by rank. Step s reads h_[s % 2] and writes the other.
  const Panels<T> aspect_, from_aspect_, h_[2], c_;
};

}  // namespace aalstm::cpu::AALSTM_ISA
