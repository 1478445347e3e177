// The three products with the aspect, as jobs, for a batch so small that cuBLAS's launches would
// take longer than their arithmetic. Each is B x H x 3H.
#pragma once

#include "batch.cuh"
#include "block_sums.cuh"

namespace aalstm::cuda {

// A thread's part in a (rows, columns) product, which is cut into tiles of 4 rows by 1 column.
template <class R>
class TileSums {
  static constexpr int kRows = kMostSumsOfTile;
  // Values of k whose factors are all loaded before any is used, and so share one trip to L2.
  static constexpr int kInFlight = 24 / sizeof(R);

 public:
  struct Sizes {
    int rows, columns, depth;

    AALSTM_INLINE Tiling tiling() const {
      return {(rows + kRows - 1) / kRows * columns, depth, 2 * kInFlight};
    }
    AALSTM_INLINE int blocks() const { return static_cast<int>(tiling().blocks()); }
  };

  // `terms_are_adjacent` says whether the right factor is contiguous in k, or in its columns.
  AALSTM_DEVICE TileSums(const Sizes& sizes, unsigned block, bool terms_are_adjacent)
      : sizes_(sizes),
        parts_(sizes.tiling().parts),
        own_(sizes.tiling(), block, terms_are_adjacent) {}

  // `left(row, k)` and `right(k, column)` are the factors' elements.
  template <class Left, class Right>
  AALSTM_DEVICE void add_product(Left left, Right right) {
    const int first_row = row(own_.tile, 0), own_column = column(own_.tile);
    AALSTM_DO_NOT_UNROLL
    for (int first = own_.part; first < sizes_.depth; first += kInFlight * parts_) {
      R a[kInFlight][kRows], b[kInFlight];
      AALSTM_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        const int k = min(first + j * parts_, sizes_.depth - 1);  // clamped: a branch would wait
        b[j] = right(k, own_column);
        AALSTM_UNROLL
        for (int i = 0; i < kRows; ++i) a[j][i] = left(min(first_row + i, sizes_.rows - 1), k);
      }
      AALSTM_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        const bool counts = first + j * parts_ < sizes_.depth;
        AALSTM_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const R sum = sums_[i] + a[j][i] * b[j];
          sums_[i] = counts ? sum : sums_[i];
        }
      }
    }
  }

  // The whole block calls this. One thread calls `store(row, column, sum)` for each element.
  template <class Store>
  AALSTM_DEVICE void finish(Store store) const {
    own_.finish(sums_, [&](Index tile, int i, R sum) {
      if (row(tile, i) < sizes_.rows) store(row(tile, i), column(tile), sum);
    });
  }

 private:
  AALSTM_DEVICE int row(Index tile, int i) const { return int(tile) / sizes_.columns * kRows + i; }
  AALSTM_DEVICE int column(Index tile) const { return int(tile) % sizes_.columns; }

  const Sizes sizes_;
  const int parts_;
  const BlockSums own_;
  R sums_[kRows] = {};
};

// What the three jobs read. A job that is left zero has no blocks.
template <Precision P>
struct AspectFactors {
  using Sums = TileSums<Real<P>>;

  int batch, hidden, directions;
  Array<const void> aspect;                     // (B, H)
  Array<const void> weight_aa[kMaxDirections];  // (3H, H)

  static AspectFactors of(const Request& request) {
    const Shape& shape = request.shape;
    return {static_cast<int>(shape.batch),
            static_cast<int>(shape.hidden),
            static_cast<int>(shape.directions),
            request.in.aspect,
            {request.in.weights[0].weight_aa, request.in.weights[1].weight_aa}};
  }

  AALSTM_INLINE int gate_rows() const { return kAspectGates * hidden; }

  // Calls `use` with a function from (row, column) to the element. The branch on the array's type
  // is taken once, outside the loop whose loads must overlap.
  template <class Use>
  AALSTM_DEVICE void with_elements(const Array<const void>& array, Use use) const {
    if constexpr (stored_bytes(P) == 2) {
      if (array.is_full_precision) {
        return use([&](int row, int column) {
          return static_cast<float>(
              static_cast<Stored<P>>(static_cast<const float*>(array.data)[row * hidden + column]));
        });
      }
    }
    use([&](int row, int column) {
      return static_cast<Real<P>>(static_cast<const Stored<P>*>(array.data)[row * hidden + column]);
    });
  }
};

// from_aspect = A * weight_aa^T.
template <Precision P>
struct ProjectAspect : AspectFactors<P> {
  using Sums = typename AspectFactors<P>::Sums;
  Matrix<void> to;  // (D, B, 3H)

  AALSTM_INLINE typename Sums::Sizes sizes() const {
    return {this->batch, this->gate_rows(), this->hidden};
  }
  AALSTM_INLINE Index blocks() const { return this->directions * sizes().blocks(); }

  AALSTM_DEVICE void run(const Batch&, unsigned block) const {
    const int direction = block / sizes().blocks();
    Sums sums(sizes(), block % sizes().blocks(), true);
    this->with_elements(this->aspect, [&](auto aspect) {
      this->with_elements(this->weight_aa[direction], [&](auto weight) {
        sums.add_product(aspect, [&](int k, int row) { return weight(row, k); });
      });
    });
    sums.finish([&](int sequence, int row, Real<P> sum) {
      write<P>(to.data, direction * to.stride + sequence * to.pitch + row, sum,
               to.is_full_precision);
    });
  }
};

// weight_aa A entered every step alike, so both gradients come from dz summed over the steps.
template <Precision P>
struct AspectGradients : AspectFactors<P> {
  using Sums = typename AspectFactors<P>::Sums;
  Matrix<void> dz_sums, d_aspect;  // as in BackwardArguments
  Array<void> grad_aspect, grad_weight_aa[kMaxDirections];

  AALSTM_INLINE typename Sums::Sizes of_aspect() const {
    return {grad_aspect.data ? this->batch : 0, this->hidden, this->gate_rows()};
  }
  AALSTM_INLINE typename Sums::Sizes of_weight() const {
    return {this->gate_rows(), this->hidden, this->batch};
  }
  AALSTM_INLINE Index blocks() const {
    return of_aspect().blocks() + this->directions * of_weight().blocks();
  }

  AALSTM_DEVICE void run(const Batch&, unsigned block) const {
    const unsigned first = of_aspect().blocks(), each = of_weight().blocks();
    if (block < first) return sum_for_aspect(block);
    sum_for_weight((block - first) / each, (block - first) % each);
  }

 private:
  static AALSTM_DEVICE Real<P> at(const Matrix<void>& sums, int direction, int sequence,
                                  int column) {
    const auto* const own = static_cast<const Real<P>*>(sums.data) + direction * sums.stride;
    return own[sequence * static_cast<int>(sums.pitch) + column];  // a small pass fits an int
  }

  AALSTM_DEVICE Real<P> dz(int direction, int sequence, int row) const {
    return at(dz_sums, direction, sequence, kOwnGates * this->hidden + row);
  }

  AALSTM_DEVICE void sum_for_aspect(unsigned block) const {
    Sums sums(of_aspect(), block, false);
    for (int d = 0; d < this->directions; ++d) {
      this->with_elements(this->weight_aa[d], [&](auto weight) {
        sums.add_product([&](int sequence, int row) { return dz(d, sequence, row); }, weight);
      });
    }
    sums.finish([&](int sequence, int unit, Real<P> sum) {
      for (int d = 0; d < this->directions; ++d) sum += at(d_aspect, d, sequence, unit);
      write<P>(grad_aspect, sequence * this->hidden + unit, sum);
    });
  }

  AALSTM_DEVICE void sum_for_weight(int direction, unsigned block) const {
    if (!grad_weight_aa[direction].data) return;
    Sums sums(of_weight(), block, false);
    this->with_elements(this->aspect, [&](auto aspect) {
      sums.add_product([&](int row, int sequence) { return dz(direction, sequence, row); }, aspect);
    });
    sums.finish([&](int row, int unit, Real<P> sum) {
      write<P>(grad_weight_aa[direction], row * this->hidden + unit, sum);
    });
  }
};

}  // namespace aalstm::cuda
