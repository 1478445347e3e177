// What a step of a whole batch should take, forward and backward together, in microseconds of an
// H100. It only ranks plans. docs/benchmarks.md has the measurements that it is fitted to.
#pragma once

#include "wide/plan.h"

namespace aalstm::cuda {

// A turn of the register kernels: a wait, and a rate for what each multiprocessor polls. The fit is
// within 10% of all seven measurements.
constexpr double kTurnCost = 1.55, kPolledByteCost = 0.059e-3;

// Both passes' polls of one group by one block: all of h, and each slice's terms of its cells' dh.
inline double polling_cost(const Layout& l, int slices, Precision precision) {
  return kPolledByteCost * slices * l.cells() * (stored_bytes(precision) + 4);
}

inline double cost(const RegisterPlan& plan, Precision precision, const Device& device) {
  const double sharing = std::max(1.0, 1.0 * plan.teams * plan.slices / device.multiprocessors);
  return plan.turns() *
         (kTurnCost + sharing * polling_cost(kLayouts[plan.layout], plan.slices, precision));
}

// The wide kernels have never been timed. A work item is charged for its polls at the same rate,
// and for its instructions as if nothing overlapped them: two warps on a scheduler, at 1.75 GHz.
// The turn's cost already holds the 650 instructions of a step of the register kernels.
inline double cost(const WidePlan& plan, Precision precision) {
  constexpr double kInstructionCost = 1 / 1750.0;
  const Layout& l = kWideLayouts[plan.layout];
  const double item = 2 * 1000 * kInstructionCost + polling_cost(l, plan.slices, precision);
  return plan.turns * (kTurnCost - 650 * kInstructionCost + plan.slots * item);
}

// So they are the default only with this much to spare.
constexpr double kClearWin = 1.2;

// Two products and two launches, and a rate for each cell, which a smaller card is slower at.
inline double per_step_cost(const Shape& shape, Precision precision, const Device& device) {
  const double cells = 132.0 * shape.state_size() / device.multiprocessors;
  return (13.8 + 71e-6 * cells) * (stored_bytes(precision) == 2 ? 1 : 1.16);
}

}  // namespace aalstm::cuda
