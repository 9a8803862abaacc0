#include "core/cpu/interleave.h"

#include <algorithm>
#include <cstring>

#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// A register transpose costs the same however few lanes are valid, so a thin tile is copied element by element.
template <typename T>
bool is_worth_transposing(int64_t lanes, int64_t columns) {
  return std::min<int64_t>(lanes, kLanes<T>) * std::min<int64_t>(columns, kLanes<T>) > 2 * kLanes<T>;
}

/// With kIsFull the counts are constants, and the masks and branches go away.
template <bool kIsFull, typename T, typename Stored>
__attribute__((flatten)) void transpose_square(const Stored* from, int64_t from_stride, T* to, int64_t to_stride,
                                               int64_t lanes, int64_t columns, int64_t room) {
  Square<T> square;
  FOVEAL_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    square[i] = kIsFull || i < lanes ? load<T>(from + i * from_stride, kIsFull ? kLanes<T> : columns) : Vec<T>(0);
  }
  transpose<T>(square);
  FOVEAL_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (kIsFull || i < columns) store(to + i * to_stride, square[i], kIsFull ? kLanes<T> : room);
  }
}

template <bool kIsFull, typename T, typename Stored>
__attribute__((flatten)) void transpose_square_back(const T* from, int64_t from_stride, Stored* to, int64_t to_stride,
                                                    int64_t lanes, int64_t columns) {
  Square<T> square;
  FOVEAL_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) square[i] = kIsFull || i < columns ? load<T>(from + i * from_stride) : Vec<T>(0);
  transpose<T>(square);
  FOVEAL_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (kIsFull || i < lanes) store(to + i * to_stride, square[i], kIsFull ? kLanes<T> : columns);
  }
}

template <typename T, typename From, typename To>
FOVEAL_INLINE void copy_row(const From* from, To* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(to + i, load<T>(from + i));
  if (i == count) return;
  // A last vector that overlaps the one before it needs no mask.
  i > 0 ? store(to + count - kLanes<T>, load<T>(from + count - kLanes<T>)) : store(to, load<T>(from, count), count);
}

template <typename T, typename Stored>
void interleave_row(const Stored* from, const Block& block, T* to, int64_t width) {
  constexpr int kStep = kLanes<T>;
  const auto [lanes, columns, lane_stride, column_stride] =
      std::tuple(block.lanes, block.columns, block.lane_stride, block.column_stride);
  if (width == 1) {
    if (column_stride == 1) copy_row<T>(from, to, columns);
    for (int64_t i = 0; i < columns && column_stride != 1; ++i) to[i] = T(from[i * column_stride]);
    return;
  }
  if (lane_stride == 1 && width == lanes) {
    for (int64_t column = 0; column < columns; ++column)
      copy_row<T>(from + column * column_stride, to + column * width, width);
    return;
  }
  if (lane_stride == 1) {
    for (int64_t column = 0; column < columns; ++column, from += column_stride, to += width) {
      for (int64_t lane = 0; lane < width; lane += kStep) {
        store(to + lane, lane < lanes ? load<T>(from + lane, lanes - lane) : Vec<T>(0), width - lane);
      }
    }
    return;
  }
  for (int64_t lane = 0; lane < width; lane += kStep) {
    const int64_t count = std::clamp<int64_t>(lanes - lane, 0, kStep);
    const Stored* source = from + (count > 0 ? lane * lane_stride : 0);
    int64_t column = 0;
    for (; column_stride == 1 && is_worth_transposing<T>(count, columns - column); column += kStep) {
      const bool is_full = count == kStep && columns - column >= kStep;
      // Planes that are pages apart make more streams than the hardware prefetcher can track.
      for (int i = 0; i < count && lane_stride >= 4096 && column % 16 == 0; ++i)
        prefetch(source, column + i * lane_stride + 128);
      (is_full ? transpose_square<true, T, Stored>
               : transpose_square<false, T, Stored>)(source + column, lane_stride, to + column * width + lane, width,
                                                     count, columns - column, width - lane);
    }
    for (; column < columns; ++column) {
      T* pixel = to + column * width + lane;
      if (lane_stride == 0 && count == kStep) {  // as in the gradient of a sum
        store(pixel, Vec<T>(T(source[column * column_stride])));
        continue;
      }
      store(pixel, Vec<T>(0), width - lane);
      for (int64_t i = 0; i < count; ++i) pixel[i] = T(source[i * lane_stride + column * column_stride]);
    }
  }
}

template <typename T, typename Stored>
void deinterleave_row(const T* from, int64_t width, Stored* to, const Block& block) {
  constexpr int kStep = kLanes<T>;
  const auto [lanes, columns, lane_stride, column_stride] =
      std::tuple(block.lanes, block.columns, block.lane_stride, block.column_stride);
  if (width == 1 && column_stride == 1) {
    return copy_row<T>(from, to, columns);
  }
  if (lane_stride == 1 && lanes > 1) {
    for (int64_t column = 0; column < columns; ++column, from += width, to += column_stride) {
      lanes >= kStep ? copy_row<T>(from, to, lanes) : store(to, load<T>(from), lanes);
    }
    return;
  }
  for (int64_t lane = 0; lane < lanes; lane += kStep) {
    const int64_t count = std::min<int64_t>(lanes - lane, kStep);
    Stored* target = to + lane * lane_stride;
    int64_t column = 0;
    for (; column_stride == 1 && is_worth_transposing<T>(count, columns - column); column += kStep) {
      const bool is_full = count == kStep && columns - column >= kStep;
      (is_full ? transpose_square_back<true, T, Stored>
               : transpose_square_back<false, T, Stored>)(from + column * width + lane, width, target + column,
                                                          lane_stride, count, columns - column);
    }
    for (; column < columns; ++column) {
      const T* pixel = from + column * width + lane;
      for (int64_t i = 0; i < count; ++i)
        target[i * lane_stride + column * column_stride] = stored_as<Stored>(pixel[i]);
    }
  }
}

/// If the block is a dense row of two or three lanes, calls `move(element, lane, column)` for each of its elements.
/// Constant strides let the compiler vectorise.
template <typename T, typename Move>
bool try_moving_thin_row(const Block& block, const Move& move) {
  const bool is_dense = block.rows == 1 && block.lane_stride == 1 && block.column_stride == block.lanes;
  if (!is_dense || block.lanes < 2 || block.lanes > 3) return false;
  const auto walk = [&, columns = block.columns]<int kCount>(auto* __restrict elements) {
    FOVEAL_VECTORIZE
    for (int64_t column = 0; column < columns; ++column) {
      FOVEAL_UNROLL
      for (int lane = 0; lane < kCount; ++lane) move(elements[column * kCount + lane], lane, column);
    }
  };
  const auto walk_all = [&](auto* elements) {
    block.lanes == 2 ? walk.template operator()<2>(elements) : walk.template operator()<3>(elements);
    return true;
  };
  if (block.element == Element::kUInt8) return walk_all(static_cast<uint8_t*>(block.data));
  return block.element == kElementOf<T> && walk_all(static_cast<T*>(block.data));
}

}  // namespace

template <typename T>
void interleave(const Block& from, T* to, int64_t width) {
  const Block block = from.flattened();
  dispatch_pixel_type<T>(block.element, [&]<typename Stored>(Stored) {
    for (int64_t row = 0; row < block.rows; ++row) {
      interleave_row(static_cast<const Stored*>(block.data) + row * block.row_stride, block,
                     to + row * block.columns * width, width);
    }
  });
}

template <typename T>
void deinterleave(const T* from, int64_t width, const Block& to) {
  const Block block = to.flattened();
  dispatch_pixel_type<T>(block.element, [&]<typename Stored>(Stored) {
    for (int64_t row = 0; row < block.rows; ++row) {
      deinterleave_row(from + row * block.columns * width, width,
                       static_cast<Stored*>(block.data) + row * block.row_stride, block);
    }
  });
}

template <typename T>
void copy_to_planes(const Block& from, T* to, int64_t lane_stride) {
  if (try_moving_thin_row<T>(from, [=](auto element, int lane, int64_t i) { to[lane * lane_stride + i] = element; }))
    return;
  for (int64_t lane = 0; lane < from.lanes; ++lane)
    interleave(from.select({lane, lane + 1}), to + lane * lane_stride, 1);
}

template <typename T>
void copy_from_planes(const T* from, int64_t lane_stride, const Block& to) {
  if (try_moving_thin_row<T>(to, [=]<typename Stored>(Stored& element, int lane, int64_t i) {
        element = stored_as<Stored>(from[lane * lane_stride + i]);
      }))
    return;
  for (int64_t lane = 0; lane < to.lanes; ++lane)
    deinterleave(from + lane * lane_stride, 1, to.select({lane, lane + 1}));
}

void fill_with_zeros(const Block& block) {
  Block runs = block.flattened();
  if (runs.lane_stride == 1 && runs.column_stride == runs.lanes)
    runs = {runs.data, runs.element, 1, runs.rows, runs.lanes * runs.columns, 0, runs.row_stride, 1};
  if (runs.column_stride != 1) {
    std::swap(runs.lanes, runs.columns);
    std::swap(runs.lane_stride, runs.column_stride);
  }
  const int64_t run = runs.column_stride == 1 ? runs.columns : 1;
  for (int64_t row = 0; row < runs.rows; ++row) {
    for (int64_t lane = 0; lane < runs.lanes; ++lane) {
      for (int64_t column = 0; column < runs.columns; column += run) {
        std::memset(runs.address(row * runs.row_stride + lane * runs.lane_stride + column * runs.column_stride), 0,
                    run * bytes_of(runs.element));
      }
    }
  }
}

template void interleave(const Block&, float*, int64_t);
template void interleave(const Block&, double*, int64_t);
template void deinterleave(const float*, int64_t, const Block&);
template void deinterleave(const double*, int64_t, const Block&);
template void copy_to_planes(const Block&, float*, int64_t);
template void copy_to_planes(const Block&, double*, int64_t);
template void copy_from_planes(const float*, int64_t, const Block&);
template void copy_from_planes(const double*, int64_t, const Block&);

}  // namespace foveal::cpu::FOVEAL_ISA
