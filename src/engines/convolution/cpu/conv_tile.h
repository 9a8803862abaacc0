// A deformable convolution as im2col and GEMM, for one *tile* of output positions and one block of im2col rows at a
// time.
//
// Sampling is vectorised across channels, and its result is transposed into `columns[channel][step][position]`, where a
// *step* is a kernel position. The GEMM is vectorised across positions, so it handles groups of any size without
// repacking the weights.
#pragma once

#include "engines/convolution/cpu/conv_products.h"
#include "engines/points/cpu/across_channels/modulated_taps.h"
#include "engines/points/cpu/taps/packed_maps.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T, int kRank>
class ConvTile {
 public:
  static constexpr int64_t kPositions = 64;

  ConvTile(const DeformConvJob& job, const ConvProducts<T>& products)
      : job_(job),
        products_(products),
        window_(job.window()),
        filters_(job.samples.size[1] / job.groups),
        depth_(job.input.size[1] / job.groups * window_),
        per_offset_group_(job.input.size[1] / job.offset_groups) {}

  static int64_t per_image(const DeformConvJob& job) { return divide_up(job.positions(), kPositions); }

  /// Moves to a tile, numbered across all images.
  void start(int64_t tile) {
    image_ = tile / per_image(job_);
    positions_ = Range::piece(job_.positions(), kPositions, tile % per_image(job_));
    padded_ = round_up(positions_.size(), kLanes<T>);
    int64_t place[kRank];
    for (int64_t axis = 0, rest = positions_.begin; axis < kRank; rest /= job_.axes[axis++].positions) {
      place[axis] = rest % job_.axes[axis].positions;
    }
    for (int64_t i = 0; i < padded_; ++i) {
      for (int axis = 0; axis < kRank; ++axis) bases_[axis][i] = T(job_.axes[axis].base(place[axis], 0));
      for (int axis = 0; axis < kRank && ++place[axis] == job_.axes[axis].positions; ++axis) place[axis] = 0;
    }
    const int64_t outputs = job_.samples.size[1];
    samples_.reserve(outputs * kPositions);
    if (!job_.is_backward) return;
    interleave(block_of(job_.samples, {0, outputs}), samples_.data(), kPositions);
    if (job_.weight_gradient.data == nullptr || is_thin()) return;
    interleave({samples_.data(), kElementOf<T>, outputs, 1, padded_, kPositions, 0, 1},
               samples_by_position_.reserve(kPositions * outputs), outputs);
  }

  int64_t image() const { return image_; }

  void forward(const PackedMaps<T>& input, const std::vector<ColumnBlock>& blocks, Range outputs) {
    const T* bias = job_.bias.as<T>();
    for (int64_t o = outputs.begin; o < outputs.end; ++o) {
      std::fill_n(&samples_[o * kPositions], kPositions, bias != nullptr ? bias[o] : T(0));
    }
    const Range rows_read{outputs.begin / filters_ * depth_, divide_up(outputs.end, filters_) * depth_};
    for (const ColumnBlock& block : blocks) {
      if (rows_read.within({block.channels.begin * window_, block.channels.end * window_}).size() <= 0) continue;
      start_block(block);
      sample(input, /*keeps_columns=*/true, /*contracts=*/false);
      for_each_weight_segment({0, block.rows()}, [&](int64_t group, Range rows, int64_t weight_row) {
        const Range own = outputs.within({group * filters_, (group + 1) * filters_});
        if (own.size() <= 0) return;
        products_.multiply_weights(own.size(), padded_, rows.size(), (own.begin - group) * depth_ + weight_row, depth_,
                                   rows_from(columns_, rows.begin), rows_from(samples_, own.begin), /*adds=*/true,
                                   operands_);
      });
    }
    deinterleave(&samples_[outputs.begin * kPositions], kPositions, block_of(job_.samples, outputs));
  }

  /// Accumulates the gradients of the offsets and the mask, and prepares the tile for scatter() and
  /// add_weight_gradient().
  void backward(const PackedMaps<T>& input, const ColumnBlock& block) {
    const bool contracts = job_.offset_gradient.data != nullptr || job_.mask_gradient.data != nullptr;
    const bool keeps_columns = job_.weight_gradient.data != nullptr;
    start_block(block);
    if (contracts || job_.input_gradient.data != nullptr) find_column_gradients();
    if (contracts || keeps_columns) sample(input, keeps_columns, contracts);
    if (block.channels.end % per_offset_group_ != 0) return;
    const auto write = [](const Block& planes, const T* rows) { deinterleave(rows, kPositions, planes); };
    for_each_group_of_planes(job_.offset_gradient, kRank, offset_gradients_, write);
    for_each_group_of_planes(job_.mask_gradient, 1, mask_gradients_, write);
  }

  /// col2im for some of the block's channels and one band of pixels. `sums` is the image's gradient, as
  /// `[pixel][channel]`.
  void scatter(T* sums, Range channels, Range band, TapBatch<T>& batch) const {
    const int64_t pixel_stride = job_.input.size[1];
    const PixelStrides strides = dense_strides(job_.input, pixel_stride);
    for (int64_t group = block_.offset_groups.begin; group < block_.offset_groups.end; ++group) {
      const Range shared = channels_of(group).within(channels);
      if (shared.size() <= 0) continue;
      const AcrossChannels<T> map{sums + band.begin * pixel_stride + shared.begin, shared.size(), width_};
      for_each_batch([&](int64_t first, int64_t step) {
        taps_of(group, step, first).plan(batch, strides);
        if (band.size() < pixels_of(job_.input))
          batch.keep_within({band.begin * pixel_stride, band.end * pixel_stride});
        map.scatter(batch, column_gradient(step, first) + shared.begin - block_.channels.begin);
      });
    }
  }

  /// Adds to the weights' gradient, for some of the block's rows.
  void add_weight_gradient(Range block_rows, Bfloat16Product& operands) const {
    for_each_weight_segment(block_rows, [&](int64_t group, Range rows, int64_t weight_row) {
      const Matrix<T> columns = rows_from(columns_, rows.begin);
      const Matrix<T> sums{job_.weight_gradient.as<T>() + weight_row * filters_, filters_};
      if (is_thin()) {
        add_row_products<T>(rows.size(), filters_, padded_, columns, rows_from(samples_, group * filters_), sums);
      } else {
        products_.add_product(rows.size(), filters_, padded_, columns,
                              {&samples_by_position_[group * filters_], job_.samples.size[1]}, sums, operands);
      }
    });
  }

 private:
  using Taps = ModulatedTaps<T, kRank>;

  void start_block(const ColumnBlock& block) {
    if (block.steps.begin != block_.steps.begin || block_.steps.size() == 0) find_step_offsets(block.steps);
    block_ = block;
    width_ = round_up(block.channels.size(), kLanes<T>);
    columns_.reserve(block.rows() * kPositions);
    const auto read = [](const Block& planes, T* rows) { interleave(planes, rows, kPositions); };
    for_each_group_of_planes(job_.offset, kRank, offsets_, read);
    for_each_group_of_planes(job_.mask, 1, masks_, read);
  }

  void find_step_offsets(Range steps) {
    T* place = step_offsets_.reserve(steps.size() * kRank);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      for (int64_t axis = 0, rest = step; axis < kRank; rest /= job_.axes[axis++].size) {
        *place++ = T(rest % job_.axes[axis].size * job_.axes[axis].dilation);
      }
    }
  }

  /// Splits some of the block's rows into segments that have contiguous weights and belong to one group. Calls
  /// `visit(group, rows, index of the first row in the whole im2col matrix)`.
  template <typename Visit>
  void for_each_weight_segment(Range rows, const Visit& visit) const {
    const int64_t steps = block_.steps.size();
    while (rows.size() > 0) {
      const int64_t step = rows.begin % steps;
      const int64_t first = (block_.channels.begin + rows.begin / steps) * window_ + block_.steps.begin + step;
      const int64_t group = first / depth_;
      const int64_t count = std::min(rows.size(), steps == window_ ? (group + 1) * depth_ - first : steps - step);
      visit(group, Range{rows.begin, rows.begin + count}, first);
      rows.begin += count;
    }
  }

  /// Calls `visit(planes, buffer rows)` for each of the block's offset groups. `view` has `per_step` planes for each
  /// step.
  template <typename Visit>
  void for_each_group_of_planes(const View& view, int64_t per_step, Buffer<T>& buffer, const Visit& visit) const {
    if (view.data == nullptr) return;
    buffer.reserve(per_step * planes() * kPositions);
    for (int64_t group = block_.offset_groups.begin; group < block_.offset_groups.end; ++group) {
      const Range own{per_step * (group * window_ + block_.steps.begin),
                      per_step * (group * window_ + block_.steps.end)};
      visit(block_of(view, own), &buffer[per_step * plane_of(group, 0) * kPositions]);
    }
  }

  // Below, steps are relative to the block's first step.

  int64_t planes() const { return block_.offset_groups.size() * block_.steps.size(); }
  int64_t plane_of(int64_t offset_group, int64_t step) const {
    return (offset_group - block_.offset_groups.begin) * block_.steps.size() + step;
  }
  Range channels_of(int64_t offset_group) const {
    return block_.channels.within({offset_group * per_offset_group_, (offset_group + 1) * per_offset_group_});
  }
  bool is_thin() const { return filters_ < kLanes<T> / 2; }
  static Matrix<T> rows_from(const Buffer<T>& buffer, int64_t row) { return {&buffer[row * kPositions], kPositions}; }
  T* column_gradient(int64_t step, int64_t first) const {
    return &column_gradients_[(step * kPositions + first) * width_];
  }

  /// The tile's part of some planes, with a lane for each position. Interleaved, it is `[plane][position]`.
  Block block_of(const View& view, Range own_planes) const {
    const int64_t step = view.stride[2];
    void* first = view.address(image_ * view.stride[0] + own_planes.begin * view.stride[1] + positions_.begin * step);
    return {first, view.element, positions_.size(), 1, own_planes.size(), step, 0, view.stride[1]};
  }

  /// One step of the window in `columns_`, with a lane for each channel. Interleaved, it is `[position][channel]`.
  Block step_of_columns(int64_t step, Range positions) const {
    T* first = &columns_[step * kPositions + positions.begin];
    return {first, kElementOf<T>, block_.channels.size(), 1, positions.size(), block_.steps.size() * kPositions, 0, 1};
  }

  template <typename Visit>
  FOVEAL_INLINE void for_each_batch(const Visit& visit) const {
    for (int64_t first = 0; first < padded_; first += kLanes<T>) {
      for (int64_t step = 0; step < block_.steps.size(); ++step) visit(first, step);
    }
  }

  /// Offsets have x last.
  static int64_t offset_row(int64_t plane, int axis) { return kRank * plane + kRank - 1 - axis; }

  FOVEAL_INLINE Taps taps_of(int64_t group, int64_t step, int64_t first) const {
    const int64_t plane = plane_of(group, step), in_window = block_.steps.begin + step;
    typename Taps::Stencil stencil;
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const Vec<T> base = load<T>(bases_[axis] + first) + Vec<T>(step_offsets_[step * kRank + axis]);
      stencil.axes[axis] =
          job_.stencil<kRank>(axis, base + load<T>(&offsets_[offset_row(plane, axis) * kPositions + first]));
    }
    const View& moves = job_.directions;
    const int64_t area = job_.positions(), x_plane = offset_row(group * window_ + in_window, 0);
    const T* along_x = moves.data == nullptr
                           ? nullptr
                           : moves.as<T>() + (image_ * moves.size[2] + x_plane) * area + positions_.begin + first;
    return {stencil,
            job_.mask.data != nullptr ? load<T>(&masks_[plane * kPositions + first]) : Vec<T>(1),
            {moves.size[0], along_x, moves.stride[0], -area, 1, positions_.size() - first}};
  }

  /// Computes each sample's taps once, and uses them to gather and contract all of the block's channels in its offset
  /// group.
  void sample(const PackedMaps<T>& input, bool keeps_columns, bool contracts) {
    T* stage = stage_.reserve(kLanes<T> * width_);
    if (contracts) offset_gradients_.reserve(kRank * planes() * kPositions);
    if (contracts) mask_gradients_.reserve(planes() * kPositions);
    const bool continues_group = block_.channels.begin % per_offset_group_ != 0;
    const auto keep = [&](T* sum, Vec<T> term) { store(sum, continues_group ? load<T>(sum) + term : term); };
    TapBatch<T> batch;
    for_each_batch([&](int64_t first, int64_t step) {
      if (first + kLanes<T> > positions_.size()) std::fill_n(stage, kLanes<T> * width_, T(0));
      for (int64_t group = block_.offset_groups.begin; group < block_.offset_groups.end; ++group) {
        const Range channels = channels_of(group);
        const int64_t lane = channels.begin - block_.channels.begin, plane = plane_of(group, step);
        const AcrossChannels<T> map{input.pixels(image_) + channels.begin, channels.size(), width_};
        const Taps taps = taps_of(group, step, first);
        taps.plan(batch, input.strides());
        if (keeps_columns) map.gather(batch, stage + lane);
        if (!contracts) continue;
        const auto gradients = taps.contract(map, batch, column_gradient(step, first) + lane);
        for (int axis = 0; axis < kRank; ++axis) {
          keep(&offset_gradients_[offset_row(plane, axis) * kPositions + first], gradients.along[axis]);
        }
        keep(&mask_gradients_[plane * kPositions + first], gradients.factor);
      }
      if (keeps_columns) deinterleave(stage, width_, step_of_columns(step, {first, first + kLanes<T>}));
    });
  }

  void find_column_gradients() {
    column_gradients_.reserve(block_.steps.size() * kPositions * width_);
    for_each_weight_segment({0, block_.rows()}, [&](int64_t group, Range rows, int64_t weight_row) {
      products_.multiply_weights(rows.size(), padded_, filters_, weight_row * filters_, filters_,
                                 rows_from(samples_, group * filters_), rows_from(columns_, rows.begin), /*adds=*/false,
                                 operands_);
    });
    for (int64_t step = 0; step < block_.steps.size(); ++step) {
      interleave(step_of_columns(step, {0, padded_}), column_gradient(step, 0), width_);
    }
  }

  const DeformConvJob& job_;
  const ConvProducts<T>& products_;
  Bfloat16Product operands_;
  int64_t window_;
  int64_t filters_, depth_;  // per group: output channels, and the GEMM's K
  int64_t per_offset_group_;
  int64_t image_ = 0, padded_ = 0;
  Range positions_{};
  ColumnBlock block_{};
  int64_t width_ = 0;  // the block's channels, padded to whole vectors
  T bases_[kRank][kPositions] = {};
  Buffer<T> step_offsets_;  // [step][axis], from the window's corner
  Buffer<T> offsets_, masks_, samples_, columns_, offset_gradients_, mask_gradients_;  // [row][position]
  Buffer<T> stage_, samples_by_position_;                                              // [position][channel]
  Buffer<T> column_gradients_;                                                         // [step][position][channel]
};

}  // namespace foveal::cpu::FOVEAL_ISA
