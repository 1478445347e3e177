// Prints how csrc/cpu divides work between threads, for test_cpu_work_split.py.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "../csrc/cpu/team.h"

using aalstm::Index;
using namespace aalstm::cpu;

namespace {

// Each thread's share, after many passes on simulated cores of these speeds.
void print_settled_shares(const std::vector<double>& speeds) {
  Shares shares(speeds.size());
  const auto share = [&](std::size_t rank) {
    const Fraction fraction = shares.of(rank);
    return double(fraction.end - fraction.begin) / double(fraction.whole);
  };
  std::vector<double> busy(speeds.size());
  for (int pass = 0; pass < 50; ++pass) {
    for (std::size_t rank = 0; rank < busy.size(); ++rank) busy[rank] = share(rank) / speeds[rank];
    shares.adapt(busy);
  }
  for (std::size_t rank = 0; rank < busy.size(); ++rank) std::printf("%f\n", share(rank));
}

// The rectangles that real threads take in each of many passes, while the first is held back.
void print_rectangles(int threads, bool adaptive, Index blocks, Index width, Index rows) {
  for (int pass = 0; pass < 20; ++pass) {
    test::Team::run(threads, adaptive, [&](const test::Team& team) {
      if (adaptive && team.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      team.barrier();
      team.for_rectangles(blocks, width, rows, [&](Range across, Range down) {
        std::printf("%d %ld %ld %ld %ld %ld\n", pass, team.rank(), across.begin, across.end,
                    down.begin, down.end);
      });
    });
  }
}

}  // namespace

int main(int count, char** arguments) {
  std::vector<double> numbers;
  for (int i = 2; i < count; ++i) numbers.push_back(std::atof(arguments[i]));
  if (std::string(arguments[1]) == "shares") {
    print_settled_shares(numbers);
  } else {
    print_rectangles(int(numbers[0]), numbers[1] != 0, Index(numbers[2]), Index(numbers[3]),
                     Index(numbers[4]));
  }
}
