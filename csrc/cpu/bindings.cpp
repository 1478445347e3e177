// aalstm_cuda._cpu: checks the tensors, and runs the kernel without the GIL.
//
// `inputs` and `outputs` are the classes of aalstm_cuda/backends/contract.py.
#include <pybind11/stl.h>

#include "../tensor_access.h"
#include "dispatch.h"
#include "schedule.h"
#include "workspace.h"

namespace aalstm::cpu {

namespace {

template <class E>
py::object dtype_of() {
  return from_torch(sizeof(E) == 2 ? "bfloat16" : sizeof(E) == 4 ? "float32" : "float64");
}

// The tensors of one call, all of which must agree with x and the first direction's weight_hh.
template <class E>
class Arguments {
 public:
  Arguments(const py::object& inputs, const py::object& lengths, int threads)
      : cpu_(from_torch("device")("cpu")),
        values_(dtype_of<E>(), cpu_),
        sums_(dtype_of<Sum<E>>(), cpu_),
        x_sizes_(inputs.attr("x"), "x"),
        shape_(read_shape(inputs)),
        schedule_(shape_, TensorAccess<const Index>(from_torch("int64"), cpu_)
                              .optional(lengths, "lengths", shape_.batch)),
        call_{shape_, x_sizes_.of[2], read_inputs<const E>(values_, inputs), &schedule_, threads} {}

  void forward(const Kernels& kernels, const py::object& outputs, const py::object& reserve) const {
    run(std::get<Kernel<E>>(kernels).forward,
        {call_, read_outputs<E>(outputs),
         sums_.optional(reserve, "reserve", shape_.reserve_size())});
  }

  void backward(const Kernels& kernels, const py::object& y, const py::object& reserve,
                const py::object& grad_outputs, const py::object& grad_inputs) const {
    run(std::get<Kernel<E>>(kernels).backward,
        {call_, values_.required(y, "y", shape_.output_size()),
         sums_.required(reserve, "reserve", shape_.reserve_size()),
         read_outputs<const E>(grad_outputs), read_inputs<Sum<E>>(sums_, grad_inputs)});
  }

 private:
  // Reads the inputs (Element = const E) or their gradients, any of which may be None.
  template <class Element>
  Inputs<Element> read_inputs(const TensorAccess<std::remove_const_t<Element>>& access,
                              const py::object& inputs) const {
    constexpr bool kValues = std::is_const_v<Element>;
    const Index input_size = x_sizes_.of[2], hidden = shape_.hidden;
    const Index lstm_rows = kLstmGates * hidden;
    const Index aspect_rows = shape_.has_aspect ? kAspectGates * hidden : 0;
    Inputs<Element> found{
        access.field(inputs, "x", shape_.tokens() * input_size, kValues),
        access.field(inputs, "aspect", shape_.has_aspect ? shape_.batch * hidden : 0, false),
        access.field(inputs, "h0", shape_.state_size(), false),
        access.field(inputs, "c0", shape_.state_size(), false),
        {}};
    for (Index direction = 0; direction < shape_.directions; ++direction) {
      const py::object weights = inputs.attr("weights")[py::int_(direction)];
      found.weights[direction] = {
          access.field(weights, "weight_ih", lstm_rows * input_size, kValues),
          access.field(weights, "weight_hh", lstm_rows * hidden, kValues),
          access.field(weights, "bias_ih", lstm_rows, false),
          access.field(weights, "bias_hh", lstm_rows, false),
          access.field(weights, "weight_aa", aspect_rows * hidden, kValues && shape_.has_aspect),
          access.field(weights, "weight_ha", aspect_rows * hidden, kValues && shape_.has_aspect),
          access.field(weights, "bias_a", aspect_rows, false)};
    }
    return found;
  }

  // Reads the outputs (Element = E) or their gradients, any of which may be None.
  template <class Element>
  Outputs<Element> read_outputs(const py::object& outputs) const {
    constexpr bool kValues = !std::is_const_v<Element>;
    return {values_.field(outputs, "y", shape_.output_size(), kValues),
            values_.field(outputs, "h_n", shape_.state_size(), kValues),
            values_.field(outputs, "c_n", shape_.state_size(), kValues)};
  }

  template <class PassCall>
  static void run(const Pass<PassCall>& pass, const PassCall& call) {
    const Workspace workspace(static_cast<std::size_t>(pass.workspace_bytes(call)));
    const py::gil_scoped_release release;
    pass.run(call, workspace.data());
  }

  const py::object cpu_;
  const TensorAccess<E> values_;
  const TensorAccess<Sum<E>> sums_;
  const Sizes<3> x_sizes_;
  const Shape shape_;
  const Schedule schedule_;
  const Call<E> call_;
};

bool takes_bfloat16(const std::string& instruction_set) {
  return std::get<Kernel<BFloat16>>(kernels_for(instruction_set)).forward.run != nullptr;
}

// Any other dtype fails the check of x.
template <class Use>
void with_arguments(const py::object& inputs, const py::object& lengths,
                    const std::string& instruction_set, int threads, Use use) {
  const py::object dtype = inputs.attr("x").attr(kDtype);
  if (dtype.is(dtype_of<double>())) {
    use(Arguments<double>(inputs, lengths, threads));
  } else if (dtype.is(dtype_of<BFloat16>()) && takes_bfloat16(instruction_set)) {
    use(Arguments<BFloat16>(inputs, lengths, threads));
  } else {
    use(Arguments<float>(inputs, lengths, threads));
  }
}

void forward(const py::object& inputs, const py::object& lengths, const py::object& outputs,
             const py::object& reserve, const std::string& instruction_set, int threads) {
  with_arguments(inputs, lengths, instruction_set, threads, [&](const auto& arguments) {
    arguments.forward(kernels_for(instruction_set), outputs, reserve);
  });
}

void backward(const py::object& inputs, const py::object& lengths, const py::object& y,
              const py::object& reserve, const py::object& grad_outputs,
              const py::object& grad_inputs, const std::string& instruction_set, int threads) {
  with_arguments(inputs, lengths, instruction_set, threads, [&](const auto& arguments) {
    arguments.backward(kernels_for(instruction_set), y, reserve, grad_outputs, grad_inputs);
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.def("forward", forward);
  module.def("backward", backward);
  module.def("usable_instruction_sets", usable_instruction_sets);
  module.def("takes_bfloat16", takes_bfloat16);
  module.attr("has_threads") = static_cast<bool>(AALSTM_HAS_THREADS);
}

}  // namespace aalstm::cpu
