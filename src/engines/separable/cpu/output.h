// Takes the last weighted sum of a row of results, and stores or compares it without another pass.
#pragma once

#include "core/cpu/interleave.h"
#include "engines/separable/cpu/plan.h"
#include "engines/separable/cpu/rows.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Some columns of one row, with `channels` channels from `channel` on.
inline Block row_of(const View& map, int64_t image, int64_t channel, int64_t channels, int64_t z, int64_t y,
                    Range columns) {
  void* first = map.address(image * map.stride[0] + channel * map.stride[1] + z * map.stride[2] + y * map.stride[3] +
                            columns.begin * map.stride[4]);
  return {first, map.element, channels, 1, columns.size(), map.stride[1], 0, map.stride[4]};
}

/// One thread's, for one tile at a time.
template <typename T>
class Output {
 public:
  using Tile = typename SeparablePlan<T>::Tile;
  using Result = SeparableJob::Result;

  Output(const SeparableJob& job, const SeparablePlan<T>& plan) : job_(job), plan_(plan) {}

  void start(const Tile& tile) {
    tile_ = tile, size_ = tile.columns.size() * plan_.pixel, stride_ = round_up(size_, kLanes<T>);
    if (job_.result != Result::kBestClass) return;
    const int64_t count = tile.slices.size() * tile.rows.size() * stride_;
    std::fill_n(best_.reserve(count), count, T(-INFINITY));
    std::fill_n(indices_.reserve(count), count, T(0));
  }

  /// The result's own row, if sums can be stored there as they are, and otherwise null.
  T* plain_row(int64_t channel, int64_t z, int64_t y) const {
    if (job_.result != Result::kSums || !plan_.has_dense_output || job_.output.element != kElementOf<T>) return nullptr;
    return static_cast<T*>(row_of(job_.output, tile_.image, channel, plan_.pixel, z, y, tile_.columns).data);
  }

  void write(int64_t channel, int64_t z, int64_t y, const T* const* rows, const T* weights, int64_t taps) {
    const T one = 1;
    const T* rounded = nullptr;
    if (job_.result != Result::kSums && job_.compared_as != kElementOf<T>) {
      rounded = rounded_sums(rows, weights, taps);
      rows = &rounded, weights = &one, taps = 1;
    }
    if (job_.result == Result::kBestClass) {
      const int64_t at = place_of(z, y);
      return weigh_rows(rows, weights, taps, size_, KeepBest<T>{&best_[at], &indices_[at], T(channel)});
    }
    if (T* row = plain_row(channel, z, y)) return weigh_rows(rows, weights, taps, size_, StoreSums<T, T>{row});
    const Block to = row_of(job_.output, tile_.image, channel, plan_.pixel, z, y, tile_.columns);
    if (job_.result == Result::kAbove) return write_above(to, rows, weights, taps);
    if constexpr (std::is_same_v<T, float>) {
      if (plan_.has_dense_output && to.element == Element::kUInt8)
        return weigh_rows(rows, weights, taps, size_, StoreSums<T, uint8_t>{static_cast<uint8_t*>(to.data)});
    }
    const T* sums = staged_sums(rows, weights, taps);
    plan_.has_dense_output ? deinterleave(sums, 1, flat(to.data, to.element)) : deinterleave(sums, plan_.pixel, to);
  }

  void finish() const {
    if (job_.result != Result::kBestClass) return;
    dispatch_element_type(job_.output.element, [&]<typename Stored>(Stored) {
      for (int64_t z = tile_.slices.begin; z < tile_.slices.end && std::is_integral_v<Stored>; ++z) {
        for (int64_t y = tile_.rows.begin; y < tile_.rows.end; ++y) {
          const Block to = row_of(job_.output, tile_.image, 0, 1, z, y, tile_.columns);
          const T* from = &indices_[place_of(z, y)];
          for (int64_t x = 0; x < to.columns; ++x) to.at<Stored>(0, 0, x) = Stored(int32_t(from[x]));
        }
      }
    });
  }

 private:
  int64_t place_of(int64_t z, int64_t y) const {
    return ((z - tile_.slices.begin) * tile_.rows.size() + y - tile_.rows.begin) * stride_;
  }
  Block flat(void* data, Element element) const { return {data, element, 1, 1, size_, 0, 0, 1}; }

  T* staged_sums(const T* const* rows, const T* weights, int64_t taps) {
    weigh_rows(rows, weights, taps, size_, StoreSums<T, T>{sums_.reserve(stride_ + kLanes<T>)});
    return sums_.data();
  }

  const T* rounded_sums(const T* const* rows, const T* weights, int64_t taps) {
    T* sums = staged_sums(rows, weights, taps);
    const Block narrow = flat(bytes_.reserve(size_ * int64_t{sizeof(T)}), job_.compared_as);
    deinterleave(sums, 1, narrow);
    interleave(narrow, sums, 1);
    return sums;
  }

  void write_above(const Block& to, const T* const* rows, const T* weights, int64_t taps) {
    uint8_t* flags = plan_.has_dense_output ? static_cast<uint8_t*>(to.data) : bytes_.reserve(size_);
    weigh_rows(rows, weights, taps, size_, StoreAbove<T>{flags, T(job_.threshold)});
    for (int64_t i = 0; i < size_ && !plan_.has_dense_output; ++i)
      to.at<uint8_t>(i % to.lanes, 0, i / to.lanes) = flags[i];
  }

  const SeparableJob& job_;
  const SeparablePlan<T>& plan_;
  Tile tile_{};
  int64_t size_ = 0, stride_ = 0;  // of a row, in elements
  Buffer<T> sums_, best_, indices_;
  Buffer<uint8_t> bytes_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
