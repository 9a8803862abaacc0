// The forward kernel for uint8 pictures.
//
// A block computes a square tile of the result, so that it reads a compact patch of the input at any angle. A warp
// samples 8 x 4 pixels at a time, and collects four whole rows of the tile in shared memory. It then stores them as
// words.
#pragma once

#include "engines/points/cuda/point_kernel.h"

namespace foveal::cuda {

inline constexpr int kMostPictureChannels = 32;  // which bounds a tile's shared memory

template <typename Source, int kWidth, bool kAverages,
          typename Base = PointKernel<Lean<uint8_t, false>, Source, 2, kWidth>>
struct SamplePicture : Base {
  using Base::job;
  static constexpr int kSide = 32, kRowsPerWarp = 4, kColumnsPerStep = kWarpSize / kRowsPerWarp;
  static constexpr int kThreads = kSide / kRowsPerWarp * kWarpSize;

  SamplePicture(const PointsJob& own, const Source& source)
      : Base(own, source),
        channels(int(own.samples.size[1])),
        height(int(own.samples.size[2])),
        width(int(own.samples.size[3])),
        is_interleaved(own.samples.stride[1] == 1),
        tile_columns(blocks_for(width, kSide)),
        tile_rows(blocks_for(height, kSide)) {}

  void start(Device device) const {
    const int64_t tiles = job.samples.size[0] * blocks_for(height, kSide) * blocks_for(width, kSide);
    launch(device, tiles, *this, int64_t{kSide} * kSide * channels);
  }

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    uint32_t rest = block_index();
    const int warp = thread_index() / kWarpSize;
    const int32_t left = kSide * tile_columns.take(rest), top = kSide * tile_rows.take(rest) + kRowsPerWarp * warp;
    const auto entry = int32_t(rest);
    // Laid out as the result: [row][column][channel] or [channel][row][column].
    uint8_t* strip = dynamic_shared<uint8_t>() + warp * kRowsPerWarp * kSide * channels;
    const int pixel_step = is_interleaved ? channels : 1, channel_step = is_interleaved ? 1 : kRowsPerWarp * kSide;

    const int row = lane_id() / kColumnsPerStep;
    FOVEAL_DEVICE_LOOP
    for (int column = lane_id() % kColumnsPerStep; column < kSide; column += kColumnsPerStep) {
      const int32_t x = left + column, y = top + row;
      if (x >= width || y >= height) break;
      const typename Base::OwnPoint point{entry, (entry * height + y) * width + x, {x, y}};
      const auto taps = this->taps_at(point);
      const float fill_weight = this->fill_weight(taps);
      FOVEAL_DEVICE_LOOP
      for (int channel = 0; channel < channels; channel += 4) {
        typename Base::Values values;
        if constexpr (kAverages) {
          values = this->average(point, channel, channels - channel);
        } else {
          values = this->sample(point, taps, fill_weight, channel, channels - channel);
        }
        uint8_t* to = strip + (row * kSide + column) * pixel_step + channel * channel_step;
        FOVEAL_DEVICE_UNROLL
        for (int k = 0; k < 4; ++k) {
          if (k < channels - channel) to[k * channel_step] = stored_as<uint8_t>(values.values[k]);
        }
      }
    }
    sync_warp();
    const typename Base::OwnPoint corner{entry, 0, {left, top}};
    width* pixel_step % 4 == 0 ? store_strip<uint32_t>(strip, corner) : store_strip<uint8_t>(strip, corner);
  }

  /// Eight lanes share each row. The result is dense, so its rows are aligned if their length is.
  template <typename Word>
  FOVEAL_PORTABLE void store_strip(const uint8_t* strip, typename Base::OwnPoint corner) const {
    const int row = lane_id() / kColumnsPerStep, pixel_bytes = is_interleaved ? channels : 1;
    corner.position[1] += row;
    if (corner.position[1] >= height) return;
    const int bytes = geometry::lesser(kSide, width - corner.position[0]) * pixel_bytes;
    for (int plane = 0; plane < (is_interleaved ? 1 : channels); ++plane) {
      const uint8_t* from = strip + (plane * kRowsPerWarp + row) * kSide * pixel_bytes;
      uint8_t* to = job.samples.template as<uint8_t>() + this->offset_in_samples(corner, plane);
      FOVEAL_DEVICE_LOOP
      for (int word = lane_id() % kColumnsPerStep; word < bytes / int(sizeof(Word)); word += kColumnsPerStep)
        store(reinterpret_cast<Word*>(to) + word, reinterpret_cast<const Word*>(from)[word]);
    }
  }

  int channels, height, width;
  bool is_interleaved;
  Axis<uint32_t> tile_columns, tile_rows;
};

}  // namespace foveal::cuda
