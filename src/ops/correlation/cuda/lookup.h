// Correlation around coordinates, as in RAFT, as products of tiles.
//
// A block has a tile of 4 x 8 pixels of the first map, its *queries*. Where the flow is smooth, their windows overlap.
// So the block multiplies all queries with all pixels of the windows' bounding box, and keeps the products that are
// cells. Where the windows are scattered, it takes one window after another in place of the box.
#pragma once

#include "core/cuda/collectives.h"
#include "ops/correlation/cuda/staging.h"
#include "ops/correlation/job.h"

namespace foveal::cuda {

struct LookupKernel : Kernel {
  static constexpr int kRows = 4, kColumns = 8, kQueries = kRows * kColumns;
  /// Every product here is (kShort x kShort) times (kShort x kLong). A thread sums 8 x 4 entries of the result.
  static constexpr int kShort = 32, kLong = 128, kPadding = 4;
  static_assert(kQueries == kWarpSize && kQueries == kShort && kLong == kThreads);

  using Left = float[kShort][kShort + kPadding];
  using Right = float[kShort][kLong + kPadding];
  using Block = Four[8];

  /// A pixel of the second map that the block multiplies with.
  struct Target {
    int32_t y, x;
    int32_t owner;  // the one query that it is for, or -1 for all
  };

  /// A tile's windows. Every warp has its own copy, with one query in each lane.
  struct Windows {
    int32_t image, part, y, x;  // of the query
    int32_t top, left;          // its window's first cell
    bool exists;
    int32_t box_top, box_left, box_width;  // on the map
    bool is_scattered;
    int32_t targets;
  };

  /// `cells` is (N, side(1), side(0), H, W), in float32. Each tile has `parts` blocks.
  LookupKernel(const CorrelationJob& job, const View& cells, int64_t parts)
      : first(job.first),
        second(job.second),
        coordinates(job.coordinates),
        cells(cells),
        window(job.window),
        blocks(job.first.size[0] * blocks_for(job.first.size[2], kRows) * blocks_for(job.first.size[3], kColumns) *
               parts),
        parts(parts),
        tile_columns(blocks_for(job.first.size[3], kColumns)),
        tile_rows(blocks_for(job.first.size[2], kRows)) {}

  /// A window's cells along one axis, and in all.
  FOVEAL_PORTABLE int side(int axis) const { return window.side(axis) + 1; }
  FOVEAL_PORTABLE int per_window() const { return side(0) * side(1); }

  FOVEAL_PORTABLE Windows find_windows() const {
    using geometry::greater, geometry::lesser;
    Windows own{};
    uint32_t rest = block_index();
    own.part = parts.take(rest);
    own.x = kColumns * tile_columns.take(rest) + lane_id() % kColumns;
    own.y = kRows * tile_rows.take(rest) + lane_id() / kColumns;
    own.image = int32_t(rest);
    own.exists = first.contains(own.y, own.x);
    int32_t starts[2], low[2], high[2];
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const auto extent = int32_t(second.view.size[3 - axis]);
      const float centre =
          own.exists ? load(coordinates.as<float>() + offset_in(coordinates, own.image, axis, own.y, own.x)) : NAN;
      starts[axis] = int32_t(window.around(axis, centre, float(extent)).index[0]) - window.radius[axis];
      low[axis] = greater(starts[axis], 0), high[axis] = lesser(starts[axis] + side(axis), extent);
    }
    own.left = starts[0], own.top = starts[1];
    const bool touches_map = low[0] < high[0] && low[1] < high[1];
    if (ballot(touches_map) == 0) return own;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      low[axis] = warp_reduce(touches_map ? low[axis] : INT32_MAX, kWarpSize,
                              [](int32_t a, int32_t b) { return lesser(a, b); });
      high[axis] =
          warp_reduce(touches_map ? high[axis] : 0, kWarpSize, [](int32_t a, int32_t b) { return greater(a, b); });
    }
    own.box_left = low[0], own.box_top = low[1], own.box_width = high[0] - low[0];
    const int32_t area = own.box_width * (high[1] - low[1]), one_by_one = kQueries * per_window();
    own.is_scattered = area > one_by_one;
    own.targets = lesser(area, one_by_one);
    return own;
  }

  /// All lanes must call it. Beyond the last target, it gives one that is off the map.
  FOVEAL_PORTABLE Target target_at(const Windows& own, int32_t index) const {
    Target target{own.box_top + index / own.box_width, own.box_left + index % own.box_width, -1};
    if (own.is_scattered) {
      const int32_t query = index / per_window(), cell = index % per_window();
      target = {shuffle(own.top, query) + cell / side(0), shuffle(own.left, query) + cell % side(0), query};
    }
    if (index >= own.targets || !second.contains(target.y, target.x)) target.y = -1;
    return target;
  }

  /// The offset of a query's cell at a target, or -1 if its window does not hold that target.
  FOVEAL_PORTABLE int32_t cell_at(const Windows& own, int query, const Target& target) const {
    const int32_t i = target.y - own.top, j = target.x - own.left;
    const bool is_cell = uint32_t(i) < uint32_t(side(1)) && uint32_t(j) < uint32_t(side(0)) && target.y >= 0;
    return is_cell && own.exists && (target.owner < 0 || target.owner == query) ? cell_offset(own, i, j) : -1;
  }

  FOVEAL_PORTABLE int32_t cell_offset(const Windows& own, int32_t i, int32_t j) const {
    return offset_in(cells, own.image, i, j, own.y) + own.x;
  }

  FOVEAL_PORTABLE static int own_first_row() { return thread_index() / kWarpSize * 8; }

  /// sums += transpose(left) * right. With kSkipsGaps, an entry of -0 in `left` takes no part.
  template <bool kSkipsGaps>
  FOVEAL_PORTABLE static void multiply(const Left& left, const Right& right, Block& sums) {
    for (int k = 0; k < kShort; ++k) {
      const Four columns = four_at(right[k] + 4 * lane_id());
      const Four rows[2] = {four_at(left[k] + own_first_row()), four_at(left[k] + own_first_row() + 4)};
      FOVEAL_DEVICE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const float factor = rows[i / 4].values[i % 4];
        if (!kSkipsGaps || factor != 0 || !std::signbit(factor)) sums[i].add_times(factor, columns);
      }
    }
  }

  FOVEAL_PORTABLE static void put_block(const Block& sums, Right& to) {
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 8; ++i) put_four(to[own_first_row() + i] + 4 * lane_id(), sums[i]);
  }

  TiledMap first, second;
  View coordinates, cells;
  geometry::SearchWindow window;
  int64_t blocks;
  Axis<uint32_t> parts, tile_columns, tile_rows;
};

/// Computes the cells. A tile's blocks take turns with its targets, kLong at a time.
struct MultiplyTiles : LookupKernel {
  struct Shared {
    alignas(16) Left queries;
    alignas(16) Right targets;
    Target places[kLong];
    int32_t query_offsets[kQueries], target_offsets[kLong];
  };

  /// A tile gets enough blocks for the bounding box of a gentle flow.
  MultiplyTiles(const CorrelationJob& job, const View& cells)
      : LookupKernel(job, cells, blocks_for((cells.size[1] + kRows) * (cells.size[2] + kColumns), kLong)) {}

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const Windows own = find_windows();
    const int warp = thread_index() / kWarpSize, warps = kThreads / kWarpSize, turns = int(parts.divider.divisor);
    for (int cell = own.part * warps + warp; own.exists && cell < per_window(); cell += turns * warps) {
      const int i = cell / side(0), j = cell % side(0);
      if (!second.contains(own.top + i, own.left + j)) store(cells.as<float>() + cell_offset(own, i, j), 0.0F);
    }
    if (warp == 0) shared.query_offsets[lane_id()] = first.offset_of(own.image, own.y, own.x);
    for (int32_t start = own.part * kLong; start < own.targets; start += turns * kLong) {
      const Target target = shared.places[thread_index()] = target_at(own, start + thread_index());
      shared.target_offsets[thread_index()] = second.offset_of(own.image, target.y, target.x);
      Block sums = {};
      sync_threads();
      for (int32_t channel = 0; channel < first.channels(); channel += kShort) {
        first.stage_planes<kThreads, kQueries>(shared.query_offsets, channel, shared.queries);
        second.stage_planes<kThreads, kLong>(shared.target_offsets, channel, shared.targets);
        sync_threads();
        multiply<false>(shared.queries, shared.targets, sums);
        sync_threads();
      }
      // Back through shared memory, so that each lane stores its own query's cells.
      put_block(sums, shared.targets);
      sync_threads();
      for (int index = warp; index < kLong; index += warps) {
        const int32_t offset = cell_at(own, lane_id(), shared.places[index]);
        if (offset >= 0) store(cells.as<float>() + offset, shared.targets[lane_id()][index]);
      }
      sync_threads();
    }
  }
};

/// The gradient of one map from that of the cells. A block has kLong channels, and takes kShort targets at a time. The
/// first map's gradient is summed over all of them in registers. The second's takes one atomic for each target.
template <bool kIsForSecond>
struct TileGradient : LookupKernel {
  struct Shared {
    alignas(16) Left factors;
    alignas(16) Right features, results;
    Target places[kShort];
    int32_t feature_offsets[kShort], result_offsets[kShort];
    Vector<int32_t, kThreads / kWarpSize> saw_non_finite;  // for each warp
  };

  TileGradient(const CorrelationJob& job, const View& cells, const Sums& sums)
      : LookupKernel(job, cells, blocks_for(job.first.size[1], kLong)),
        result(kIsForSecond ? job.second_gradient : job.first_gradient),
        sums(sums) {}

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const Windows own = find_windows();
    const int warp = thread_index() / kWarpSize;
    if (warp == 0) {
      (kIsForSecond ? shared.feature_offsets : shared.result_offsets)[lane_id()] =
          (kIsForSecond ? first : result).offset_of(own.image, own.y, own.x);
    }
    Block products = {};
    for (int32_t start = 0; start < own.targets; start += kShort) {
      if (warp == 0) {
        const Target target = shared.places[lane_id()] = target_at(own, start + lane_id());
        (kIsForSecond ? shared.result_offsets : shared.feature_offsets)[lane_id()] =
            (kIsForSecond ? result : second).offset_of(own.image, target.y, target.x);
      }
      sync_threads();
      if (!kIsForSecond || start == 0) stage_features(own, shared);
      stage_factors(own, shared);
      sync_threads();
      // A zero factor would spread a feature that is not finite to the pixels whose windows do not hold it.
      const auto& flags = shared.saw_non_finite.elements;
      (flags[0] | flags[1] | flags[2] | flags[3]) != 0 ? multiply<true>(shared.factors, shared.features, products)
                                                       : multiply<false>(shared.factors, shared.features, products);
      if (kIsForSecond) flush(own, products, shared);
      sync_threads();
    }
    if (!kIsForSecond) flush(own, products, shared);
  }

  FOVEAL_PORTABLE void stage_features(const Windows& own, Shared& shared) const {
    float initial = 0;
    (kIsForSecond ? first : second)
        .template stage<kThreads, kShort, kLong>(shared.feature_offsets, own.part * kLong,
                                                 [&](int pixel, int channel, const Four& four) {
                                                   initial = four.dot(Four::filled(0), initial);
                                                   put_four(shared.features[pixel] + channel, four);
                                                 });
    const unsigned lanes = ballot(initial != 0);
    if (lane_id() == 0) shared.saw_non_finite.elements[thread_index() / kWarpSize] = lanes != 0 ? 1 : 0;
  }

  /// The cells' gradient for each query and target, with -0 where there is no cell.
  FOVEAL_PORTABLE void stage_factors(const Windows& own, Shared& shared) const {
    float factors[8];
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int32_t offset = cell_at(own, lane_id(), shared.places[own_first_row() + i]);
      factors[i] = offset >= 0 ? load(cells.as<float>() + offset) + 0.0F : -0.0F;
    }
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 8; ++i)
      (kIsForSecond ? shared.factors[lane_id()][own_first_row() + i] : shared.factors[own_first_row() + i][lane_id()]) =
          factors[i];
  }

  /// Passes the products through shared memory, into the order of the result's layout, and clears them.
  FOVEAL_PORTABLE void flush(const Windows& own, Block& products, Shared& shared) const {
    put_block(products, shared.results);
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 8; ++i) products[i] = Four::filled(0);
    sync_threads();
    FOVEAL_DEVICE_LOOP
    for (int item = thread_index(); item < kShort * kLong / 4; item += kThreads) {
      int pixel = 0, in_tile = 0;
      TiledMap::locate_item<kShort, kLong>(item, result.has_vectors, pixel, in_tile);
      const int32_t channel = own.part * kLong + in_tile, count = result.channels() - channel,
                    stride = result.channel_stride();
      if (shared.result_offsets[pixel] < 0 || count <= 0) continue;
      const int32_t offset = shared.result_offsets[pixel] + channel * stride;
      const Four four = four_at(shared.results[pixel] + in_tile);
      if (!kIsForSecond) {
        write_four(result.view, offset, stride, count, four, result.has_vectors);
      } else if (result.has_vectors && sums.phase == Phase::kAtomic) {
        Lean<float, true>::add(sums, offset, stride, count, four);
      } else {
        FOVEAL_DEVICE_UNROLL
        for (int k = 0; k < 4; ++k) {
          if (k < count) sums.add(offset + k * stride, four.values[k]);
        }
      }
    }
  }

  TiledMap result;
  Sums sums;
};

}  // namespace foveal::cuda
