// What the tests reach through ctypes: the emulator's settings and log, and the launch plan.
#include <array>

#include "plan.h"
#include "runtime.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

using namespace aalstm::cuda;

EXPORT void configure(int architecture, int multiprocessors, int shared_bytes,
                      int usable_multiprocessors, int share, int is_capturing, int order,
                      int stubbed) {
  emulator::settings = {architecture,
                        multiprocessors,
                        shared_bytes,
                        usable_multiprocessors,
                        static_cast<emulator::Share>(share),
                        is_capturing != 0,
                        static_cast<emulator::Order>(order),
                        stubbed != 0};
  emulator::log = {};
}

EXPORT void choose_fault(const char* name) { emulator::planted_fault = name; }

EXPORT void read_log(std::int64_t* values) {
  const emulator::Log& log = emulator::log;
  for (const std::int64_t value :
       {log.cooperative_launches, log.plain_launches, log.refused_launches, log.cluster_launches,
        log.products, log.misaligned_products, log.products_in_default_workspace, log.multiply_adds,
        log.exchanged_bytes, log.cooperative_threads, std::int64_t(log.last_stream)}) {
    *values++ = value;
  }
}

// For the configured device: the first algorithm that a pass would try, and its grid. `allowed` has
// a bit for each.
EXPORT void read_plan(int batch, int hidden, int directions, int has_aspect, int precision,
                      int backward, int allowed, int is_ragged, std::int64_t* values) {
  const Pass pass = static_cast<Pass>(backward);
  const aalstm::CellLayout cell =
      has_aspect ? aalstm::AspectLstm::layout() : aalstm::Lstm::layout();
  PlanOptions options{};
  for (int i = 0; i < kAlgorithms; ++i) options.allowed[i] = allowed >> i & 1;
  const auto first =
      first_plan({1, batch, hidden, directions, cell}, is_ragged, static_cast<Precision>(precision),
                 pass, open_device(0, nullptr), options);
  const int per_word = 4 / stored_bytes(static_cast<Precision>(precision));
  const int gates = cell.gates;
  // Layout, units, slices, blocks, threads, shared bytes, turns and slots.
  std::array<std::int64_t, 8> found{};
  if (const auto* plan = std::get_if<OneBlockPlan>(&first->recurrence)) {
    const OneBlockLayout& layout = plan->layout;
    found = {layout.units,
             layout.units,
             1,
             plan->blocks,
             layout.threads(),
             layout.shared(pass, per_word, gates).end(),
             1,
             1};
  } else if (const auto* plan = std::get_if<ClusterPlan>(&first->recurrence)) {
    found = {plan->layout,
             ClusterLayout::kUnits,
             plan->slices,
             plan->groups * plan->slices,
             ClusterLayout::kThreads,
             kClusterLayouts[plan->layout].shared_bytes(pass),
             aalstm::ceil_div(plan->groups, plan->resident),
             1};
  } else if (const auto* plan = std::get_if<PerStepPlan>(&first->recurrence)) {
    found = {plan->variant().layout};
  } else if (const auto* plan = std::get_if<WidePlan>(&first->recurrence)) {
    const Layout& layout = kWideLayouts[plan->layout];
    found = {
        plan->layout,     layout.units(),
        plan->slices,     plan->teams * plan->slices,
        layout.threads(), WideRegions(layout, pass, per_word, gates, plan->slots).carried.end(),
        plan->turns,      plan->slots};
  } else if (const auto* plan = std::get_if<RegisterPlan>(&first->recurrence)) {
    const Layout& layout = kLayouts[plan->layout];
    found = {plan->layout,     layout.units(),
             plan->slices,     plan->teams * plan->slices,
             layout.threads(), layout.shared_bytes(pass, per_word, gates),
             plan->turns(),    1};
  } else if (const auto* plan = std::get_if<PersistentPlan>(&first->recurrence)) {
    found = {0,
             plan->units,
             plan->slices,
             plan->groups_per_launch * plan->slices,
             kThreads,
             plan->shared_bytes(),
             aalstm::ceil_div(plan->groups, plan->groups_per_launch),
             1};
  }
  *values++ = static_cast<int>(first->algorithm());
  std::copy(found.begin(), found.end(), values);
}
