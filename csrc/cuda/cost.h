// What a step of a whole batch should take, forward and backward together, in microseconds of an
// H100. It only ranks plans.
//
// The constants are least-squares fits to the logarithms of the timings in bench/h100/plans.csv,
// which are 7% to 13% off on average. tests/cuda/test_plans.py replays those timings.
#pragma once

#include "cluster/plan.h"
#include "one_block/plan.h"
#include "per_step/plan.h"
#include "persistent/plan.h"
#include "registers/plan.h"
#include "wide/plan.h"

namespace aalstm::cuda {

// Of one number for each cell, as if the card had an H100's multiprocessors.
inline double cell_megabytes(const Problem& problem) {
  return 132e-6 * problem.shape.state_size() * problem.bytes() / problem.device.multiprocessors;
}

// By one block in both passes, for one group: all of h, and each slice's terms of its cells' dh.
inline double polled_kilobytes(const Layout& l, int slices, const Problem& problem) {
  return 1e-3 * slices * l.cells() * (problem.bytes() + 4);
}

// A wait, a rate for a block's weights, and one for memory.
inline double cost(const OneBlockPlan& plan, const Problem& problem) {
  const double weights = plan.layout.units * plan.layout.units * problem.gates() * problem.bytes();
  const Index waves = ceil_div(plan.blocks, problem.device.multiprocessors);
  return 0.62 + 7.4e-6 * waves * weights + 7.3 * cell_megabytes(problem);
}

// From the timings of a prototype, which had a simpler cell. A cluster that has its multiprocessors
// to itself takes a wait and a rate for its weights, and one that shares them half as long again.
// These kernels have never been timed, so they are the default only with a fifth to spare.
inline double cost(const ClusterPlan& plan, const Problem&) {
  constexpr double kClearWin = 1.2;
  const ClusterLayout& l = kClusterLayouts[plan.layout];
  const auto wave = [&](Index clusters) {
    return clusters == 0 ? 0 : clusters > plan.spread ? 1.5 : 1;
  };
  const double waves =
      plan.groups / plan.resident * wave(plan.resident) + wave(plan.groups % plan.resident);
  return kClearWin * waves * (0.6 + 0.025 * l.slices * l.gates);
}

// For each turn a wait, and for each slot its instructions and its polls. A large exchange also
// outgrows the L2 cache.
inline double cost(const WidePlan& plan, const Problem& problem) {
  const Layout& l = kWideLayouts[plan.layout];
  const Index groups = problem.shape.directions * ceil_div(problem.shape.batch, l.sequences());
  const double megabytes = 1e-6 * groups * plan.buffer_packs(l, Pass::kBackward) * kPackBytes;
  const double slot = 1.6 + 0.049 * polled_kilobytes(l, plan.slices, problem);
  return plan.turns * (1.56 + plan.slots * slot) + 0.015 * megabytes * megabytes / plan.turns;
}

// For each turn a wait, and a rate for what a multiprocessor polls. The largest layout was timed
// while its backward polls waited for each other, so its own term is now too high if anything.
inline double cost(const RegisterPlan& plan, const Problem& problem) {
  const Layout& l = kLayouts[plan.layout];
  const double sharing =
      std::max(1.0, 1.0 * plan.teams * plan.slices / problem.device.multiprocessors);
  const double of_largest = plan.layout + 1 == kLayoutCount ? 0.029 * plan.slices : 0;
  return plan.turns() *
         (1.77 + 0.042 * sharing * polled_kilobytes(l, plan.slices, problem) + of_largest);
}

// For each launch two barriers, a rate for a block's weights, and one for all the terms of dh.
inline double cost(const PersistentPlan& plan, const Problem& problem) {
  const double weights = plan.columns * plan.depth * problem.bytes();
  const double terms = plan.groups_per_launch * plan.slices * plan.depth * kTile;
  return plan.launches() * (4.7 + 48e-6 * weights + 1.35e-6 * terms);
}

// Four launches, a rate for memory, and one for arithmetic. cuBLAS works on 64 rows at least.
// A multiprocessor of any card but an H100 or its successors has half of both rates at best.
inline double cost(const PerStepPlan&, const Problem& problem) {
  const Shape& shape = problem.shape;
  const double rows = std::max(1.0, 64.0 / shape.batch),
               slowness = uses_tensor_cores(problem.precision) ? 1 : 4;
  const double arithmetic = 5.8e-3 * slowness * rows * shape.hidden * problem.gates();
  const double of_card =
      problem.device.architecture / 10 == 9 || problem.device.architecture / 10 == 10 ? 1 : 2;
  return (problem.bytes() == 2 ? 12.5 : 16.9) +
         of_card * (13.7 + arithmetic) * cell_megabytes(problem);
}

}  // namespace aalstm::cuda
