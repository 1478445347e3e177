// torch's tensors, through DLPack and their Python methods: checked pointers, and new tensors.
//
// Nothing here links libtorch, so one binary serves every torch release. Every pointer that a
// kernel receives has passed through TensorAccess, which is what makes the kernels memory-safe
// whatever Python hands them.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>

#include "dlpack.h"
#include "shape.h"

namespace aalstm {

namespace py = pybind11;

// An attribute's name. Python caches a look-up only by an interned string. Never released, since
// the interpreter may be gone before static destructors run.
struct Name : py::handle {
  explicit Name(const char* name) : py::handle(PyUnicode_InternFromString(name)) {}
};

constexpr dlpack::DataType kInt64{dlpack::kInt, 64}, kInt32{dlpack::kInt, 32},
    kInt16{dlpack::kInt, 16}, kFloat64{dlpack::kFloat, 64}, kFloat32{dlpack::kFloat, 32},
    kFloat16{dlpack::kFloat, 16}, kBfloat16{dlpack::kBfloat, 16};

inline const dlpack::ExchangeApi* exchange_api = nullptr;
inline py::handle torch_empty_like, torch_float32, torch_int16, dtype_keyword;

inline std::pair<py::handle, dlpack::DataType> torch_dtypes[7];

// One that no kernel takes is left as zeros, which match none.
inline dlpack::DataType data_type_of(py::handle dtype) {
  for (const auto& [known, type] : torch_dtypes) {
    if (dtype.is(known)) return type;
  }
  return {};
}

// Each module calls this as it is imported.
inline void find_torch() {
  const py::module_ torch = py::module_::import("torch");
  const py::object capsule =
      py::getattr(torch.attr("Tensor"), "__dlpack_c_exchange_api__", py::none());
  if (py::isinstance<py::capsule>(capsule))
    exchange_api = capsule.cast<py::capsule>().get_pointer<const dlpack::ExchangeApi>();
  while (exchange_api && exchange_api->major_version != 1) exchange_api = exchange_api->older;
  if (exchange_api && !exchange_api->view_of) exchange_api = nullptr;
  const std::pair<const char*, dlpack::DataType> names[std::size(torch_dtypes)] = {
      {"float32", kFloat32}, {"float16", kFloat16}, {"bfloat16", kBfloat16}, {"float64", kFloat64},
      {"int64", kInt64},     {"int32", kInt32},     {"int16", kInt16}};
  for (std::size_t i = 0; i < std::size(names); ++i)
    torch_dtypes[i] = {py::object(torch.attr(names[i].first)).release(), names[i].second};
  torch_empty_like = py::object(torch.attr("empty_like")).release();
  torch_float32 = py::object(torch.attr("float32")).release();
  torch_int16 = py::object(torch.attr("int16")).release();
  dtype_keyword = py::make_tuple(py::handle(Name("dtype"))).release();
}

namespace methods {
inline const Name is_neg("is_neg"), resolve_neg("resolve_neg"), contiguous("contiguous"),
    clone("clone"), new_empty("new_empty"), new_empty_strided("new_empty_strided");
}

inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// A tensor of torch's, or None.
class Tensor {
 public:
  py::object object = py::none();
  dlpack::View view{};

  Tensor() = default;

  explicit Tensor(py::object tensor) : object(std::move(tensor)) {
    if (!exists()) return;
    if (!exchange_api) {
      ask_for_view();
    } else if (exchange_api->view_of(object.ptr(), &view) != 0) {
      throw py::error_already_set();
    }
  }

  // The kernels read memory, so a lazy negation is carried out.
  static Tensor strided(py::handle given) {
    const Tensor tensor(py::reinterpret_borrow<py::object>(given));
    if (!tensor.exists() || tensor.call(methods::is_neg).ptr() != Py_True) return tensor;
    return Tensor(tensor.call(methods::resolve_neg));
  }

  // With any strides, but that each row's elements are adjacent.
  static Tensor in_rows(py::handle given) {
    const Tensor tensor = strided(given);
    return tensor.has_whole_rows() ? tensor : Tensor(tensor.call(methods::contiguous));
  }

  static Tensor dense(py::handle given) {
    const Tensor tensor = strided(given);
    return tensor.is_contiguous() ? tensor : Tensor(tensor.call(methods::contiguous));
  }

  bool exists() const { return !object.is_none(); }

  bool is_contiguous() const {
    Index count = 1;
    bool found = true;
    for (int i = view.rank - 1; i >= 0; count *= view.shape[i--]) {
      found &= view.shape[i] == 1 || view.strides[i] == count;
    }
    return found;
  }

  bool has_whole_rows() const {
    return view.rank == 0 || view.shape[view.rank - 1] == 1 || view.strides[view.rank - 1] == 1;
  }

  Index count() const {
    return std::accumulate(view.shape, view.shape + view.rank, Index{1}, std::multiplies<>());
  }

  py::object call(const Name& method) const {
    return checked(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
  }

  // On this one's device, and of its dtype unless another is given. A first size of -1 is left out.
  Tensor new_empty(std::initializer_list<Index> sizes, py::handle dtype = {}) const {
    py::object numbers[kMostDimensions];
    PyObject* arguments[kMostDimensions + 2] = {object.ptr()};
    std::size_t count = 0;
    for (const Index size : sizes) {
      if (size < 0) continue;
      numbers[count] = py::int_(size);
      arguments[count + 1] = numbers[count].ptr(), ++count;
    }
    arguments[count + 1] = dtype.ptr();
    return Tensor(checked(PyObject_VectorcallMethod(methods::new_empty.ptr(), arguments, count + 1,
                                                    dtype ? dtype_keyword.ptr() : nullptr)));
  }

  Tensor empty_like(py::handle dtype = {}) const {
    PyObject* const arguments[] = {object.ptr(), dtype.ptr()};
    return Tensor(checked(PyObject_Vectorcall(torch_empty_like.ptr(), arguments, 1,
                                              dtype ? dtype_keyword.ptr() : nullptr)));
  }

  void expect(const char* name) const {
    if (!exists()) throw py::value_error(std::string(name) + " is None, expected a tensor");
  }

  // Its sizes.
  const Index* expect_rank(const char* name, int rank) const {
    expect(name);
    if (view.rank == rank) return view.shape;
    throw py::value_error(std::string(name) + " has " + std::to_string(view.rank) +
                          " dimensions, expected " + std::to_string(rank));
  }

  // A first size of -1 is left out.
  void expect_shape(const char* name, std::initializer_list<Index> sizes) const {
    expect(name);
    const Index* const first = sizes.begin() + (*sizes.begin() < 0);
    if (std::equal(first, sizes.end(), view.shape, view.shape + view.rank)) return;
    const auto text = [](const Index* size, const Index* end) {
      std::string all;
      for (; size != end; ++size) all += std::to_string(*size) + (size + 1 == end ? "" : ", ");
      return "(" + all + ")";
    };
    throw py::value_error(name + (" has shape " + text(view.shape, view.shape + view.rank)) +
                          ", expected " + text(first, sizes.end()));
  }

  // A view of a freed storage points at its own offset. Asking for that is slow, so only an address
  // under 64 GiB is doubted.
  bool has_no_storage() const {
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(view.data);
    if (address == 0 || address >> 36) return address == 0;
    return address == object.attr("storage_offset")().cast<std::uint64_t>() * view.dtype.bits / 8;
  }

 private:
  static constexpr int kMostDimensions = 5;

  // Through its Python attributes, since older releases have no exchange API. A device
  // that no kernel takes is left as zeros, which match none.
  void ask_for_view() {
    static const Name data_ptr("data_ptr"), shape("shape"), stride("stride"), dtype("dtype"),
        is_cpu("is_cpu"), is_cuda("is_cuda"), get_device("get_device");
    const py::tuple sizes = object.attr(shape), strides = call(stride);
    const std::size_t rank = sizes.size();
    numbers_.reset(new Index[2 * rank]);
    for (std::size_t i = 0; i < rank; ++i)
      numbers_[i] = sizes[i].cast<Index>(), numbers_[rank + i] = strides[i].cast<Index>();
    view.rank = static_cast<std::int32_t>(rank);
    view.shape = numbers_.get(), view.strides = numbers_.get() + rank;
    view.data = reinterpret_cast<void*>(call(data_ptr).cast<std::uintptr_t>());
    view.dtype = data_type_of(object.attr(dtype));
    if (object.attr(is_cpu).cast<bool>()) {
      view.device = {dlpack::kCpu, 0};
    } else if (object.attr(is_cuda).cast<bool>()) {
      view.device = {dlpack::kCuda, call(get_device).cast<std::int32_t>()};
    }
  }

  std::shared_ptr<Index[]> numbers_;  // what such a view points to
};

// Reads tensors of one dtype on one device. None gives a null pointer, as an empty tensor does.
template <class T>
class TensorAccess {
 public:
  TensorAccess(dlpack::DataType dtype, dlpack::Device device) : dtype_(dtype), device_(device) {}

  T* dense(const Tensor& tensor, const char* name, Index size) const {
    T* const first = strided(tensor, name);
    if (!tensor.exists()) return nullptr;
    if (const Index count = tensor.count(); count != size)
      refuse(name, "element count", std::to_string(count), std::to_string(size));
    if (size > 0 && !tensor.is_contiguous()) refuse(name, "is_contiguous()", "False", "True");
    return first;
  }

  // For a caller that checks the shape, and follows the strides.
  T* strided(const Tensor& tensor, const char* name) const {
    const dlpack::View& view = tensor.view;
    if (!tensor.exists()) return nullptr;
    if (!(view.dtype == dtype_)) {
      const char* const kind = dtype_.code == dlpack::kInt     ? "int"
                               : dtype_.code == dlpack::kFloat ? "float"
                                                               : "bfloat";
      refuse(name, "dtype", py::str(tensor.object.attr("dtype")),
             "torch." + (kind + std::to_string(dtype_.bits)));
    }
    if (!(view.device == device_)) {
      refuse(name, "device", py::str(tensor.object.attr("device")),
             device_.type == dlpack::kCpu ? "cpu" : "cuda:" + std::to_string(device_.index));
    }
    if (tensor.count() == 0) return nullptr;
    if (tensor.has_no_storage()) throw py::value_error(std::string(name) + " has no storage");
    return static_cast<T*>(static_cast<void*>(static_cast<char*>(view.data) + view.byte_offset));
  }

 private:
  [[noreturn]] static void refuse(const char* name, const char* what, const std::string& found,
                                  const std::string& expected) {
    throw py::value_error(std::string(name) + " has " + what + " " + found + ", expected " +
                          expected);
  }

  dlpack::DataType dtype_;
  dlpack::Device device_;
};

}  // namespace aalstm
