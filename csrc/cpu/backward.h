// The backward pass.
//
// For each chunk of steps, last first: the recurrence leaves the gradient of every gate's affine
// part (dz) for the whole chunk, at one barrier a step; then large products turn dz into the
// gradients of x and of the weights. dz never exists for more than a chunk, and the reserve is only
// read, so backward can be run again.
#pragma once

#include "pass.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class T, int Gates>
class Backward : PassBase<T, Gates> {
  using Base = PassBase<T, Gates>;
  using Base::batch, Base::blocks, Base::hidden, Base::in, Base::input_size, Base::kHasAspect,
      Base::schedule, Base::shape;

 public:
  Backward(const BackwardCall<T>& call, Arena<T>& arena)
      : Base(call),
        y_(call.y),
        reserve_(call.reserve),
        grad_out_(call.grad_out),
        grad_(call.grad_in),
        input_panels_(panel_count<T>(input_size)),
        input_weights_(arena.take(grad_.x ? kLstmGates * input_panels_ : 0, hidden)),
        recurrent_weights_(arena.take(Gates * blocks, hidden)),
        aspect_weights_(arena.take(grad_.aspect ? kAspectGates * blocks : 0, hidden)),
        dz_(arena.take(Gates * blocks, schedule.largest_chunk())),
        x_(arena.take(input_panels_, schedule.largest_chunk())),
        h_prev_(arena.take(blocks, schedule.largest_chunk())),
        dx_(arena.take(grad_.x ? input_panels_ : 0, schedule.largest_chunk())),
        aspect_(arena.take(blocks, batch)),
        c0_(arena.take(blocks, batch)),
        dh_(arena.take(blocks, batch)),
        dc_(arena.take(blocks, batch)),
        d_aspect_(arena.take(blocks, batch)),
        dz_sums_(arena.take((Gates - kLstmGates) * blocks, batch)) {}

  void run(const Team& team) const {
    if (grad_.x) this->zero_padding(team, grad_.x, input_size);
    for (Index direction = 0; direction < shape.directions; ++direction) {
      pack_weights(team, in.weights[direction]);
      team.for_each(batch, [&](Index rank) { read_final_gradients(direction, rank); });
      team.barrier();
      const std::vector<Range>& chunks = schedule.chunks();
      for (auto chunk = chunks.rbegin(); chunk != chunks.rend(); ++chunk) {
        run_chunk(team, direction, *chunk, /*add=*/chunk != chunks.rbegin());
      }
      // With no token at all, sums over an empty chunk give the weights their zero gradients.
      if (chunks.empty()) token_weight_gradients(team, direction, {0, 0}, /*add=*/false);
      if constexpr (kHasAspect) aspect_gradients(team, direction);
      team.barrier();
      team.for_each(batch, [&](Index rank) { write_initial_gradients(direction, rank); });
      team.barrier();
    }
  }

 private:
  void pack_weights(const Team& team, const Weights<const T>& weights) const {
    const auto pack = [&](Panels<T> to, Index gate, const T* matrix, Index columns) {
      const Panels<T> panels = to.from(gate * panel_count<T>(columns), 0);
      team.for_each(hidden, [&](Index k) { read_row(panels, k, matrix + k * columns, columns); });
    };
    for (Index gate = 0; gate < Gates; ++gate) {
      pack(recurrent_weights_, gate, this->recurrent_matrix(weights, gate), hidden);
      if (grad_.x && gate < kLstmGates) {
        pack(input_weights_, gate, weights.weight_ih + gate * hidden * input_size, input_size);
      }
      if (grad_.aspect && gate < kAspectGates) {
        pack(aspect_weights_, gate, weights.weight_aa + gate * hidden * hidden, hidden);
      }
    }
  }

  void read_final_gradients(Index direction, Index rank) const {
    const Index at = this->state_at(direction, rank);
    read_row(dh_, rank, offset_or_null(grad_out_.h_n, at), hidden);
    read_row(dc_, rank, offset_or_null(grad_out_.c_n, at), hidden);
    read_row(c0_, rank, offset_or_null(in.c0, at), hidden);
    read_row(aspect_, rank, offset_or_null(in.aspect, this->state_at(0, rank)), hidden);
    read_row<T>(d_aspect_, rank, nullptr, hidden);
    read_row<T>(dz_sums_, rank, nullptr, (Gates - kLstmGates) * blocks * kLine<T>);
  }

  void write_initial_gradients(Index direction, Index rank) const {
    const Index at = this->state_at(direction, rank);
    if (grad_.h0) write_row(grad_.h0 + at, dh_, rank, hidden);
    if (grad_.c0) write_row(grad_.c0 + at, dc_, rank, hidden);
    if (grad_.aspect) {
      write_row(grad_.aspect + this->state_at(0, rank), d_aspect_, rank, hidden, direction > 0);
    }
  }

  // `add` says that an earlier chunk has already written the weights' gradients.
  void run_chunk(const Team& team, Index direction, Range chunk, bool add) const {
    const auto dz_of = [&](Index step) { return dz_.from(0, schedule.rows({chunk.begin, step})); };
    read_operands(team, direction, chunk);
    for (Index step = chunk.end - 1; step >= chunk.begin; --step) {
      // A sequence that ends at this step keeps the gradient of h_n in dh_.
      const Index continuing = step + 1 < chunk.end ? schedule.live(step + 1) : 0;
      team.for_rectangles(blocks, schedule.live(step), [&](Range mine, Range ranks) {
        propagate(step + 1, dz_of(step + 1), mine, {ranks.begin, std::min(ranks.end, continuing)});
        for (Index block = mine.begin; block < mine.end; ++block) {
          run_cells(direction, step, dz_of(step), block, ranks);
        }
      });
      team.barrier();
    }
    if (chunk.begin > 0 || grad_.h0) {
      team.for_rectangles(blocks, schedule.live(chunk.begin), [&](Range mine, Range ranks) {
        propagate(chunk.begin, dz_, mine, ranks);
      });
    }
    token_weight_gradients(team, direction, chunk, add);
    if (grad_.x) input_gradient(team, direction, chunk);
    team.barrier();
  }

  // Gathers what each token of the chunk multiplied the weights by.
  void read_operands(const Team& team, Index direction, Range chunk) const {
    const Weights<T>& wanted = grad_.weights[direction];
    this->for_each_token(team, chunk, [&](Index step, Index rank, Index row) {
      if (wanted.weight_ih) {
        read_row(x_, row, in.x + schedule.token(direction, step, rank) * input_size, input_size);
      }
      if (wanted.weight_hh || wanted.weight_ha) {
        const T* const h = step > 0 ? y_ + this->output_at(direction, step - 1, rank)
                                    : offset_or_null(in.h0, this->state_at(direction, rank));
        read_row(h_prev_, row, h, hidden);
      }
    });
  }

  // One rectangle of result (+)= dz * weights, where each gate's weights are `columns` panels wide.
  void times_weights(Panels<T> result, Panels<T> dz, Panels<T> weights, Index gates, Index columns,
                     Range panels, Range rows, bool add, Index sweep = 1) const {
    if (rows.size() <= 0) return;
    for (Index turn = 0; turn < gates; ++turn) {
      const Index gate = sweep < 0 ? gates - 1 - turn : turn;
      multiply(Product<T>{result.from(panels.begin, rows.begin), dz.from(gate * blocks, rows.begin),
                          weights.from(gate * columns + panels.begin, 0), hidden, add || turn > 0,
                          sweep * columns * weights.stride},
               rows.size(), panels.size());
    }
  }

  // From one step's dz to the gradient of the h that it read. The order of the gates' sum
  // depends on the step alone, and so not on the threads or the rest of the batch.
  void propagate(Index step, Panels<T> dz, Range panels, Range ranks) const {
    times_weights(dh_, dz, recurrent_weights_, Gates, blocks, panels, ranks, /*add=*/false,
                  sweep_of(step));
  }

  void run_cells(Index direction, Index step, Panels<T> dz, Index block, Range ranks) const {
    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      const T* const saved = reserve_ + this->reserve_at(direction, step, block, rank);
      this->prefetch_next_block(saved, step, /*sweep=*/1);
      const T* c_prev = c0_.line(block, rank);
      if (step > 0) {
        c_prev = reserve_ + this->reserve_at(direction, step - 1, block, rank) + Gates * kLine<T>;
        prefetch(c_prev, schedule.live(step - 1) * Base::kSaved * kLine<T>);
      }
      const T* const grad_y =
          offset_or_null(grad_out_.y, this->output_at(direction, step, rank) + block * kLine<T>);
      if (grad_y) prefetch(grad_y, 2 * kLine<T>);
      alignas(kLineBytes) T dy[kLine<T>];
      read_line(dy, grad_y, panel_width<T>(block, hidden));

      Line<T> gate[Gates], dc = dc_.at(block, rank), d_aspect = d_aspect_.at(block, rank);
      AALSTM_UNROLL
      for (int g = 0; g < Gates; ++g) gate[g] = Line<T>::at(saved + g * kLine<T>);
      cell_backward<Activations<T>>(gate, aspect_.at(block, rank), Line<T>::at(c_prev),
                                    Line<T>::at(saved + Gates * kLine<T>),
                                    dh_.at(block, rank) + Line<T>::at(dy), dc, d_aspect);
      dc.store_to(dc_.line(block, rank));
      d_aspect.store_to(d_aspect_.line(block, rank));
      AALSTM_UNROLL
      for (int g = 0; g < Gates; ++g) {
        gate[g].store_to(dz.line(g * blocks + block, rank));
        prefetch(dz.line(g * blocks + block, rank), dz.stride);
      }
      AALSTM_UNROLL
      for (int g = kLstmGates; g < Gates; ++g) {
        T* const sum = dz_sums_.line((g - kLstmGates) * blocks + block, rank);
        (Line<T>::at(sum) + gate[g]).store_to(sum);
      }
    }
  }

  void input_gradient(const Team& team, Index direction, Range chunk) const {
    team.for_rectangles(input_panels_, schedule.rows(chunk), [&](Range mine, Range rows) {
      times_weights(dx_, dz_, input_weights_, kLstmGates, input_panels_, mine, rows, /*add=*/false);
    });
    team.barrier();
    this->for_each_token(team, chunk, [&](Index step, Index rank, Index row) {
      write_row(grad_.x + schedule.token(direction, step, rank) * input_size, dx_, row, input_size,
                /*add=*/direction > 0);
    });
  }

  void token_weight_gradients(const Team& team, Index direction, Range chunk, bool add) const {
    const Weights<T>& wanted = grad_.weights[direction];
    const Index count = schedule.rows(chunk);
    // Without an initial state, the first step multiplied the recurrent weights by zeros.
    const Index first_with_h = chunk.begin == 0 && count > 0 && !in.h0 ? schedule.live(0) : 0;
    team.for_each(Gates * blocks, [&](Index panel) {
      weight_gradient(this->recurrent_matrix(wanted, panel / blocks), panel % blocks,
                      dz_.from(panel, 0), h_prev_, hidden, {first_with_h, count}, add);
    });
    team.for_each(kLstmGates * blocks, [&](Index panel) {
      const Index first = panel / blocks * hidden, block = panel % blocks;
      const Panels<T> dz = dz_.from(panel, 0);
      weight_gradient(offset_or_null(wanted.weight_ih, first * input_size), block, dz, x_,
                      input_size, {0, count}, add);
      bias_gradient(offset_or_null(wanted.bias_ih, first), block, dz, count, add);
      bias_gradient(offset_or_null(wanted.bias_hh, first), block, dz, count, add);
    });
  }

  // weight_aa A + bias_a entered every step alike, so its gradient is dz summed over the steps.
  void aspect_gradients(const Team& team, Index direction) const {
    const Weights<T>& wanted = grad_.weights[direction];
    team.for_each(kAspectGates * blocks, [&](Index panel) {
      const Index first = panel / blocks * hidden, block = panel % blocks;
      const Panels<T> dz = dz_sums_.from(panel, 0);
      weight_gradient(offset_or_null(wanted.weight_aa, first * hidden), block, dz, aspect_, hidden,
                      {0, batch}, /*add=*/false);
      bias_gradient(offset_or_null(wanted.bias_a, first), block, dz, batch, /*add=*/false);
    });
    if (!grad_.aspect) return;
    team.for_rectangles(blocks, batch, [&](Range mine, Range ranks) {
      times_weights(d_aspect_, dz_sums_, aspect_weights_, kAspectGates, blocks, mine, ranks,
                    /*add=*/true);
    });
  }

  // One block's rows of gradient (+)= dz^T * operand, for one gate's (H, columns) matrix.
  void weight_gradient(T* gradient, Index block, Panels<T> dz, Panels<T> operand, Index columns,
                       Range rows, bool add) const {
    if (!gradient) return;
    constexpr Index kTilePanels = tile_panels(kTileRows);
    alignas(kLineBytes) T tile[kTilePanels * kLine<T> * kLine<T>];
    const Panels<T> sums{tile, kLine<T> * kLine<T>};
    const Index units = panel_width<T>(block, hidden);
    for (Index first = 0; first < columns; first += kTilePanels * kLine<T>) {
      const Index width = std::min(kTilePanels * kLine<T>, columns - first);
      T* const corner = gradient + block * kLine<T> * columns + first;
      for (Index unit = 0; unit < units; ++unit) {  // arrives while the tile is multiplied
        for (Index i = 1; i <= kTilePanels; ++i) prefetch(corner, unit * columns + i * kLine<T>);
      }
      multiply<Left::kTransposed>(
          Product<T>{sums, dz.from(0, rows.begin), operand.from(first / kLine<T>, rows.begin),
                     rows.size(), /*add=*/false},
          units, panel_count<T>(width));
      for (Index unit = 0; unit < units; ++unit) {
        write_row(corner + unit * columns, sums, unit, width, add);
      }
    }
  }

  // One block of one gate's (H) gradient (+)= the sum of dz's rows.
  void bias_gradient(T* gradient, Index block, Panels<T> dz, Index rows, bool add) const {
    if (!gradient) return;
    Line<T> sum = 0;
    for (Index row = 0; row < rows; ++row) sum += dz.at(0, row);
    T line[kLine<T>];
    sum.store_to(line);
    write_line(gradient + block * kLine<T>, line, panel_width<T>(block, hidden), add);
  }

  const T* const y_;
  const T* const reserve_;
  const Outputs<const T> grad_out_;
  const Inputs<T> grad_;
  const Index input_panels_;

  // Each gate's (H, columns) matrix as it is, one after another.
  const Panels<T> input_weights_, recurrent_weights_, aspect_weights_;

  // A row per token of the chunk. Panel (gate * blocks + block) of dz_ is one gate of one block.
  const Panels<T> dz_, x_, h_prev_, dx_;

  // A row per sequence, by rank. dz_sums_ has the three aspect gates, laid out as in dz_.
  const Panels<T> aspect_, c0_, dh_, dc_, d_aspect_, dz_sums_;
};

}  // namespace aalstm::cpu::AALSTM_ISA
