// Reads a `Call` of aalstm_cuda/_call.py into a Request.
#pragma once

#include <algorithm>
#include <vector>

#include "../layer_access.h"
#include "pass.h"

namespace aalstm::cuda {

// Reads inputs and their gradients, which in a pass in 16 bits may also be float32.
template <class Void>
class ArrayAccess {
 public:
  ArrayAccess(dlpack::DataType dtype, dlpack::Device device) : dtype_(dtype), device_(device) {}

  Array<Void> dense(const Tensor& tensor, const char* name, Index size) const {
    return array(tensor, access(tensor).dense(tensor, name, size));
  }

  Array<Void> strided(const Tensor& tensor, const char* name) const {
    return array(tensor, access(tensor).strided(tensor, name));
  }

 private:
  bool is_full_precision(const Tensor& tensor) const {
    return dtype_.bits == 16 && tensor.view.dtype == kFloat32;
  }

  TensorAccess<Void> access(const Tensor& tensor) const {
    return {is_full_precision(tensor) ? kFloat32 : dtype_, device_};
  }

  Array<Void> array(const Tensor& tensor, Void* data) const {
    return {data, data && is_full_precision(tensor)};
  }

  const dlpack::DataType dtype_;
  const dlpack::Device device_;
};

// The tensors of one call, all of which must agree with x, the first direction's weight_hh, and the
// call's dtype. It keeps alive whatever a request points to.
class RequestAccess {
 public:
  explicit RequestAccess(py::handle call)
      : inputs_(call, Tensor::strided), layer_(call, inputs_), dtype_(data_type_of(layer_.dtype)) {
    const Shape& shape = layer_.shape;
    if (inputs_.has_projections) throw py::value_error("the CUDA kernels take no weight_hr");
    expect_at_most("hidden size", shape.hidden, kLargestHidden);
    expect_at_most("input size", layer_.input_size, kMostTokens);
    expect_at_most(
        "steps * batch",
        std::max<Index>(shape.steps, 1) * std::max<Index>({shape.batch, layer_.sentences, 1}),
        kMostTokens);
    read_lengths();
  }

  dlpack::DataType dtype() const { return dtype_; }
  dlpack::Device device() const { return layer_.device; }
  Tensor new_empty(Index count) const { return inputs_.x().new_empty({count}, layer_.dtype); }

  // What Python gets back, once a request has been made.
  py::object results() const {
    return gradients_.directions ? py::object(gradients_.list())
                                 : outputs_.with(reserve_, checked_lengths_);
  }

  ForwardRequest forward(bool reserves) {
    outputs_ = layer_.empty_outputs(inputs_.x());
    if (!layer_.lengths.is_checked) {
      checked_lengths_ = layer_.lengths.on_device.new_empty({layer_.shape.batch});
      lengths_.checked_copy = layer_.read_indices(checked_lengths_, "lengths");
    }
    if (reserves) reserve_ = empty_reserve();
    return {request(), read_outputs<void>(outputs_), layer_.y_strides(outputs_.y), read_reserve()};
  }

  BackwardRequest backward(py::handle reserve, const py::sequence& upstream,
                           const py::sequence& wanted) {
    upstream_ = FlatOutputs::given(upstream, Tensor::strided);
    reserve_ = Tensor::dense(reserve);
    reserve_.expect("reserve");
    // As a hook that offloads saved tensors may leave it.
    if (reinterpret_cast<std::uintptr_t>(reserve_.view.data) % kPackBytes != 0)
      reserve_ = Tensor(reserve_.call(methods::clone));
    gradients_ = inputs_.empty_gradients(wanted);
    const Tensor &dx = gradients_.x(), &dy = upstream_.y;
    return {request(),
            read_reserve(),
            read_outputs<const void>(upstream_),
            read_inputs<void>(gradients_),
            dy.exists() ? layer_.y_strides(dy) : Strides{},
            dx.exists() ? layer_.x_strides(dx) : Strides{}};
  }

 private:
  static void expect_at_most(const char* name, Index value, Index most) {
    if (value <= most) return;
    throw py::value_error(name + (" is " + std::to_string(value)) + ", expected at most " +
                          std::to_string(most));
  }

  void read_lengths() {
    const GivenLengths& given = layer_.lengths;
    lengths_.on_device = layer_.read_indices(given.on_device, "lengths");
    lengths_.ranks = layer_.read_indices(given.ranks, "ranks");
    if (!given.is_on_host) return;
    table_.reserve(1 + given.on_host.size() + given.batch_sizes.size());
    table_.push_back(0);
    for (const Index length : given.on_host)
      table_.push_back(table_.back() + static_cast<int>(length));
    int rows = 0;
    for (const Index live : given.batch_sizes)
      table_.push_back(std::exchange(rows, rows + static_cast<int>(live)));
    lengths_.table = table_.data();
    lengths_.table_size = static_cast<Index>(table_.size());
  }

  Request request() const {
    return {layer_.shape,
            layer_.input_size,
            lengths_,
            read_inputs<const void>(inputs_),
            layer_.read_extras(state()),
            layer_.has_cells,
            layer_.x_strides(inputs_.x()),
            has_float32_c()};
  }

  bool has_float32_c() const { return is_16_bit() && layer_.c_dtype.is(torch_float32); }

  // The inputs (a const Void) or their gradients.
  template <class Void>
  InputsOf<Array<Void>> read_inputs(const FlatInputs& flat) const {
    const ArrayAccess<Void> access(dtype_, layer_.device);
    const Tensor& c0 = flat.tensors[FlatInputs::kC0];
    of_c<Void>().strided(c0, "c0");  // unlike the others, it has only one possible dtype
    return layer_.read_inputs(access, access, flat, access.strided(flat.x(), "x"),
                              std::is_const_v<Void>);
  }

  template <class Void>
  Outputs<Void> read_outputs(const FlatOutputs& flat) const {
    return layer_.read_outputs(TensorAccess<Void>(dtype_, layer_.device), of_c<Void>(), flat);
  }

  template <class Void>
  TensorAccess<Void> of_c() const {
    return {has_float32_c() ? kFloat32 : dtype_, layer_.device};
  }

  TensorAccess<void> state() const {
    return {dtype_ == kFloat64 ? kFloat64 : kFloat32, layer_.device};
  }

  // In 16 bits it is of integers, which no hook on saved tensors will take for numbers to round.
  bool is_16_bit() const { return dtype_.bits == 16; }
  // A record's, and one for h.
  Index reserve_slots() const {
    const CellLayout cell = layer_.shape.cell;
    return (is_16_bit() ? record_bytes(Precision::kFp16, cell.gates) / 2 : cell.saved()) + 1;
  }

  Index reserve_tokens() const {
    return layer_.lengths.is_packed() ? layer_.lengths.packed_rows : layer_.shape.tokens();
  }

  Tensor empty_reserve() const {
    const Shape& shape = layer_.shape;
    return inputs_.x().new_empty(
        {shape.directions, reserve_tokens(), reserve_slots(), shape.reserve_width()},
        is_16_bit() ? torch_int16 : py::handle(layer_.dtype));
  }

  void* read_reserve() const {
    const Shape& shape = layer_.shape;
    const Index size =
        shape.directions * reserve_tokens() * reserve_slots() * shape.reserve_width();
    return TensorAccess<void>(is_16_bit() ? kInt16 : dtype_, layer_.device)
        .dense(reserve_, "reserve", size);
  }

  std::vector<int> table_;
  const FlatInputs inputs_;
  const LayerAccess layer_;
  const dlpack::DataType dtype_;
  Lengths lengths_{};
  Tensor reserve_, checked_lengths_;
  FlatOutputs outputs_, upstream_;
  FlatInputs gradients_;
};

}  // namespace aalstm::cuda
