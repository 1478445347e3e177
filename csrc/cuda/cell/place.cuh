// Which cell a thread owns, and where that cell's data lies.
// A token's number is position * B + b, or in a packed batch its sequence's first row + position.
#pragma once

#include "../platform/numbers.cuh"
#include "call.h"

namespace aalstm::cuda {

// The host cannot check lengths that live here without waiting, so a bad one must be harmless.
AALSTM_DEVICE int length_of(const Shape& shape, const Index* lengths, Index sequence) {
  if (sequence >= shape.batch) return 0;
  const Index length = lengths ? lengths[sequence] : shape.steps;
  return static_cast<int>(length < 0 ? 0 : length > shape.steps ? shape.steps : length);
}

// Which of x's sequences this one reads. Likewise.
AALSTM_DEVICE Index sentence_of(const Extras<void>& extras, Index sequence) {
  if (!extras.input_index) return sequence;
  const Index sentence = extras.input_index[sequence];
  return sentence < 0 ? 0 : sentence < extras.sentences ? sentence : extras.sentences - 1;
}

// A sequence's token at each live step, in a batch of some size.
class Tokens {
 public:
  AALSTM_DEVICE Tokens(int direction, int length, Index batch, Index sequence)
      : first_(ptx::kept(position(direction, 0, length) * batch + sequence)),
        stride_(ptx::kept(static_cast<unsigned>(direction ? -batch : batch))) {}

  AALSTM_DEVICE unsigned operator()(int step) const { return first_ + step * stride_; }
  AALSTM_DEVICE void start_at(unsigned first) { first_ = first; }

 private:
  unsigned first_, stride_;  // the stride wraps around to go back
};

// One thread's element in each token's row of an array. An address costs one multiply-add.
template <class T>
class Column {
 public:
  // `first` is the element's offset in token 0; both it and `pitch` count Elements.
  template <class Element>
  AALSTM_DEVICE Column(const Element* array, Index first, Index pitch)
      : first_(ptx::kept(reinterpret_cast<char*>(reinterpret_cast<std::uintptr_t>(array) +
                                                 first * sizeof(Element)))),
        pitch_(ptx::kept(static_cast<unsigned>(pitch * sizeof(Element)))) {}

  AALSTM_DEVICE T* operator[](unsigned token) const {
    return reinterpret_cast<T*>(ptx::offset(first_, token, pitch_));
  }

 private:
  char* first_;
  unsigned pitch_;
};

// All that a step needs to know of a sequence.
struct alignas(kPackBytes) SequenceRows {
  int length;
  unsigned first_token, first_row;
};

class Place {
 public:
  const int direction, unit;
  const unsigned sequence;
  const bool real;  // a thread that has no cell, or one past B or H, contributes zeros
  int length;       // 0 unless real
  Tokens token;     // in y and the reserve
  Tokens row;       // in the products

  AALSTM_DEVICE Place(const Call& call, int direction_, Index sequence_, int unit_, bool has_cell)
      : direction(ptx::kept(direction_)),  // or what follows from these two is worked out once for
        unit(ptx::kept(unit_)),            // all turns, and holds registers through every step
        sequence(static_cast<unsigned>(sequence_)),
        real(has_cell && unit < call.shape.hidden && sequence_ < call.shape.batch),
        length(ptx::kept(real ? length_of(call.shape, call.lengths, sequence) : 0)),
        token(direction, length, call.is_packed ? 1 : call.shape.batch,
              real && call.is_packed ? call.first_rows[sequence] : sequence),
        row(direction, length, call.first_rows ? 1 : call.extras.sentences,
            !real             ? 0
            : call.first_rows ? call.first_rows[sequence]
                              : sentence_of(call.extras, sequence)),
        shape_(call.shape),
        tokens_(call.tokens) {}

  AALSTM_DEVICE SequenceRows rows() const { return {length, token(0), row(0)}; }

  // Takes the steps of another sequence in the same direction. `sequence` and `real` do not follow,
  // so a cell cannot begin or finish there.
  AALSTM_DEVICE void move_to(const SequenceRows& rows) {
    length = unit < static_cast<int>(shape_.hidden) ? rows.length : 0;
    token.start_at(rows.first_token), row.start_at(rows.first_row);
  }

  AALSTM_DEVICE bool live(int step) const { return unsigned(step) < unsigned(length); }

  // Offset into (B, H).
  AALSTM_DEVICE Index in_aspect() const { return sequence * shape_.hidden + unit; }

  // Offset into (D, B, H).
  AALSTM_DEVICE Index in_state() const {
    return direction * shape_.batch * shape_.hidden + in_aspect();
  }

  // The first of this cell's gates, which lie H apart, in (D, B, gates * H).
  template <class T>
  AALSTM_DEVICE T* in_sequences(const Matrix<void>& array) const {
    return static_cast<T*>(array.data) + direction * array.stride + sequence * array.pitch + unit;
  }

  // Likewise in (D, rows, gates * H).
  template <class T>
  AALSTM_DEVICE Column<T> in_rows(const Matrix<void>& array) const {
    return {static_cast<T*>(array.data), direction * array.stride + unit, array.pitch};
  }

  // In (tokens, D * H).
  template <class T>
  AALSTM_DEVICE Column<T> in_output(const void* array) const {
    return {static_cast<const T*>(array), direction * shape_.hidden + unit,
            shape_.directions * shape_.hidden};
  }

  // A token's row of the reserve has a part for each unit, and then another. `before` and `all` are
  // a unit's bytes in the parts before this one, and in both.
  template <class Part>
  AALSTM_DEVICE Column<Part> in_reserve(const void* reserve, int before, int all) const {
    const int width = static_cast<int>(shape_.reserve_width()), pitch = all * width;
    return {static_cast<const char*>(reserve),
            direction * tokens_ * pitch + (before * width + unit * int{sizeof(Part)}), pitch};
  }

 private:
  const Shape& shape_;
  const Index& tokens_;
};

// In a row whose gates lie H apart.
template <class T>
AALSTM_DEVICE T* gate_of(T* first, int gate, unsigned hidden) {
  return gate ? ptx::offset(first, hidden, gate * sizeof(T)) : first;
}

// The element of the cells that lies as `in_y` does in y.
template <class T, class Void>
AALSTM_DEVICE T* in_cells(T* in_y, const Outputs<Void>& outputs) {
  return in_y + (static_cast<const T*>(outputs.cells) - static_cast<const T*>(outputs.y));
}

}  // namespace aalstm::cuda
