// aalstm_cuda._cuda: checks the tensors, plans a pass, and queues all of it without the GIL.
//
// The last arguments are those of `Kernel`, in aalstm_cuda/backends/contract.py.
#include <pybind11/stl.h>

#include "plan_key.h"
#include "request_access.h"

namespace aalstm::cuda {

namespace {

std::vector<std::string> algorithm_names() {
  std::vector<std::string> names;
  for_each_algorithm([&](int, auto plan) { names.push_back(plan.kName); });
  return names;
}

Precision precision_of(dlpack::DataType dtype, bool allow_tf32, int architecture) {
  if (dtype == kFloat32)
    return allow_tf32 && architecture >= 80 ? Precision::kTf32 : Precision::kFp32;
  if (dtype == kFloat16) return Precision::kFp16;
  if (dtype == kFloat64) return Precision::kFp64;
  if (dtype == kBfloat16 && architecture >= 80) return Precision::kBf16;
  throw py::value_error("the kernels for sm_" + std::to_string(architecture) +
                        " do not have x's dtype");
}

void* to_pointer(const py::object& address) {
  return reinterpret_cast<void*>(address.cast<std::uintptr_t>());
}

// The functions of torch that the module needs, and its cuBLAS.
struct Torch {
  BlasLibrary blas;
  py::object current_stream;
  py::object current_blas_handle;  // also sets the handle's stream, which resets its workspace
  bool handle_has_workspace;       // of torch's own; otherwise cuBLAS would allocate one
};

// NVIDIA's recommendation, which is also what torch's own products get.
Index workspace_bytes(const Device& device) { return (device.architecture >= 90 ? 32 : 4) << 20; }

// False if the device refused the plan.
template <class PassRequest>
bool queue(const PassRequest& request, const Plan& plan, const RequestAccess& access,
           const Torch& torch, Precision precision, const Device& device, void* stream) {
  // Freed on return, while the kernels are still queued. torch's allocator hands such memory out
  // again only to later work on the same stream.
  Tensor scratch;
  // cuBLAS cannot say which workspace a handle had, so torch is asked to set it up again.
  struct Restore {
    const Torch& torch;
    ~Restore() {
      if (torch.handle_has_workspace) return;
      const py::error_scope error_so_far;
      Py_XDECREF(PyObject_CallNoArgs(torch.current_blas_handle.ptr()));
    }
  } const restore{torch};
  const Blas blas(torch.blas, to_pointer(torch.current_blas_handle()), precision);

  const auto allocate = [&](std::size_t bytes) {
    constexpr Index kAlignment = 256;  // that cuBLAS asks of a workspace
    const Index workspace = torch.handle_has_workspace ? 0 : workspace_bytes(device);
    const Index all = static_cast<Index>(bytes) + (workspace ? workspace + kAlignment : 0);
    const Index count = ceil_div(all, stored_bytes(precision));
    const py::gil_scoped_acquire acquire;
    scratch = access.new_empty(count);
    char* const first = static_cast<char*>(scratch.view.data);
    if (workspace) {
      const Index end = reinterpret_cast<std::intptr_t>(first + bytes);
      blas.use_workspace(reinterpret_cast<void*>(round_up(end, kAlignment)), workspace);
    }
    return first;
  };
  const Context context{device, stream, blas, std::ref(allocate)};
  bool was_queued = false;
  // A full launch queue blocks, and other Python threads should not wait with it.
  const py::gil_scoped_release release;
  with_precision(precision,
                 [&](auto p) { was_queued = Launcher<p()>::run(request, plan, context); });
  return was_queued;
}

// Queues the cheapest plan that has not failed its check. If that one has had no check and must
// have one, nothing is queued, and its key is returned in place of the results.
template <class PassRequest>
py::object run(const PassRequest& request, const RequestAccess& access, const Torch& torch,
               CheckedPlans& plans, bool allow_tf32, bool needs_check) {
  const dlpack::Device where = access.device();
  if (where.type != dlpack::AALSTM_DEVICE_TYPE) throw py::value_error("x is not on an NVIDIA GPU");
  void* const stream = to_pointer(torch.current_stream(where.index));
  const Device device = open_device(where.index, stream);
  const Precision precision = precision_of(access.dtype(), allow_tf32, device.architecture);
  const bool is_empty = request.shape.batch == 0;
  Plans candidates(request, precision, PassRequest::kPass, device, plans.options);
  while (const std::optional<Plan> plan = candidates.take()) {
    const PlanKey key(request, *plan);
    if (const auto check = plans.has_passed.find(key); check == plans.has_passed.end()) {
      if (needs_check && !is_empty) return py::cast(key);
    } else if (!check->second) {
      continue;
    }
    if (queue(request, *plan, access, torch, precision, device, stream)) {
      plans.has_run[plan->algorithm()] |= !is_empty;
      return access.results();
    }
  }
  throw std::runtime_error("the pinned algorithm cannot run a batch of " +
                           std::to_string(request.shape.batch) + " with a hidden size of " +
                           std::to_string(request.shape.hidden) +
                           " in this precision on this device");
}

py::object forward(const Torch& torch, CheckedPlans& plans, bool allow_tf32, bool needs_check,
                   py::handle call, bool reserves) {
  RequestAccess access(call);
  return run(access.forward(reserves), access, torch, plans, allow_tf32, needs_check);
}

py::object backward(const Torch& torch, CheckedPlans& plans, bool allow_tf32, bool needs_check,
                    py::handle call, py::handle reserve, const py::sequence& upstream,
                    const py::sequence& wanted) {
  RequestAccess access(call);
  return run(access.backward(reserve, upstream, wanted), access, torch, plans, allow_tf32,
             needs_check);
}

CheckedPlans make_checked_plans(const std::vector<std::string>& algorithms, int layout, int copies,
                                int most_teams, int most_slots, std::optional<bool> is_small,
                                bool uploads) {
  PlanOptions options{{layout, copies, most_teams, most_slots}};
  for_each_algorithm([&](int number, auto plan) {
    options.allowed[number] = std::count(algorithms.begin(), algorithms.end(), plan.kName);
  });
  if (copies > kMostCopies || most_slots > kMostSlots)
    throw py::value_error("there is no such plan");
  options.is_small = is_small, options.uploads = uploads;
  return {options};
}

std::vector<std::string> algorithms_run(CheckedPlans& plans) {
  std::vector<std::string> names;
  for_each_algorithm([&](int number, auto plan) {
    if (std::exchange(plans.has_run[number], false)) names.push_back(plan.kName);
  });
  return names;
}

// Each algorithm that can run there, with each layout that can be pinned, or else with -1.
std::vector<std::pair<std::string, int>> kernels(int index, py::handle dtype, bool allow_tf32) {
  const Device device = open_device(index, nullptr);
  const Precision precision = precision_of(data_type_of(dtype), allow_tf32, device.architecture);
  std::vector<std::pair<std::string, int>> found;
  for_each_algorithm([&](int, auto plan) {
    for (int layout = 0; layout < plan.kChoices; ++layout) {
      if (plan.can_run(precision, device, layout))
        found.emplace_back(plan.kName, plan.kChoices > 1 ? layout : -1);
    }
  });
  return found;
}

// The algorithm of a plain LSTM, or None if the pinned one cannot take it.
std::optional<std::string> planned(const CheckedPlans& plans, int index, py::handle dtype,
                                   bool allow_tf32, Index batch, Index hidden, Index directions,
                                   bool is_ragged) {
  const Device device = open_device(index, nullptr);
  const Precision precision = precision_of(data_type_of(dtype), allow_tf32, device.architecture);
  const auto plan = first_plan({1, batch, hidden, directions, Lstm::layout()}, is_ragged, precision,
                               Pass::kForward, device, plans.options);
  if (!plan) return {};
  return algorithm_names()[plan->algorithm()];
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  find_torch(), find_lengths_types();
  py::class_<Torch>(module, "Torch", py::module_local())
      .def(py::init([](const char* blas_owner, py::object stream, py::object handle,
                       bool handle_has_workspace) {
        return Torch{BlasLibrary::find(blas_owner), stream, handle, handle_has_workspace};
      }));
  py::class_<PlanKey>(module, "PlanKey", py::module_local()).def("fields", [](const PlanKey& key) {
    py::dict fields;
    for (const auto& [name, value] : key.fields()) fields[name] = value;
    return fields;
  });
  py::class_<CheckedPlans>(module, "CheckedPlans", py::module_local())
      .def(py::init(&make_checked_plans))
      .def("record", [](CheckedPlans& plans, const PlanKey& key,
                        bool passed) { plans.has_passed.insert_or_assign(key, passed); })
      .def("algorithms_run", algorithms_run);
  module.def("forward", forward);
  module.def("backward", backward);
  module.def("planned", planned);
  module.def("kernels", kernels);
  module.attr("algorithms") = py::tuple(py::cast(algorithm_names()));
  module.def("architecture", [](int index) { return open_device(index, nullptr).architecture; });
  const auto listed = [](const auto& layouts) {
    py::list all;
    for (const Layout& l : layouts) {
      all.append(py::make_tuple(l.unit_tiles, l.sequence_tiles, l.warps, l.chunks, l.blocks));
    }
    return all;
  };
  module.attr("layouts") = listed(kLayouts);
  module.attr("wide_layouts") = listed(kWideLayouts);
  module.attr("device_type") = dlpack::AALSTM_DEVICE_TYPE == dlpack::kCuda ? "cuda" : "cpu";
  module.attr("built_for") = AALSTM_BUILT_FOR;
}

}  // namespace aalstm::cuda
