// The host side of the register kernels.
#pragma once

#include "../platform/launch.cuh"
#include "../recurrence.cuh"
#include "backward.cuh"
#include "forward.cuh"
#include "weights.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class Recurrence<RegisterPlan, P, Which> {
 public:
  static constexpr bool kExists = uses_tensor_cores(P);

  Recurrence(const Request& request, const RegisterPlan& plan, Staging<P>& staging, Call&)
      : packing_(pack_for_registers(staging, request, kLayouts[plan.layout], Which, plan.slices)),
        plan_(plan),
        buffers_{packing_.to,
                 staging.zeroed_packs(Index{plan.teams} * 2 *
                                      plan.buffer_packs(kLayouts[plan.layout], Which))} {}

  auto jobs() const { return std::tuple{packing_}; }

  template <class Cell, bool Extended, int L = 0, class Arguments>
  bool run(const Arguments& call, const Context& context) const {
    if constexpr (L + 1 < kLayoutCount) {
      if (plan_.layout != L) return run<Cell, Extended, L + 1>(call, context);
    }
    const auto kernel = [] {
      if constexpr (Which == Pass::kForward) {
        return register_forward<P, Cell, Extended, L>;
      } else {
        return register_backward<P, Cell, Extended, L>;
      }
    }();
    const Grid grid{plan_.slices, kLayouts[L].threads(),
                    kLayouts[L].shared_bytes(Which, kPerWord<P>, Cell::kGates), true, plan_.teams};
    allow_shared_bytes(kernel, grid.shared_bytes, context.device);
    return launch(kernel, grid, context.stream, call, plan_, buffers_);
  }

 private:
  PackForRegisters<P> packing_;
  RegisterPlan plan_;
  RegisterBuffers buffers_;
};

}  // namespace aalstm::cuda
