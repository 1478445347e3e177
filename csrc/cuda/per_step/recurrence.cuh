// The host side of the per-step algorithm.
#pragma once

#include "../platform/launch.cuh"
#include "../recurrence.cuh"
#include "quads.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class Recurrence<PerStepPlan, P, Which> {
 public:
  static constexpr bool kExists = true;

  Recurrence(const Request& request, const PerStepPlan& plan, Staging<P>& staging, Call&)
      : has_quads_(plan.has_quads) {
    const Index directions = request.shape.directions, batch = request.shape.batch;
    const Index hidden = request.shape.hidden, rows = request.shape.cell.gates * hidden,
                lstm_rows = kOwnGates * hidden;
    weights_ = staging.matrices(directions, staging.padded(rows), hidden);
    for (Index d = 0; d < directions; ++d) {
      const auto& given = request.in.weights[d];
      const Matrix<const void> weight_hh = as_matrix(given.weight_hh, hidden);
      for_each_run_with_h(request.shape, [&](Index gate_row, Index row, Index count, Index zeros) {
        staging.before.add({count, hidden}, part_of<P>(weight_hh, 0, row),
                           part_of<P>(weights_, d, gate_row), {count + zeros, weights_.pitch});
      });
      staging.before.add({rows - lstm_rows, hidden}, as_matrix(given.weight_ha, hidden),
                         part_of<P>(weights_, d, lstm_rows),
                         {staging.padded(rows) - lstm_rows, weights_.pitch});
    }
    const bool is_forward = Which == Pass::kForward;
    buffers_ = {
        staging.terms(directions, batch, is_forward ? hidden : rows),
        staging.matrices(directions, batch, is_forward ? rows : hidden, true),
        staging.matrices(directions, batch, (request.is_extended() ? 2 : 1) * hidden, true)};
  }

  auto jobs() const { return std::tuple{}; }

  template <class Cell, bool Extended>
  bool run(const ForwardArguments& call, const Context& context) const {
    for (int step = -1; step < call.shape.steps; ++step) {
      if (step >= 0) multiply(call.shape, transposed(weights_), context);
      run_cells<Cell, Extended>(step_forward<P, Cell, Extended>, call, step, context);
    }
    return true;
  }

  template <class Cell, bool Extended>
  bool run(const BackwardArguments& call, const Context& context) const {
    for (int step = static_cast<int>(call.shape.steps) - 1; step >= -1; --step) {
      run_cells<Cell, Extended>(step_backward<P, Cell, Extended>, call, step, context);
      if (step >= (call.grad_h0 ? 0 : 1)) multiply(call.shape, plain(weights_), context);
    }
    return true;
  }

 private:
  template <class Cell, bool Extended, class Kernel, class Arguments>
  void run_cells(Kernel one_each, const Arguments& call, int step, const Context& context) const {
    if constexpr (uses_tensor_cores(P) && !Extended) {
      if (has_quads_ && step >= 0) {
        const Grid grid{step_blocks(call.shape, kQuad), kJobThreads};
        launch(step_quads<P, Cell, Arguments>, grid, context.stream, call, buffers_, step);
        return;
      }
    }
    launch(one_each, {step_blocks(call.shape), kJobThreads}, context.stream, call, buffers_, step);
  }

  void multiply(const Shape& shape, const Factor& weights, const Context& context) const {
    const Matrix<void> operand = buffers_.operand, result = buffers_.product;
    Product product{shape.batch, result.pitch, operand.pitch, plain(operand), weights, result};
    product.batch = shape.directions;
    context.blas.multiply(product);
  }

  const bool has_quads_;
  Matrix<void> weights_;  // (D, G * H, H): weight_hh above weight_ha
  StepBuffers buffers_;
};

}  // namespace aalstm::cuda
