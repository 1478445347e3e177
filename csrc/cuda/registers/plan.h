// How the register kernels cut a call into blocks: a pure function of shape, precision and device.
//
// A *tile* is 8 hidden units of 8 sequences. A block owns a few tiles, and a thread one cell. A
// *group* is one block's sequences in one direction, and a *slice* one block's units. A *team* is a
// block for each slice. It takes groups in turn, and never waits for another team.
#pragma once

#include "../planning.h"

namespace aalstm::cuda {

constexpr int kSide = 8;
constexpr int kTileCells = kSide * kSide;
constexpr int kMostCopies = 8, kReadersOfACopy = 4;

// The sizes that a kernel must be compiled for, because they index registers.
struct Layout {
  int unit_tiles, sequence_tiles;
  int warps;
  int chunks;  // of a sequence's h, 64 bytes each, that one warp multiplies
  int blocks;  // that fit on a multiprocessor: the kernel's launch bounds make sure of it

  AALSTM_INLINE constexpr int threads() const { return warps * kWarpSize; }
  AALSTM_INLINE constexpr int tiles() const { return unit_tiles * sequence_tiles; }
  AALSTM_INLINE constexpr int cells() const { return tiles() * kTileCells; }
  AALSTM_INLINE constexpr int units() const { return unit_tiles * kSide; }
  AALSTM_INLINE constexpr int sequences() const { return sequence_tiles * kSide; }
  // In forward each warp has one tile of units, and this many warps share its sum.
  AALSTM_INLINE constexpr int parts() const { return warps / unit_tiles; }
  // A *piece* is 16 bytes of a sequence's h. This many fit.
  AALSTM_INLINE constexpr int pieces() const { return parts() * chunks * 4; }

  // Backward's product is (units of h, the block's gates) * (the block's gates, sequences). A warp
  // has this many tiles of 16 rows, each this many tiles of 8 words deep.
  AALSTM_INLINE constexpr int row_tiles(int per_word) const {
    return chunks * per_word / unit_tiles;
  }
  AALSTM_INLINE constexpr int depth_tiles(int per_word, int gates) const {
    return static_cast<int>(ceil_div(gates * units(), 8 * per_word));
  }

  // A *fragment* is a thread's four words of the left operand of one mma.
  AALSTM_INLINE constexpr int fragments(int gates) const { return chunks * gates; }

  // Shared memory holds the warps' partial sums, in packs of four, and then backward's dz.
  AALSTM_INLINE constexpr Region partials(Pass pass, int gates) const {
    return {0, (pass == Pass::kForward ? parts() * ((gates + 3) / 4) * cells() : threads()) *
                   kPackBytes};
  }
  // In words. An odd number of tiles keeps an mma's lanes in different banks.
  AALSTM_INLINE constexpr int dz_pitch(int per_word, int gates) const {
    return (depth_tiles(per_word, gates) | 1) * 8;
  }
  AALSTM_INLINE constexpr Region dz(int per_word, int gates) const {
    return partials(Pass::kBackward, gates).next(sequences() * dz_pitch(per_word, gates) * 4);
  }
  constexpr int shared_bytes(Pass pass, int per_word, int gates) const {
    return (pass == Pass::kForward ? partials(pass, gates) : dz(per_word, gates)).end();
  }
};

// They hold H up to 384, 640 and 1,024 in 16 bits, and half that in TF32.
constexpr Layout kLayouts[] = {{1, 1, 4, 3, 2}, {1, 1, 4, 5, 2}, {1, 2, 8, 4, 1}};
constexpr int kLayoutCount = static_cast<int>(std::size(kLayouts));

// A copy that device code may read.
template <int L>
constexpr Layout kLayout = kLayouts[L];

struct RegisterPlan {
  static constexpr const char* kName = "registers";
  static constexpr int kChoices = kLayoutCount;

  int layout;  // in kLayouts
  int slices, groups, teams;
  int copies;  // of forward's exchange, since readers of one address queue up in L2

  static bool can_run(Precision precision, const Device& device, int) {
    return uses_tensor_cores(precision) && device.cooperative;
  }
  static std::optional<RegisterPlan> make(const Problem& problem, int layout);
  Variant variant() const { return {layout, copies, turns() > 1}; }

  int turns() const { return static_cast<int>(ceil_div(groups, teams)); }

  // The packs in one of the two buffers of a team's exchange.
  AALSTM_INLINE int buffer_packs(const Layout& l, Pass pass) const {
    return pass == Pass::kForward ? copies * l.sequences() * l.pieces()
                                  : slices * slices * l.cells() / 4;
  }
};

// With one layout; nothing if its registers cannot hold H, or the device cannot hold a team.
inline std::optional<RegisterPlan> RegisterPlan::make(const Problem& problem, int layout) {
  const auto& [shape, is_ragged, precision, pass, device, pins] = problem;
  const Layout& l = kLayouts[layout];
  const int slices = static_cast<int>(ceil_div(shape.hidden, l.units()));
  const int room = device.multiprocessors * l.blocks / slices;
  const Index groups = shape.directions * ceil_div(shape.batch, l.sequences());
  const bool holds_h = slices * l.units() * stored_bytes(precision) <= l.pieces() * kPackBytes;
  if (room == 0 || !holds_h) return {};
  const int teams = static_cast<int>(ceil_div(groups, ceil_div(groups, room)));
  // On an H100 one copy is the fastest. NVIDIA found several to be, on an RTX PRO 6000.
  const int copies =
      device.architecture == 90 ? 1 : std::clamp(slices / kReadersOfACopy, 1, kMostCopies);
  return RegisterPlan{layout, slices, static_cast<int>(groups),
                      pins.most_teams > 0 ? std::min(teams, pins.most_teams) : teams,
                      pins.copies > 0 ? pins.copies : copies};
}

}  // namespace aalstm::cuda
