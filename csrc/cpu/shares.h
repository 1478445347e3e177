// How much of a pass each thread takes.
//
// Cores differ in speed: some are built slower, and a virtual core loses up to half of its rate
// while a neighbour uses the same physical one. With equal parts the others wait for it at every
// step. So each pass moves work away from the threads that were busy for longest in the last.
// No result depends on which thread computes it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <vector>

#include "range.h"

namespace aalstm::cpu {

// The part [begin, end) of a whole.
struct Fraction {
  Index begin, end, whole;

  // Rounds to nearest, so that shares which are almost equal still halve an even count.
  Range of(Index count) const {
    const Index half = (whole - 1) / 2;
    return {(count * begin + half) / whole, (count * end + half) / whole};
  }
};

// Adds up the time for which it runs, which it does from the first.
class Stopwatch {
 public:
  void start() { started_ = Clock::now(); }
  void stop() { total_ += Clock::now() - started_; }
  double seconds() const { return std::chrono::duration<double>(total_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point started_ = Clock::now();
  Clock::duration total_{};
};

class Shares {
 public:
  explicit Shares(std::size_t threads) : weights_(threads, kEqual) {}

  std::size_t threads() const { return weights_.size(); }

  Fraction of(std::size_t rank) const {
    return {sum_before(rank), sum_before(rank + 1), sum_before(threads())};
  }

  // `busy` is the time for which each thread worked on its share. A long one may be a single
  // interruption, so a weight goes only a little of the way to evening the times out.
  void adapt(const std::vector<double>& busy) {
    if (*std::min_element(busy.begin(), busy.end()) <= 0) return;  // a thread did not run
    const double mean_busy = std::accumulate(busy.begin(), busy.end(), 0.0) / double(threads());
    const double mean_weight = double(sum_before(threads())) / double(threads());
    for (std::size_t rank = 0; rank < threads(); ++rank) {
      const double change =
          std::clamp(std::sqrt(mean_busy / busy[rank]), 1 / kMostChange, kMostChange);
      const double relative = double(weights_[rank]) / mean_weight * change;
      weights_[rank] = std::lround(kEqual * std::clamp(relative, 1 / kMostUneven, kMostUneven));
    }
  }

 private:
  static constexpr Index kEqual = 256;
  static constexpr double kMostChange = 1.04, kMostUneven = 2;

  Index sum_before(std::size_t rank) const {
    return std::accumulate(weights_.data(), weights_.data() + rank, Index{0});
  }

  std::vector<Index> weights_;
};

}  // namespace aalstm::cpu
