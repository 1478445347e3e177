// aalstm_cuda._cpu: checks the tensors, and runs the kernel without the GIL.
//
// The arguments are those of `Kernel`, in aalstm_cuda/backends/contract.py.
#include <pybind11/stl.h>

#include <cstdlib>

#include "../layer_access.h"
#include "dispatch.h"
#include "huge_pages.h"
#include "schedule.h"
#include "workspace.h"

namespace aalstm::cpu {

namespace {

constexpr dlpack::Device kCpu{dlpack::kCpu, 0};

template <class E>
constexpr dlpack::DataType kDtype = sizeof(E) == 2   ? kBfloat16
                                    : sizeof(E) == 4 ? kFloat32
                                                     : kFloat64;

void will_write(const Tensor& result) {
  if (result.exists())
    prefer_huge_pages(result.view.data, result.count() * result.view.dtype.bits / 8);
}

// The tensors of one call, all of which must agree with x and the first direction's weight_hh.
template <class E>
class Arguments {
 public:
  Arguments(py::handle call, const FlatInputs& inputs, int threads)
      : inputs_(inputs),
        layer_(call, inputs),
        in_(layer_.read_inputs(given_, given_c_, inputs, given_.strided(inputs.x(), "x"), true)),
        extras_(layer_.read_extras(sums_)),
        schedule_(make_schedule()),
        threads_(threads) {}

  py::object forward(const Kernels& kernels, bool reserves) const {
    const FlatOutputs outputs = layer_.empty_outputs(inputs_.x());
    const Tensor reserve = reserves ? empty_reserve() : Tensor();
    will_write(outputs.y), will_write(reserve);
    run(std::get<Kernel<E>>(kernels).forward,
        {call(), layer_.read_outputs(TensorAccess<E>(kDtype<E>, kCpu), sums_, outputs),
         layer_.y_strides(outputs.y), reserves ? read_reserve(reserve) : nullptr});
    return outputs.with(reserve);
  }

  // The gradients have the type of sums.
  py::object backward(const Kernels& kernels, const Tensor& reserve, const FlatOutputs& upstream,
                      const py::sequence& wanted) const {
    const FlatInputs gradients = inputs_.empty_gradients(wanted, sum_dtype());
    const Tensor &dy = upstream.y, &dx = gradients.x();
    for (const Tensor& gradient : gradients.tensors) will_write(gradient);
    run(std::get<Kernel<E>>(kernels).backward,
        {call(), read_reserve(reserve), layer_.read_outputs(given_, given_c_, upstream),
         layer_.read_inputs(sums_, sums_, gradients, sums_.strided(gradients.x(), "x"), false),
         layer_.read_projections(sums_, gradients), dy.exists() ? layer_.y_strides(dy) : Strides{},
         dx.exists() ? layer_.x_strides(dx) : Strides{}});
    return gradients.list();
  }

 private:
  template <class PassCall>
  static void run(const Pass<PassCall>& pass, const PassCall& call) {
    const Workspace workspace(static_cast<std::size_t>(pass.workspace_bytes(call)));
    const py::gil_scoped_release release;
    pass.run(call, workspace.data());
  }

  Call<E> call() const {
    return {layer_.shape,
            layer_.input_size,
            layer_.h_size,
            in_,
            layer_.read_projections(given_, inputs_),
            extras_,
            &schedule_,
            threads_,
            layer_.x_strides(inputs_.x())};
  }

  Schedule make_schedule() const {
    const GivenLengths& given = layer_.lengths;
    const Index* const ranks = layer_.read_indices(given.ranks, "ranks");
    if (!ranks) {
      return {
          layer_.shape,
          given.is_on_host ? given.on_host.data() : layer_.read_indices(given.on_device, "lengths"),
          extras_.input_index, extras_.sentences};
    }
    const Index batch = layer_.shape.batch;
    std::vector<Index> unclaimed = given.on_host, lengths(batch);
    for (Index b = 0; b < batch; ++b) {
      if (ranks[b] < 0 || ranks[b] >= batch || unclaimed[ranks[b]] < 0)
        throw py::value_error("input.unsorted_indices is not a permutation of the batch");
      lengths[b] = std::exchange(unclaimed[ranks[b]], -1);
    }
    return {layer_.shape, lengths.data(), nullptr, batch, ranks};
  }

  // It has live tokens alone. But an operator's results must not depend on a tensor's values.
  Tensor empty_reserve() const {
    const Shape& shape = layer_.shape;
    const Index tokens = layer_.lengths.is_on_host ? schedule_.total_rows() : shape.tokens();
    return inputs_.x().new_empty(
        {shape.directions, tokens, call().reserve_slots(), shape.reserve_width()}, sum_dtype());
  }

  static py::handle sum_dtype() { return std::is_same_v<E, Sum<E>> ? py::handle() : torch_float32; }

  Sum<E>* read_reserve(const Tensor& reserve) const {
    const Shape& shape = layer_.shape;
    const Index tokens = std::max(reserve.expect_rank("reserve", 4)[1], schedule_.total_rows());
    return sums_.dense(reserve, "reserve",
                       shape.directions * tokens * call().reserve_slots() * shape.reserve_width());
  }

  const TensorAccess<const E> given_{kDtype<E>, kCpu};
  const TensorAccess<const Sum<E>> given_c_{kDtype<Sum<E>>, kCpu};
  const TensorAccess<Sum<E>> sums_{kDtype<Sum<E>>, kCpu};
  const FlatInputs& inputs_;
  const LayerAccess layer_;
  // Before the lengths are read, since this is what finds x on the CPU.
  const Inputs<const E, const Sum<E>> in_;
  const Extras<Sum<E>> extras_;
  const Schedule schedule_;
  const int threads_;
};

bool takes_bfloat16(const std::string& instruction_set) {
  return std::get<Kernel<BFloat16>>(kernels_for(instruction_set)).forward.run != nullptr;
}

// Any other dtype fails the check of x.
template <class Use>
py::object with_arguments(py::handle call, const std::string& instruction_set, int threads,
                          Use use) {
  const FlatInputs inputs(call, Tensor::in_rows);
  const dlpack::DataType dtype = inputs.x().view.dtype;
  if (dtype == kFloat64) return use(Arguments<double>(call, inputs, threads));
  if (dtype == kBfloat16 && takes_bfloat16(instruction_set))
    return use(Arguments<BFloat16>(call, inputs, threads));
  return use(Arguments<float>(call, inputs, threads));
}

py::object forward(py::handle call, bool reserves, const std::string& instruction_set,
                   int threads) {
  return with_arguments(call, instruction_set, threads, [&](const auto& arguments) {
    return arguments.forward(kernels_for(instruction_set), reserves);
  });
}

py::object backward(py::handle call, py::handle reserve, const py::sequence& upstream,
                    const py::sequence& wanted, const std::string& instruction_set, int threads) {
  return with_arguments(call, instruction_set, threads, [&](const auto& arguments) {
    return arguments.backward(kernels_for(instruction_set), Tensor::dense(reserve),
                              FlatOutputs::given(upstream, Tensor::in_rows), wanted);
  });
}

// Each tensor's device, dtype and shape, as one key for a dict. Asking for those from Python takes
// longer than a small layer does. None if one is not a dense tensor, on whichever device.
py::object signature(const py::tuple& tensors) try {
  std::vector<Index> numbers;
  numbers.reserve(8 * tensors.size());
  for (const py::handle each : tensors) {
    const Tensor tensor(py::reinterpret_borrow<py::object>(each));
    const dlpack::View& view = tensor.view;
    numbers.insert(numbers.end(), {view.device.type, view.device.index, view.dtype.code,
                                   view.dtype.bits, view.rank});
    numbers.insert(numbers.end(), view.shape, view.shape + view.rank);
  }
  return py::bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Index));
} catch (const py::error_already_set& error) {
  if (!error.matches(PyExc_Exception)) throw;
  return py::none();
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  find_torch(), find_lengths_types();
  module.def("forward", forward);
  module.def("backward", backward);
  module.def("signature", signature);
  module.def("usable_instruction_sets", usable_instruction_sets);
  module.def("getenv", [](const char* name) { return std::getenv(name); });  // os.environ is slow
  module.def("takes_bfloat16", takes_bfloat16);
  module.attr("has_amx") = has_amx();
  module.attr("has_threads") = static_cast<bool>(AALSTM_HAS_THREADS);
}

}  // namespace aalstm::cpu
