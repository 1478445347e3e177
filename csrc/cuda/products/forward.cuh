// All of a forward pass but its recurrence. It takes its scratch and lists its work when it is
// made.
#pragma once

#include "aspect_jobs.cuh"
#include "queue.cuh"

namespace aalstm::cuda {

template <Precision P>
class ForwardProducts {
 public:
  ForwardArguments arguments;

  ForwardProducts(const ForwardRequest& request, const ProductsPlan& plan, Staging<P>& staging)
      : arguments{staging.call(request), request.out, request.reserve, {}, {}, {}},
        request_(request),
        staging_(staging) {
    const Shape& shape = request.shape;
    const Index hidden = shape.hidden, aspect_rows = kAspectGates * hidden;
    stage_initial_state_and_biases();
    for (void** const output : {&arguments.out.y, &arguments.out.cells})
      *output = staging.stored(outputs_of(shape, *output, request.y_strides));
    const auto address = [](const void* at) { return reinterpret_cast<std::intptr_t>(at); };
    arguments.y_to_reserved_h =
        address(request.reserve) + request.reserved_h_offset(P) - address(arguments.out.y);
    const TokenArray<const void> x = tokens_of(request, request.in.x, request.x_strides);
    arguments.from_x =
        project(staging.input(x, staging.before, false), {staging.rows(x.sequences), x.columns},
                shape.weight_rows(), &Given::weight_ih);
    if (shape.has_aspect() && plan.is_small) {
      arguments.from_aspect =
          staging.matrices(shape.directions, shape.batch, aspect_rows, kKeepsFloat32);
      projecting_ = {AspectFactors<P>::of(request), arguments.from_aspect};
    } else if (shape.has_aspect()) {
      const Extent extent{shape.batch, hidden};
      arguments.from_aspect = project(staging.input(request.in.aspect, extent, shape.batch), extent,
                                      aspect_rows, &Given::weight_aa);
    }
  }

  // `others` are jobs that the recurrence needs.
  template <class... Jobs>
  void before_recurrence(const Context& context, const Jobs&... others) const {
    queue_jobs(staging_.batch, context, projecting_, others..., staging_.write_lengths,
               staging_.before);
    products_.queue(context);
  }

  void after_recurrence(const Context& context) const {
    queue_jobs(staging_.batch, context, staging_.after);
  }

 private:
  static constexpr bool kKeepsFloat32 = !std::is_same_v<Projected<P>, Stored<P>>;
  using Given = WeightsOf<Array<const void>>;

  void stage_initial_state_and_biases() {
    const Shape& shape = request_.shape;
    const Extent of_state{shape.directions * shape.batch, shape.hidden};
    arguments.in.h0 = staging_.stored(request_.in.h0, of_state);
    arguments.in.c0 = request_.in.c0.data;
    for (Index d = 0; d < shape.directions; ++d) {
      const Given& given = request_.in.weights[d];
      Weights<const void>& staged = arguments.in.weights[d];
      staged.bias_ih = staging_.stored(given.bias_ih, {shape.cell.weight_gates, shape.hidden});
      staged.bias_hh = staging_.stored(given.bias_hh, {shape.cell.weight_gates, shape.hidden});
      staged.bias_a = staging_.stored(given.bias_a, {kAspectGates, shape.hidden});
    }
  }

  // left * weight^T in each direction.
  Matrix<void> project(const Matrix<const void>& left, Extent extent, Index columns,
                       Array<const void> Given::* weight) {
    const Index directions = request_.shape.directions;
    const Matrix<void> results = staging_.matrices(directions, extent.rows, columns, kKeepsFloat32);
    for (Index d = 0; d < directions; ++d) {
      const Matrix<const void> right =
          staging_.input(request_.in.weights[d].*weight, {columns, extent.columns}, results.pitch);
      products_.add({extent.rows, results.pitch, left.pitch, plain(left), transposed(right),
                     part_of<P>(results, d)});
    }
    return results;
  }

  const ForwardRequest& request_;
  Staging<P>& staging_;
  ProductList<P> products_;
  ProjectAspect<P> projecting_{};
};

}  // namespace aalstm::cuda
