// Which plans have passed their first-use check on one device, in one precision.
#pragma once

#include <array>
#include <map>

#include "plan.h"

namespace aalstm::cuda {

// All that decides which code a call runs. T and B count only through the plan that they lead to.
// From these names, aalstm_cuda/backends/cuda.py makes a small case that runs the same code.
class PlanKey {
 public:
  struct Field {
    const char* name;
    Index value;

    bool operator<(const Field& other) const { return value < other.value; }
  };

  PlanKey(const Request& request, const Plan& plan) {
    const Variant variant =
        std::visit([](const auto& own) { return own.variant(); }, plan.recurrence);
    fields_ = {{{"algorithm", plan.algorithm()},
                {"layout", variant.layout},
                {"copies", variant.copies},
                {"turns", variant.takes_turns},
                {"slots", variant.has_slots},
                {"is_small", plan.products.is_small},
                {"uploads", plan.products.uploads},
                {"hidden", request.shape.hidden},
                {"directions", request.shape.directions},
                {"aspect", request.shape.has_aspect()},
                {"gru", request.shape.cell.number == Gru::layout().number},
                {"extended", request.is_extended()},
                {"input_index", request.shares_inputs()},
                {"autocast", has_float32_input(request.in)},
                {"float32 c", request.has_float32_c},
                {"host lengths", request.lengths.table != nullptr},
                {"packed", request.is_packed()}}};
  }

  const auto& fields() const { return fields_; }
  bool operator<(const PlanKey& other) const { return fields_ < other.fields_; }

 private:
  static bool has_float32_input(const InputsOf<Array<const void>>& in) {
    bool found = in.x.is_full_precision || in.aspect.is_full_precision || in.h0.is_full_precision;
    for (const auto& w : in.weights) {
      for (const auto& each :
           {w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh, w.weight_aa, w.weight_ha, w.bias_a})
        found |= each.is_full_precision;
    }
    return found;
  }

  std::array<Field, 17> fields_;
};

// Python makes the checks, and records them here. The GIL guards all of it.
struct CheckedPlans {
  PlanOptions options;
  std::map<PlanKey, bool> has_passed = {};
  std::array<bool, kAlgorithms> has_run = {};
};

}  // namespace aalstm::cuda
