// The per-step algorithm takes any call. Its only choice is how many cells a thread has.
#pragma once

#include "../planning.h"

namespace aalstm::cuda {

struct PerStepPlan {
  static constexpr const char* kName = "per_step";
  static constexpr int kChoices = 2;
  static constexpr int kQuad = 4;  // neighbouring units, which a thread loads and stores together

  bool has_quads = false;

  static bool can_run(Precision precision, const Device&, int layout) {
    return layout == 0 || uses_tensor_cores(precision);
  }

  // Quads only where there are still threads enough for half a block on every multiprocessor.
  static std::optional<PerStepPlan> make(const Problem& problem, int layout) {
    const Shape& shape = problem.shape;
    const bool is_large =
        shape.state_size() >= kQuad * kJobThreads / 2 * problem.device.multiprocessors;
    const bool has_quads = shape.hidden % kQuad == 0 && uses_tensor_cores(problem.precision) &&
                           (problem.pins.layout < 0 ? is_large : problem.pins.layout == 1);
    if (problem.pins.layout < 0 && layout != has_quads) return {};
    return PerStepPlan{has_quads};
  }

  Variant variant() const { return {has_quads}; }
};

}  // namespace aalstm::cuda
