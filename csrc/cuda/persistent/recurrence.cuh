// The host side of the persistent kernels.
#pragma once

#include "../platform/launch.cuh"
#include "../recurrence.cuh"
#include "kernels.cuh"

namespace aalstm::cuda {

template <Precision P, Pass Which>
class Recurrence<PersistentPlan, P, Which> {
  static constexpr bool kIsForward = Which == Pass::kForward;
  using Exchanged = std::conditional_t<kIsForward, Stored<P>, Real<P>>;

 public:
  static constexpr bool kExists = true;

  Recurrence(const Request& request, const PersistentPlan& plan, Staging<P>& staging, Call& call)
      : plan_(plan),
        exchange_(staging.template array<Exchanged>(
            plan.groups * 2 * (kIsForward ? 1 : plan.slices) * plan.depth * kTile)) {
    const Index hidden = request.shape.hidden;
    for (Index d = 0; d < request.shape.directions; ++d) {
      const auto& given = request.in.weights[d];
      call.in.weights[d].weight_hh =
          staging.stored(given.weight_hh, {request.shape.weight_rows(), hidden});
      call.in.weights[d].weight_ha =
          staging.stored(given.weight_ha, {kAspectGates * hidden, hidden});
    }
  }

  auto jobs() const { return std::tuple{}; }

  template <class Cell, bool Extended>
  bool run(const ForwardArguments& call, const Context& context) const {
    return queue(persistent_forward<P, Cell, Extended>, call, context);
  }

  template <class Cell, bool Extended>
  bool run(const BackwardArguments& call, const Context& context) const {
    return queue(persistent_backward<P, Cell, Extended>, call, context);
  }

 private:
  template <class Kernel, class Arguments>
  bool queue(Kernel kernel, const Arguments& call, const Context& context) const {
    allow_shared_bytes(kernel, plan_.shared_bytes(), context.device);
    for (Index first = 0; first < plan_.groups; first += plan_.groups_per_launch) {
      const Index groups = std::min(plan_.groups_per_launch, plan_.groups - first);
      const Grid grid{groups * plan_.slices, kThreads, plan_.shared_bytes(), true};
      if (!launch(kernel, grid, context.stream, call, plan_, first, exchange_)) return false;
    }
    return true;
  }

  PersistentPlan plan_;
  Exchanged* exchange_;
};

}  // namespace aalstm::cuda
