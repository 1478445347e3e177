// How a pass runs: a pure function of shape, precision and device, never of a timing, so that
// results repeat bit for bit.
#pragma once

#include <array>
#include <utility>
#include <variant>

#include "cost.h"
#include "pass.h"
#include "products/plan.h"

namespace aalstm::cuda {

// The algorithms for the sequential part; see planning.h. The last takes any call.
using RecurrencePlan = std::variant<
    OneBlockPlan,    // a block has all the weights in registers, and waits for no other
    ClusterPlan,     // a cluster has them, and its blocks write to each other's shared memory
    WidePlan,        // as the next, for large batches: wider blocks, and several groups in flight
    RegisterPlan,    // weights in registers, and tagged words between blocks
    PersistentPlan,  // weights in shared memory, and a grid barrier
    PerStepPlan>;    // a cuBLAS product and a launch for each step
constexpr int kAlgorithms = std::variant_size_v<RecurrencePlan>;

// Calls `use(number, plan)` for each algorithm, with an empty plan of its type.
template <int Number = 0, class Use>
void for_each_algorithm(Use use) {
  use(Number, std::variant_alternative_t<Number, RecurrencePlan>{});
  if constexpr (Number + 1 < kAlgorithms) for_each_algorithm<Number + 1>(use);
}

struct Plan {
  RecurrencePlan recurrence;
  ProductsPlan products;
  double cost;

  int algorithm() const { return static_cast<int>(recurrence.index()); }
};

// What a pass may use.
struct PlanOptions : Pins {
  std::array<bool, kAlgorithms> allowed{};
  std::optional<bool> is_small = {};
  bool uploads = false;  // a table of any size
};

// Each allowed algorithm's best plan for a call. Both passes get the same kernels' plans, so that
// one check covers them.
class Plans {
 public:
  Plans(const Request& request, Precision precision, Pass pass, const Device& device,
        const PlanOptions& options) {
    const ProductsPlan products = plan_products(request, options.is_small, options.uploads);
    if (request.shape.batch == 0) {  // there is no recurrence to run
      plans_.back() = Plan{PerStepPlan{}, products, 0};
      return;
    }
    const Problem problem{request.shape, request.lengths.is_ragged(), precision, pass, device,
                          options};
    for_each_algorithm([&](int number, auto empty) {
      using Own = decltype(empty);
      std::optional<Plan>& best = plans_[number];
      for (int layout = 0; layout < Own::kChoices && options.allowed[number]; ++layout) {
        if (Own::kChoices > 1 && options.layout >= 0 && layout != options.layout) continue;
        if (!Own::can_run(precision, device, layout)) continue;
        const std::optional<Own> own = Own::make(problem, layout);
        if (own && (!best || cost(*own, problem) < best->cost))
          best = Plan{*own, products, cost(*own, problem)};
      }
    });
  }

  // The cheapest of those that are left; among equals, the first.
  std::optional<Plan> take() {
    const auto is_cheaper = [](const auto& a, const auto& b) {
      return a && (!b || a->cost < b->cost);
    };
    return std::exchange(*std::min_element(plans_.begin(), plans_.end(), is_cheaper), {});
  }

 private:
  std::array<std::optional<Plan>, kAlgorithms> plans_;
};

// What a pass would try first, if no check has failed.
inline std::optional<Plan> first_plan(const Shape& shape, bool is_ragged, Precision precision,
                                      Pass pass, const Device& device, const PlanOptions& options) {
  static const Index kLength = 1;  // which no plan reads
  Request request{};
  request.shape = shape, request.input_size = 1;
  request.lengths.on_device = is_ragged ? &kLength : nullptr;
  return Plans(request, precision, pass, device, options).take();
}

}  // namespace aalstm::cuda
