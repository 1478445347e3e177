// How the wide kernels cut a call into blocks: a pure function of shape, precision and device.
//
// They are the register kernels' kin for large batches. A block has 256 cells, a thread for each,
// so a team has few blocks. A *pipeline* is the groups, all of one direction, that a team has in
// flight in one turn. Within a step it works on each in its *slot*, while the others' exchanges
// travel.
#pragma once

#include "../registers/plan.h"

namespace aalstm::cuda {

constexpr int kWideThreads = 256;  // with a ninth warp, each would get 168 registers and not 255
constexpr int kMostSlots = kWarpSize;

// The first two are for 16 bits, and hold H up to 384 and 640. The last is for TF32, up to 384.
constexpr Layout kWideLayouts[] = {{4, 1, 8, 6, 1}, {2, 2, 8, 5, 1}, {2, 2, 8, 6, 1}};
constexpr int kWideLayoutCount = static_cast<int>(std::size(kWideLayouts));

template <int L>
constexpr Layout kWideLayout = kWideLayouts[L];

constexpr bool has_wide_kernel(int layout, Precision precision) {
  return (layout + 1 == kWideLayoutCount) == (precision == Precision::kTf32);
}

// What a thread keeps of a cell while its block is at work on other slots.
AALSTM_INLINE constexpr int carried_packs(Pass pass) { return pass == Pass::kForward ? 3 : 4; }

// A block's shared memory.
struct WideRegions {
  Region operand;    // forward's h; or two buffers of backward's dz
  Region partials;   // forward's
  Region sequences;  // (slots, sequences)
  Region carried;    // (slots, packs, threads)

  AALSTM_INLINE constexpr WideRegions(const Layout& l, Pass pass, int per_word, int gates,
                                      int slots)
      : operand{0, l.sequences() * (pass == Pass::kForward ? l.pieces() * kPackBytes
                                                           : 2 * l.dz_pitch(per_word, gates) * 4)},
        partials(operand.next(pass == Pass::kForward ? l.partials(pass, gates).bytes : 0)),
        sequences(partials.next(slots * l.sequences() * kPackBytes)),
        carried(sequences.next(slots * carried_packs(pass) * kWideThreads * kPackBytes)) {}
};

struct WidePlan {
  static constexpr const char* kName = "wide";
  static constexpr int kChoices = kWideLayoutCount;

  int layout;  // in kWideLayouts
  int slices;
  int pipelines;  // in each direction. Pipeline i has groups i, i + pipelines and so on, longest
                  // first.
  int slots, teams, turns;
  int pieces;  // of a sequence's h that the slices own

  static bool can_run(Precision precision, const Device& device, int layout) {
    return RegisterPlan::can_run(precision, device, 0) && has_wide_kernel(layout, precision);
  }
  static std::optional<WidePlan> make(const Problem& problem, int layout);
  Variant variant() const { return {layout, 0, turns > 1, true}; }

  // The packs in one of the two buffers of a group's exchange.
  AALSTM_INLINE int buffer_packs(const Layout& l, Pass pass) const {
    return pass == Pass::kForward ? l.sequences() * ((pieces + 3) & ~3)
                                  : slices * slices * (kWideThreads / 4);
  }
};

// With one layout; nothing if its registers cannot hold H, or the device cannot hold a team. The
// fewest turns, and then the fewest slots. A dense batch takes no more teams than that needs, which
// leaves room for other streams' kernels; a ragged one ends sooner with all that fit.
inline std::optional<WidePlan> WidePlan::make(const Problem& problem, int layout) {
  const Shape& shape = problem.shape;
  const Device& device = problem.device;
  const bool is_ragged = problem.is_ragged;
  const int most_teams = problem.pins.most_teams, most_slots = problem.pins.most_slots;
  const Layout& l = kWideLayouts[layout];
  const int slices = static_cast<int>(ceil_div(shape.hidden, l.units()));
  const int pieces = slices * l.units() * problem.bytes() / kPackBytes;
  Index room = device.multiprocessors / slices;
  if (pieces > l.pieces() || room == 0) return {};
  if (most_teams > 0) room = std::min<Index>(room, most_teams);

  const auto fits = [&](Pass pass, int slots) {
    return WideRegions(l, pass, 4 / problem.bytes(), problem.gates(), slots).carried.end() <=
           device.shared_bytes;
  };
  const Index groups = ceil_div(shape.batch, l.sequences());
  int slots = static_cast<int>(std::min<Index>(most_slots > 0 ? most_slots : kMostSlots, groups));
  while (slots > 0 && !(fits(Pass::kForward, slots) && fits(Pass::kBackward, slots))) --slots;
  if (slots == 0) return {};

  const Index turns = ceil_div(shape.directions * ceil_div(groups, slots), room);
  const Index most_pipelines = std::min(groups, turns * room / shape.directions);
  slots = static_cast<int>(ceil_div(groups, most_pipelines));
  const Index pipelines = is_ragged ? most_pipelines : ceil_div(groups, slots);
  const Index all = shape.directions * pipelines;
  const Index teams = is_ragged ? std::min(room, all) : ceil_div(all, turns);
  return WidePlan{layout,
                  slices,
                  static_cast<int>(pipelines),
                  slots,
                  static_cast<int>(teams),
                  static_cast<int>(turns),
                  pieces};
}

}  // namespace aalstm::cuda
