// A pass's scratch memory, and the copies into it and out of it.
//
// A scratch matrix stands in for any tensor that the cells or cuBLAS cannot take as it is: one that
// is float32 under autocast, packed or not steps first. Also, cuBLAS has its fast kernels only for
// rows that start on 16 bytes and are a multiple of 16 bytes long, which those of H = 300 in 16
// bits are not. So the products run over padded sizes. The padding of a sum's terms is zeros.
#pragma once

#include <algorithm>
#include <utility>

#include "row_jobs.cuh"

namespace aalstm::cuda {

// The part of one of `matrices` that starts at a row and a column.
template <Precision P, class Void>
Matrix<Void> part_of(const Matrix<Void>& matrices, Index matrix, Index row = 0, Index column = 0) {
  const Index offset = matrix * matrices.stride + row * matrices.pitch + column;
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(matrices.data);
  return {reinterpret_cast<Void*>(first + offset * element_bytes(P, matrices.is_full_precision)),
          matrices.pitch, 0, matrices.is_full_precision};
}

template <class Void>
Matrix<Void> as_matrix(const Array<Void>& array, Index columns) {
  return {array.data, columns, 0, array.is_full_precision};
}

// One of the caller's tensors that has a row for each token.
template <class Void>
struct TokenArray {
  Array<Void> array;
  Strides strides;
  Index steps, sequences, columns;

  Extent extent() const { return {steps * sequences, columns}; }
  Matrix<Void> matrix() const { return as_matrix(array, columns); }

  bool is_steps_first() const {
    return !strides.is_packed && (strides.column == 1 || columns == 1) &&
           (strides.sequence == columns || sequences <= 1) &&
           (strides.step == sequences * columns || steps <= 1);
  }
};

// x or its gradient.
template <class Void>
TokenArray<Void> tokens_of(const Request& request, const Array<Void>& x, const Strides& strides) {
  return {x, strides, request.shape.steps, request.extras.sentences, request.input_size};
}

// y, the cells or a gradient of theirs.
template <class Void>
TokenArray<Void> outputs_of(const Shape& shape, Void* y, const Strides& strides) {
  return {{y}, strides, shape.steps, shape.batch, shape.directions * shape.hidden};
}

// When a part of the scratch is in use. The last two never are at once, and so share memory.
enum Lifetime { kWholePass, kUntilRecurrenceEnds, kAfterRecurrence };

template <Precision P>
class Staging {
 public:
  Batch batch;
  WriteLengths write_lengths{};
  RowJobs<P> before, after;  // the products
  RowJobs<P> of_sentences;   // once the lengths of x's own sequences are known
  const bool compacts;

  // With no `memory` it only counts the bytes. `counted` is one that has.
  Staging(const Request& request, const ProductsPlan& plan, void* memory = nullptr,
          const Staging* counted = nullptr)
      : batch{request.shape,
              request.extras,
              request.lengths.on_device,
              request.lengths.ranks,
              request.lengths.table != nullptr,
              nullptr,
              {}},
        compacts(plan.compacts),
        given_(request.lengths),
        first_(reinterpret_cast<std::uintptr_t>(memory)),
        first_shared_(first_ + (counted ? counted->used_[kWholePass] : 0)) {
    if (plan.uploads) {
      batch.uploaded = uploaded_ = array<int>(given_.table_size);
    } else {
      std::copy_n(given_.table, given_.table_size, batch.carried);
    }
    if (given_.table || given_.checked_copy) {
      const Index count = request.shape.batch;
      write_lengths = {given_.table ? array<Index>(count) : given_.checked_copy,
                       compacts ? array<int>(count) : nullptr, count};
    }
  }

  std::size_t bytes() const {
    return static_cast<std::size_t>(used_[kWholePass] +
                                    std::max(used_[kUntilRecurrenceEnds], used_[kAfterRecurrence]));
  }
  bool is_ragged() const { return given_.is_ragged(); }

  // That the products have for a tensor of so many sequences.
  Index rows(Index sequences) const {
    return compacts ? given_.table[sequences] : batch.shape.steps * sequences;
  }

  // What the cells of both passes read.
  Call call(const Request& request) {
    Call call{request.shape,
              write_lengths.count ? write_lengths.to : given_.on_device,
              write_lengths.first_rows,
              request.is_packed(),
              request.tokens(),
              {},
              request.extras,
              request.has_float32_c};
    call.in.aspect = stored(request.in.aspect, {request.shape.batch, request.shape.hidden});
    return call;
  }

  void upload_table(void* stream) const {
    if (uploaded_) upload(given_.table, uploaded_, given_.table_size, stream);
  }

  template <class T>
  T* array(Index count, Lifetime lifetime = kWholePass) {
    Index& used = used_[lifetime];
    const Index offset = std::exchange(used, round_up(used + count * Index{sizeof(T)}, 256));
    return reinterpret_cast<T*>((lifetime == kWholePass ? first_ : first_shared_) + offset);
  }

  static constexpr Index padded(Index size) { return round_up(size, kPackBytes / kBytes); }

  uint4* zeroed_packs(Index count) {
    constexpr Index kRowPacks = 128, kColumns = kRowPacks * kPackBytes / kBytes;
    uint4* const packs = array<uint4>(round_up(count, kRowPacks), kUntilRecurrenceEnds);
    before.add({ceil_div(count, kRowPacks), kColumns}, {}, {packs, kColumns});
    return packs;
  }

  Matrix<void> matrices(Index count, Index rows, Index columns, bool is_full_precision = false,
                        Lifetime lifetime = kWholePass) {
    const Index pitch = padded(columns);
    return {array<char>(count * rows * pitch * element_bytes(P, is_full_precision), lifetime),
            pitch, rows * pitch, is_full_precision};
  }

  // For the cells to fill, and a product to sum over.
  Matrix<void> terms(Index count, Index rows, Index columns) {
    const Matrix<void> all = matrices(count, rows, columns);
    if (all.pitch > columns) before.add({count * rows, all.pitch}, {}, all);
    return all;
  }

  // What the cells read, which starts on 16 bytes, and what they write.

  const void* stored(const Array<const void>& tensor, Extent extent) {
    if (!tensor.is_full_precision && is_aligned(tensor.data)) return tensor.data;
    void* const copy = array<Stored<P>>(extent.rows * extent.columns);
    before.add(extent, as_matrix(tensor, extent.columns), {copy, extent.columns});
    return copy;
  }

  void* stored(const Array<void>& tensor, Extent extent) {
    if (!tensor.is_full_precision) return tensor.data;
    void* const copy = array<Stored<P>>(extent.rows * extent.columns);
    after.add(extent, {copy, extent.columns}, as_matrix(tensor, extent.columns));
    return copy;
  }

  // What the products read, and what they write: `rows` of them.

  Matrix<const void> input(const Array<const void>& tensor, Extent extent, Index rows) {
    const Matrix<const void> given = as_matrix(tensor, extent.columns);
    if (!tensor.is_full_precision && serves(given, extent, rows)) return given;
    const Matrix<void> copy = matrices(1, rows, extent.columns);
    before.add(extent, given, copy, {rows, copy.pitch});
    return copy;
  }

  Matrix<void> output(const Array<void>& tensor, Extent extent, Index rows) {
    const Matrix<void> given = as_matrix(tensor, extent.columns);
    if (serves(given, extent, rows)) return given;
    const Matrix<void> copy =
        matrices(1, rows, extent.columns, tensor.is_full_precision, kAfterRecurrence);
    after.add(extent, copy, given);
    return copy;
  }

  // With `masks`, the padding is zeros; without, it is arbitrary.
  Matrix<const void> input(const TokenArray<const void>& tensor, RowJobs<P>& jobs, bool masks) {
    const Extent extent = tensor.extent();
    if (tensor.is_steps_first() && !compacts && !masks)
      return input(tensor.array, extent, extent.rows);
    const Matrix<void> copy = matrices(1, rows(tensor.sequences), extent.columns);
    gather(jobs, tensor, copy, copy.pitch, masks);
    return copy;
  }

  Matrix<void> output(const TokenArray<void>& tensor) {
    const Extent extent = tensor.extent();
    if (tensor.is_steps_first() && !compacts) return output(tensor.array, extent, extent.rows);
    const Matrix<void> copy = matrices(1, rows(tensor.sequences), extent.columns,
                                       tensor.array.is_full_precision, kAfterRecurrence);
    after.add(Rows::kScattered, extent, copy, tensor.matrix(), extent,
              {tensor.strides, tensor.sequences, compacts});
    return copy;
  }

  void gather(RowJobs<P>& jobs, const TokenArray<const void>& from, const Matrix<void>& to,
              Index columns, bool masks) const {
    const Extent extent = from.extent();
    jobs.add(masks ? Rows::kMasked : Rows::kGathered, extent, from.matrix(), to,
             {extent.rows, columns}, {from.strides, from.sequences, compacts});
  }

  // y or the cells, and their gradients, as the cells have them: steps first, padding and all; or
  // if they are packed, one sequence after another.

  const void* stored(const TokenArray<const void>& tensor) {
    if (!tensor.array.data || (tensor.is_steps_first() && is_aligned(tensor.array.data)))
      return tensor.array.data;
    const Extent extent = tensor.extent();
    void* const copy = array_like(tensor);
    before.add(Rows::kGathered, extent, tensor.matrix(), {copy, extent.columns}, extent,
               {tensor.strides, tensor.sequences, tensor.strides.is_packed});
    return copy;
  }

  void* stored(const TokenArray<void>& tensor) {
    void* own = tensor.array.data;
    if (!own) return own;
    const Extent extent = tensor.extent();
    if (!tensor.is_steps_first()) {
      own = array_like(tensor);
      after.add(Rows::kScattered, extent, {own, extent.columns}, tensor.matrix(), extent,
                {tensor.strides, tensor.sequences, tensor.strides.is_packed});
    }
    if (!tensor.strides.is_packed) zero_padding({own, extent.columns}, extent.columns);
    return own;
  }

  void zero_padding(const Matrix<void>& tokens, Index columns) {
    if (!is_ragged()) return;
    const Extent extent{batch.shape.tokens(), columns};
    before.add(Rows::kPadding, extent, {}, tokens, extent, {kNoStrides, batch.shape.batch, false});
  }

 private:
  static constexpr Index kBytes = stored_bytes(P);

  template <class Void>
  Stored<P>* array_like(const TokenArray<Void>& tensor) {
    const Index count = tensor.strides.is_packed ? rows(tensor.sequences) : tensor.extent().rows;
    return array<Stored<P>>(count * tensor.columns);
  }

  static bool is_aligned(const void* data) {
    return reinterpret_cast<std::uintptr_t>(data) % kPackBytes == 0;
  }

  static bool serves(const Matrix<const void>& matrix, Extent extent, Index rows) {
    return is_aligned(matrix.data) && extent.columns == padded(extent.columns) &&
           extent.rows == rows;
  }

  const Lengths& given_;
  const std::uintptr_t first_, first_shared_;
  Index used_[3] = {};  // by Lifetime
  int* uploaded_ = nullptr;
};

}  // namespace aalstm::cuda
