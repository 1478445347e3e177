// A thread's part in the forward pass, whichever kernel drives it.
#pragma once

#include "regulariser.cuh"
#include "reserve.cuh"

namespace aalstm::cuda {

// `Extended` kernels also have the regularisers, and can write every step's c.
template <Precision P, class Cell, bool Extended>
class ForwardCell {
  using S = Stored<P>;
  using R = Real<P>;
  static constexpr int kFromX = Cell::layout().weight_gates;

 public:
  State<R> state{0, 0};

  AALSTM_DEVICE ForwardCell(const ForwardArguments& call, const Place& place)
      : call_(call),
        place_(place),
        hidden_(ptx::kept(static_cast<unsigned>(call.shape.hidden))),
        from_x_(place.in_rows<Projected<P>>(call.from_x)),
        y_(place.in_output<S>(call.out.y)),
        reserve_(call.reserve, place),
        regulariser_(call.extras, place) {
    if (!place.real) return;
    const Weights<const void>& weights = call.in.weights[place.direction];
    AALSTM_UNROLL
    for (int g = 0; g < kOwnGates; ++g) {
      constexpr CellLayout kCell = Cell::layout();
      const unsigned row = g * hidden_ + place.unit,
                     hh_row = row - (g - kCell.place_of(g)) * hidden_;
      if (g < kFromX) fixed_[g] = read<P>(weights.bias_ih, row);
      if (kCell.takes_h(g)) fixed_[g] += read<P>(weights.bias_hh, hh_row);
    }
    if constexpr (Cell::kHasAspect) {
      aspect_ = read<P>(call.in.aspect, place.in_aspect());
      AALSTM_UNROLL
      for (int g = 0; g < kAspectGates; ++g) {
        fixed_[kOwnGates + g] =
            read<P>(weights.bias_a, g * hidden_ + place.unit) +
            static_cast<R>(place.in_sequences<Projected<P>>(call.from_aspect)[g * hidden_]);
      }
    }
  }

  AALSTM_DEVICE void begin() {
    if (!place_.real) return;
    state = {read<P>(call_.in.h0, place_.in_state()),
             read<P>(call_.in.c0, place_.in_state(), call_.has_float32_c)};
  }

  // All that one sequence's cell has, for a thread that works on several by turns.
  struct Carried {
    State<R> state;
    R scale;
    std::uint32_t seed;
    R aspect, fixed[AspectLstm::kGates];
  };
  static constexpr int kChangingPacks = 1;

  AALSTM_DEVICE Carried carried() const {
    Carried all{state, regulariser_.scale, regulariser_.seed, aspect_, {}};
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) all.fixed[g] = fixed_[g];
    return all;
  }

  AALSTM_DEVICE void resume(const Carried& all) {
    state = all.state, aspect_ = all.aspect;
    regulariser_.scale = all.scale, regulariser_.seed = all.seed;
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) fixed_[g] = all.fixed[g];
  }

  // Loads all that `step` needs but h, so that it can be on its way while the blocks wait.
  AALSTM_DEVICE void fetch(int step) {
    if (!place_.live(step)) return;
    const Projected<P>* const row = from_x_[place_.row(step)];
    AALSTM_UNROLL
    for (int g = 0; g < kFromX; ++g) fetched_[g] = *gate_of(row, g, hidden_);
  }

  // Of each four neighbouring units, one thread asks for each `gate` of them all.
  AALSTM_DEVICE void prefetch(int step, unsigned gate = threadIdx.x % kOwnGates) const {
    if (!place_.live(step) || (kFromX < kOwnGates && gate >= kFromX)) return;
    ptx::prefetch_to_l2(
        ptx::offset(from_x_[place_.row(step)], gate, hidden_ * sizeof(Projected<P>)));
  }

  // All of a gate's affine part but the recurrent product, at the step that was last fetched.
  AALSTM_DEVICE R known_term(int g) const {
    return g < kFromX ? fixed_[g] + static_cast<R>(fetched_[g % kFromX]) : fixed_[g];
  }

  // Only for a live step. `from_h` is the recurrent product.
  AALSTM_DEVICE void advance(int step, const R (&from_h)[Cell::kGates]) {
    R affine[Cell::kGates];
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) affine[g] = from_h[g] + known_term(g);
    activate(step, affine);
  }

  // The same, once the known terms have been added. Zoneout is drawn here and not in fetch, because
  // the largest layout has no register to keep it in.
  AALSTM_DEVICE void activate(int step, const R* affine) {
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) gate_[g] = affine[g];
    c_prev_ = state.c;
    state =
        Extended && regulariser_.zones_out()
            ? zoned_forward<Cell, Activations<P>>(gate_, aspect_, state, regulariser_.kept(step))
            : Cell::template forward<Activations<P>>(gate_, aspect_, c_prev_);
  }

  // What the next step's gates see of h.
  AALSTM_DEVICE R operand() const { return Extended ? state.h * regulariser_.scale : state.h; }

  // Writes what no block of this pass will read.
  AALSTM_DEVICE void record(int step) const {
    if (!place_.live(step)) return;
    S* const y = y_[place_.token(step)];
    *y = static_cast<S>(state.h);
    if (Extended && call_.out.cells) *in_cells(y, call_.out) = static_cast<S>(state.c);
    if (!call_.reserve) return;
    reserve_.save(place_.token(step), gate_, c_prev_);
    *reserved_h(y, call_) = static_cast<S>(state.h);
  }

  AALSTM_DEVICE void finish() const {
    if (!place_.real) return;
    write<P>(call_.out.h_n, place_.in_state(), state.h);
    write<P>(call_.out.c_n, place_.in_state(), state.c, call_.has_float32_c);
  }

 private:
  const ForwardArguments& call_;
  const Place& place_;
  const unsigned hidden_;
  const Column<Projected<P>> from_x_;
  const Column<S> y_;
  const Reserve<P, Cell> reserve_;
  Regulariser<R, Extended> regulariser_;
  R aspect_ = 0, c_prev_ = 0;
  R fixed_[Cell::kGates] = {};         // the part of each gate that is the same at every step
  Projected<P> fetched_[kFromX] = {};  // not converted yet, since that would wait for the load
  R gate_[Cell::kGates] = {};
};

}  // namespace aalstm::cuda
