// The host side of the wide kernels.
#pragma once

#include "../platform/launch.cuh"
#include "../registers/weights.cuh"
#include "backward.cuh"
#include "forward.cuh"
#include "ranking.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class WideRecurrence {
 public:
  PackForRegisters<P> packing;
  RankSequences ranking{};

  WideRecurrence(const Request& request, const WidePlan& plan, Staging<P>& staging, Call&)
      : packing(
            pack_for_registers(staging, request, kWideLayouts[plan.layout], Which, plan.slices)),
        plan_(plan) {
    const Index batch = request.shape.batch;
    const Index groups = request.shape.directions * plan.pipelines * plan.slots;
    if (staging.is_ragged()) ranking = {staging.template array<int>(batch), batch};
    buffers_ = {
        packing.to,
        staging.zeroed_packs(groups * 2 * plan.buffer_packs(kWideLayouts[plan.layout], Which)),
        ranking.order};
  }

  template <int Gates, bool Extended, int L = 0, class Arguments>
  bool run(const Arguments& call, const Context& context) const {
    if constexpr (L + 1 < kWideLayoutCount) {
      if (plan_.layout != L) return run<Gates, Extended, L + 1>(call, context);
    }
    if constexpr (has_wide_kernel(L, P)) {
      const auto kernel = [] {
        if constexpr (Which == Pass::kForward) {
          return wide_forward<P, Gates, Extended, L>;
        } else {
          return wide_backward<P, Gates, Extended, L>;
        }
      }();
      const WideRegions regions(kWideLayouts[L], Which, kPerWord<P>, Gates, plan_.slots);
      const Grid grid{plan_.slices, kWideThreads, regions.carried.end(), true, plan_.teams};
      allow_shared_bytes(kernel, grid.shared_bytes, context.device);
      return launch(kernel, grid, context.stream, call, plan_, buffers_);
    }
    return false;
  }

 private:
  WidePlan plan_;
  WideBuffers buffers_;
};

}  // namespace aalstm::cuda
