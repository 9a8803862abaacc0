// The correlation lookup around given centres, for a *tile* of adjacent pixels of the first map. A *cell* is the dot
// product with one integer pixel of a window, and a *step* is one displacement of the output, interpolated from four
// cells. Arrays are [...][pixel].
//
// Where the flow is smooth, the tile's windows nearly coincide. Then one register-blocked GEMM multiplies the tile with
// the bounding box of its windows. Otherwise each pixel computes its own dot products.
#pragma once

#include <vector>

#include "core/cpu/bfloat16_product.h"
#include "core/routes.h"
#include "engines/points/cpu/taps/packed_maps.h"
#include "ops/correlation/job.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
class LookupTile {
 public:
  static constexpr int kVectors = 2, kPixels = kVectors * kLanes<T>;
  static constexpr int kRows = kPixels < 16 ? 2 : 4, kColumns = kPixels / kRows;

  explicit LookupTile(const CorrelationJob& job)
      : job_(job),
        window_(job.window),
        channels_(job.first.size[1]),
        side_{window_.side(0), window_.side(1)},
        cells_{window_.cells(0), window_.cells(1)},
        by_cell_(int64_t{cells_[0]} * cells_[1] * kPixels),
        by_step_(int64_t{side_[0]} * side_[1] * kPixels),
        features_(channels_ * kPixels + kLanes<T>) {}

  static int64_t per_image(const CorrelationJob& job) {
    return divide_up(job.first.size[2], kRows) * divide_up(job.first.size[3], kColumns);
  }

  void start(int64_t image, int64_t tile) {
    const int64_t per_row = divide_up(job_.first.size[3], kColumns);
    image_ = image;
    rows_ = Range::piece(job_.first.size[2], kRows, tile / per_row);
    columns_ = Range::piece(job_.first.size[3], kColumns, tile % per_row);
    count_ = int(rows_.size() * columns_.size());
    for (int axis = 0; axis < 2; ++axis) {
      alignas(64) T whole[kPixels];
      read_plane(job_.coordinates.as<T>() + image * job_.coordinates.stride[0], job_.coordinates.stride + 1, axis,
                 whole);
      const int64_t extent = job_.second.size[3 - axis];
      for (int v = 0; v < kVectors; ++v) {
        stencils_[v].axes[axis] = window_.around(axis, load<T>(whole + v * kLanes<T>), Vec<T>(T(extent)));
        store(whole + v * kLanes<T>, stencils_[v].axes[axis].index[0]);
      }
      Range under{extent, 0};
      for (int pixel = 0; pixel < count_; ++pixel) {
        const int64_t centre = centres_[axis][pixel] = int64_t(whole[pixel]);
        const Range own = Range{centre - window_.reach(axis), centre + window_.reach(axis) + 2}.within({0, extent});
        if (own.size() > 0) under = {std::min(under.begin, own.begin), std::max(under.end, own.end)};
      }
      bounding_box_[axis] = {under.begin, std::max(under.begin, under.end)};
    }
  }

  /// The rows of the second map that the tile's windows cover.
  Range rows_read() const { return bounding_box_[1]; }

  void gather(const T* second, const PixelStrides& strides) {
    find_products(second, strides);
    for (int v = 0; v < kVectors; ++v) {
      Weights weights;
      weigh(v, -1, weights);
      const Vec<T> initial = stencils_[v].initial();
      for_each_step(v, [&](T* step, T* const(&cells)[4]) {
        Vec<T> sum = initial;
        for (int tap = 0; tap < 4; ++tap) sum = fmadd(weights[tap], load<T>(cells[tap]), sum);
        store(step, sum);
      });
    }
    move_samples([]<typename Stored>(Stored& sample, T own) { sample = Stored(own); });
  }

  /// Loads the output's gradient. Call it before the three backward passes below.
  void read_samples() {
    if (count_ < kPixels) std::fill_n(by_step_.data(), int64_t{side_[0]} * side_[1] * kPixels, T(0));
    move_samples([](auto sample, T& own) { own = T(sample); });
  }

  void find_coordinates_gradient(const T* second, const PixelStrides& strides) {
    find_products(second, strides);
    alignas(64) T gradient[2][kPixels];
    for (int v = 0; v < kVectors; ++v) {
      Weights products = {Vec<T>(0), Vec<T>(0), Vec<T>(0), Vec<T>(0)}, weights;
      for_each_step(v, [&](const T* step, T* const(&cells)[4]) {
        for (int tap = 0; tap < 4; ++tap) products[tap] = fmadd(load<T>(step), load<T>(cells[tap]), products[tap]);
      });
      for (int axis = 0; axis < 2; ++axis) {
        weigh(v, axis, weights);
        store(gradient[axis] + v * kLanes<T>, weighted_sum(weights, products, stencils_[v].initial()));
      }
    }
    copy_from_planes(gradient[0], kPixels, part_of(job_.coordinates_gradient));
  }

  void find_first_gradient(T* second, const PixelStrides& strides) {
    spread_samples();
    for (int pixel = 0; pixel < count_; ++pixel) {
      list_cells(pixel, second, strides, {0, job_.second.size[2]});
      for_each_channel_chunk([&]<int kCount>(int64_t channel, int64_t lanes) {
        Vec<T> sums[kCount];
        for (Vec<T>& sum : sums) sum = Vec<T>(0);
        for (const Cell& cell : listed_) {
          const Vec<T> factor(*cell.product);
          for (int k = 0; k < kCount; ++k)
            sums[k] = fmadd(factor, load<T>(cell.pixel + channel + k * kLanes<T>, lanes), sums[k]);
        }
        for (int k = 0; k < kCount; ++k) store(&features_[pixel * channels_ + channel + k * kLanes<T>], sums[k], lanes);
      });
    }
    deinterleave(features_.data(), channels_, part_of(job_.first_gradient));
  }

  /// `sums` holds the rows in `band`, channels-last.
  void add_second_gradient(T* sums, const PixelStrides& strides, Range band) {
    spread_samples();
    interleave(part_of(job_.first), features_.data(), channels_);
    for (int pixel = 0; pixel < count_; ++pixel) {
      list_cells(pixel, sums, strides, band);
      for_each_channel_chunk([&]<int kCount>(int64_t channel, int64_t lanes) {
        Vec<T> own[kCount];
        for (int k = 0; k < kCount; ++k)
          own[k] = load<T>(&features_[pixel * channels_ + channel + k * kLanes<T>], lanes);
        for (const Cell& cell : listed_) {
          const Vec<T> factor(*cell.product);
          T* const to = cell.pixel + channel;
          for (int k = 0; k < kCount; ++k)
            store(to + k * kLanes<T>, fmadd(factor, own[k], load<T>(to + k * kLanes<T>, lanes)), lanes);
        }
      });
    }
  }

 private:
  using Stencil = geometry::Stencil<Vec<T>, 2, 2>;
  using Weights = typename Stencil::Weights;

  /// An in-bounds cell.
  struct Cell {
    T* pixel;
    T* product;
  };

  Block part_of(const View& map) const { return Block::of(map, image_, {0, map.size[1]}).crop(rows_, columns_); }

  /// `strides` are those of the planes, the rows and the columns. Spare pixels get zeros.
  void read_plane(const T* planes, const int64_t* strides, int plane, T* to) const {
    T* next = to;
    for (int64_t y = rows_.begin; y < rows_.end; ++y) {
      for (int64_t x = columns_.begin; x < columns_.end; ++x)
        *next++ = planes[plane * strides[0] + y * strides[1] + x * strides[2]];
    }
    std::fill(next, to + kPixels, T(0));
  }

  template <typename Move>
  void move_samples(const Move& move) {
    const View& view = job_.samples;
    dispatch_storage_type<T>(view.element, [&]<typename Stored>(Stored) {
      Stored* corner =
          view.as<Stored>() + image_ * view.stride[0] + rows_.begin * view.stride[3] + columns_.begin * view.stride[4];
      const auto walk = [&](int64_t rows, int64_t columns, int64_t step) __attribute__((always_inline)) {
        T* __restrict own = by_step_.data();
        for (int64_t dy = 0; dy < side_[1]; ++dy) {
          for (int64_t dx = 0; dx < side_[0]; ++dx, own += kPixels) {
            for (int64_t y = 0; y < rows; ++y) {
              Stored* __restrict row = corner + dy * view.stride[1] + dx * view.stride[2] + y * view.stride[3];
              FOVEAL_VECTORIZE
              for (int64_t x = 0; x < columns; ++x) move(row[x * step], own[y * columns + x]);
            }
          }
        }
      };
      count_ == kPixels&& view.stride[4] == 1 ? walk(kRows, kColumns, 1)
                                              : walk(rows_.size(), columns_.size(), view.stride[4]);
    });
  }

  void weigh(int v, int last_axis, Weights& weights) const {
    const View& moves = job_.directions;
    const auto direction = [&](int64_t index, int axis) {
      alignas(64) T speeds[kPixels];
      read_plane(moves.as<T>() + index * moves.stride[0] + image_ * moves.stride[1], moves.stride + 2, axis, speeds);
      return load<T>(speeds + v * kLanes<T>);
    };
    stencils_[v].weights(moves.size[0], direction, last_axis, weights);
  }

  /// Calls `visit(the step's address in by_step_, its four cells' addresses in by_cell_)` for each step of one vector
  /// of pixels.
  template <typename Visit>
  FOVEAL_INLINE void for_each_step(int v, const Visit& visit) const {
    T* step = &by_step_[v * kLanes<T>];
    const int64_t row = int64_t{cells_[0]} * kPixels, next = int64_t{window_.cell_of(1)} * kPixels;
    for (int dy = 0, side = side_[0]; dy < side_[1]; ++dy) {
      T* cell = &by_cell_[window_.cell_of(dy) * row + v * kLanes<T>];
      for (int dx = 0; dx < side; ++dx, step += kPixels, cell += next)
        visit(step, {cell, cell + kPixels, cell + row, cell + row + kPixels});
    }
  }

  void clear_cells() { std::fill_n(by_cell_.data(), int64_t{cells_[0]} * cells_[1] * kPixels, T(0)); }

  /// The transpose of the blending in gather().
  void spread_samples() {
    clear_cells();
    for (int v = 0; v < kVectors; ++v) {
      Weights weights;
      weigh(v, -1, weights);
      for_each_step(v, [&](const T* step, T* const(&cells)[4]) {
        for (int tap = 0; tap < 4; ++tap) store(cells[tap], fmadd(weights[tap], load<T>(step), load<T>(cells[tap])));
      });
    }
  }

  /// The cells along one axis of a pixel's window that lie in `bounds`.
  FOVEAL_INLINE Range cells_within(int pixel, int axis, Range bounds) const {
    Range cells{0, cells_[axis]};
    while (cells.size() > 0 && centres_[axis][pixel] + window_.offset_of(axis, int(cells.begin)) < bounds.begin)
      ++cells.begin;
    while (cells.size() > 0 && centres_[axis][pixel] + window_.offset_of(axis, int(cells.end - 1)) >= bounds.end)
      --cells.end;
    return cells;
  }

  /// Lists a pixel's in-bounds cells within `rows`. `map` points to the first of those rows.
  void list_cells(int pixel, T* map, const PixelStrides& strides, Range rows) {
    const Range down = cells_within(pixel, 1, rows), across = cells_within(pixel, 0, {0, job_.second.size[3]});
    listed_.resize(down.size() * across.size());
    Cell* next = listed_.data();
    for (auto i = int(down.begin); i < down.end; ++i) {
      const int64_t row = (centres_[1][pixel] + window_.offset_of(1, i) - rows.begin) * strides.along[1];
      for (auto j = int(across.begin); j < across.end; ++j) {
        *next++ = {map + row + (centres_[0][pixel] + window_.offset_of(0, j)) * strides.along[0],
                   &by_cell_[(int64_t{i} * cells_[0] + j) * kPixels + pixel]};
      }
    }
  }

  /// Calls `visit.operator()<vectors>(first channel, lanes)` for each chunk of channels. Only a chunk of one vector may
  /// be partial.
  template <typename Visit>
  FOVEAL_INLINE void for_each_channel_chunk(const Visit& visit) const {
    int64_t channel = 0;
    const auto take = [&]<int kCount>() __attribute__((always_inline)) {
      for (; channel + kCount * kLanes<T> <= channels_; channel += kCount * kLanes<T>)
        visit.template operator()<kCount>(channel, kLanes<T>);
    };
    take.template operator()<8>();
    take.template operator()<2>();
    for (; channel < channels_; channel += kLanes<T>) visit.template operator()<1>(channel, channels_ - channel);
  }

  /// Computes the dot products into by_cell_. Out-of-bounds cells are zero.
  void find_products(const T* second, const PixelStrides& strides) {
    clear_cells();
    const double area = double(bounding_box_[0].size()) * double(bounding_box_[1].size()),
                 own = double(count_) * cells_[0] * cells_[1];
    if (area == 0) return;
    // A dot product takes about a third of the time in the GEMM, and less with few channels.
    const double advantage = 2.5 + 40 / double(channels_);
    const bool fits = window_.dilation == 1 && area * kPixels <= 16 * own;
    fits&& takes_route(Route::kSharedCells, area * kPixels <= advantage * own) ? multiply_as_gemm(second, strides)
                                                                               : multiply_per_pixel(second, strides);
  }

  FOVEAL_FLATTEN void multiply_per_pixel(const T* second, const PixelStrides& strides) {
    interleave(part_of(job_.first), features_.data(), channels_);
    for (int pixel = 0; pixel < count_; ++pixel) {
      list_cells(pixel, const_cast<T*>(second), strides, {0, job_.second.size[2]});
      const T* own = &features_[pixel * channels_];
      for (int64_t first = 0, count = std::ssize(listed_); first < count; first += kLanes<T>) {
        const T* pixels[kLanes<T>];
        Vec<T> dots[kLanes<T>];
        for (int k = 0; k < kLanes<T>; ++k)
          pixels[k] = listed_[std::min(first + k, count - 1)].pixel, dots[k] = Vec<T>(0);
        const auto add = [&](int64_t channel, int64_t lanes) {
          const Vec<T> feature = load<T>(own + channel, lanes);
          FOVEAL_UNROLL
          for (int k = 0; k < kLanes<T>; ++k) dots[k] = fmadd(feature, load<T>(pixels[k] + channel, lanes), dots[k]);
        };
        int64_t channel = 0;
        for (; channel + kLanes<T> <= channels_; channel += kLanes<T>) add(channel, kLanes<T>);
        if (channel < channels_) add(channel, channels_ - channel);
        alignas(64) T square[kLanes<T> * kLanes<T>];
        for (int k = 0; k < kLanes<T>; ++k) store(square + k * kLanes<T>, dots[k]);
        store(square, row_sums(square));
        for (int k = 0; k < std::min<int64_t>(kLanes<T>, count - first); ++k) *listed_[first + k].product = square[k];
      }
    }
  }

  void multiply_as_gemm(const T* second, const PixelStrides& strides) {
    transpose_features();
    const int64_t width = bounding_box_[0].size();
    const T* products = multiply_bounding_box(second, strides);
    for (int pixel = 0; pixel < count_; ++pixel) {
      const int64_t left = centres_[0][pixel] - window_.reach(0), top = centres_[1][pixel] - window_.reach(1);
      const Range across = Range{left, left + cells_[0]}.within(bounding_box_[0]),
                  down = Range{top, top + cells_[1]}.within(bounding_box_[1]);
      for (int64_t y = down.begin; y < down.end && across.size() > 0; ++y) {
        const T* from =
            products + ((y - bounding_box_[1].begin) * width + across.begin - bounding_box_[0].begin) * kPixels + pixel;
        T* to = &by_cell_[((y - top) * cells_[0] + across.begin - left) * kPixels + pixel];
        for (int64_t x = 0; x < across.size(); ++x) to[x * kPixels] = from[x * kPixels];
      }
    }
  }

  /// Returns the products of the tile with its bounding box, as [y][x][pixel].
  const T* multiply_bounding_box(const T* second, const PixelStrides& strides) {
    // Fixed sizes, because torch compiles a bfloat16 kernel for each.
    constexpr int kAtOnce = 6, kAtOnceInBfloat16 = 64;
    const int64_t area = bounding_box_[0].size() * bounding_box_[1].size();
    T* const products = shared_.reserve((area + kAtOnceInBfloat16) * kPixels);
    int64_t x = bounding_box_[0].begin, y = bounding_box_[1].begin;
    const auto next_pixel = [&](int64_t /*index*/ = 0) {
      const T* pixel = second + std::min(y, bounding_box_[1].end - 1) * strides.along[1] + x * strides.along[0];
      if (++x == bounding_box_[0].end) x = bounding_box_[0].begin, ++y;
      return pixel;
    };
    if constexpr (std::is_same_v<T, float>) {
      // Both maps came as bfloat16, so nothing is rounded.
      if (channels_ % Bfloat16Product::kStep == 0 && Bfloat16Product::serves(job_.first.element)) {
        operands_.set_b(channels_, kPixels, {features_.data(), kPixels});
        for (int64_t first = 0; first < area; first += kAtOnceInBfloat16) {
          operands_.multiply(kAtOnceInBfloat16, operands_.round_a(kAtOnceInBfloat16, next_pixel),
                             {products + first * kPixels, kPixels}, /*adds=*/false);
        }
        return products;
      }
    }
    for (int64_t first = 0; first < area; first += kAtOnce) {
      const T* pixels[kAtOnce];
      for (const T*& pixel : pixels) pixel = next_pixel();
      gemm_microkernel(pixels, products + first * kPixels);
    }
    return products;
  }

  /// Loads the tile's features into features_, as [channel][pixel].
  void transpose_features() {
    T* by_pixel = shared_.reserve(channels_ * kPixels);
    interleave(part_of(job_.first), by_pixel, channels_);
    interleave({by_pixel, kElementOf<T>, count_, 1, channels_, channels_, 0, 1}, features_.data(), kPixels);
  }

  template <int kCount>
  __attribute__((noinline)) FOVEAL_FLATTEN void gemm_microkernel(const T* const (&pixels)[kCount], T* products) const {
    Vec<T> sums[kCount * kVectors];
    for (Vec<T>& sum : sums) sum = Vec<T>(0);
    const T* own = features_.data();
    _Pragma("GCC unroll 2") for (int64_t channel = 0; channel < channels_; ++channel, own += kPixels) {
      const Vec<T> features[kVectors] = {load<T>(own), load<T>(own + kLanes<T>)};
      FOVEAL_UNROLL
      for (int i = 0; i < kCount * kVectors; ++i)
        sums[i] = fmadd(Vec<T>(pixels[i / kVectors][channel]), features[i % kVectors], sums[i]);
    }
    FOVEAL_UNROLL
    for (int i = 0; i < kCount * kVectors; ++i) store(products + i * kLanes<T>, sums[i]);
  }

  Stencil stencils_[kVectors];
  const CorrelationJob& job_;
  geometry::SearchWindow window_;
  int64_t channels_;
  int side_[2], cells_[2];  // along x and y
  int64_t image_ = 0;
  Range rows_{}, columns_{};
  int count_ = 0;
  int64_t centres_[2][kPixels] = {};  // the floor of each window's centre
  Range bounding_box_[2] = {};        // the windows' bounding box in the second map, along x and y
  Buffer<T> by_cell_, by_step_, features_, shared_;
  std::vector<Cell> listed_;
  Bfloat16Product operands_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
