// Reads a `Call` of aalstm_cuda/_call.py into its twins of arguments.h, and has torch
// allocate its results.
#pragma once

#include <array>

#include "arguments.h"
#include "lengths_access.h"

namespace aalstm {

namespace fields {
inline const Name x("x"), aspect("aspect"), h0("h0"), c0("c0"), weights("weights"),
    weight_hr("weight_hr"), dtype("dtype"), c_dtype("c_dtype"), lengths("lengths"),
    batch_first("batch_first"), extras("extras"), is_one_step("is_one_step");
}

// How a kernel needs a tensor of tokens: Tensor::strided or Tensor::in_rows.
using ReadTokens = Tensor (*)(py::handle);

// The inputs or their gradients, as `Call.inputs()` orders them.
struct FlatInputs {
  enum { kX, kAspect, kH0, kC0, kWeightIh, kWeightHh };
  static constexpr int kShared = kWeightIh, kPerDirection = 7;

  std::array<Tensor, kShared + kMaxDirections*(kPerDirection + 1)> tensors;
  Index directions = 0;
  bool has_projections = false;

  FlatInputs() = default;

  // All but x come out contiguous.
  FlatInputs(py::handle call, ReadTokens read_tokens) {
    const py::tuple weights = call.attr(fields::weights), weight_hr = call.attr(fields::weight_hr);
    directions = static_cast<Index>(weights.size()), has_projections = !weight_hr.empty();
    if (directions < 1 || directions > kMaxDirections ||
        (has_projections && weight_hr.size() != weights.size())) {
      throw py::value_error("the weights are not those of 1 or 2 directions");
    }
    Tensor* next = tensors.data();
    *next++ = read_tokens(call.attr(fields::x));
    for (const Name* name : {&fields::aspect, &fields::h0, &fields::c0})
      *next++ = Tensor::dense(call.attr(*name));
    for (const py::handle direction : weights) {
      const auto each = direction.cast<py::tuple>();
      for (int i = 0; i < kPerDirection; ++i) *next++ = Tensor::dense(each[i]);
    }
    for (const py::handle each : weight_hr) *next++ = Tensor::dense(each);
  }

  Index first_projection() const { return kShared + directions * kPerDirection; }
  Index size() const { return first_projection() + has_projections * directions; }
  const Tensor& x() const { return tensors[kX]; }

  // One like each tensor for which `wanted` has a true entry.
  FlatInputs empty_gradients(const py::sequence& wanted, py::handle dtype = {}) const {
    FlatInputs gradients;
    gradients.directions = directions, gradients.has_projections = has_projections;
    for (Index i = 0; i < size(); ++i) {
      if (tensors[i].exists() && wanted[i].cast<bool>())
        gradients.tensors[i] = tensors[i].empty_like(dtype);
    }
    // empty_like orders the dimensions by their strides, which x's may leave in doubt.
    if (Tensor& dx = gradients.tensors[kX]; !dx.has_whole_rows() && x().has_whole_rows())
      dx = Tensor(dx.call(methods::contiguous));
    return gradients;
  }

  py::list list() const {
    py::list all(size());
    for (Index i = 0; i < size(); ++i) all[i] = tensors[i].object;
    return all;
  }
};

// The outputs or their gradients.
struct FlatOutputs {
  Tensor y, h_n, c_n;

  static FlatOutputs given(const py::sequence& all, ReadTokens read_tokens) {
    const py::object y = all[0], h_n = all[1], c_n = all[2];
    return {read_tokens(y), Tensor::dense(h_n), Tensor::dense(c_n)};
  }

  // As `Results`, in aalstm_cuda/backends/contract.py.
  py::tuple with(const Tensor& reserve, const Tensor& checked_lengths = {}) const {
    return py::make_tuple(y.object, h_n.object, c_n.object, reserve.object, checked_lengths.object);
  }
};

// The sizes and device that a call claims through x and the first direction's weight_hh. Every
// tensor is then checked against them.
class LayerAccess {
 public:
  Shape shape;
  Index input_size, sentences;
  Index h_size;  // H, or a projection's P
  bool has_cells = false;
  dlpack::Device device;

  GivenLengths lengths;
  py::object dtype, c_dtype;

  LayerAccess(py::handle call, const FlatInputs& inputs)
      : device(inputs.x().view.device),
        lengths(call.attr(fields::lengths)),
        dtype(call.attr(fields::dtype)),
        c_dtype(call.attr(fields::c_dtype)),
        is_one_step_(!lengths.is_packed() && call.attr(fields::is_one_step).cast<bool>()),
        batch_first_(!has_rank_2() && call.attr(fields::batch_first).cast<bool>()) {
    const Index* const sizes = inputs.x().expect_rank("x", has_rank_2() ? 2 : 3);
    const Index steps = lengths.is_packed() ? lengths.packed_steps()
                        : is_one_step_      ? 1
                                            : sizes[batch_first_];
    sentences =
        lengths.is_packed() ? lengths.batch_sizes[0] : sizes[!batch_first_ && !is_one_step_];
    input_size = sizes[inputs.x().view.rank - 1];
    Index hidden = h_size = inputs.tensors[FlatInputs::kWeightHh].expect_rank("weight_hh", 2)[1];
    if (h_size < 1 || input_size < 1) {
      throw py::value_error("the hidden size or the input size is 0, expected at least 1");
    }
    for (Index i = inputs.first_projection(); i < inputs.size(); ++i) {
      hidden = inputs.tensors[i].expect_rank("weight_hr", 2)[1];
      if (hidden < h_size) throw py::value_error("weight_hr has more rows than columns");
    }
    shape = {steps, sentences, hidden, inputs.directions, cell_of(call, inputs)};
    if (const py::object extras = call.attr(fields::extras); !extras.is_none()) take_extras(extras);
    lengths.check(shape);
  }

  // The first size of y or its gradient, whose second half is the cells if there are any.
  Index pair() const { return has_cells ? 2 : -1; }
  Index width() const { return shape.directions * (has_cells ? shape.hidden : h_size); }

  // On the device of `like`. In memory y is steps first or packed, as nn.LSTM's is.
  FlatOutputs empty_outputs(const Tensor& like) const {
    const Index directions = is_one_step_ && shape.directions == 1 ? -1 : shape.directions;
    const Tensor h_n = like.new_empty({directions, shape.batch, h_size}, dtype);
    const bool is_like_h = h_size == shape.hidden && c_dtype.is(dtype);
    return {empty_y(h_n), h_n,
            is_like_h ? h_n.empty_like()
                      : h_n.new_empty({directions, shape.batch, shape.hidden}, c_dtype)};
  }

  // Of x or its gradient, and of y or its gradient. Each checks the tensor's shape.
  Strides x_strides(const Tensor& x) const { return strides_of(x, "x", -1, sentences, input_size); }
  Strides y_strides(const Tensor& y) const {
    return strides_of(y, "y", pair(), shape.batch, width());
  }

  template <class Real>
  Extras<Real> read_extras(const TensorAccess<Real>& state) const {
    return {sentences,
            read_indices(input_index_, "input_index"),
            state.dense(h_scale_, "h_scale", h_count()),
            TensorAccess<std::uint32_t>(kInt32, device)
                .dense(seeds_, "zoneout_seeds", shape.state_size()),
            zoneout_,
            static_cast<std::int32_t>(zoneout_ * 0x10000)};
  }

  // One for each sequence.
  Index* read_indices(const Tensor& tensor, const char* name) const {
    return TensorAccess<Index>(kInt64, device).dense(tensor, name, shape.batch);
  }

  // Reads the inputs, or their gradients, any of which may be None. x has been read already.
  template <class Array, class Access, class StateAccess>
  auto read_inputs(const Access& access, const StateAccess& of_c, const FlatInputs& flat, Array x,
                   bool are_values) const {
    const Index hidden = shape.hidden, rows = shape.weight_rows();
    const Index aspect_rows = shape.has_aspect() ? kAspectGates * hidden : 0;
    const Tensor* tensor = &flat.x();
    const auto next = [&](const char* name, Index size, bool is_required = false) -> Array {
      ++tensor;
      if (are_values && is_required) tensor->expect(name);
      return access.dense(*tensor, name, size);
    };
    const Array aspect = next("aspect", shape.has_aspect() ? shape.batch * hidden : 0);
    const Array h0 = next("h0", h_count());
    auto c0 = of_c.dense(*++tensor, "c0", shape.state_size());
    InputsOf<Array, decltype(c0)> found{x, aspect, h0, c0, {}};
    for (Index direction = 0; direction < shape.directions; ++direction) {
      found.weights[direction] = {next("weight_ih", rows * input_size, true),
                                  next("weight_hh", rows * h_size, true),
                                  next("bias_ih", rows),
                                  next("bias_hh", rows),
                                  next("weight_aa", aspect_rows * hidden, shape.has_aspect()),
                                  next("weight_ha", aspect_rows * h_size, shape.has_aspect()),
                                  next("bias_a", aspect_rows)};
    }
    return found;
  }

  template <class T>
  std::array<T*, kMaxDirections> read_projections(const TensorAccess<T>& access,
                                                  const FlatInputs& flat) const {
    std::array<T*, kMaxDirections> found{};
    for (Index i = flat.first_projection(); i < flat.size(); ++i) {
      found[i - flat.first_projection()] =
          access.dense(flat.tensors[i], "weight_hr", h_size * shape.hidden);
    }
    return found;
  }

  // Reads the outputs, or their gradients. y's shape has been checked already.
  template <class Element, class State>
  Outputs<Element, State> read_outputs(const TensorAccess<Element>& access,
                                       const TensorAccess<State>& of_c,
                                       const FlatOutputs& flat) const {
    using Byte = std::conditional_t<std::is_const_v<Element>, const char, char>;
    Element* const y = access.strided(flat.y, "y");
    const dlpack::View& view = flat.y.view;
    Byte* const cells = y && has_cells
                            ? reinterpret_cast<Byte*>(y) + view.strides[0] * view.dtype.bits / 8
                            : nullptr;
    return {y, access.dense(flat.h_n, "h_n", h_count()),
            of_c.dense(flat.c_n, "c_n", shape.state_size()), reinterpret_cast<Element*>(cells)};
  }

 private:
  // As `Call.is_gru`. A GRU's weights beside anything that it cannot take are an LSTM's, misshapen.
  static CellLayout cell_of(py::handle call, const FlatInputs& inputs) {
    if (inputs.tensors[FlatInputs::kAspect].exists()) return AspectLstm::layout();
    const Index* const sizes = inputs.tensors[FlatInputs::kWeightHh].view.shape;
    const bool is_gru = sizes[0] == Gru::layout().weight_gates * sizes[1] &&
                        !inputs.has_projections && call.attr(fields::extras).is_none();
    return is_gru ? Gru::layout() : Lstm::layout();
  }

  void take_extras(py::handle extras) {
    static const Name input_index("input_index"), h_scale("h_scale"), seeds("zoneout_seeds"),
        zoneout("zoneout"), return_cells("return_cells");
    input_index_ = Tensor::dense(extras.attr(input_index));
    h_scale_ = Tensor::dense(extras.attr(h_scale));
    seeds_ = Tensor::dense(extras.attr(seeds));
    zoneout_ = extras.attr(zoneout).cast<double>();
    has_cells = extras.attr(return_cells).cast<bool>();
    if (!(0 <= zoneout_ && zoneout_ <= 1)) throw py::value_error("zoneout is not from 0 to 1");
    if (!input_index_.exists()) return;
    if (lengths.is_packed()) throw py::value_error("a packed call has an input_index");
    shape.batch = input_index_.expect_rank("input_index", 1)[0];
    if (shape.batch > 0 && sentences == 0) throw py::value_error("x has no sequence to index");
  }

  Tensor empty_y(const Tensor& like) const {
    const Index steps = shape.steps, batch = shape.batch, columns = width();
    if (lengths.is_packed()) return like.new_empty({pair(), lengths.packed_rows, columns});
    if (is_one_step_) return like.new_empty({pair(), batch, columns});
    if (!batch_first_) return like.new_empty({pair(), steps, batch, columns});
    const auto make = like.object.attr(methods::new_empty_strided);
    if (!has_cells) {
      return Tensor(
          make(py::make_tuple(batch, steps, columns), py::make_tuple(columns, batch * columns, 1)));
    }
    return Tensor(make(py::make_tuple(2, batch, steps, columns),
                       py::make_tuple(steps * batch * columns, columns, batch * columns, 1)));
  }

  Strides strides_of(const Tensor& tensor, const char* name, Index pair, Index sequences,
                     Index columns) const {
    const bool swaps = batch_first_;
    if (has_rank_2()) {
      tensor.expect_shape(name, {pair, is_one_step_ ? sequences : lengths.packed_rows, columns});
    } else {
      tensor.expect_shape(
          name, {pair, swaps ? sequences : shape.steps, swaps ? shape.steps : sequences, columns});
    }
    const Index* const strides = tensor.view.strides + (pair > 0);
    return has_rank_2() ? Strides{0, strides[0], strides[1], lengths.is_packed()}
                        : Strides{strides[swaps], strides[!swaps], strides[2], false};
  }

  bool has_rank_2() const { return lengths.is_packed() || is_one_step_; }  // x, that is
  Index h_count() const { return shape.directions * shape.batch * h_size; }

  const bool is_one_step_, batch_first_;
  Tensor input_index_, h_scale_, seeds_;
  double zoneout_ = 0;
};

}  // namespace aalstm
