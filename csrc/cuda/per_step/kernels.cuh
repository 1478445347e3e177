// The cells of one step, for whatever does not fit on chip. cuBLAS makes the product between steps.
#pragma once

#include "../cell/backward.cuh"
#include "../cell/forward.cuh"
#include "plan.h"

namespace aalstm::cuda {

// Each is (D, B, some multiple of H).
struct StepBuffers {
  Matrix<void> operand;  // what the next product reads: h, or dz
  Matrix<void> product;  // of the state's type: the gates' recurrent part, or dh
  Matrix<void> carried;  // of the state's type: c, or dc; and after it, if Extended, h or dh
};

// A thread for every so many `cells` of a direction. The directions take blocks in turn.
AALSTM_INLINE Index step_blocks(const Shape& shape, int cells = 1) {
  return shape.directions * ceil_div(shape.batch * shape.hidden, kJobThreads * cells);
}

AALSTM_DEVICE Place step_place(const Call& call, int cells = 1) {
  const unsigned directions = static_cast<unsigned>(call.shape.directions);
  const Index cell = (Index{blockIdx.x / directions} * kJobThreads + threadIdx.x) * cells;
  const Index sequence = cell / call.shape.hidden;
  return {call, static_cast<int>(blockIdx.x % directions), sequence,
          static_cast<int>(cell - sequence * call.shape.hidden), true};
}

// Step -1 sets up the initial state.
template <Precision P, class Cell, bool Extended>
__global__ void __launch_bounds__(kJobThreads, 2)
    step_forward(const __grid_constant__ ForwardArguments call, StepBuffers buffers, int step) {
  using R = Real<P>;
  const Place place = step_place(call);
  if (!place.real || step >= place.length) return;
  ForwardCell<P, Cell, Extended> cell(call, place);
  R& c = *place.in_sequences<R>(buffers.carried);
  if (step < 0) {
    cell.begin();
  } else {
    cell.fetch(step);
    cell.state = {Extended ? (&c)[call.shape.hidden] : 0, c};
    R from_h[Cell::kGates];
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g)
      from_h[g] = place.in_sequences<R>(buffers.product)[g * call.shape.hidden];
    cell.advance(step, from_h);
    cell.record(step);
  }
  c = cell.state.c;
  if constexpr (Extended) (&c)[call.shape.hidden] = cell.state.h;
  *place.in_sequences<Stored<P>>(buffers.operand) = to_operand<P>(cell.operand());
  if (step == place.length - 1) cell.finish();
}

// The product is of the dz of step + 1. Step -1 takes the last one, and writes the results.
template <Precision P, class Cell, bool Extended>
__global__ void __launch_bounds__(kJobThreads, 2)
    step_backward(const __grid_constant__ BackwardArguments call, StepBuffers buffers, int step) {
  using R = Real<P>;
  const Place place = step_place(call);
  if (!place.real) return;
  BackwardCell<P, Cell, Extended> cell(call, place);
  cell.fetch(step);
  R& dc = *place.in_sequences<R>(buffers.carried);
  if (place.live(step + 1)) {
    if constexpr (Extended) cell.dh = (&dc)[call.shape.hidden];
    cell.dh = cell.earlier_dh(*place.in_sequences<R>(buffers.product));
    cell.dc = dc;
    if constexpr (Cell::kHasAspect) cell.d_aspect = *place.in_sequences<R>(call.d_aspect);
  } else {
    cell.begin();
  }
  if (step < 0) {
    cell.sum_recorded();
    return cell.finish();
  }

  cell.advance(step);
  cell.record(step);
  dc = cell.dc;
  if constexpr (Extended) (&dc)[call.shape.hidden] = cell.dh;
  if constexpr (Cell::kHasAspect) *place.in_sequences<R>(call.d_aspect) = cell.d_aspect;
  AALSTM_UNROLL
  for (int g = 0; g < Cell::kGates; ++g) {
    place.in_sequences<Stored<P>>(buffers.operand)[g * call.shape.hidden] =
        to_operand<P>(cell.dz[g]);
  }
}

}  // namespace aalstm::cuda
