// The host side of the cluster kernels.
#pragma once

#include "../platform/launch.cuh"
#include "../products/ranking.cuh"
#include "../recurrence.cuh"
#include "backward.cuh"
#include "forward.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class Recurrence<ClusterPlan, P, Which> {
 public:
  static constexpr bool kExists = stored_bytes(P) == 2;

  Recurrence(const Request& request, const ClusterPlan& plan, Staging<P>& staging, Call&)
      : packing_(staging, request, {kClusterLayouts[plan.layout].chunks(Which), Which}, plan.slices,
                 kClusterLayouts[plan.layout].fragments(Which), ClusterLayout::kThreads),
        // The card starts clusters in order, so the longest then come first.
        ranking_(RankSequences::of(staging)),
        plan_(plan) {}

  auto jobs() const { return std::tuple{packing_, ranking_}; }

  template <class Cell, bool Extended, int L = 0, class Arguments>
  bool run(const Arguments& call, const Context& context) const {
    if constexpr (L + 1 < kClusterLayoutCount) {
      if (plan_.layout != L) return run<Cell, Extended, L + 1>(call, context);
    }
    if constexpr (kClusterLayouts[L].gates == Cell::kGates) {
      const auto kernel = [] {
        if constexpr (Which == Pass::kForward) {
          return cluster_forward<P, Cell, Extended, L>;
        } else {
          return cluster_backward<P, Cell, Extended, L>;
        }
      }();
      Grid grid{plan_.groups * plan_.slices, ClusterLayout::kThreads,
                kClusterLayouts[L].shared_bytes(Which)};
      grid.cluster = plan_.slices;
      return launch(kernel, grid, context.stream, call, plan_.slices,
                    ClusterBuffers{packing_.to, ranking_.order});
    }
    return false;
  }

 private:
  PackWeights<P, ClusterOrder> packing_;
  RankSequences ranking_;
  ClusterPlan plan_;
};

}  // namespace aalstm::cuda
