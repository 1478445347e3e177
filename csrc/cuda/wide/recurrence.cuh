// The host side of the wide kernels.
#pragma once

#include "../platform/launch.cuh"
#include "../products/ranking.cuh"
#include "../recurrence.cuh"
#include "../registers/weights.cuh"
#include "backward.cuh"
#include "forward.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class Recurrence<WidePlan, P, Which> {
 public:
  static constexpr bool kExists = uses_tensor_cores(P);

  Recurrence(const Request& request, const WidePlan& plan, Staging<P>& staging, Call&)
      : packing_(
            pack_for_registers(staging, request, kWideLayouts[plan.layout], Which, plan.slices)),
        ranking_(RankSequences::of(staging)),
        plan_(plan) {
    const Index groups = request.shape.directions * plan.pipelines * plan.slots;
    buffers_ = {
        packing_.to,
        staging.zeroed_packs(groups * 2 * plan.buffer_packs(kWideLayouts[plan.layout], Which)),
        ranking_.order};
  }

  auto jobs() const { return std::tuple{packing_, ranking_}; }

  template <class Cell, bool Extended, int L = 0, class Arguments>
  bool run(const Arguments& call, const Context& context) const {
    if constexpr (L + 1 < kWideLayoutCount) {
      if (plan_.layout != L) return run<Cell, Extended, L + 1>(call, context);
    }
    if constexpr (has_wide_kernel(L, P)) {
      const auto kernel = [] {
        if constexpr (Which == Pass::kForward) {
          return wide_forward<P, Cell, Extended, L>;
        } else {
          return wide_backward<P, Cell, Extended, L>;
        }
      }();
      const WideRegions regions(kWideLayouts[L], Which, kPerWord<P>, Cell::kGates, plan_.slots);
      const Grid grid{plan_.slices, kWideThreads, regions.carried.end(), true, plan_.teams};
      allow_shared_bytes(kernel, grid.shared_bytes, context.device);
      return launch(kernel, grid, context.stream, call, plan_, buffers_);
    }
    return false;
  }

 private:
  PackForRegisters<P> packing_;
  RankSequences ranking_;
  WidePlan plan_;
  WideBuffers buffers_;
};

}  // namespace aalstm::cuda
