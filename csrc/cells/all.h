// The one list of the cells.
#pragma once

#include "gru.h"
#include "lstm.h"

namespace aalstm {

// Calls `use` with a value of the cell's type.
template <class Use>
auto with_cell(CellLayout cell, Use use) {
  if (cell.number == AspectLstm::layout().number) return use(AspectLstm{});
  if (cell.number == Gru::layout().number) return use(Gru{});
  return use(Lstm{});
}

}  // namespace aalstm
