// The backward pass.
//
// For each chunk of steps, last first: the recurrence leaves the gradient of every gate's affine
// part (dz) for the whole chunk, at one barrier a step (two with a projection); then large products
// turn dz into the gradients of x and of the weights. dz never exists for more than a chunk, and
// the reserve is only read, so backward can be run again. The h that a step read is worked out
// again from the reserve.
#pragma once

#include "pass.h"
#include "row_sums.h"
#include "weight_gradients.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class E, class Cell>
class Backward : PassBase<E, Cell> {
  using T = Sum<E>;
  using Base = PassBase<E, Cell>;
  using Base::batch, Base::blocks, Base::h_blocks, Base::h_size, Base::hidden, Base::in,
      Base::inputs, Base::input_size, Base::kCell, Base::kFromH, Base::kFromX, Base::kGates,
      Base::kSaved, Base::projects, Base::schedule, Base::shape, Base::splits_batch,
      Base::reserves_h;

 public:
  Backward(const BackwardCall<E>& call, Arena& arena)
      : Base(call),
        reserve_(call.reserve),
        grad_out_(call.grad_out),
        grad_(call.grad_in),
        dy_strides_(call.dy_strides),
        dx_strides_(call.dx_strides),
        grad_weight_hr_(call.grad_weight_hr),
        most_rows_(std::max({batch, schedule.largest_chunk(), inputs.largest_chunk()})),
        packs_(std::max(batch, schedule.total_rows()) > RowSums<E>::kMostRows),
        recurrent_weights_(arena.right_factor<E>(hidden, packs_ ? kFromH * h_blocks : 0)),
        projection_(arena.right_factor<E>(h_size, projects() ? blocks : 0)),
        dz_{arena.take<E>(kGates * panel_count<E>(hidden), most_rows_), hidden},
        input_dz_(
            schedule.shares_inputs()
                ? GateGradients<E>{arena.take<E>(kOwnGates * panel_count<E>(hidden), most_rows_),
                                   hidden}
                : dz_),
        x_(arena.right_factor<E>(most_rows_, block_count<E>(input_size))),
        h_prev_(arena.right_factor<E>(most_rows_, blocks)),
        h_rows_(arena.take<E>(kTerms<E> > 1 ? most_rows_ : 0, panel_count<E>(hidden))),
        dx_(arena.matrix<T>(most_rows_, grad_.x ? input_size : 0)),
        aspect_(arena.matrix<T>(batch, hidden)),
        c0_(arena.matrix<T>(batch, hidden)),
        dh_(arena.matrix<T>(batch, h_size)),
        dc_(arena.matrix<T>(batch, hidden)),
        squashed_(arena.matrix<T>(batch, reserves_h ? 0 : hidden)),
        d_aspect_(arena.matrix<T>(batch, hidden)),
        dz_sums_(arena.take<T>(blocks * (kGates - kOwnGates), batch)),
        weight_gradients_(arena, most_rows_, call.threads),
        regulariser_(shape, h_size, call.extras, arena),
        kept_dh_(arena.matrix<T>(batch, regulariser_.is_on() ? h_size : 0)),
        d_projected_(arena.matrix<E>(most_rows_, projects() ? h_size : 0)),
        m_rows_(arena.take<E>(projects() ? most_rows_ : 0, panel_count<E>(hidden))),
        m_(arena.right_factor<E>(most_rows_, projects() ? blocks : 0)),
        dm_(projects() ? arena.matrix<T>(batch, hidden) : dh_) {}

  void run(const Team& team) const {
    this->zero_padding(team, inputs, grad_.x, dx_strides_, input_size);
    for (Index direction = 0; direction < shape.directions; ++direction) {
      pack_weights(team, direction);
      team.for_each(batch, [&](Index rank) { read_final_gradients(direction, rank); });
      team.barrier();
      const std::vector<Range>& chunks = schedule.chunks();
      auto outer = inputs.chunks().rbegin();
      for (auto chunk = chunks.rbegin(); chunk != chunks.rend(); ++chunk) {
        run_chunk(team, direction, *chunk);
        if (schedule.shares_inputs()) sum_over_readers(team, *chunk, *outer);
        recurrent_gradients(team, direction, *chunk, /*add=*/chunk != chunks.rbegin());
        if (chunk->begin == outer->begin) {
          input_gradients(team, direction, *outer, /*add=*/outer != inputs.chunks().rbegin());
          ++outer;
        }
        team.barrier();
      }
      // With no token at all, sums over an empty chunk give the weights their zero gradients.
      if (chunks.empty()) {
        recurrent_gradients(team, direction, {0, 0}, /*add=*/false);
        input_gradients(team, direction, {0, 0}, /*add=*/false);
      }
      if constexpr (Cell::kHasAspect) aspect_gradients(team, direction);
      team.barrier();
      team.for_each(batch, [&](Index rank) { write_initial_gradients(direction, rank); });
      team.barrier();
    }
  }

 private:
  // Each thread packs the blocks that it will read.
  void pack_weights(const Team& team, Index direction) const {
    const Range mine = team.share(h_blocks), units = team.share(blocks);
    for (Index gate = 0; gate < kFromH && packs_ && mine.size() > 0; ++gate) {
      pack(recurrent_weights_.from(gate * h_blocks + mine.begin, 0),
           this->recurrent_matrix(in.weights[direction], gate)
               .part({0, hidden}, columns_of<E>(mine, h_size)));
    }
    if (projects() && units.size() > 0) {
      pack(projection_.from(units.begin, 0),
           this->projection_matrix(direction).part({0, h_size}, columns_of<E>(units, hidden)));
    }
  }

  void read_final_gradients(Index direction, Index rank) const {
    const Index row = this->state_row(direction, rank);
    read_row(dh_, rank, offset_or_null(grad_out_.h_n, row * h_size), h_size);
    read_row(dc_, rank, offset_or_null(grad_out_.c_n, row * hidden), hidden);
    read_row(c0_, rank, offset_or_null(in.c0, row * hidden), hidden);
    read_row(aspect_, rank, offset_or_null(in.aspect, this->state_row(0, rank) * hidden), hidden);
    const E* const zeros = nullptr;
    read_row(d_aspect_, rank, zeros, hidden);
    read_row(dz_sums_, rank, zeros, blocks * (kGates - kOwnGates) * kBlock<E>);
    if (regulariser_.is_on()) regulariser_.read(rank, row);
    const Index last = schedule.length(rank) - 1;
    for (Index block = 0; block < blocks && last >= 0 && !reserves_h; ++block) {
      const T* const c =
          reserve_ + this->reserve_at(direction, last, block, rank) + kGates * kLine<T>;
      Cell::template squash<Activations<T>>(Line<T>::at(c)).store_to(squashed_.line(block, rank));
    }
  }

  void write_initial_gradients(Index direction, Index rank) const {
    const Index row = this->state_row(direction, rank);
    if (grad_.h0) write_row(grad_.h0 + row * h_size, dh_, rank, h_size);
    if (grad_.c0) write_row(grad_.c0 + row * hidden, dc_, rank, hidden);
    if (grad_.aspect) {
      write_row(grad_.aspect + this->state_row(0, rank) * hidden, d_aspect_, rank, hidden,
                direction > 0);
    }
  }

  void run_chunk(const Team& team, Index direction, Range chunk) const {
    const auto run =
        reserves_h ? &Backward::run_cells<Cell::kTakesExtras> : &Backward::run_cells<false>;
    for (Index step = chunk.end - 1; step >= chunk.begin; --step) {
      const Index first_row = schedule.rows({chunk.begin, step}), live = schedule.live(step);
      const auto run_blocks = [&](Range mine, Range ranks) {
        if (grad_out_.cells) add_step(dc_, grad_out_.cells, hidden, direction, step, mine, ranks);
        for (Index block = mine.begin; block < mine.end; ++block) {
          (this->*run)(direction, step, first_row, block, ranks);
        }
      };
      // A sequence that ends at this step keeps the gradient of h_n in dh_.
      const Index continuing = step + 1 < chunk.end ? schedule.live(step + 1) : 0;
      share_out(team, live, [&](Range mine, Range ranks) {
        propagate(direction, step + 1, dz_.from(0, first_row + live), mine,
                  {ranks.begin, std::min(ranks.end, continuing)});
        if (grad_out_.y) add_step(dh_, grad_out_.y, h_size, direction, step, mine, ranks);
        projects() ? split_dh(step, first_row, mine, ranks) : run_blocks(mine, ranks);
      });
      // A thread with whole sequences waits only if they change hands, or the chunk is finished.
      if (!splits_batch || step == chunk.begin || schedule.live(step - 1) != live) team.barrier();
      if (!projects()) continue;
      team.for_rectangles(blocks, 1, live, [&](Range mine, Range ranks) {
        multiply_packed(Product<E>{dm_.from(mine.begin, ranks.begin),
                                   d_projected_.from(0, first_row + ranks.begin),
                                   projection_.from(mine.begin, 0), h_size, false},
                        ranks.size(), mine.size(), /*onward=*/0);
        run_blocks(mine, ranks);
      });
      team.barrier();
    }
    if (chunk.begin > 0 || grad_.h0) {
      share_out(team, schedule.live(chunk.begin), [&](Range mine, Range ranks) {
        propagate(direction, chunk.begin, dz_, mine, ranks);
      });
    }
  }

  // Calls `work(blocks of h, ranks)` on this thread's part of a step.
  template <class Work>
  void share_out(const Team& team, Index live, Work work) const {
    if (!splits_batch) return team.for_rectangles(h_blocks, 1, live, work);
    if (const Range mine = team.share(live); mine.size() > 0) work(Range{0, h_blocks}, mine);
  }

  // Into what zoneout takes past the step, and the gradient of the projection's result.
  void split_dh(Index step, Index first_row, Range mine, Range ranks) const {
    for (Index block = mine.begin; block < mine.end; ++block) {
      for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
        Line<T> dh = dh_.at(block, rank);
        if (regulariser_.is_on()) {
          const Line<T> kept = regulariser_.kept(block, rank, step).h;
          (kept * dh).store_to(kept_dh_.line(block, rank));
          dh *= 1 - kept;
        }
        dh.store_to(d_projected_.block(block, first_row + rank));
      }
    }
  }

  // From one step's dz to the gradient of the h that it read. The order of the gates' sum
  // depends on the step alone, and so not on the threads or the rest of the batch.
  void propagate(Index direction, Index step, GateGradients<E> dz, Range mine, Range ranks) const {
    const Index sweep = sweep_of(step);
    for (Index turn = 0; turn < kFromH && ranks.size() > 0; ++turn) {
      const Index gate = index_in_sweep(sweep, turn, kFromH);
      const Panels<E> own = dz.with_h(kCell).of(gate).from(0, ranks.begin);
      if (!packs_) {
        RowSums<E>::multiply(dh_.from(0, ranks.begin), own,
                             this->recurrent_matrix(in.weights[direction], gate), ranks.size(),
                             mine, turn > 0);
        continue;
      }
      multiply_packed(
          Product<E>{dh_.from(mine.begin, ranks.begin), own,
                     recurrent_weights_.from(gate * h_blocks + mine.begin, 0), hidden, turn > 0},
          ranks.size(), mine.size(), sweep * h_blocks * recurrent_weights_.stride);
    }
    for (Index block = mine.begin; block < mine.end && regulariser_.is_on(); ++block) {
      for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
        (dh_.at(block, rank) * regulariser_.scale(block, rank) + kept_dh_.at(block, rank))
            .store_to(dh_.line(block, rank));
      }
    }
  }

  void add_step(Panels<T> sums, const E* upstream, Index size, Index direction, Index step,
                Range mine, Range ranks) const {
    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      const E* const row = upstream + this->output_at(dy_strides_, direction, {step, rank}, size);
      for (Index block = mine.begin; block < mine.end; ++block) {
        (sums.at(block, rank) + read_block(row, block, size)).store_to(sums.line(block, rank));
      }
    }
  }

  // `first_row` is the step's in its chunk. `Extended` has a regulariser or a projection.
  template <bool Extended>
  void run_cells(Index direction, Index step, Index first_row, Index block, Range ranks) const {
    // Addresses are worked out here, since after each store the compiler would read them afresh.
    const GateGradients<E> dz = dz_.from(0, first_row);
    const Index first = ranks.begin, reserve_stride = this->reserve_stride(step);
    const T* const reserve = reserve_ + this->reserve_at(direction, step, block, first);
    const T* c_prev = c0_.line(block, first);
    Index c_prev_step = kLine<T>, c_prev_stride = c0_.stride;
    if (step > 0) {
      c_prev = reserve_ + this->reserve_at(direction, step - 1, block, first) + kGates * kLine<T>;
      c_prev_step = kSaved * kLine<T>;
      c_prev_stride = this->reserve_stride(step - 1);
    }
    const Panels<T> aspect = aspect_.from(block, first), dm = dm_.from(block, first);
    const Panels<T> dc = dc_.from(block, first), d_aspect = d_aspect_.from(block, first);
    const Panels<T> sums = dz_sums_.from(block * (kGates - kOwnGates), first);
    const Panels<E> by_gate{dz.panels.block(block, first), dz.of(1).data - dz.of(0).data};
    const Panels<T> squashed = squashed_.from(Extended ? 0 : block, Extended ? 0 : first);
    constexpr bool kPairsRows = kTerms<E> > 1;
    E* const h_prev = kPairsRows ? h_rows_.line(first_row + first, 0) + block * kBlock<E>
                                 : h_prev_.line(block, first_row + first);
    const Index h_prev_step = kPairsRows ? h_rows_.stride : kLine<E>,
                h_prev_stride = h_prev_.stride;

    for (Index row = 0; row < ranks.size(); ++row, c_prev += c_prev_step) {
      const T* const saved = reserve + row * kSaved * kLine<T>;
      prefetch(c_prev, c_prev_stride);
      AALSTM_UNROLL
      for (int g = 0; g < kGates; ++g) prefetch(saved, reserve_stride + g * kLine<T>);

      Line<T> gate[kGates], dc_row = dc.at(0, row), d_aspect_row = d_aspect.at(0, row);
      AALSTM_UNROLL
      for (int g = 0; g < kGates; ++g) gate[g] = Line<T>::at(saved + g * kLine<T>);
      if constexpr (Extended) {
        const Index rank = first + row;
        Line<T> dm_row = dm.at(0, row);
        State<Line<T>> kept = regulariser_.kept(block, rank, step);
        if (projects()) {
          kept.h = 0;
          Cell::h_of(gate[kOwnGates - 1],
                     squashed_c<Cell, Activations<T>>(gate, Line<T>::at(c_prev)))
              .store_to(m_rows_.line(first_row + rank, 0) + block * kBlock<E>);
        }
        zoned_backward<Cell, Activations<T>>(gate, aspect.at(0, row), Line<T>::at(c_prev), kept,
                                             dm_row, dc_row, d_aspect_row);
        if (!projects()) dm_row.store_to(kept_dh_.line(block, rank));
      } else {
        Cell::backward(gate, aspect.at(0, row), Line<T>::at(c_prev), squashed.at(0, row),
                       dm.at(0, row), dc_row, d_aspect_row);
        if (step > 0) {  // one squash serves this step's h_prev, and then the step before
          const T* const o_prev = c_prev - (kGates - kOwnGates + 1) * kLine<T>;
          const Line<T> squashed_prev = Cell::template squash<Activations<T>>(Line<T>::at(c_prev));
          squashed_prev.store_to(squashed.line(0, row));
          Cell::h_of(Line<T>::at(o_prev), squashed_prev).store_to(h_prev + row * h_prev_step);
          prefetch(o_prev, c_prev_stride);
          if (!kPairsRows) prefetch(h_prev + row * h_prev_step, h_prev_stride);
        }
      }
      dc_row.store_to(dc.line(0, row));
      d_aspect_row.store_to(d_aspect.line(0, row));
      AALSTM_UNROLL
      for (int g = 0; g < kGates; ++g) {
        gate[g].store_to(by_gate.line(g, row));
        prefetch(by_gate.line(g, row), dz.panels.stride);
      }
      AALSTM_UNROLL
      for (int g = 0; g < kGates - kOwnGates; ++g) {
        (sums.at(g, row) + gate[kOwnGates + g]).store_to(sums.line(g, row));
      }
    }
  }

  // A token of x gets the dz of all the sequences that read it. `outer` is x's own chunk.
  void sum_over_readers(const Team& team, Range chunk, Range outer) const {
    team.for_each(kOwnGates * blocks, [&](Index index) {
      const Index gate = index / blocks, block = index % blocks;
      for (Index step = chunk.begin; step < chunk.end; ++step) {
        const Panels<E> from = dz_.of(gate).from(0, schedule.rows({chunk.begin, step}));
        const Panels<E> to = input_dz_.of(gate).from(0, inputs.rows({outer.begin, step}));
        for (Index rank = 0; rank < inputs.live(step); ++rank) {
          const Range readers = schedule.readers(rank);
          Line<T> sum = 0;
          for (Index each = readers.begin; each < readers.end; ++each) sum += from.at(block, each);
          sum.store_to(to.block(block, rank));
        }
      }
    });
  }

  // Of the weights that multiplied h or m. `add` says that an earlier chunk has already written
  // them.
  void recurrent_gradients(const Team& team, Index direction, Range chunk, bool add) const {
    const Weights<T>& wanted = grad_.weights[direction];
    // Without an initial state, the first step multiplied the recurrent weights by zeros.
    const Index opening = chunk.begin == 0 && chunk.end > 0 ? schedule.live(0) : 0;
    const Index skipped = in.h0 ? 0 : opening, rows = schedule.rows(chunk) - skipped;
    // Unless the rows have to be paired, the cells have written all but h0's into h_prev_.
    const bool is_written = kTerms<E> == 1 && !reserves_h;
    const Panels<E> h_prev = h_prev_.from(0, is_written ? skipped : 0);
    if (wanted.weight_hh || wanted.weight_ha) {
      gather(team, h_prev, is_written ? opening - skipped : rows, h_size,
             [&](Index row) -> const E* {
               const Index token = schedule.first_row(chunk.begin) + skipped + row;
               if (reserves_h)
                 return this->template reserved_h<const E>(reserve_, direction, token);
               return skipped + row < opening ? in.h0 + this->state_row(direction, row) * h_size
                                              : h_rows_.line(skipped + row, 0);
             });
    }
    if (grad_weight_hr_[direction]) {
      gather(team, m_, schedule.rows(chunk), hidden,
             [&](Index row) -> const E* { return m_rows_.line(row, 0); });
    }
    team.barrier();
    weight_gradients_.of_weights(team, wanted.weight_hh, dz_.from(0, skipped).with_h(kCell), kFromX,
                                 h_prev, h_size, rows, add);
    if constexpr (Cell::kHasAspect) {
      weight_gradients_.of_weights(team, wanted.weight_ha, dz_.from(kOwnGates, skipped),
                                   kAspectGates, h_prev, h_size, rows, add);
    }
    weight_gradients_.of_weights(team, grad_weight_hr_[direction], {d_projected_, h_size}, 1, m_,
                                 hidden, schedule.rows(chunk), add);
  }

  // Of x, of the weights that multiplied it, and of their biases, for one of x's own chunks.
  void input_gradients(const Team& team, Index direction, Range chunk, bool add) const {
    const Weights<T>& wanted = grad_.weights[direction];
    const Index rows = inputs.rows(chunk);
    if (wanted.weight_ih) {
      gather(team, x_, rows, input_size,
             [&](Index row) { return this->x_at(direction, inputs.place(chunk, row)); });
    }
    if (grad_.x) {
      times_weights(team, dx_, input_dz_, in.weights[direction].weight_ih, kFromX, input_size, rows,
                    false);
    }
    team.barrier();
    weight_gradients_.of_weights(team, wanted.weight_ih, input_dz_, kFromX, x_, input_size, rows,
                                 add);
    if constexpr (kFromX == kOwnGates) {
      weight_gradients_.of_biases(team, {wanted.bias_ih, wanted.bias_hh}, input_dz_, kFromX, rows,
                                  add);
    } else {
      weight_gradients_.of_biases(team, {wanted.bias_ih}, input_dz_, kFromX, rows, add);
      weight_gradients_.of_biases(team, {wanted.bias_hh}, input_dz_.with_h(kCell), kFromX, rows,
                                  add);
    }
    team.for_each(grad_.x ? rows : 0, [&](Index row) {
      T* const dx = grad_.x + inputs.token(dx_strides_, direction, inputs.place(chunk, row));
      write_row(dx, dx_, row, input_size, /*add=*/direction > 0);
    });
  }

  // weight_aa A + bias_a entered every step alike, so its gradient is dz summed over the steps.
  // The sums take the place of dz's first gates, and the aspect that of h_prev_.
  void aspect_gradients(const Team& team, Index direction) const {
    team.for_each(blocks * kAspectGates, [&](Index panel) {
      for (Index rank = 0; rank < batch; ++rank) {
        dz_sums_.at(panel, rank)
            .store_to(dz_.of(panel % kAspectGates).block(panel / kAspectGates, rank));
      }
    });
    gather(team, h_prev_, batch, hidden,
           [&](Index rank) { return in.aspect + this->state_row(0, rank) * hidden; });
    team.barrier();
    const Weights<T>& wanted = grad_.weights[direction];
    weight_gradients_.of_weights(team, wanted.weight_aa, dz_, kAspectGates, h_prev_, hidden, batch,
                                 false);
    weight_gradients_.of_biases(team, {wanted.bias_a}, dz_, kAspectGates, batch, false);
    if (grad_.aspect) {
      times_weights(team, d_aspect_, dz_, in.weights[direction].weight_aa, kAspectGates, hidden,
                    batch, true);
    }
  }

  template <class RowAt>
  static void gather(const Team& team, Panels<E> right, Index rows, Index columns, RowAt row_at) {
    pack_rows(right, team.share(word_count<E>(rows)), rows, columns, row_at);
  }

  // result (+)= dz * weights, for (gates * H, columns) weights.
  void times_weights(const Team& team, Panels<T> result, GateGradients<E> dz, const E* weights,
                     Index gates, Index columns, Index row_count, bool add) const {
    team.for_rectangles(
        block_count<E>(columns), kSharedBlocks, row_count, [&](Range mine, Range rows) {
          for (Index gate = 0; gate < gates; ++gate) {
            const auto multiply =
                packs_ ? multiply_unpacked<Right::kPlain, E> : RowSums<E>::multiply;
            multiply(result.from(0, rows.begin), dz.of(gate).from(0, rows.begin),
                     this->gate_matrix(weights, gate, columns), rows.size(), mine, add || gate > 0);
          }
        });
  }

  const T* const reserve_;
  const Outputs<const E, const T> grad_out_;
  const Inputs<T> grad_;
  const Strides dy_strides_, dx_strides_;
  const Projections<T> grad_weight_hr_;
  const Index most_rows_;
  const bool packs_;  // or else the gates' weights are read where they lie

  const Panels<E> recurrent_weights_;  // each gate's matrix, one after another
  const Panels<E> projection_;

  // A row per token of the chunk; or for input_dz_, x_ and dx_, of x in its own chunk.
  const GateGradients<E> dz_, input_dz_;
  const Panels<E> x_, h_prev_;
  const Panels<E> h_rows_;  // h_prev_ before bfloat16 pairs its rows: a "panel" is a token's row
  const Panels<T> dx_;

  // A row per sequence, by rank. Panel (block * 3 + gate) of dz_sums_ is one aspect gate's block.
  const Panels<T> aspect_, c0_, dh_, dc_, squashed_, d_aspect_, dz_sums_;

  const WeightGradients<E> weight_gradients_;

  const Regulariser<T> regulariser_;
  const Panels<T> kept_dh_;  // by rank: what zoneout takes past the gates

  // A projection makes h of m = o * tanh(c). Without one they are the same, and so dm_ is dh_.
  const Panels<E> d_projected_, m_rows_, m_;  // by token; m_rows_ is like h_rows_
  const Panels<T> dm_;                        // by rank
};

}  // namespace aalstm::cpu::AALSTM_ISA
