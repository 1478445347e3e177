// The forward pass.
//
// For each chunk of steps: one large product with x, then per step the product with h for all
// gates of a few blocks of units, and the cell applied while those sums are in cache. Only h passes
// between threads, through two buffers, so a step needs one barrier. A projection is a second
// product, and a second barrier.
#pragma once

#include "dots.h"
#include "pass.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class E, class Cell>
class Forward : PassBase<E, Cell> {
  using T = Sum<E>;
  using Base = PassBase<E, Cell>;
  using Base::batch, Base::blocks, Base::h_blocks, Base::h_size, Base::hidden, Base::in,
      Base::inputs, Base::input_size, Base::kCell, Base::kFromH, Base::kFromX, Base::kGates,
      Base::kSaved, Base::projects, Base::schedule, Base::shape, Base::splits_batch;

 public:
  Forward(const ForwardCall<E>& call, Arena& arena)
      : Base(call),
        out_(call.out),
        y_strides_(call.y_strides),
        y_width_(shape.directions * (call.out.cells ? hidden : h_size)),
        reserve_(call.reserve),
        packs_(must_pack(h_size)),
        recurrent_weights_(arena.right_factor<E>(h_size, packs_ ? blocks * kFromH : 0)),
        input_weights_(arena.right_factor<E>(input_size, splits_sequences() ? blocks * kFromX : 0)),
        projection_(arena.right_factor<E>(hidden, packs_ && projects() ? h_blocks : 0)),
        bias_(arena.take<T>(blocks, kGates)),
        x_(arena.matrix<E>(inputs.largest_chunk(), input_size)),
        from_x_(arena.take<T>(blocks * kFromX, inputs.largest_chunk())),
        aspect_(arena.matrix<E>(batch, hidden)),
        h_{arena.matrix<E>(batch, h_size), arena.matrix<E>(batch, h_size)},
        from_aspect_(arena.take<T>(blocks * (kGates - kOwnGates), batch)),
        c_(arena.matrix<T>(batch, hidden)),
        m_(arena.matrix<E>(batch, projects() ? hidden : 0)),
        projected_(arena.matrix<T>(batch, projects() ? h_size : 0)),
        regulariser_(shape, h_size, call.extras, arena),
        true_h_(arena.matrix<T>(batch, regulariser_.is_on() ? h_size : 0)) {}

  void run(const Team& team) const {
    if (y_width_ > shape.directions * h_size) {
      team.for_each(y_strides_.is_packed ? schedule.total_rows() : shape.tokens(),
                    [&](Index i) { std::fill_n(out_.y + i * y_width_, y_width_, E{}); });
    } else {
      this->zero_padding(team, schedule, out_.y, y_strides_, y_width_);
    }
    this->zero_padding(team, schedule, out_.cells, y_strides_, y_width_);
    for (Index direction = 0; direction < shape.directions; ++direction) {
      team.for_each(batch, [&](Index rank) { read_initial_state(direction, rank); });
      team.barrier();
      if constexpr (Cell::kHasAspect) {
        times_weights(team, from_aspect_, aspect_, in.weights[direction].weight_aa, kAspectGates,
                      batch, hidden);
      }
      if (splits_sequences()) {
        run_own_sequences(team, direction);
      } else {
        for (const Range& chunk : inputs.chunks()) run_chunk(team, direction, chunk);
      }
      team.barrier();
      team.for_each(batch, [&](Index rank) { write_final_state(direction, rank); });
      team.barrier();
    }
  }

 private:
  static constexpr Index kGroupBlocks = 4, kGroupRows = 48;
  // Where a line is one vector, the cells of several rows fill each other's waits.
  static constexpr int kCellRows = kLineVectors > 1 ? 1 : Cell::kHasAspect ? 2 : 4;
  static constexpr Index kFewTokens = 16;  // up to which packing the weights does not pay

  bool splits_sequences() const { return splits_batch && schedule.total_rows() > kFewTokens; }

  bool must_pack(Index depth) const {
    return schedule.total_rows() > kFewTokens || depth < Dots<E>::kLeastDepth;
  }

  void read_initial_state(Index direction, Index rank) const {
    const Index row = this->state_row(direction, rank);
    read_row(h_[0], rank, offset_or_null(in.h0, row * h_size), h_size);
    read_row(c_, rank, offset_or_null(in.c0, row * hidden), hidden);
    read_row(aspect_, rank, offset_or_null(in.aspect, this->state_row(0, rank) * hidden), hidden);
    if (!regulariser_.is_on()) return;
    regulariser_.read(rank, row);
    read_row(true_h_, rank, offset_or_null(in.h0, row * h_size), h_size);
    for (Index block = 0; block < h_blocks; ++block) {
      (true_h_.at(block, rank) * regulariser_.scale(block, rank))
          .store_to(h_[0].block(block, rank));
    }
  }

  void write_final_state(Index direction, Index rank) const {
    const Index row = this->state_row(direction, rank);
    E* const h_n = out_.h_n + row * h_size;
    regulariser_.is_on() ? write_row(h_n, true_h_, rank, h_size)
                         : write_row(h_n, h_[schedule.length(rank) % 2], rank, h_size);
    write_row(out_.c_n + row * hidden, c_, rank, hidden);
  }

  // result = left * weights^T, for (gates * H, depth) weights.
  void times_weights(const Team& team, Panels<T> result, Panels<E> left, const E* weights,
                     Index gates, Index row_count, Index depth) const {
    const bool packs = must_pack(depth);
    team.for_rectangles(blocks, packs ? kSharedBlocks : 1, row_count, [&](Range mine, Range rows) {
      for (Index gate = 0; gate < gates; ++gate) {
        const Panels<T> sums{result.line(gate, rows.begin), gates * result.stride};
        const Matrix<const E> matrix = this->gate_matrix(weights, gate, depth);
        packs ? multiply_unpacked<Right::kTransposed>(sums, left.from(0, rows.begin), matrix,
                                                      rows.size(), mine, /*add=*/false)
              : Dots<E>::multiply(sums, left.from(0, rows.begin), matrix, rows.size(), mine);
      }
    });
  }

  // Weights are packed on every call: no cache could tell that they had been changed in place.
  void pack_weights(Index direction, Index block) const {
    const Weights<const E>& weights = in.weights[direction];
    const Range units = columns_of<E>({block, block + 1}, hidden);
    for (int gate = 0; gate < kGates; ++gate) {
      if (packs_ && gate < kFromH) {
        pack_transposed(recurrent_weights_.from(block * kFromH + gate, 0),
                        this->recurrent_matrix(weights, gate).part(units, {0, h_size}));
      }
      if (gate < kFromX && splits_sequences()) {
        pack_transposed(
            input_weights_.from(block * kFromX + gate, 0),
            this->gate_matrix(weights.weight_ih, gate, input_size).part(units, {0, input_size}));
      }
      const auto part = [&](const E* bias, Index index) {
        return read_block(offset_or_null(bias, index * hidden), block, hidden);
      };
      (gate < kOwnGates
           ? part(gate < kFromX ? weights.bias_ih : nullptr, gate) +
                 part(kCell.takes_h(gate) ? weights.bias_hh : nullptr, kCell.place_of(gate))
           : part(weights.bias_a, gate - kOwnGates))
          .store_to(bias_.line(block, gate));
    }
    if (packs_ && projects() && block < h_blocks) {
      const Range rows = columns_of<E>({block, block + 1}, h_size);
      pack_transposed(projection_.from(block, 0),
                      this->projection_matrix(direction).part(rows, {0, hidden}));
    }
  }

  void run_chunk(const Team& team, Index direction, Range chunk) const {
    const Weights<const E>& weights = in.weights[direction];
    team.for_each(inputs.rows(chunk), [&](Index row) {
      read_row(x_, row, this->x_at(direction, inputs.place(chunk, row)), input_size);
    });
    team.barrier();
    times_weights(team, from_x_, x_, weights.weight_ih, kFromX, inputs.rows(chunk), input_size);
    // After the large product, which would push them out of the cache.
    if (chunk.begin == 0)
      team.for_each(blocks, [&](Index block) { pack_weights(direction, block); });
    for (Index step = chunk.begin; step < chunk.end; ++step) {
      team.barrier();
      const Panels<T> from_x = from_x_.from(0, inputs.rows({chunk.begin, step}));
      team.for_rectangles(blocks, 1, schedule.live(step), [&](Range mine, Range ranks) {
        const EvenParts heights(ranks, kGroupRows), groups(mine, kGroupBlocks);
        for (Index turn = 0; turn < groups.count(); ++turn) {
          for (Index i = 0; i < heights.count(); ++i) {
            run_group(direction, step, from_x, groups.in_sweep(sweep_of(step), turn), heights[i]);
          }
        }
      });
      if (!projects()) continue;
      team.barrier();
      team.for_rectangles(h_blocks, 1, schedule.live(step),
                          [&](Range mine, Range ranks) { project(direction, step, mine, ranks); });
    }
  }

  // Every step of this thread's share of the live sequences. It uses the same few rows of x_ and
  // from_x_ again and again.
  void run_own_sequences(const Team& team, Index direction) const {
    team.for_each(blocks, [&](Index block) { pack_weights(direction, block); });
    const EvenParts groups({0, blocks}, kGroupBlocks);
    for (Index step = 0; step < schedule.length(0); ++step) {
      // A sequence changes threads only when another has ended.
      if (step == 0 || schedule.live(step) != schedule.live(step - 1)) team.barrier();
      const Range mine = team.share(schedule.live(step));
      for (Index first = mine.begin; first < mine.end; first += kGroupRows) {
        const Range ranks{first, std::min(first + kGroupRows, mine.end)};
        for (Index row = 0; row < ranks.size(); ++row)
          read_row(x_, mine.begin + row, this->x_at(direction, {step, first + row}), input_size);
        multiply_packed(Product<E>{from_x_.from(0, mine.begin), x_.from(0, mine.begin),
                                   input_weights_, input_size, false},
                        ranks.size(), blocks * kFromX, /*onward=*/0);
        for (Index j = 0; j < groups.count(); ++j)
          run_group(direction, step, from_x_.from(0, mine.begin - first), groups[j], ranks);
      }
    }
  }

  // One step of a few blocks of units, for some of the live sequences.
  void run_group(Index direction, Index step, Panels<T> from_x, Range group, Range ranks) const {
    alignas(kLineBytes) T sums[kGroupBlocks * kFromH * kGroupRows * kLine<T>];
    const Panels<T> from_h{sums, ranks.size() * kLine<T>};
    const Panels<E> h = h_[step % 2].from(0, ranks.begin);
    const Index sweep = sweep_of(step), width = group.size() * kFromH;
    if (step == 0 && !in.h0) {
      std::fill_n(sums, width * from_h.stride, T{0});
    } else if (packs_) {
      multiply_packed(
          Product<E>{from_h, h, recurrent_weights_.from(group.begin * kFromH, 0), h_size, false},
          ranks.size(), width, sweep * width * recurrent_weights_.stride);
    } else {
      const Range units = columns_of<E>(group, hidden);
      for (Index gate = 0; gate < kFromH; ++gate) {
        Dots<E>::multiply(
            {from_h.line(gate, 0), kFromH * from_h.stride}, h,
            this->recurrent_matrix(in.weights[direction], gate).part(units, {0, h_size}),
            ranks.size(), {0, group.size()});
      }
    }
    for (Index turn = 0; turn < group.size(); ++turn) {
      const Index i = index_in_sweep(sweep, turn, group.size());
      const auto run = regulariser_.is_on() ? &Forward::run_cells<Cell::kTakesExtras, 1>
                       : batch < kCellRows  ? &Forward::run_cells<false, 1>
                                            : &Forward::run_cells<false, kCellRows>;
      (this->*run)(direction, step, from_x, from_h.from(i * kFromH, 0), group.begin + i, ranks);
    }
    if (!projects()) write_h(direction, step, group, ranks);
    if (out_.cells) write_step(out_.cells, c_, hidden, direction, step, group, ranks);
    if (reserve_ && this->reserves_h) reserve_h(direction, step, group, ranks);
  }

  void reserve_h(Index direction, Index step, Range group, Range ranks) const {
    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      E* const row =
          this->template reserved_h<E>(reserve_, direction, schedule.first_row(step) + rank);
      for (Index block = group.begin; block < std::min(group.end, h_blocks); ++block)
        h_[step % 2].at(block, rank).store_to(row + block * kBlock<E>);
    }
  }

  // Some blocks of h = m * weight_hr^T, and what the regularisers do to it.
  void project(Index direction, Index step, Range mine, Range ranks) const {
    const Panels<E> m = m_.from(0, ranks.begin);
    if (packs_) {
      multiply_packed(Product<E>{projected_.from(mine.begin, ranks.begin), m,
                                 projection_.from(mine.begin, 0), hidden, false},
                      ranks.size(), mine.size(), /*onward=*/0);
    } else {
      Dots<E>::multiply(projected_.from(0, ranks.begin), m, this->projection_matrix(direction),
                        ranks.size(), mine);
    }
    for (Index block = mine.begin; block < mine.end; ++block) {
      for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
        Line<T> h = projected_.at(block, rank);
        if (regulariser_.zones_out()) {
          const Line<T> kept = regulariser_.kept(block, rank, step).h;
          h = kept * true_h_.at(block, rank) + (1 - kept) * h;
        }
        if (regulariser_.is_on()) h = as_seen(h, block, rank);
        h.store_to(h_[(step + 1) % 2].block(block, rank));
      }
    }
    write_h(direction, step, mine, ranks);
  }

  // Keeps h, and returns what the gates see of it.
  AALSTM_INLINE Line<T> as_seen(Line<T> h, Index block, Index rank) const {
    h.store_to(true_h_.line(block, rank));
    return h * regulariser_.scale(block, rank);
  }

  void write_h(Index direction, Index step, Range group, Range ranks) const {
    regulariser_.is_on()
        ? write_step(out_.y, true_h_, h_size, direction, step, group, ranks)
        : write_step(out_.y, h_[(step + 1) % 2], h_size, direction, step, group, ranks);
  }

  template <class From>
  void write_step(E* output, Panels<From> state, Index size, Index direction, Index step,
                  Range group, Range ranks) const {
    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      E* const row = output + this->output_at(y_strides_, direction, {step, rank}, size);
      for (Index block = group.begin; block < group.end; ++block) {
        prefetch(row, (block + sweep_of(step) * group.size()) * kBlock<E>);
        write_block(row, block, size, state.at(block, rank), /*add=*/false);
      }
    }
  }

  // `from_h` starts at this block and at the first of these ranks.
  template <bool Regularised, int Rows>
  void run_cells(Index direction, Index step, Panels<T> from_x, Panels<T> from_h, Index block,
                 Range ranks) const {
    // Addresses are worked out here, since after each store the compiler would read them afresh.
    const Panels<T> x_part = from_x.from(block * kFromX, 0);
    const Index* const x_rows = schedule.input_ranks() + ranks.begin;
    const Panels<T> aspect_part = from_aspect_.from(block * (kGates - kOwnGates), ranks.begin);
    const Panels<T> c = c_.from(block, ranks.begin), bias = bias_.from(block, 0);
    const E* const aspect = aspect_.block(block, ranks.begin);
    E* const h = (projects() ? m_ : h_[(step + 1) % 2]).block(block, ranks.begin);
    T* const reserve =
        offset_or_null(reserve_, this->reserve_at(direction, step, block, ranks.begin));
    const Index sweep = sweep_of(step), reserve_stride = this->reserve_stride(step);

    // The last row may be repeated, so that every row is computed by the same instructions.
    using Lines = Line<T, Rows>;
    for (Index first = 0; first < ranks.size(); first += Rows) {
      const auto row = [&](int i) { return std::min(first + i, ranks.size() - 1); };
      // Each line that is taken also asks for its twin in the next block.
      const auto take = [&](Panels<T> part, Index gates, Index gate, Index at) {
        prefetch(part.line(gate, at), sweep * gates * part.stride);
        return part.at(gate, at);
      };
      Lines gate[kGates];
      AALSTM_UNROLL
      for (int g = 0; g < kGates; ++g) {
        gate[g] = Lines::of([&](int i) {
          Line<T> sum = bias.at(0, g);
          if (kCell.takes_h(g)) sum += from_h.at(kCell.place_of(g), row(i));
          if (g < kFromX) sum += take(x_part, kFromX, g, x_rows[row(i)]);
          if (g >= kOwnGates) sum += take(aspect_part, kAspectGates, g - kOwnGates, row(i));
          return sum;
        });
      }
      const Lines own_aspect =
          Lines::of([&](int i) { return Line<T>::at(aspect + row(i) * kLine<E>); });
      const Lines c_prev = Lines::of([&](int i) { return take(c, 1, 0, row(i)); });
      State<Lines> next;
      if constexpr (Regularised) {
        next = run_regularised(gate, own_aspect, c_prev, step, block, ranks.begin + first);
      } else {
        next = Cell::template forward<Activations<T, Rows>>(gate, own_aspect, c_prev);
      }
      AALSTM_UNROLL
      for (int i = 0; i < Rows; ++i) {
        next.h[i].store_to(h + row(i) * kLine<E>);
        next.c[i].store_to(c.line(0, row(i)));
        if (!reserve) continue;
        T* const saved = reserve + row(i) * kSaved * kLine<T>;
        AALSTM_UNROLL
        for (int g = 0; g < kSaved; ++g) {
          (g < kGates ? gate[g] : next.c)[i].store_to(saved + g * kLine<T>);
          prefetch(saved, sweep * reserve_stride + g * kLine<T>);
        }
      }
    }
  }

  // Its h is what the gates will see.
  AALSTM_INLINE State<Line<T>> run_regularised(Line<T> (&gate)[kGates], Line<T> aspect,
                                               Line<T> c_prev, Index step, Index block,
                                               Index rank) const {
    State<Line<T>> next;
    if (regulariser_.zones_out()) {
      const State<Line<T>> kept = regulariser_.kept(block, rank, step);
      const Line<T> h_prev = projects() ? 0 : true_h_.at(block, rank);
      next = zoned_forward<Cell, Activations<T>>(gate, aspect, {h_prev, c_prev},
                                                 {projects() ? 0 : kept.h, kept.c});
    } else {
      next = Cell::template forward<Activations<T>>(gate, aspect, c_prev);
    }
    if (!projects()) next.h = as_seen(next.h, block, rank);
    return next;
  }

  const Outputs<E, T> out_;
  const Strides y_strides_;
  const Index y_width_;  // beside the cells, a projected h has rows as long as theirs
  T* const reserve_;
  const bool packs_;  // the weights that multiply h and m, or else reads them where they lie

  // Here and in from_x_ and from_aspect_, panel (block * gates + gate) is one gate of one block.
  const Panels<E> recurrent_weights_;  // transposed
  const Panels<E> input_weights_;      // transposed; only where threads take whole sequences
  const Panels<E> projection_;         // transposed
  const Panels<T> bias_;               // a panel per block, a row per gate

  // A row per token of x in the chunk.
  const Panels<E> x_;
  const Panels<T> from_x_;

  // A row per sequence, by rank. Step s reads h_[s % 2] and writes the other.
  const Panels<E> aspect_, h_[2];
  const Panels<T> from_aspect_, c_;
  const Panels<E> m_;  // o * tanh(c), which a projection turns into h
  const Panels<T> projected_;

  // With a regulariser, h_ holds only what the gates see of h.
  const Regulariser<T> regulariser_;
  const Panels<T> true_h_;
};

}  // namespace aalstm::cpu::AALSTM_ISA
