// Ranges of indices, and their division.
#pragma once

#include <algorithm>

#include "../shape.h"

namespace aalstm::cpu {

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
};

// Which of `count` things has this turn: they go from the last if `sweep` is negative.
constexpr Index index_in_sweep(Index sweep, Index turn, Index count) {
  return sweep < 0 ? count - 1 - turn : turn;
}

// Cuts a range that is not empty into the fewest parts of at most `most`, as evenly as possible: 13
// rows as 5 + 4 + 4 keep the multipliers busy, where the last of 6 + 6 + 1 would wait on its loads.
class EvenParts {
 public:
  EvenParts(Range whole, Index most)
      : first_(whole.begin),
        count_(ceil_div(whole.size(), most)),
        small_(whole.size() / count_),
        large_count_(whole.size() % count_) {}

  Index count() const { return count_; }
  Range operator[](Index part) const { return {begin(part), begin(part + 1)}; }
  Range in_sweep(Index sweep, Index turn) const {
    return (*this)[index_in_sweep(sweep, turn, count_)];
  }

 private:
  Index begin(Index part) const { return first_ + part * small_ + std::min(part, large_count_); }

  Index first_, count_, small_, large_count_;
};

}  // namespace aalstm::cpu
