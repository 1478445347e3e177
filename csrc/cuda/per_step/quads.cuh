// The cells of one step of a large batch, four neighbouring units to a thread.
//
// Such a step is bound by its loads and stores, which are four times as wide here, and by finding
// their addresses, which is done a quarter as often. kernels.cuh still begins the forward pass and
// finishes the backward pass, and has the extras.
#pragma once

#include "kernels.cuh"

namespace aalstm::cuda {

constexpr int kQuad = PerStepPlan::kQuad;

template <class T>
struct alignas(kQuad * sizeof(T) < kPackBytes ? kQuad * sizeof(T) : kPackBytes) Quad {
  T at[kQuad];
};

template <class T>
AALSTM_DEVICE Quad<T> load_quad(const T* from) {
  return *reinterpret_cast<const Quad<T>*>(from);
}

// Adds a quad to `sums`, unless its array is absent.
template <class T>
AALSTM_DEVICE void add_quad(float (&sums)[kQuad], const T* array, Index at = 0) {
  if (!array) return;
  const Quad<T> terms = load_quad(array + at);
  AALSTM_UNROLL
  for (int i = 0; i < kQuad; ++i) sums[i] += static_cast<float>(terms.at[i]);
}

template <class T, class Value>
AALSTM_DEVICE void store_quad(T* to, Value value) {
  Quad<T> quad;
  AALSTM_UNROLL
  for (int i = 0; i < kQuad; ++i) quad.at[i] = static_cast<T>(value(i));
  *reinterpret_cast<Quad<T>*>(to) = quad;
}

template <Precision P, class Cell>
AALSTM_DEVICE void run_quad(const ForwardArguments& call, const StepBuffers& buffers, int step) {
  using S = Stored<P>;
  using OwnReserve = Reserve<P, Cell>;
  const Place place = step_place(call, kQuad);
  if (!place.live(step)) return;
  const int hidden = static_cast<int>(call.shape.hidden);
  const Weights<const void>& weights = call.in.weights[place.direction];
  const auto stored = [](const void* array) { return static_cast<const S*>(array); };

  // The terms are added in the order that ForwardCell has.
  float known[Cell::kGates][kQuad] = {}, aspect[kQuad] = {};
  AALSTM_UNROLL
  for (int g = 0; g < Cell::kGates; ++g) {
    const int row = g % kOwnGates * hidden;
    constexpr CellLayout kCell = Cell::layout();
    if (g < kOwnGates) {
      const bool takes_x = g < kCell.weight_gates;
      if (takes_x) add_quad(known[g], stored(weights.bias_ih), row + place.unit);
      if (kCell.takes_h(g))
        add_quad(known[g], stored(weights.bias_hh), kCell.place_of(g) * hidden + place.unit);
      if (takes_x)
        add_quad(known[g], place.in_rows<Projected<P>>(call.from_x)[place.row(step)], row);
    } else {
      add_quad(known[g], stored(weights.bias_a), row + place.unit);
      add_quad(known[g], place.in_sequences<Projected<P>>(call.from_aspect), row);
    }
    add_quad(known[g], place.in_sequences<float>(buffers.product), g * hidden);
  }
  if (Cell::kHasAspect) add_quad(aspect, stored(call.in.aspect), place.in_aspect());
  float* const carried = place.in_sequences<float>(buffers.carried);
  const Quad<float> c_prev = load_quad(carried);

  State<float> next[kQuad];
  typename OwnReserve::Record records[kQuad];
  AALSTM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    float gate[Cell::kGates];
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) gate[g] = known[g][i];
    next[i] = Cell::template forward<Activations<P>>(gate, aspect[i], c_prev.at[i]);
    records[i] = OwnReserve::Record::of(gate, c_prev.at[i]);
  }

  const auto h = [&](int i) { return next[i].h; };
  S* const y = place.in_output<S>(call.out.y)[place.token(step)];
  store_quad(y, h);
  store_quad(carried, [&](int i) { return next[i].c; });
  store_quad(place.in_sequences<S>(buffers.operand), [&](int i) { return to_operand<P>(h(i)); });
  if (call.reserve) {
    const OwnReserve reserve(call.reserve, place);
    store_quad(reserve.first(place.token(step)), [&](int i) { return records[i].first; });
    store_quad(reserve.second(place.token(step)), [&](int i) { return records[i].second; });
    store_quad(reserved_h(y, call), h);
  }
  AALSTM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (step != place.length - 1) break;
    write<P>(call.out.h_n, place.in_state() + i, next[i].h);
    write<P>(call.out.c_n, place.in_state() + i, next[i].c, call.has_float32_c);
  }
}

template <Precision P, class Cell>
AALSTM_DEVICE void run_quad(const BackwardArguments& call, const StepBuffers& buffers, int step) {
  using S = Stored<P>;
  using OwnReserve = Reserve<P, Cell>;
  const Place place = step_place(call, kQuad);
  if (!place.live(step)) return;
  const int hidden = static_cast<int>(call.shape.hidden);
  const OwnReserve reserve(call.reserve, place);
  const auto firsts = load_quad(reserve.first(place.token(step)));
  const auto seconds = load_quad(reserve.second(place.token(step)));

  float dh[kQuad] = {}, dc[kQuad] = {}, aspect[kQuad] = {}, d_aspect[kQuad] = {};
  float* const carried = place.in_sequences<float>(buffers.carried);
  if (place.live(step + 1)) {
    add_quad(dh, place.in_sequences<float>(buffers.product));
    add_quad(dc, carried);
    if (Cell::kHasAspect) add_quad(d_aspect, place.in_sequences<float>(call.d_aspect));
  } else {
    AALSTM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      dh[i] = read<P>(call.grad_out.h_n, place.in_state() + i);
      dc[i] = read<P>(call.grad_out.c_n, place.in_state() + i, call.has_float32_c);
    }
  }
  if (call.grad_out.y) add_quad(dh, place.in_output<S>(call.grad_out.y)[place.token(step)]);
  if (Cell::kHasAspect) add_quad(aspect, static_cast<const S*>(call.in.aspect), place.in_aspect());

  float dz[kQuad][Cell::kGates];
  AALSTM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    float c_prev;
    typename OwnReserve::Record{firsts.at[i], seconds.at[i]}.unpack(dz[i], c_prev);
    Cell::backward(dz[i], aspect[i], c_prev, squashed_c<Cell, Activations<P>>(dz[i], c_prev), dh[i],
                   dc[i], d_aspect[i]);
  }

  store_quad(carried, [&](int i) { return dc[i]; });
  if (Cell::kHasAspect)
    store_quad(place.in_sequences<float>(call.d_aspect), [&](int i) { return d_aspect[i]; });
  S* const row = place.in_rows<S>(call.dz)[place.row(step)];
  AALSTM_UNROLL
  for (int g = 0; g < Cell::kGates; ++g) {
    store_quad(row + g * hidden, [&](int i) { return dz[i][g]; });
    store_quad(place.in_sequences<S>(buffers.operand) + g * hidden,
               [&](int i) { return to_operand<P>(dz[i][g]); });
  }
}

template <Precision P, class Cell, class Arguments>
__global__ void __launch_bounds__(kJobThreads, 2)
    step_quads(const __grid_constant__ Arguments call, const __grid_constant__ StepBuffers buffers,
               int step) {
  run_quad<P, Cell>(call, buffers, step);
}

}  // namespace aalstm::cuda
