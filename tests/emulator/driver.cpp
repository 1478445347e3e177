// Runs whole passes, forward and backward, with no Python in the process: for the sanitizers, and
// for copies of the kernels with faults planted in them.
//
// usage: driver ALGORITHM STEPS BATCH HIDDEN MULTIPROCESSORS [LAYOUT COPIES_OR_SLOTS].
// Fails if a result is not finite, or depends on the order. -DPRECISIONS=... lists what to compile
// and run.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "pass.cuh"
#include "platform/device.cu"

using namespace aalstm;
using namespace aalstm::cuda;

namespace {

using emulator::Order;

// ThreadSanitizer finds a race whatever the order, and takes a millisecond to start each fiber.
#ifdef __SANITIZE_THREAD__
constexpr Order kOrders[] = {Order::kForward};
constexpr CellLayout kCells[] = {AspectLstm::layout(), Gru::layout()};
#elif defined(__SANITIZE_ADDRESS__)  // what is addressed does not depend on the order
constexpr Order kOrders[] = {Order::kShuffled};
constexpr CellLayout kCells[] = {AspectLstm::layout(), Lstm::layout(), Gru::layout()};
#else
constexpr Order kOrders[] = {Order::kForward, Order::kReversed, Order::kShuffled};
constexpr CellLayout kCells[] = {AspectLstm::layout(), Lstm::layout(), Gru::layout()};
#endif

// Allocations of the exact size, so that AddressSanitizer sees any overrun.
class Memory {
 public:
  void* uninitialised(std::size_t bytes) {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0) throw std::bad_alloc();
    blocks_.emplace_back(memory, std::free);
    return std::memset(memory, 0xff, bytes);  // NaN in every type
  }

  template <class T>
  T* random(Index count) {
    T* const array = static_cast<T*>(uninitialised(count * sizeof(T)));
    for (Index i = 0; i < count; ++i) array[i] = T(uniform_(generator_));
    return array;
  }

  // An array that the kernels must fill.
  template <class T>
  T* result(Index count) {
    T* const array = static_cast<T*>(uninitialised(count * sizeof(T)));
    readers_.push_back([=](std::vector<float>& all) {
      for (Index i = 0; i < count; ++i) all.push_back(float(array[i]));
    });
    return array;
  }

  std::vector<float> results() const {
    std::vector<float> all;
    for (const auto& read : readers_) read(all);
    return all;
  }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> blocks_;
  std::vector<std::function<void(std::vector<float>&)>> readers_;
  std::minstd_rand generator_;
  std::uniform_real_distribution<float> uniform_{-0.5f, 0.5f};
};

// Between them, these take every job.
enum class CallKind {
  kPlain,    // lengths on the device
  kIndexed,  // with every extra, and batch first
  kPacked    // with the cells and the regularisers, and inputs that are float32 in 16 bits
};

bool takes_extras(const Shape& shape) {
  return with_cell(shape.cell, [](auto cell) { return cell.kTakesExtras; });
}

template <Precision P>
std::vector<float> run(const Shape& shape, CallKind kind, const Device& device,
                       PlanOptions options) {
  using S = Stored<P>;
  Memory m;
  const bool has_extras = kind != CallKind::kPlain && takes_extras(shape),
             is_packed = kind == CallKind::kPacked;
  const bool is_full_precision = is_packed && stored_bytes(P) == 2;
  const Index steps = shape.steps, batch = shape.batch, hidden = shape.hidden, inputs = 3;
  const Index states = shape.state_size(), width = shape.directions * hidden;
  const Index aspect_rows = shape.has_aspect() ? 3 * hidden : 0;
  // From one past the longest valid length down to -1: the kernels must clamp both.
  std::vector<Index> lengths(batch);
  for (Index b = 0; b < batch; ++b) lengths[b] = steps + 1 - b % (steps + 3);
  // Likewise the index. Readers of one sentence differ in length here, which must be harmless.
  std::vector<Index> index(batch);
  for (Index b = 0; b < batch; ++b) index[b] = b * 2 % 7 - 1;
  std::vector<std::uint32_t> seeds(states);
  std::iota(seeds.begin(), seeds.end(), 0);
  Extras<void> extras{batch, nullptr, nullptr, nullptr, 0, 0};
  if (has_extras) extras = {batch, nullptr, m.random<Real<P>>(states), seeds.data(), 0.25, 0x4000};
  if (kind == CallKind::kIndexed) extras.sentences = 4, extras.input_index = index.data();

  // Packed from the last sequence to the first, and with ranks that are out of range at both ends.
  std::vector<int> table(batch + 1 + steps);
  std::vector<Index> ranks(batch);
  Index rows = 0;
  const auto ranked_length = [&](Index rank) { return steps - rank * steps / batch; };
  for (Index b = 0; b < batch; ++b)
    table[b + 1] = table[b] + ranked_length(b), ranks[b] = batch - 1 - b;
  ++ranks.front(), --ranks.back();
  for (Index step = 0; step < steps; ++step) {
    table[batch + 1 + step] = rows;
    for (Index b = 0; b < batch; ++b) rows += ranked_length(b) > step;
  }
  const Lengths given =
      is_packed ? Lengths{nullptr, nullptr, table.data(), batch + 1 + steps, ranks.data()}
                : Lengths{lengths.data(), nullptr, nullptr, 0, nullptr};
  const auto strides = [&](Index sequences, Index columns) {
    return is_packed    ? Strides{0, columns, 1, true}
           : has_extras ? Strides{columns, steps * columns, 1, false}
                        : Strides{sequences * columns, columns, 1, false};
  };
  const Strides x_strides = strides(extras.sentences, inputs), y_strides = strides(batch, width);
  const Index outputs = (is_packed ? rows : steps * batch) * width;

  const auto all_inputs = [&](auto make) {
    using Given = Array<std::remove_pointer_t<decltype(make(0, false))>>;
    const auto array = [&](Index count) {
      return Given{make(count, is_full_precision), count && is_full_precision};
    };
    InputsOf<Given> all{array((is_packed ? rows : steps * extras.sentences) * inputs),
                        array(shape.has_aspect() * batch * hidden),
                        array(states),
                        array(states),
                        {}};
    for (Index d = 0; d < shape.directions; ++d) {
      all.weights[d] = {array(shape.weight_rows() * inputs),
                        array(shape.weight_rows() * hidden),
                        array(shape.weight_rows()),
                        array(shape.weight_rows()),
                        array(aspect_rows * hidden),
                        array(aspect_rows * hidden),
                        array(aspect_rows)};
    }
    return all;
  };
  const auto random = [&](Index count, bool is_float32) -> const void* {
    return !count       ? nullptr
           : is_float32 ? static_cast<void*>(m.random<float>(count))
                        : m.random<S>(count);
  };
  const auto result = [&](Index count, bool is_float32) -> void* {
    return !count       ? nullptr
           : is_float32 ? static_cast<void*>(m.result<float>(count))
                        : m.result<S>(count);
  };
  const auto all_outputs = [&](auto make) {
    using Void = std::remove_pointer_t<decltype(make(0, false))>;
    using Element = std::conditional_t<std::is_const_v<Void>, const S, S>;
    Element* const y = static_cast<Element*>(make((1 + has_extras) * outputs, false));
    return Outputs<Void>{y, make(states, false), make(states, is_full_precision),
                         has_extras ? y + outputs : nullptr};
  };
  const Request request{shape,  inputs,     given,     all_inputs(random),
                        extras, has_extras, x_strides, is_full_precision};
  const ForwardRequest forward{request, all_outputs(result), y_strides,
                               m.uninitialised(request.reserved_h_offset(P) + outputs * sizeof(S))};
  const BackwardRequest backward{
      request, forward.reserve, all_outputs(random), all_inputs(result), y_strides, x_strides};

  static const BlasLibrary library = BlasLibrary::find(nullptr);  // this program's own
  emulator::BlasHandle handle;
  const Blas blas(library, &handle, P);
  const Context context{device, nullptr, blas,
                        [&](std::size_t bytes) { return m.uninitialised(bytes); }};
  options.is_small = (kind == CallKind::kIndexed) != shape.has_aspect();
  options.uploads = !shape.has_aspect();
  const auto launch = [&](const auto& pass) {
    const auto plan = Plans(pass, P, pass.kPass, device, options).take();
    if (!plan || !Launcher<P>::run(pass, *plan, context)) throw std::runtime_error("no such plan");
  };
  launch(forward), launch(backward);
  return m.results();
}

template <Precision P>
void check_orders(const Shape& shape, CallKind kind, const Device& device,
                  const PlanOptions& options) {
  bool can_run = false;
  for_each_algorithm([&](int i, auto empty) {
    can_run |= options.allowed[i] && empty.can_run(P, device, std::max(options.layout, 0));
  });
  if (!can_run) return;
  std::vector<float> first;
  for (const Order order : kOrders) {
    emulator::settings.order = order;
    const std::vector<float> results = run<P>(shape, kind, device, options);
    for (const float value : results) {
      if (!std::isfinite(value)) throw std::runtime_error("a result is not finite");
    }
    if (first.empty()) first = results;
    if (results != first) throw std::runtime_error("the results depend on the order of threads");
  }
}

template <int... Precisions>
void check_precisions(const Shape& shape, const Device& device, const PlanOptions& options) {
  for (const CallKind kind : {CallKind::kPlain, CallKind::kIndexed, CallKind::kPacked}) {
    if (kind == CallKind::kIndexed && !takes_extras(shape)) continue;
    (check_orders<static_cast<Precision>(Precisions)>(shape, kind, device, options), ...);
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 6 && count != 8) throw std::runtime_error("see the usage in driver.cpp");
  const auto number = [&](int index) { return std::atoi(arguments[index]); };
  PlanOptions options{};
  for_each_algorithm(
      [&](int i, auto empty) { options.allowed[i] = !std::strcmp(empty.kName, arguments[1]); });
  emulator::settings.multiprocessors = emulator::settings.usable_multiprocessors = number(5);
  if (count == 8) options.layout = number(6), options.copies = options.most_slots = number(7);
  for (const CellLayout cell : kCells) {
    check_precisions<PRECISIONS>({number(2), number(3), number(4), 1 + cell.has_aspect(), cell},
                                 open_device(0, nullptr), options);
  }
  std::printf("clean: %ld products\n", emulator::log.products);
} catch (const std::runtime_error& error) {
  std::printf("caught: %s\n", error.what());
  return 1;
}
