// A thread's part in the backward pass, whichever kernel drives it.
#pragma once

#include "regulariser.cuh"
#include "reserve.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended>
class BackwardCell {
  using S = Stored<P>;
  using R = Real<P>;
  using OwnReserve = Reserve<P, Cell>;

 public:
  // What a cell hands from one step to the one before.
  R dh = 0, dc = 0, d_aspect = 0, dz_sums[Cell::kGates] = {};
  // Of the latest live step; until the first, zeros.
  R dz[Cell::kGates] = {};

  AALSTM_DEVICE BackwardCell(const BackwardArguments& call, const Place& place)
      : call_(call),
        place_(place),
        hidden_(ptx::kept(static_cast<unsigned>(call.shape.hidden))),
        has_dy_(ptx::kept(call.grad_out.y != nullptr)),
        dy_(place.in_output<S>(call.grad_out.y)),
        dz_(place.in_rows<S>(call.dz)),
        reserve_(call.reserve, place),
        regulariser_(call.extras, place) {
    if (Cell::kHasAspect && place.real) aspect_ = read<P>(call.in.aspect, place.in_aspect());
  }

  // These wait, untouched, until the pass reaches the sequence's last step.
  AALSTM_DEVICE void begin() {
    if (!place_.real) return;
    dh = read<P>(call_.grad_out.h_n, place_.in_state());
    dc = read<P>(call_.grad_out.c_n, place_.in_state(), has_float32_c());
  }

  // All that one sequence's cell has, for a thread that works on several by turns.
  struct Carried {
    R dh, dc, d_aspect, aspect, dz_sums[AspectLstm::kGates + 1], scale;
    std::uint32_t seed, unused[2];
  };
  static constexpr int kChangingPacks = Cell::kHasAspect ? 3 : 2;

  AALSTM_DEVICE Carried carried() const {
    Carried all{dh, dc, d_aspect, aspect_, {}, regulariser_.scale, regulariser_.seed, {}};
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) all.dz_sums[g] = dz_sums[g];
    return all;
  }

  AALSTM_DEVICE void resume(const Carried& all) {
    dh = all.dh, dc = all.dc, d_aspect = all.d_aspect, aspect_ = all.aspect;
    regulariser_.scale = all.scale, regulariser_.seed = all.seed;
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) dz_sums[g] = all.dz_sums[g];
  }

  // Loads all that `step` needs but dh, so that it can be on its way while the blocks wait.
  // Cell::kGates that need no converting take the place of dz, so the step after it must have been
  // recorded.
  AALSTM_DEVICE void fetch(int step) {
    if (!place_.live(step)) return;
    load(step);
    if constexpr (!OwnReserve::kIs16Bit) unpack();
  }

  AALSTM_DEVICE void prefetch(int step) const {
    if (!place_.live(step)) return;
    reserve_.prefetch(place_.token(step));
    if (has_dy_) ptx::prefetch_to_l2(dy_[place_.token(step)]);
  }

  // Turns the gates into dz.
  AALSTM_DEVICE void advance(int step) {
    if (!place_.live(step)) return;
    if constexpr (OwnReserve::kIs16Bit) unpack();
    differentiate(step);
  }

  // The three parts of `fetch` and `advance`, for a kernel that has the registers to load a step
  // while it still needs the dz of the one after. Each is only for a live step.
  AALSTM_DEVICE void load(int step) {
    fetched_ = reserve_.load(place_.token(step));
    if (has_dy_) fetched_dy_ = *dy_[place_.token(step)];
    if (Extended && call_.grad_out.cells) {
      fetched_dc_ = *in_cells(dy_[place_.token(step)], call_.grad_out);
    }
  }

  AALSTM_DEVICE void unpack() { fetched_.unpack(dz, c_prev_); }

  AALSTM_DEVICE void differentiate(int step) { differentiate(step, squashed_c()); }

  // For a kernel that works this out while it waits for dh.
  AALSTM_DEVICE R squashed_c() const {
    return aalstm::squashed_c<Cell, Activations<P>>(dz, c_prev_);
  }

  AALSTM_DEVICE void differentiate(int step, [[maybe_unused]] R squashed_c) {
    if constexpr (Extended) {
      dh += static_cast<R>(fetched_dy_), dc += static_cast<R>(fetched_dc_);
      zoned_backward<Cell, Activations<P>>(dz, aspect_, c_prev_, regulariser_.kept(step), dh, dc,
                                           d_aspect);
    } else {
      Cell::backward(dz, aspect_, c_prev_, squashed_c, dh + static_cast<R>(fetched_dy_), dc,
                     d_aspect);
    }
  }

  // The gradient of the h that the latest step read, given what came back through its gates.
  AALSTM_DEVICE R earlier_dh(R from_gates) const {
    return Extended ? dh + regulariser_.scale * from_gates : from_gates;
  }

  AALSTM_DEVICE void record(int step) {
    if (!place_.live(step)) return;
    S* const row = dz_[place_.row(step)];
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) {
      *gate_of(row, g, hidden_) = static_cast<S>(dz[g]);
      dz_sums[g] += dz[g];
    }
  }

  // For a kernel that could not keep the sums from step to step.
  AALSTM_DEVICE void sum_recorded() {
    AALSTM_UNROLL_4
    for (int step = 0; step < place_.length; ++step) {
      const S* const row = dz_[place_.row(step)];
      AALSTM_UNROLL
      for (int g = 0; g < Cell::kGates; ++g) dz_sums[g] += static_cast<R>(row[g * hidden_]);
    }
  }

  AALSTM_DEVICE void finish() const {
    if (!place_.real) return;
    write<P>(call_.grad_h0, place_.in_state(), dh);
    write<P>(call_.grad_c0, place_.in_state(), dc, has_float32_c());
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g)
      place_.in_sequences<R>(call_.dz_sums)[g * hidden_] = dz_sums[g];
    if constexpr (Cell::kHasAspect) {
      *place_.in_sequences<R>(call_.d_aspect) = d_aspect;
      AALSTM_UNROLL
      for (int g = 0; g < kAspectGates; ++g) {
        place_.in_sequences<S>(call_.d_from_aspect)[g * hidden_] =
            static_cast<S>(dz_sums[kOwnGates + g]);
      }
    }
  }

 private:
  // Read afresh for each use: held from begin() to finish(), it would take one register too many.
  AALSTM_DEVICE bool has_float32_c() const { return ptx::kept(call_.has_float32_c); }

  const BackwardArguments& call_;
  const Place& place_;
  const unsigned hidden_, has_dy_;
  const Column<S> dy_, dz_;
  const OwnReserve reserve_;
  Regulariser<R, Extended> regulariser_;
  R aspect_ = 0, c_prev_ = 0;
  // Not converted yet, since that would wait for the load.
  typename OwnReserve::Record fetched_{};
  S fetched_dy_{}, fetched_dc_{};
};

}  // namespace aalstm::cuda
