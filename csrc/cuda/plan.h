// How a pass runs: a pure function of shape, precision and device, never of a timing, so that
// results repeat bit for bit.
#pragma once

#include <limits>
#include <variant>

#include "cost.h"
#include "one_block/plan.h"
#include "pass.h"
#include "per_step/plan.h"
#include "persistent/plan.h"
#include "products/plan.h"

namespace aalstm::cuda {

// How the sequential part runs, in the order in which a pass tries them.
enum class Algorithm {
  kOneBlock,    // one launch; a block has all the weights in registers, and waits for no other
  kWide,        // as the next, for large batches: wider blocks, and several groups in flight
  kRegisters,   // one launch; weights in registers, and tagged words between blocks
  kPersistent,  // one launch; weights in shared memory, and a grid barrier
  kPerStep      // a cuBLAS product and a launch for each step
};
constexpr int kAlgorithms = 5;

struct Plan {
  std::variant<OneBlockPlan, WidePlan, RegisterPlan, PersistentPlan, PerStepPlan>
      recurrence;  // in Algorithm's order
  ProductsPlan products;

  Algorithm algorithm() const { return static_cast<Algorithm>(recurrence.index()); }
};

// What a pass may use. A check pins the rest, so that its small case runs what a large call will;
// so do the benchmarks and tests. These defaults leave all of that to the plan.
struct PlanOptions {
  bool allowed[kAlgorithms];
  int layout = -1;  // in kWideLayouts or kLayouts; or for the persistent kernels, a slice's units
  int copies = 0, most_teams = 0, most_slots = 0;
  std::optional<bool> is_small = {};
  bool uploads = false;  // a table of any size

  bool allows(Algorithm algorithm) const { return allowed[static_cast<int>(algorithm)]; }
};

inline bool can_run(Algorithm algorithm, bool on_tensor_cores, const Device& device) {
  if (algorithm == Algorithm::kPerStep) return true;
  if (algorithm == Algorithm::kOneBlock) return on_tensor_cores;
  return device.cooperative && (algorithm == Algorithm::kPersistent || on_tensor_cores);
}

// Of `count` layouts or the pinned one, the plan of least cost; among equals, the first.
template <class Make, class Cost>
auto cheapest(int count, const PlanOptions& options, Make make, Cost cost_of) {
  decltype(make(0)) best;
  for (int layout = 0; layout < count; ++layout) {
    if (options.layout >= 0 && layout != options.layout) continue;
    const auto plan = make(layout);
    if (plan && (!best || cost_of(*plan) < cost_of(*best))) best = plan;
  }
  return best;
}

// Nothing if the algorithm cannot take the call, or if a later one that is allowed should be the
// faster. Both passes get the same kernels' plan, so that one check covers them.
inline std::optional<Plan> make_plan(Algorithm algorithm, const Request& request,
                                     Precision precision, Pass pass, const Device& device,
                                     const PlanOptions& options) {
  const Shape& shape = request.shape;
  const ProductsPlan products = plan_products(request, options.is_small, options.uploads);
  if (shape.batch == 0) return Plan{PerStepPlan{}, products};  // there is no recurrence to run
  if (!options.allows(algorithm) || !can_run(algorithm, uses_tensor_cores(precision), device))
    return {};
  if (algorithm == Algorithm::kPerStep) return Plan{PerStepPlan{}, products};

  if (algorithm == Algorithm::kOneBlock) {
    const auto plan = one_block_plan(shape, precision);
    if (!plan) return {};
    return Plan{*plan, products};
  }

  if (algorithm == Algorithm::kPersistent) {
    auto plan = choose_persistent_plan(shape, precision, pass, device, options.layout);
    if (!plan) return {};
    if (options.most_teams > 0)
      plan->groups_per_launch = std::min<Index>(plan->groups_per_launch, options.most_teams);
    return Plan{*plan, products};
  }

  double to_beat = options.allows(Algorithm::kPerStep) ? per_step_cost(shape, precision, device)
                                                       : std::numeric_limits<double>::infinity();
  const auto register_cost = [&](const RegisterPlan& plan) {
    return cost(plan, precision, device);
  };
  auto registers = cheapest(
      kLayoutCount, options,
      [&](int layout) { return register_plan(shape, precision, device, layout); }, register_cost);
  if (algorithm == Algorithm::kRegisters) {
    if (!registers || register_cost(*registers) > to_beat) return {};
    if (options.copies > 0) registers->copies = options.copies;
    if (options.most_teams > 0) registers->teams = std::min(registers->teams, options.most_teams);
    return Plan{*registers, products};
  }

  if (registers && options.allows(Algorithm::kRegisters)) {
    if (registers->turns() == 1) return {};  // a small batch keeps the kernels that have been timed
    to_beat = std::min(to_beat, register_cost(*registers));
  }
  const auto wide_cost = [&](const WidePlan& plan) { return cost(plan, precision); };
  const auto make_wide = [&](int layout) {
    return wide_plan(shape, request.lengths.is_ragged(), precision, device, layout,
                     options.most_teams, options.most_slots);
  };
  const auto wide = cheapest(kWideLayoutCount, options, make_wide, wide_cost);
  if (!wide || kClearWin * wide_cost(*wide) > to_beat) return {};
  return Plan{*wide, products};
}

// What a pass would try first, if no check has failed.
inline std::optional<Plan> first_plan(const Shape& shape, bool is_ragged, Precision precision,
                                      Pass pass, const Device& device, const PlanOptions& options) {
  static const Index kLength = 1;  // which no plan reads
  Request request{};
  request.shape = shape, request.input_size = 1;
  request.lengths.on_device = is_ragged ? &kLength : nullptr;
  std::optional<Plan> plan;
  for (int i = 0; i < kAlgorithms && !plan; ++i)
    plan = make_plan(static_cast<Algorithm>(i), request, precision, pass, device, options);
  return plan;
}

}  // namespace aalstm::cuda
