#pragma once

#include <algorithm>

#include "core/cpu/interleave.h"
#include "core/portable/memory.h"
#include "engines/points/cpu/taps/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

inline int64_t pixels_of(const View& map) {
  int64_t pixels = 1;
  for (int axis = 2; axis < map.rank; ++axis) pixels *= map.size[axis];
  return pixels;
}

/// The strides of an (N, C, [D,] H, W) view.
inline PixelStrides strides_of(const View& map) {
  int64_t span = 1;
  for (int axis = 2; axis < map.rank; ++axis) span += (map.size[axis] - 1) * map.stride[axis];
  return {{map.stride[map.rank - 1], map.stride[map.rank - 2], map.stride[2]}, span};
}

/// The strides of a dense map of the same sizes, with `step` elements per pixel.
inline PixelStrides dense_strides(const View& map, int64_t step) {
  const int64_t row = map.size[map.rank - 1] * step;
  return {{step, row, row * map.size[map.rank - 2]}, pixels_of(map) * step};
}

/// Some channels of one image of a contiguous or channels-last map, as a single row.
inline Block flat_block(const View& map, int64_t image, Range channels, Range pixels) {
  const int64_t step = map.stride[1] == 1 ? map.size[1] : 1;
  void* first = map.address(image * map.stride[0] + channels.begin * map.stride[1] + pixels.begin * step);
  return {first, map.element, channels.size(), 1, pixels.size(), map.stride[1], 0, step};
}

/// A range of a map's images, packed channels-last in type T. A map that already has that layout and type is not
/// copied.
template <typename T>
class PackedMaps {
 public:
  explicit PackedMaps(const View& map) : map_(map) {}

  static bool is_packed(const View& map) { return map.stride[1] == 1 && map.element == kElementOf<T>; }

  /// How many images to take at a time, so that the copy stays in the cache.
  static int64_t images_at_once(const View& map) {
    return std::clamp<int64_t>(tuning::kLastLevelBytes / (pixels_of(map) * map.size[1] * int64_t{sizeof(T)} + 1), 1,
                               map.size[0]);
  }

  /// Packs these images and channels in place of the previous ones. Runs in parallel unless it is called from a task.
  void pack(Range images, Range channels) {
    if (is_packed(map_)) {
      data_ = map_.as<T>() + channels.begin;
      first_image_ = 0;
      image_stride_ = map_.stride[0];
      strides_ = strides_of(map_);
      return;
    }
    // A broadcast spatial axis (stride 0) is copied once, and keeps its zero stride.
    const auto distinct = [&](int axis) { return map_.stride[axis] == 0 ? 1 : map_.size[axis]; };
    const int64_t width = channels.size(), columns = distinct(map_.rank - 1), rows = distinct(map_.rank - 2);
    const int64_t slices = map_.rank == 5 ? distinct(2) : 1;
    first_image_ = images.begin;
    image_stride_ = slices * rows * columns * width;
    strides_ = {{width, columns * width, rows * columns * width}, image_stride_};
    for (int axis = 0; axis < map_.rank - 2; ++axis) {
      if (distinct(map_.rank - 1 - axis) < map_.size[map_.rank - 1 - axis]) strides_.along[axis] = 0;
    }
    data_ = memory_.reserve(images.size() * image_stride_ + kLanes<T>);

    const int64_t band = std::min(divide_up(tuning::kPixelsPerTask, columns), rows), bands = divide_up(rows, band);
    const PixelStrides from = strides_of(map_);
    run_tasks(
        images.size() * slices * bands, workers_for(double(images.size() * image_stride_) / 2), [&](int64_t task) {
          const int64_t image = images.begin + task / bands / slices, slice = task / bands % slices;
          const Range part = Range::piece(rows, band, task % bands);
          void* corner = map_.address(image * map_.stride[0] + channels.begin * map_.stride[1] + slice * from.along[2] +
                                      part.begin * from.along[1]);
          interleave({corner, map_.element, width, part.size(), columns, map_.stride[1], from.along[1], from.along[0]},
                     pixels(image) + slice * strides_.along[2] + part.begin * strides_.along[1], width);
        });
  }

  /// Invalidates the packed images, and returns their buffer as scratch for `count` elements plus one vector.
  T* reuse_as_scratch(int64_t count) { return memory_.reserve(count + kLanes<T>); }

  T* pixels(int64_t image) const { return data_ + (image - first_image_) * image_stride_; }
  const PixelStrides& strides() const { return strides_; }

 private:
  const View& map_;
  Buffer<T> memory_;
  T* data_ = nullptr;
  int64_t first_image_ = 0, image_stride_ = 0;
  PixelStrides strides_{};
};

}  // namespace foveal::cpu::FOVEAL_ISA
