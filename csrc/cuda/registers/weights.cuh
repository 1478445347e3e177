// The order in which the register kernels and the wide kernels hold the recurrent weights.
#pragma once

#include "../products/pack_weights.cuh"
#include "plan.h"

namespace aalstm::cuda {

// See PackWeights.
template <Precision P>
struct RegisterOrder {
  Layout layout;
  Pass pass;

  AALSTM_DEVICE Fragment operator()(int gates, int slice, const Lane& lane, int index) const {
    const int first_unit = slice * layout.units();
    return pass == Pass::kForward ? forward(gates, first_unit, lane, index)
                                  : backward(gates, first_unit, lane, index);
  }

 private:
  // A sum may take its terms in any order, so a lane's words are those of one piece of h.
  //
  // Fragments are (chunks, gates). Two gates fill an mma's rows, and take one fragment for each
  // half of the piece. The seventh gate fills the rows with its own two halves.
  AALSTM_DEVICE Fragment forward(int gates, int first_unit, const Lane& lane, int index) const {
    constexpr int kHalf = 2 * kPerWord<P>;
    const int unit = first_unit + lane.warp % layout.unit_tiles * kSide + lane.row;
    const int part = lane.warp / layout.unit_tiles, gate = index % gates;
    const int piece = (index / gates * layout.parts() + part) * 4 + lane.pair;
    const bool is_alone = gate == gates / 2 * 2;
    return {{gate / 2 * 2, unit, (piece * 2 + gate % 2) * kHalf},
            {!is_alone, 0, is_alone * kHalf},
            {0, 0, 1}};
  }

  // The fragments' columns, end to end, are (row tiles, gates, units). So seven gates of 16 bits
  // leave no half of a fragment empty: the next row tile starts there. Rows r and r + 8 are
  // neighbouring units of h, so that a lane's four sums have one owner.
  AALSTM_DEVICE Fragment backward(int gates, int first_unit, const Lane& lane, int index) const {
    const int terms = gates * layout.units(), column = (index * 8 + lane.pair * 2) * kPerWord<P>;
    const int term = column % terms, row_tile = column / terms * layout.warps + lane.warp;
    return {
        {term / layout.units(), first_unit + term % layout.units(), row_tile * 16 + lane.row * 2},
        {0, 0, 1},
        {0, 1, 0}};
  }
};

template <Precision P>
using PackForRegisters = PackWeights<P, RegisterOrder<P>>;

template <Precision P>
PackForRegisters<P> pack_for_registers(Staging<P>& staging, const Request& request,
                                       const Layout& layout, Pass pass, int slices) {
  const int fragments = layout.fragments(request.shape.cell.gates);
  return {staging, request, {layout, pass}, slices, fragments, layout.threads()};
}

}  // namespace aalstm::cuda
