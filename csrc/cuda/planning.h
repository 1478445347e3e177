// What each algorithm's plan is made from, and what it has to say of itself.
//
// A plan is a struct with these members. plan.h lists them all, and cost.h prices each.
//
//   - kName
//   - kChoices: the number of layouts that it chooses between
//   - static bool can_run(Precision, const Device&, int layout)
//   - static std::optional<Self> make(const Problem&, int layout): nothing if it does not fit
//   - Variant variant() const
#pragma once

#include <algorithm>
#include <optional>

#include "platform/device.h"
#include "platform/precision.h"

namespace aalstm::cuda {

// A check pins these, so that its small case runs what a large call will; so do the benchmarks and
// tests. The defaults leave everything to the plan.
struct Pins {
  int layout = -1;
  int copies = 0, most_teams = 0, most_slots = 0;
};

struct Problem {
  const Shape& shape;
  bool is_ragged;
  Precision precision;
  Pass pass;
  const Device& device;
  const Pins& pins;

  int gates() const { return shape.cell.gates; }
  int bytes() const { return stored_bytes(precision); }
};

// All that selects different code in a plan, besides the hidden size and the aspect.
struct Variant {
  int layout = -1, copies = 0;
  bool takes_turns = false;
  bool has_slots = false;  // so only a large batch runs all of its code
};

}  // namespace aalstm::cuda
