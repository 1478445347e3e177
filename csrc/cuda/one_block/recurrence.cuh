// The host side of the one-block kernels.
#pragma once

#include "../platform/launch.cuh"
#include "../recurrence.cuh"
#include "backward.cuh"
#include "forward.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class Recurrence<OneBlockPlan, P, Which> {
 public:
  static constexpr bool kExists = uses_tensor_cores(P);

  Recurrence(const Request& request, const OneBlockPlan& plan, Staging<P>& staging, Call&)
      : packing_(staging, request, {Which}, 1,
                 plan.layout.fragments(kPerWord<P>, request.shape.cell.gates),
                 plan.layout.threads()),
        plan_(plan) {}

  auto jobs() const { return std::tuple{packing_}; }

  template <class Cell, bool Extended, int Units = OneBlockLayout::kUnitStep, class Arguments>
  bool run(const Arguments& call, const Context& context) const {
    if constexpr (Units < most_one_block_units(P, Cell::kHasAspect)) {
      if (plan_.layout.units != Units)
        return run<Cell, Extended, Units + OneBlockLayout::kUnitStep>(call, context);
    }
    const auto kernel = [] {
      if constexpr (Which == Pass::kForward) {
        return one_block_forward<P, Cell, Extended, Units>;
      } else {
        return one_block_backward<P, Cell, Extended, Units>;
      }
    }();
    const Grid grid{plan_.blocks, plan_.layout.threads(),
                    plan_.layout.shared(Which, kPerWord<P>, Cell::kGates).end()};
    return launch(kernel, grid, context.stream, call, static_cast<const uint4*>(packing_.to));
  }

 private:
  PackWeights<P, OneBlockOrder<P>> packing_;
  OneBlockPlan plan_;
};

}  // namespace aalstm::cuda
