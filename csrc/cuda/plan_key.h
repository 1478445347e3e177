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
    int layout = -1, copies = 0;
    bool takes_turns = false;
    if (const auto* own = std::get_if<WidePlan>(&plan.recurrence)) {
      layout = own->layout, takes_turns = own->turns > 1;
    } else if (const auto* own = std::get_if<RegisterPlan>(&plan.recurrence)) {
      layout = own->layout, copies = own->copies, takes_turns = own->turns() > 1;
    } else if (const auto* own = std::get_if<PersistentPlan>(&plan.recurrence)) {
      layout = own->units, takes_turns = own->groups > own->groups_per_launch;
    }
    fields_ = {{{"algorithm", static_cast<Index>(plan.algorithm())},
                {"layout", layout},
                {"copies", copies},
                {"turns", takes_turns},
                {"is_small", plan.products.is_small},
                {"uploads", plan.products.uploads},
                {"hidden", request.shape.hidden},
                {"directions", request.shape.directions},
                {"aspect", request.shape.has_aspect},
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

  std::array<Field, 15> fields_;
};

// Python makes the checks, and records them here. The GIL guards all of it.
struct CheckedPlans {
  PlanOptions options;
  std::map<PlanKey, bool> has_passed = {};
  std::array<bool, kAlgorithms> has_run = {};
};

}  // namespace aalstm::cuda
