// Reads the `Lengths` of a call; see aalstm_cuda/_call.py.
#pragma once

#include <limits>
#include <vector>

#include "tensor_access.h"

namespace aalstm {

inline py::handle host_lengths_type, device_lengths_type, packing_type;

// Each module calls this as it is imported.
inline void find_lengths_types() {
  const py::module_ call = py::module_::import("aalstm_cuda._call");
  host_lengths_type = py::object(call.attr("HostLengths")).release();
  device_lengths_type = py::object(call.attr("DeviceLengths")).release();
  packing_type = py::object(call.attr("Packing")).release();
}

// A dense batch has none of these.
class GivenLengths {
 public:
  bool is_on_host = false;
  std::vector<Index> on_host;  // (B); if the batch is packed, in the order of its ranks

  Tensor on_device;
  bool is_checked = true;

  std::vector<Index> batch_sizes;
  Index packed_rows = 0;
  Tensor ranks;  // None if the batch is in that order

  explicit GivenLengths(const py::object& lengths) {
    if (lengths.is_none()) return;
    static const Name values("values"), checked("is_checked"), sizes("batch_sizes"), order("ranks");
    if (py::isinstance(lengths, device_lengths_type)) {
      on_device = Tensor::dense(lengths.attr(values));
      is_checked = lengths.attr(checked).cast<bool>();
    } else if (py::isinstance(lengths, packing_type)) {
      batch_sizes = integers(lengths.attr(sizes));
      ranks = Tensor::dense(lengths.attr(order));
      unpack();
    } else if (py::isinstance(lengths, host_lengths_type)) {
      on_host = integers(lengths.attr(values));
    } else {
      throw py::type_error("the call's lengths are of none of the three kinds");
    }
    is_on_host = !on_device.exists();
  }

  bool is_packed() const { return !batch_sizes.empty(); }
  Index packed_steps() const { return static_cast<Index>(batch_sizes.size()); }

  // Those on the host, against the sizes of x.
  void check(const Shape& shape) const {
    if (is_on_host && static_cast<Index>(on_host.size()) != shape.batch)
      throw py::value_error("lengths is not one a sequence");
    for (std::size_t i = 0; i < on_host.size(); ++i)
      expect_at_most("lengths", on_host, i, shape.steps);
  }

 private:
  static std::vector<Index> integers(const py::tuple& given) {
    std::vector<Index> values;
    values.reserve(given.size());
    for (const py::handle each : given) values.push_back(each.cast<Index>());
    return values;
  }

  static void expect_at_most(const char* name, const std::vector<Index>& values, std::size_t at,
                             Index most) {
    if (0 <= values[at] && values[at] <= most) return;
    throw py::value_error(name + ("[" + std::to_string(at) + "] is ") + std::to_string(values[at]) +
                          ", expected 0 to " + std::to_string(most));
  }

  void unpack() {
    if (batch_sizes.empty()) throw py::value_error("batch_sizes is empty");
    for (std::size_t step = 0; step < batch_sizes.size(); ++step) {
      const Index most = step ? batch_sizes[step - 1] : std::numeric_limits<int>::max();
      expect_at_most("batch_sizes", batch_sizes, step, most);
      packed_rows += batch_sizes[step];
    }
    for (Index length = packed_steps(); length > 0; --length)
      on_host.resize(batch_sizes[length - 1], length);
  }
};

}  // namespace aalstm
