// Correlation without coordinates, in tiles.
//
// A block has a tile of 4 x 32 pixels, and a *patch* of up to 9 x 9 of the window's steps. It keeps the tile's *halo*,
// which is all pixels that those steps reach, in shared memory. A thread has four neighbouring pixels, so that it reads
// 12 values of a halo's row for 36 products. With a dilation, a tile's pixels are that far apart, and the rest is the
// same.
#pragma once

#include "ops/correlation/cuda/staging.h"
#include "ops/correlation/job.h"

namespace foveal::cuda {

struct VolumeKernel : Kernel {
  static constexpr int kRows = 4, kColumns = 32, kPixels = kRows * kColumns, kSteps = 9, kChannels = 16;
  static constexpr int kHaloColumns = kColumns + kSteps - 1, kHalo = (kRows + kSteps - 1) * kHaloColumns;
  static constexpr int kPadding = 4;  // which spreads a pixel's channels over the banks

  struct Tile {
    int32_t image, top, left, part;
  };

  /// The first step of a patch, and how many it has.
  struct Patch {
    int dy, dx, rows, columns;
  };

  /// Each tile has `parts` blocks.
  VolumeKernel(const CorrelationJob& job, int64_t parts)
      : samples(job.samples),
        window(job.window),
        patches_across(patches_along(job.window, 0)),
        patches(patches_of(job.window)),
        parts(parts) {
    blocks = job.first.size[0] * parts;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t extent = job.first.size[3 - axis], own_phases = std::min<int64_t>(window.dilation, extent);
      const int64_t own_tiles = blocks_for(extent, int64_t{window.dilation} * (axis == 0 ? kColumns : kRows));
      phases[axis] = Axis<uint32_t>(own_phases), tiles[axis] = Axis<uint32_t>(own_tiles);
      blocks *= own_phases * own_tiles;
    }
  }

  static int patches_along(const geometry::SearchWindow& window, int axis) {
    return int(blocks_for(window.side(axis), kSteps));
  }
  static int patches_of(const geometry::SearchWindow& window) {
    return patches_along(window, 0) * patches_along(window, 1);
  }

  /// Whether enough of a tile lies on the map.
  static bool pays(const CorrelationJob& job) {
    const auto within = [&](int axis, int64_t most) {
      return std::min(blocks_for(job.first.size[axis], job.window.dilation), most);
    };
    return within(2, kRows) * within(3, kColumns) >= kPixels / 8;
  }

  FOVEAL_PORTABLE Tile own_tile() const {
    uint32_t rest = block_index();
    const int32_t part = parts.take(rest), phase_x = phases[0].take(rest), tile_x = tiles[0].take(rest);
    const int32_t phase_y = phases[1].take(rest), tile_y = tiles[1].take(rest);
    return {int32_t(rest), phase_y + tile_y * kRows * window.dilation, phase_x + tile_x * kColumns * window.dilation,
            part};
  }

  FOVEAL_PORTABLE Patch patch_at(int index) const {
    const int dy = index / patches_across * kSteps, dx = index % patches_across * kSteps;
    return {dy, dx, geometry::lesser(kSteps, window.side(1) - dy), geometry::lesser(kSteps, window.side(0) - dx)};
  }

  FOVEAL_PORTABLE int32_t y_of(const Tile& tile, int row) const { return tile.top + row * window.dilation; }
  FOVEAL_PORTABLE int32_t x_of(const Tile& tile, int column) const { return tile.left + column * window.dilation; }
  FOVEAL_PORTABLE static int own_row() { return lane_id() / (kColumns / 4); }
  FOVEAL_PORTABLE static int own_column() { return lane_id() % (kColumns / 4) * 4; }

  /// How many of this thread's four pixels lie on the map.
  FOVEAL_PORTABLE int own_pixels(const Tile& tile) const {
    const int32_t left_over = int32_t(samples.size[4]) - x_of(tile, own_column());
    return y_of(tile, own_row()) < samples.size[3] ? (left_over + window.dilation - 1) / window.dilation : 0;
  }

  FOVEAL_PORTABLE int32_t offset_in_samples(int32_t image, int dy, int dx, int32_t y, int32_t x) const {
    return offset_in(samples, image, dy, dx, y) + x * int32_t(samples.stride[4]);
  }

  template <int kThreads>
  FOVEAL_PORTABLE void find_halo(const TiledMap& map, const Tile& tile, const Patch& patch, int32_t* offsets) const {
    for (int pixel = thread_index(); pixel < kHalo; pixel += kThreads) {
      const int row = pixel / kHaloColumns, column = pixel % kHaloColumns;
      const bool is_reached = row < kRows + patch.rows - 1 && column < kColumns + patch.columns - 1;
      offsets[pixel] = is_reached ? map.offset_of(tile.image, y_of(tile, row + patch.dy - window.radius[1]),
                                                  x_of(tile, column + patch.dx - window.radius[0]))
                                  : -1;
    }
  }

  /// The 12 values that this thread's pixels reach in one row of steps.
  FOVEAL_PORTABLE static void read_halo_row(const float* plane, int dy, float (&values)[12]) {
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 12; i += 4) {
      const Four four = four_at(plane + (own_row() + dy) * kHaloColumns + own_column() + i);
      FOVEAL_DEVICE_UNROLL
      for (int k = 0; k < 4; ++k) values[i + k] = four.values[k];
    }
  }

  View samples;
  geometry::SearchWindow window;
  int patches_across, patches;
  int64_t blocks;
  Axis<uint32_t> parts, phases[2], tiles[2];  // x first
};

/// A block has one patch, and each warp one row of its steps.
struct CostVolume : VolumeKernel {
  static constexpr int kThreads = kSteps * kWarpSize;
  static constexpr int kRegisters = 112;  // two blocks, so that one multiplies while the other loads

  struct Shared {
    alignas(16) float first[kChannels][kPixels + kPadding], second[kChannels][kHalo + kPadding];
    int32_t tile_offsets[kPixels], halo_offsets[kHalo];
  };

  explicit CostVolume(const CorrelationJob& job)
      : VolumeKernel(job, patches_of(job.window)),
        first(job.first),
        second(job.second),
        stores_vectors(window.dilation == 1 && vector_width(samples, 4) >= 4) {}

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const Tile tile = own_tile();
    const Patch patch = patch_at(tile.part);
    const int dy = thread_index() / kWarpSize;
    if (const int pixel = thread_index(); pixel < kPixels)
      shared.tile_offsets[pixel] =
          first.offset_of(tile.image, y_of(tile, pixel / kColumns), x_of(tile, pixel % kColumns));
    find_halo<kThreads>(second, tile, patch, shared.halo_offsets);

    Four sums[kSteps] = {};
    for (int32_t base = 0; base < first.channels(); base += kChannels) {
      sync_threads();
      first.stage_planes<kThreads, kPixels>(shared.tile_offsets, base, shared.first);
      second.stage_planes<kThreads, kHalo>(shared.halo_offsets, base, shared.second);
      sync_threads();
      for (int channel = 0; dy < patch.rows && channel < geometry::lesser(kChannels, first.channels() - base);
           ++channel) {
        const Four own = four_at(shared.first[channel] + 4 * lane_id());
        float others[12];
        read_halo_row(shared.second[channel], dy, others);
        FOVEAL_DEVICE_UNROLL
        for (int i = 0; i < 4 * kSteps; ++i)
          sums[i / 4].values[i % 4] = std::fma(own.values[i % 4], others[i / 4 + i % 4], sums[i / 4].values[i % 4]);
      }
    }

    if (dy >= patch.rows) return;
    const int32_t* reached = shared.halo_offsets + (own_row() + dy) * kHaloColumns + own_column();
    const int32_t offset =
        offset_in_samples(tile.image, patch.dy + dy, patch.dx, y_of(tile, own_row()), x_of(tile, own_column()));
    const int count = own_pixels(tile);
    FOVEAL_DEVICE_UNROLL
    for (int dx = 0; dx < kSteps; ++dx) {
      FOVEAL_DEVICE_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (reached[dx + k] < 0) sums[dx].values[k] = 0;  // even if the first map is not finite
      }
      if (dx < patch.columns)
        write_four(samples, offset + dx * int32_t(samples.stride[2]), window.dilation, count, sums[dx], stores_vectors);
    }
  }

  TiledMap first, second;
  bool stores_vectors;
};

/// The gradient of one map, as a gather from the other, with no atomics. For the second map the window is mirrored: a
/// pixel reads the samples of the pixels whose windows hold it. A block has kChannels channels, and each warp four.
struct CostVolumeGradient : VolumeKernel {
  static constexpr int kThreads = kPixels;
  static_assert(kThreads / kWarpSize * 4 == kChannels);

  struct Shared {
    alignas(16) float other[kChannels][kHalo + kPadding], factors[kSteps][kPixels];
    int32_t halo_offsets[kHalo];
  };

  CostVolumeGradient(const CorrelationJob& job, bool is_for_second)
      : VolumeKernel(job, blocks_for(job.first.size[1], kChannels)),
        other(is_for_second ? job.first : job.second),
        result(is_for_second ? job.second_gradient : job.first_gradient),
        is_mirrored(is_for_second),
        rows_have_vectors(window.dilation == 1 && vector_width(result.view, 3) >= 4) {}

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const Tile tile = own_tile();
    const int first_channel = thread_index() / kWarpSize * 4;
    Four sums[4] = {};  // of each channel
    for (int index = 0; index < patches; ++index) {
      const Patch patch = patch_at(index);
      find_halo<kThreads>(other, tile, patch, shared.halo_offsets);
      sync_threads();
      other.stage_planes<kThreads, kHalo>(shared.halo_offsets, tile.part * kChannels, shared.other);
      FOVEAL_DEVICE_LOOP
      for (int dy = 0; dy < patch.rows; ++dy) {
        stage_factors(tile, patch, dy, shared);
        sync_threads();
        Four factors[kSteps];
        FOVEAL_DEVICE_UNROLL
        for (int dx = 0; dx < kSteps; ++dx) factors[dx] = four_at(shared.factors[dx] + 4 * lane_id());
        FOVEAL_DEVICE_UNROLL
        for (int channel = 0; channel < 4; ++channel) {
          float others[12];
          read_halo_row(shared.other[first_channel + channel], dy, others);
          FOVEAL_DEVICE_UNROLL
          for (int i = 0; i < 4 * kSteps; ++i) {
            float& sum = sums[channel].values[i % 4];
            // A step beyond the window is skipped, because its zero factor would spread a pixel that is not finite.
            if (i / 4 < patch.columns) sum = std::fma(factors[i / 4].values[i % 4], others[i / 4 + i % 4], sum);
          }
        }
        sync_threads();
      }
    }
    write(tile, tile.part * kChannels + first_channel, sums);
  }

  /// Each thread reads one pixel's gradients for one row of steps. They are zero for steps that leave the map.
  FOVEAL_PORTABLE void stage_factors(const Tile& tile, const Patch& patch, int dy, Shared& shared) const {
    const int row = thread_index() / kColumns, column = thread_index() % kColumns;
    const int32_t y = y_of(tile, row), x = x_of(tile, column), step_y = patch.dy + dy;
    const int32_t start =
        is_mirrored ? offset_in_samples(tile.image, window.side(1) - 1 - step_y, window.side(0) - 1 - patch.dx,
                                        y_of(tile, row + step_y - window.radius[1]),
                                        x_of(tile, column + patch.dx - window.radius[0]))
                    : offset_in_samples(tile.image, step_y, patch.dx, y, x);
    const auto stride =
        int32_t(is_mirrored ? window.dilation * samples.stride[4] - samples.stride[2] : samples.stride[2]);
    const int32_t* reached = shared.halo_offsets + (row + dy) * kHaloColumns + column;
    float factors[kSteps];
    with_storage<false>(samples.element, [&]<typename Variant>(Variant) {
      FOVEAL_DEVICE_UNROLL
      for (int dx = 0; dx < kSteps; ++dx) {
        const bool exists = dx < patch.columns && reached[dx] >= 0 && other.contains(y, x);
        factors[dx] = Variant::read(samples, start + dx * stride, 0, exists ? 1 : 0).values[0];
      }
    });
    FOVEAL_DEVICE_UNROLL
    for (int dx = 0; dx < kSteps; ++dx) shared.factors[dx][thread_index()] = factors[dx];
  }

  /// Writes vectors along the channels or along the row, whichever the layout has.
  FOVEAL_PORTABLE void write(const Tile& tile, int32_t channel, const Four (&sums)[4]) const {
    const int pixels = own_pixels(tile), channels = result.channels() - channel;
    if (pixels <= 0 || channels <= 0) return;
    const int32_t offset = offset_in(result.view, tile.image, channel, y_of(tile, own_row()), x_of(tile, own_column()));
    const auto pixel_stride = int32_t(window.dilation * result.view.stride[3]);
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (result.has_vectors) {
        const Four across{{sums[0].values[i], sums[1].values[i], sums[2].values[i], sums[3].values[i]}};
        if (i < pixels) write_four(result.view, offset + i * pixel_stride, 1, 4, across, /*is_vector=*/true);
      } else if (i < channels) {
        write_four(result.view, offset + i * result.channel_stride(), pixel_stride, pixels, sums[i], rows_have_vectors);
      }
    }
  }

  TiledMap other, result;
  bool is_mirrored, rows_have_vectors;
};

inline void cost_volume_in_tiles(Device device, const CorrelationJob& job) {
  const auto start = [&](const auto& work) { launch(device, work.blocks, work); };
  if (!job.is_backward) start(CostVolume(job));
  if (job.first_gradient.data != nullptr) start(CostVolumeGradient(job, /*is_for_second=*/false));
  if (job.second_gradient.data != nullptr) start(CostVolumeGradient(job, /*is_for_second=*/true));
}

}  // namespace foveal::cuda
