// usage: work_split THREADS BLOCKS WIDTH ROWS. Prints the rectangles that each thread of csrc/cpu
// takes, for cpu/test_work_split.py.
#include <cstdio>
#include <cstdlib>

#include "../../csrc/cpu/team.h"

using namespace aalstm::cpu;

int main(int, char** arguments) {
  const auto number = [&](int index) { return std::atoi(arguments[index]); };
  test::Team::run(number(1), [&](const test::Team& team) {
    team.for_rectangles(number(2), number(3), number(4), [&](Range across, Range down) {
      std::printf("%ld %ld %ld %ld %ld\n", team.rank(), across.begin, across.end, down.begin,
                  down.end);
    });
  });
}
