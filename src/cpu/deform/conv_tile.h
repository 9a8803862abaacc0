// A deformable convolution, for a tile of output positions whose columns fit the cache.
//
// Samples are taken with vectors across channels, then transposed into `columns[channel][window step][position]`. With
// vectors across positions, a group of any thickness is a plain product with the weights as they are stored.
#pragma once

#include "cpu/deform/matmul.h"
#include "cpu/deform/modulated_taps.h"
#include "cpu/points/packed_maps.h"
#include "kernels/deform_conv.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
class ConvTile {
 public:
  static constexpr int64_t kPositions = 64;

  explicit ConvTile(const DeformConvJob& job)
      : job_(job),
        channels_(job.input.size[1]),
        width_(round_up(channels_, kLanes<T>)),
        window_(job.window()),
        filters_(job.samples.size[1] / job.groups),
        depth_(channels_ / job.groups * window_) {}

  static int64_t per_image(const DeformConvJob& job) { return divide_up(pixels_of(job.samples), kPositions); }

  /// Moves to a tile, numbered across all images, and reads its offsets.
  void start(int64_t tile) {
    image_ = tile / per_image(job_);
    positions_ = Range::piece(pixels_of(job_.samples), kPositions, tile % per_image(job_));
    padded_ = round_up(positions_.size(), kLanes<T>);
    for (int64_t i = 0, row = positions_.begin / job_.samples.size[3], column = positions_.begin % job_.samples.size[3];
         i < padded_; ++i) {
      base_y_[i] = T(job_.y.base(row, 0));
      base_x_[i] = T(job_.x.base(column, 0));
      if (++column == job_.samples.size[3]) column = 0, ++row;
    }
    read(job_.offset, offsets_);
    if (job_.mask.data != nullptr) read(job_.mask, masks_);
  }

  int64_t image() const { return image_; }

  void forward(const PackedMaps<T>& input, Range outputs) {
    sample(input, /*keeps_columns=*/true, /*contracts=*/false);
    T* results = samples_.reserve(job_.samples.size[1] * kPositions);
    const T* bias = job_.bias.as<T>();
    for (int64_t o = outputs.begin; bias != nullptr && o < outputs.end; ++o)
      std::fill_n(results + o * kPositions, kPositions, bias[o]);
    for_each_group(outputs, filters_, [&](int64_t group, Range own) {
      multiply<T>(own.size(), padded_, depth_, {job_.weight.as<T>() + own.begin * depth_, depth_},
                  rows_from(columns_, group * depth_), rows_from(samples_, own.begin), bias != nullptr);
    });
    deinterleave(results + outputs.begin * kPositions, kPositions, block_of(job_.samples).crop({0, 1}, outputs));
  }

  /// Writes the gradients for the tile's offsets and mask, and readies it for scatter() and add_weight_gradient().
  void backward(const PackedMaps<T>& input) {
    const bool contracts = job_.offset_gradient.data != nullptr || job_.mask_gradient.data != nullptr;
    const bool keeps_columns = job_.weight_gradient.data != nullptr;
    read(job_.samples, samples_);
    if (contracts || job_.input_gradient.data != nullptr) find_column_gradients();
    if (contracts || keeps_columns) sample(input, keeps_columns, contracts);
    if (job_.offset_gradient.data != nullptr)
      deinterleave(offset_gradients_.data(), kPositions, block_of(job_.offset_gradient));
    if (job_.mask_gradient.data != nullptr)
      deinterleave(mask_gradients_.data(), kPositions, block_of(job_.mask_gradient));
    if (keeps_columns && !is_thin()) {
      const int64_t outputs = job_.samples.size[1];
      interleave({samples_.data(), kElementOf<T>, outputs, 1, padded_, kPositions, 0, 1},
                 samples_by_position_.reserve(kPositions * outputs), outputs);
    }
  }

  /// Adds to some channels of a band of pixels of the image's gradient, which is `sums[pixel][channel]`.
  void scatter(T* sums, Range channels, Range band, TapBatch<T>& batch) const {
    const PixelStrides strides = dense_strides(job_.input, channels_);
    for (int64_t group = 0; group < job_.offset_groups; ++group) {
      const Range own = channels_of(group);
      const Range shared{std::max(own.begin, channels.begin), std::min(own.end, channels.end)};
      if (shared.size() <= 0) continue;
      const AcrossChannels<T> map{sums + band.begin * channels_ + shared.begin, shared.size(), width_};
      for_each_batch([&](int64_t first, int64_t step) {
        taps_of(group, step, first).plan(batch, strides);
        if (band.size() < pixels_of(job_.input)) batch.keep_within({band.begin * channels_, band.end * channels_});
        map.scatter(batch, column_gradient(step, first) + shared.begin);
      });
    }
  }

  /// Adds to some rows of the weights' gradient.
  void add_weight_gradient(Range rows) const {
    for_each_group(rows, depth_, [&](int64_t group, Range own) {
      const Matrix<T> columns = rows_from(columns_, own.begin);
      const Matrix<T> sums{job_.weight_gradient.as<T>() + own.begin * filters_, filters_};
      if (is_thin()) {
        add_row_products<T>(own.size(), filters_, padded_, columns, rows_from(samples_, group * filters_), sums);
      } else {
        multiply<T>(own.size(), filters_, padded_, columns,
                    {&samples_by_position_[group * filters_], job_.samples.size[1]}, sums, /*adds=*/true);
      }
    });
  }

 private:
  /// Cuts `rows` at the ends of groups, and calls `visit(group, its part)`.
  template <typename Visit>
  static void for_each_group(Range rows, int64_t per_group, const Visit& visit) {
    for (int64_t group = rows.begin / per_group; rows.size() > 0; rows.begin = ++group * per_group) {
      visit(group, Range{rows.begin, std::min(rows.end, (group + 1) * per_group)});
    }
  }

  bool is_thin() const { return filters_ < kLanes<T> / 2; }
  Range channels_of(int64_t offset_group) const { return Range::part(channels_, job_.offset_groups, offset_group); }
  static Matrix<T> rows_from(const Buffer<T>& buffer, int64_t row) { return {&buffer[row * kPositions], kPositions}; }
  T* column_gradient(int64_t step, int64_t first) const {
    return &column_gradients_[(step * kPositions + first) * width_];
  }

  /// The tile's part of a tensor, with a lane for each position. Interleaved, it is `[channel][position]`.
  Block block_of(const View& view) const {
    const int64_t step = view.size[3] == 1 ? view.stride[2] : view.stride[3];
    return {view.address(image_ * view.stride[0] + positions_.begin * step),
            view.element,
            positions_.size(),
            1,
            view.size[1],
            step,
            0,
            view.stride[1]};
  }

  /// One step of the window in `columns_`, with a lane for each channel. Interleaved, it is `[position][channel]`.
  Block step_of_columns(int64_t step, Range positions) const {
    return {&columns_[step * kPositions + positions.begin],
            kElementOf<T>,
            channels_,
            1,
            positions.size(),
            window_ * kPositions,
            0,
            1};
  }

  void read(const View& view, Buffer<T>& buffer) const {
    interleave(block_of(view), buffer.reserve(view.size[1] * kPositions), kPositions);
  }

  template <typename Visit>
  FOVEAL_INLINE void for_each_batch(const Visit& visit) const {
    for (int64_t first = 0; first < padded_; first += kLanes<T>) {
      for (int64_t step = 0; step < window_; ++step) visit(first, step);
    }
  }

  FOVEAL_INLINE ModulatedTaps<T> taps_of(int64_t group, int64_t step, int64_t first) const {
    const int64_t plane = group * window_ + step, row = step / job_.x.size, column = step - row * job_.x.size;
    const T* offset = &offsets_[2 * plane * kPositions + first];
    const Vec<T> y = load<T>(base_y_ + first) + Vec<T>(T(row * job_.y.dilation)) + load<T>(offset);
    const Vec<T> x = load<T>(base_x_ + first) + Vec<T>(T(column * job_.x.dilation)) + load<T>(offset + kPositions);
    const View& moves = job_.directions;
    const int64_t area = moves.size[3] * moves.size[4];
    const T* along_x = moves.data == nullptr
                           ? nullptr
                           : moves.as<T>() + (image_ * moves.size[2] + 2 * plane + 1) * area + positions_.begin + first;
    return {job_.stencil(y, x),
            job_.mask.data != nullptr ? load<T>(&masks_[plane * kPositions + first]) : Vec<T>(1),
            {moves.size[0], along_x, moves.stride[0], -area, 1, positions_.size() - first}};
  }

  /// Plans each sample once, for all channels of its offset group and for all that is wanted of it.
  void sample(const PackedMaps<T>& input, bool keeps_columns, bool contracts) {
    columns_.reserve(channels_ * window_ * kPositions);
    T* stage = stage_.reserve(kLanes<T> * width_);
    if (contracts) offset_gradients_.reserve(job_.offset.size[1] * kPositions);
    if (contracts) mask_gradients_.reserve(job_.offset.size[1] / 2 * kPositions);
    TapBatch<T> batch;
    for_each_batch([&](int64_t first, int64_t step) {
      if (first + kLanes<T> > positions_.size()) std::fill_n(stage, kLanes<T> * width_, T(0));
      const int64_t channels = channels_ / job_.offset_groups;
      for (int64_t group = 0; group < job_.offset_groups; ++group) {
        const AcrossChannels<T> map{input.pixels(image_) + group * channels, channels, width_};
        const ModulatedTaps<T> taps = taps_of(group, step, first);
        taps.plan(batch, input.strides());
        if (keeps_columns) map.gather(batch, stage + group * channels);
        if (!contracts) continue;
        const auto gradients = taps.contract(map, batch, column_gradient(step, first) + group * channels);
        const int64_t plane = group * window_ + step;
        store(&offset_gradients_[2 * plane * kPositions + first], gradients.y);
        store(&offset_gradients_[(2 * plane + 1) * kPositions + first], gradients.x);
        store(&mask_gradients_[plane * kPositions + first], gradients.factor);
      }
      if (keeps_columns) deinterleave(stage, width_, step_of_columns(step, {first, first + kLanes<T>}));
    });
  }

  void find_column_gradients() {
    columns_.reserve(channels_ * window_ * kPositions);
    column_gradients_.reserve(window_ * kPositions * width_);
    for (int64_t group = 0; group < job_.groups; ++group) {
      multiply<T>(depth_, padded_, filters_, {job_.weight.as<T>() + group * depth_ * filters_, filters_},
                  rows_from(samples_, group * filters_), rows_from(columns_, group * depth_), /*adds=*/false);
    }
    for (int64_t step = 0; step < window_; ++step)
      interleave(step_of_columns(step, {0, padded_}), column_gradient(step, 0), width_);
  }

  const DeformConvJob& job_;
  int64_t channels_, width_, window_;
  int64_t filters_, depth_;  // of one group
  int64_t image_ = 0, padded_ = 0;
  Range positions_{};
  T base_y_[kPositions] = {}, base_x_[kPositions] = {};
  Buffer<T> offsets_, masks_, samples_, columns_, offset_gradients_, mask_gradients_;  // [row][position]
  Buffer<T> stage_, samples_by_position_;                                              // [position][channel]
  Buffer<T> column_gradients_;                                                         // [step][position][channel]
};

}  // namespace foveal::cpu::FOVEAL_ISA
