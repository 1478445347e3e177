// All of a backward pass but its recurrence. It takes its scratch and lists its work when it is
// made.
#pragma once

#include "aspect_jobs.cuh"
#include "extra_jobs.cuh"
#include "final_sums.cuh"
#include "queue.cuh"

namespace aalstm::cuda {

template <Precision P>
class BackwardProducts {
 public:
  BackwardArguments arguments;

  BackwardProducts(const BackwardRequest& request, const ProductsPlan& plan, Staging<P>& staging)
      : arguments{staging.call(request), request.reserve, request.grad_out, {}, {}, {}, {}, {}, {}},
        request_(request),
        shape_(request.shape),
        staging_(staging),
        x_(tokens_of(request, request.in.x, request.x_strides)),
        rows_(staging.rows(shape_.batch)),
        x_rows_(staging.rows(x_.sequences)) {
    const Index gate_rows = shape_.cell.gates * shape_.hidden;
    const Extent of_state{shape_.directions * shape_.batch, shape_.hidden};
    // dz has rows of its own for each sequence, whichever of x's it read.
    arguments.extras.sentences = shape_.batch, arguments.extras.input_index = nullptr;
    for (const void** const gradient : {&arguments.grad_out.y, &arguments.grad_out.cells})
      *gradient = staging.stored(outputs_of(shape_, *gradient, request.dy_strides));
    arguments.grad_h0 = staging.stored(request.grad_in.h0, of_state);
    arguments.grad_c0 = request.grad_in.c0.data;
    arguments.dz = staging.matrices(shape_.directions, rows_, gate_rows);
    arguments.dz_sums = staging.matrices(shape_.directions, shape_.batch, gate_rows, true);
    for (Index d = 0; d < shape_.directions && !staging.compacts; ++d) {
      staging.zero_padding(part_of<P>(arguments.dz, d), gate_rows);
    }
    sums_ = {shape_, arguments.dz_sums, {}, request.grad_in};

    const bool wants_h = is_wanted(&Wanted::weight_hh) || is_wanted(&Wanted::weight_ha);
    const bool wants_x = is_wanted(&Wanted::weight_ih);
    const bool joins = plan.is_small && wants_h && wants_x && !request.shares_inputs();
    const Matrix<void> dz_of_x = request.shares_inputs() ? sum_over_readers() : arguments.dz;
    if (wants_h) list_recurrent_gradients(joins);
    if (wants_x && !joins) list_weight_ih_gradients(dz_of_x);
    if (request.grad_in.x.data) list_x_gradient(dz_of_x);
    if (shape_.has_aspect()) list_aspect_gradients(plan.is_small);
  }

  // `others` are jobs that the recurrence needs. The kernel is forward's, with one job left empty.
  template <class... Jobs>
  void before_recurrence(const Context& context, const Jobs&... others) const {
    queue_jobs(staging_.batch, context, ProjectAspect<P>{}, others..., staging_.write_lengths,
               staging_.before);
  }

  void after_recurrence(const Context& context) const {
    if (request_.shares_inputs()) {
      queue_jobs(staging_.batch, context, summing_.readers);
      Batch of_x = staging_.batch;
      of_x.shape.batch = of_x.extras.sentences;
      of_x.lengths = summing_.readers.lengths, of_x.has_table = false;
      queue_jobs(of_x, context, summing_, staging_.of_sentences);
    }
    queue_jobs(staging_.batch, context, scaling_);
    products_.queue(context);
    queue_jobs(staging_.batch, context, aspect_gradients_, sums_, staging_.after);
  }

 private:
  using Wanted = WeightsOf<Array<void>>;

  bool is_wanted(Array<void> Wanted::* weight) const {
    const Wanted(&each)[kMaxDirections] = request_.grad_in.weights;
    return (each[0].*weight).data || (each[1].*weight).data;
  }

  // dz^T * previous h, for weight_hh and weight_ha in one product. If it `joins` them, x stands
  // beside h, and the product gives weight_ih's gradient too.
  void list_recurrent_gradients(bool joins) {
    const Index hidden = shape_.hidden, lstm_rows = kOwnGates * hidden;
    const Index h_columns = staging_.padded(hidden), inputs = joins ? request_.input_size : 0;
    const Matrix<void> read = staging_.matrices(shape_.directions, rows_, h_columns + inputs);
    if (request_.extras.h_scale)
      scaling_ = {shape_.directions * shape_.tokens(), read, staging_.compacts};
    for (Index d = 0; d < shape_.directions; ++d) {
      const Matrix<void> own = part_of<P>(read, d);
      stage_previous_h(d, own);
      if (joins) {
        staging_.gather(staging_.before, x_, part_of<P>(own, 0, 0, h_columns),
                        own.pitch - h_columns, true);
      }
      const Wanted& wanted = request_.grad_in.weights[d];
      const Array<void> weight_ih = joins ? wanted.weight_ih : Array<void>{};
      const Index first = wanted.weight_hh.data || weight_ih.data ? 0 : lstm_rows;
      const Index end = lstm_rows + (wanted.weight_ha.data ? kAspectGates * hidden : 0);
      if (first == end) continue;
      const Index rows = staging_.padded(end) - first;
      const bool is_full_precision = wanted.weight_hh.is_full_precision ||
                                     wanted.weight_ha.is_full_precision ||
                                     weight_ih.is_full_precision;
      const Matrix<void> all =
          staging_.matrices(1, rows, own.pitch, is_full_precision, kAfterRecurrence);
      products_.add({rows, all.pitch, rows_, transposed(part_of<P>(arguments.dz, d, 0, first)),
                     plain(own), all});
      const auto copy_out = [&](const Array<void>& to, Extent extent, Index row, Index column,
                                Index to_row = 0) {
        if (!to.data) return;
        staging_.after.add(extent, part_of<P>(all, 0, row - first, column),
                           part_of<P>(as_matrix(to, extent.columns), 0, to_row));
      };
      for_each_run_with_h(shape_, [&](Index gate_row, Index row, Index count, Index) {
        copy_out(wanted.weight_hh, {count, hidden}, gate_row, 0, row);
      });
      copy_out(wanted.weight_ha, {end - lstm_rows, hidden}, lstm_rows, 0);
      copy_out(weight_ih, {shape_.weight_rows(), inputs}, 0, h_columns);
    }
  }

  void stage_previous_h(Index direction, const Matrix<void>& to) {
    const Index hidden = shape_.hidden, batch = shape_.batch, columns = staging_.padded(hidden);
    const Index width = shape_.directions * hidden;
    const Strides strides{batch * width, width, 1, request_.is_packed()};
    const Matrix<const void> h{
        static_cast<const char*>(request_.reserve) + request_.reserved_h_offset(P), 0, hidden};
    Matrix<const void> h0 = as_matrix(request_.in.h0, hidden);
    if (h0.data) h0 = part_of<P>(h0, 0, direction * batch);
    staging_.before.add(Rows::kInitialH, {batch, hidden}, h0, to, {batch, columns},
                        {kNoStrides, batch, staging_.compacts, direction == 1});
    staging_.before.add(Rows::kPreviousH, {shape_.tokens(), hidden}, part_of<P>(h, direction), to,
                        {shape_.tokens(), columns},
                        {strides, batch, staging_.compacts, direction == 1});
  }

  // The dz of each of x's tokens. 4H is not padded with zeros: the aspect's gates follow.
  Matrix<void> sum_over_readers() {
    const Index sentences = x_.sequences, tokens = x_rows_;
    const Matrix<void> sums =
        staging_.matrices(shape_.directions, tokens, kOwnGates * shape_.hidden);
    const LinkReaders readers{sentences, shape_.batch,
                              staging_.template array<Index>(sentences + shape_.batch),
                              staging_.template array<Index>(sentences)};
    summing_ = {readers, shape_.directions * tokens, arguments.dz, sums};
    return sums;
  }

  // dz^T * x.
  void list_weight_ih_gradients(const Matrix<void>& dz) {
    const Index tokens = x_rows_, rows = shape_.weight_rows();
    const bool shares = request_.shares_inputs();
    const Matrix<const void> x = staging_.input(
        x_, shares ? staging_.of_sentences : staging_.before, shares || staging_.is_ragged());
    for (Index d = 0; d < shape_.directions; ++d) {
      if (const Array<void>& gradient = request_.grad_in.weights[d].weight_ih; gradient.data) {
        products_.add({rows, x.pitch, tokens, transposed(part_of<P>(dz, d)), plain(x),
                       staging_.output(gradient, {rows, x_.columns}, rows)});
      }
    }
  }

  // dz * weight_ih.
  void list_x_gradient(const Matrix<void>& dz) {
    const Index rows = shape_.weight_rows();
    const Matrix<void> dx =
        staging_.output(tokens_of(request_, request_.grad_in.x, request_.dx_strides));
    for (Index d = 0; d < shape_.directions; ++d) {
      const Matrix<const void> weight =
          staging_.input(request_.in.weights[d].weight_ih, {rows, x_.columns}, rows);
      products_.add({x_rows_, dx.pitch, rows, plain(part_of<P>(dz, d)), plain(weight), dx, d > 0});
    }
  }

  // weight_aa A entered every step alike, so its gradient is dz summed over the steps.
  void list_aspect_gradients(bool in_jobs) {
    const InputsOf<Array<void>>& wanted = request_.grad_in;
    const Extent of_weight{kAspectGates * shape_.hidden, shape_.hidden};
    const Index batch = shape_.batch, rows = staging_.padded(of_weight.rows),
                columns = staging_.padded(shape_.hidden);
    arguments.d_from_aspect = staging_.terms(shape_.directions, batch, of_weight.rows);
    arguments.d_aspect = staging_.matrices(shape_.directions, batch, shape_.hidden, true);
    if (in_jobs) {
      aspect_gradients_ = {AspectFactors<P>::of(request_),
                           arguments.dz_sums,
                           arguments.d_aspect,
                           wanted.aspect,
                           {wanted.weights[0].weight_aa, wanted.weights[1].weight_aa}};
      sums_.gradients.aspect = {};
      return;
    }
    sums_.d_aspect = arguments.d_aspect;
    Matrix<const void> aspect{};
    if (is_wanted(&Wanted::weight_aa)) {
      aspect = staging_.input(request_.in.aspect, {batch, shape_.hidden}, batch);
    }
    for (Index d = 0; d < shape_.directions; ++d) {
      const Matrix<void> sums = part_of<P>(arguments.d_from_aspect, d);
      if (const Array<void>& gradient = wanted.weights[d].weight_aa; gradient.data) {
        products_.add({rows, columns, batch, transposed(sums), plain(aspect),
                       staging_.output(gradient, of_weight, rows)});
      }
      if (wanted.aspect.data) {
        const Matrix<const void> weight =
            staging_.input(request_.in.weights[d].weight_aa, of_weight, rows);
        products_.add({batch, columns, rows, plain(sums), plain(weight),
                       part_of<P>(arguments.d_aspect, d), true});
      }
    }
  }

  const BackwardRequest& request_;
  const Shape& shape_;
  Staging<P>& staging_;
  const TokenArray<const void> x_;
  const Index rows_, x_rows_;  // in the products: of dz, and of x
  ProductList<P> products_;
  SumOverReaders<P> summing_{};
  ScalePreviousH<P> scaling_{};
  AspectGradients<P> aspect_gradients_{};
  FinalSums<P> sums_{};
};

}  // namespace aalstm::cuda
