// How the persistent kernels cut a call into blocks: a pure function of shape, precision and
// device.
//
// A *group* is 16 sequences in one direction. A *slice* is `units` hidden units with all their
// gates. One block computes one slice of one group, and has a thread for each of its cells.
#pragma once

#include <initializer_list>

#include "../planning.h"

namespace aalstm::cuda {

constexpr int kTile = 16;  // the side of a tensor-core tile, and the sequences in a group
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

struct PersistentPlan {
  static constexpr const char* kName = "persistent";
  static constexpr int kChoices = 1;  // one kernel has slices of every width

  int units;    // in a slice: 4, 8 or 16
  int depth;    // H rounded up to whole tiles; the excess is zeros
  int slices;   // depth / units
  int columns;  // gates * units rounded up likewise; column (gate * units + unit) is one gate
  // Forward's warps share out the tiles of columns, and split each sum where there are warps left.
  int tiles, splits;
  Index groups;
  Index groups_per_launch;

  // (columns, depth), rows `weight_pitch` apart.
  Region weights;
  int weight_pitch;
  // The left factor of a step: (16, depth) of h, or (16, columns) of dz.
  Region operand;
  int operand_pitch;
  // Sums from several warps, on their way to the cells' threads.
  Region partials;

  static bool can_run(Precision, const Device& device, int) { return device.cooperative; }
  static std::optional<PersistentPlan> make(const Problem& problem, int);
  Variant variant() const { return {units, 0, launches() > 1}; }

  // They run one after another, each through all the steps.
  Index launches() const { return ceil_div(groups, groups_per_launch); }
  int shared_bytes() const { return partials.end(); }
};

// A row length in shared memory. An odd multiple of wmma's row alignment (32 bytes for 16-bit
// types, else 16) spreads a tile's rows over as many banks as that alignment allows.
constexpr int padded_pitch(int elements, int element_bytes) {
  const int step = (element_bytes == 2 ? 32 : 16) / element_bytes;
  return (elements / step | 1) * step;
}

// There is never more than one block for each multiprocessor, so all are resident together whatever
// registers the compiler used.
inline PersistentPlan persistent_plan(const Shape& shape, Precision precision, Pass pass,
                                      const Device& device, int units) {
  PersistentPlan plan{};
  plan.units = units;
  plan.depth = static_cast<int>(round_up(shape.hidden, kTile));
  plan.slices = plan.depth / units;
  plan.columns = static_cast<int>(round_up(shape.cell.gates * units, kTile));
  plan.tiles = plan.columns / kTile;
  plan.splits = kWarps / plan.tiles;
  plan.groups = shape.directions * ceil_div(shape.batch, kTile);
  plan.groups_per_launch = std::min<Index>(plan.groups, device.multiprocessors / plan.slices);

  const int stored = stored_bytes(precision);
  plan.weight_pitch = padded_pitch(plan.depth, stored);
  plan.operand_pitch = padded_pitch(pass == Pass::kForward ? plan.depth : plan.columns, stored);
  plan.weights = {0, plan.columns * plan.weight_pitch * stored};
  plan.operand = plan.weights.next(kTile * plan.operand_pitch * stored);
  plan.partials =
      plan.operand.next(pass == Pass::kBackward ? kThreads * kPackBytes
                                                : kWarps * kTile * kTile * state_bytes(precision));
  return plan;
}

// The plan with the fewest launches, and among those the most blocks; nothing if none fits both
// passes. A pinned layout is a slice's units.
inline std::optional<PersistentPlan> PersistentPlan::make(const Problem& problem, int) {
  const auto& [shape, is_ragged, precision, pass, device, pins] = problem;
  std::optional<PersistentPlan> best;
  for (const int units : {16, 8, 4}) {
    if (pins.layout >= 0 && units != pins.layout) continue;
    const PersistentPlan forward = persistent_plan(shape, precision, Pass::kForward, device, units),
                         backward =
                             persistent_plan(shape, precision, Pass::kBackward, device, units);
    const int bytes = std::max(forward.shared_bytes(), backward.shared_bytes());
    if (forward.groups_per_launch == 0 || bytes > device.shared_bytes) continue;
    if (best && forward.launches() > best->launches()) continue;
    best = pass == Pass::kForward ? forward : backward;
  }
  if (best && pins.most_teams > 0)
    best->groups_per_launch = std::min<Index>(best->groups_per_launch, pins.most_teams);
  return best;
}

}  // namespace aalstm::cuda
