// The per-thread driver for sampling that is vectorised across channels. It processes a run one batch at a time.
#pragma once

#include "core/portable/memory.h"
#include "engines/points/cpu/across_channels/across_channels.h"
#include "engines/points/cpu/taps/planner.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A range of an image's channels, in channels-last layout.
template <typename T>
struct PackedImage {
  T* pixels;
  PixelStrides strides;
  Range channels;
  int64_t lanes = channels.size();  // channels per pixel, including padding
};

template <typename T>
class ChannelRuns {
 public:
  ChannelRuns(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source)
      : runs_(runs), planner_(PointPlanner<T>::make(job, source)) {}

  void gather(const Run& run, const PackedImage<T>& image) {
    const AcrossChannels<T> map = start(run, image);
    for_each_batch(run, image, /*weighs=*/true, [&](int batch, T* samples) { map.gather(batches_[batch], samples); });
    planner_->add_fill(held_samples(run, image), image.channels);
    if (samples_ == buffer_.data()) deinterleave(samples_, map.sample_stride, runs_.samples(run, image.channels));
  }

  /// Every range of channels after the first accumulates into the coordinates' gradient.
  void contract(const Run& run, const PackedImage<T>& image) {
    const AcrossChannels<T> map = start_reading(run, image);
    for_each_batch(run, image, /*weighs=*/false, [&](int batch, const T* samples) {
      std::fill_n(products_, batches_[batch].taps, Vec<T>(0));
      map.contract(batches_[batch], samples, products_);
      planner_->find_gradient(batch, products_);
    });
    planner_->emit_gradient(held_samples(run, image), image.channels);
  }

  /// If `owned` is not null, `sums` covers only that range of offsets, and other taps are dropped.
  void scatter(const Run& run, const PackedImage<T>& sums, const Range* owned) {
    const AcrossChannels<T> map = start_reading(run, sums);
    for_each_batch(run, sums, /*weighs=*/true, [&](int batch, const T* samples) {
      if (owned != nullptr) batches_[batch].keep_within(*owned);
      map.scatter(batches_[batch], samples);
    });
  }

 private:
  /// Samples of type T with contiguous channels are accessed in place. Others are staged in the buffer.
  AcrossChannels<T> start(const Run& run, const PackedImage<T>& image) {
    planner_->start(run);
    const Block block = runs_.samples(run, image.channels);
    if (block.element == kElementOf<T> && block.lane_stride == 1) {
      samples_ = static_cast<T*>(block.data);
      return {image.pixels, block.lanes, stride_ = block.column_stride};
    }
    stride_ = round_up(block.lanes, kLanes<T>);
    samples_ = buffer_.reserve(runs_.length() * stride_);
    return {image.pixels, image.lanes, stride_};
  }

  Block held_samples(const Run& run, const PackedImage<T>& image) const {
    return {samples_, kElementOf<T>, image.channels.size(), 1, run.count, 1, 0, stride_};
  }

  AcrossChannels<T> start_reading(const Run& run, const PackedImage<T>& image) {
    const AcrossChannels<T> map = start(run, image);
    if (samples_ == buffer_.data()) interleave(runs_.samples(run, image.channels), samples_, stride_);
    return map;
  }

  template <typename Visit>
  void for_each_batch(const Run& run, const PackedImage<T>& image, bool weighs, const Visit& visit) {
    const Block samples = runs_.samples(run, image.channels);
    const int64_t bytes = bytes_of(samples.element), ahead = run.rows_below > 0 ? runs_.prefetch_distance() : run.count;
    for (int64_t first = 0; first < run.count; first += kLanes<T>) {
      // Prefetch a later run's samples while this run is computed.
      for (int64_t lane = 0; lane < samples.lanes && samples.column_stride == 1; ++lane) {
        prefetch(static_cast<char*>(samples.data), (lane * samples.lane_stride + ahead + first) * bytes);
      }
      const int batch = int(first / kLanes<T>) % PointPlanner<T>::kTogether;
      if (batch == 0) planner_->plan(first, image.strides, weighs, batches_);
      visit(batch, samples_ + first * stride_);
    }
  }

  TapBatch<T> batches_[PointPlanner<T>::kTogether];
  Vec<T> products_[TapBatch<T>::kMaxTaps];
  const Runs& runs_;
  std::unique_ptr<PointPlanner<T>> planner_;
  Buffer<T> buffer_;
  T* samples_ = nullptr;  // [point][stride]
  int64_t stride_ = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
