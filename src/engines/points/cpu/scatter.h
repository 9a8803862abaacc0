// The point engine's scatter. Each task owns a band of rows of a block of channels, and skips the runs that miss it.
#pragma once

#include <numeric>
#include <vector>

#include "engines/points/cpu/across_channels/channel_runs.h"
#include "engines/points/cpu/across_points/across_points.h"
#include "engines/points/cpu/plan.h"
#include "engines/points/cpu/sources/subsampler.h"
#include "engines/points/cpu/taps/packed_maps.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
class Scatter {
 public:
  Scatter(const PointsJob& job, const PointsPlan& plan, const Runs& runs, const CoordinateSource<T>& source)
      : job_(job), plan_(plan), runs_(runs), source_(source) {}

  void run() const {
    const bool across_channels = plan_.write == PointsPlan::Write::kAcrossChannels;
    const bool contracts = plan_.write == PointsPlan::Write::kFused;
    const int64_t workers = plan_.write_workers;
    const View& gradient = job_.input_gradient;
    const bool is_in_place = gradient.element == kElementOf<T> && (!across_channels || gradient.stride[1] == 1);
    const int64_t width =
        across_channels && !is_in_place ? std::min<int64_t>(channels_, tuning::kCacheLine / sizeof(T)) : channels_;
    const int64_t per_image = divide_up(channels_, width), blocks = images_ * per_image;
    const int64_t block_bytes = pixels_ * width * int64_t{sizeof(T)};
    const bool exceeds_cache = !is_in_place && block_bytes > tuning::kL2Bytes;
    int64_t bands = blocks >= 4 * workers ? 1 : workers / std::gcd(blocks, workers);
    const std::vector<Range> reaches = bands > 1 || exceeds_cache ? find_reaches(workers) : std::vector<Range>();
    if (exceeds_cache) bands = round_up(accumulator_bands(reaches, block_bytes, workers), bands);
    const int64_t columns = job_.extent(0), rows = pixels_ / columns;
    bands = std::min(bands, rows);

    // `add(run, channels, band, reach, is_contracted, scatters)` is the route's kernel.
    const auto take_tasks = [&](TaskQueue& queue, Subsampler<T>& subsampler, const auto& add) {
      Buffer<T> accumulator;
      for (int64_t task = 0; queue.pop(task);) {
        const int64_t image = task / bands / per_image;
        const Range channels = Range::piece(channels_, width, task / bands % per_image);
        const Range band_rows = Range::part(rows, bands, task % bands);
        const Range pixels{band_rows.begin * columns, band_rows.end * columns};
        const Block target = flat_block(gradient, image, channels, pixels);
        Band band{is_in_place ? target : accumulator_for(target, across_channels, accumulator), pixels};
        fill_with_zeros(band.sums);
        for (int64_t index = 0; index < runs_.count(); ++index) {
          const Range reach = reaches.empty() ? Range{0, pixels_} : reaches[image * runs_.count() + index];
          const bool scatters = reach.size() > 0 && reach.end > pixels.begin && reach.begin < pixels.end;
          const bool is_contracted = contracts && pixels.contains(contracting_pixel(reach, index));
          if (!scatters && !is_contracted) continue;
          band.holds_run = reach.begin >= pixels.begin && reach.end <= pixels.end;
          subsampler.for_each(runs_.at(image, index), channels,
                              [&](const Run& run) { add(run, channels, band, reach, is_contracted, scatters); });
        }
        if (!is_in_place) flush(band.sums, across_channels, target);
      }
    };
    run_workers(blocks * bands, workers, [&](TaskQueue& queue) {
      Subsampler<T> subsampler(job_, runs_, source_, width, across_channels);
      if (across_channels) {
        ChannelRuns<T> kernels(subsampler.job(), subsampler.runs(), source_);
        return take_tasks(queue, subsampler,
                          [&](const Run& run, Range channels, const Band& band, Range reach, bool, bool) {
                            scatter(kernels, run, channels, band, reach);
                          });
      }
      AcrossPoints<T>::with_kernels(subsampler.job(), subsampler.runs(), source_, [&](AcrossPoints<T>& kernels) {
        take_tasks(queue, subsampler,
                   [&](const Run& run, Range, const Band& band, Range, bool is_contracted, bool scatters) {
                     kernels.backward(run, is_contracted, scatters ? &band : nullptr);
                   });
      });
    });
  }

 private:
  /// The task that owns this pixel also contracts the run. Runs that span several bands are spread evenly over those
  /// bands' tasks.
  int64_t contracting_pixel(Range reach, int64_t run) const {
    constexpr int64_t kTurn = 16;
    if (reach.size() == 0) reach = {0, pixels_};
    return reach.begin + reach.size() / kTurn * (run % kTurn);
  }

  void scatter(ChannelRuns<T>& kernels, const Run& run, Range channels, const Band& band, Range reach) const {
    const int64_t step = band.sums.column_stride;
    const Range owned{band.pixels.begin * step, band.pixels.end * step};
    const bool owns_all = band.pixels.begin == 0 && reach.end <= band.pixels.end;
    kernels.scatter(run, {static_cast<T*>(band.sums.data), dense_strides(input_, step), channels, band.sums.lanes},
                    owns_all ? nullptr : &owned);
  }

  /// A scratch accumulator for `target`, either interleaved or planar.
  static Block accumulator_for(const Block& target, bool is_interleaved, Buffer<T>& memory) {
    const int64_t lanes = is_interleaved ? round_up(target.lanes, kLanes<T>) : target.lanes, pixels = target.columns;
    return {memory.reserve(lanes * pixels), kElementOf<T>, lanes, 1, pixels, is_interleaved ? 1 : pixels, 0,
            is_interleaved ? lanes : 1};
  }

  static void flush(const Block& sums, bool is_interleaved, const Block& target) {
    if (is_interleaved) return deinterleave(&sums.at<T>(0, 0, 0), sums.column_stride, target);
    copy_from_planes(&sums.at<T>(0, 0, 0), sums.lane_stride, target);
  }

  /// For each run of each image, the range of pixels that bounds its taps.
  std::vector<Range> find_reaches(int64_t workers) const {
    std::vector<Range> reaches(images_ * runs_.count());
    const int64_t per_layer = pixels_ / input_.size[2];
    run_tasks(workers, workers, [&](int64_t task) {
      const auto planner = PointPlanner<T>::make(job_, source_);
      const Range part = Range::part(std::ssize(reaches), workers, task);
      for (int64_t index = part.begin; index < part.end; ++index) {
        Run run = runs_.at(index / runs_.count(), index % runs_.count());
        if (job_.averages) run.subsample = source_.first_subsample(run.entry);
        Range layers{0, 0};
        do {
          planner->start(run);
          const Range own = planner->outer_extent();
          if (layers.size() == 0) layers = own;
          if (own.size() > 0) layers = {std::min(layers.begin, own.begin), std::max(layers.end, own.end)};
        } while (run.subsample.advance());
        reaches[index] = {layers.begin * per_layer, layers.end * per_layer};
      }
    });
    return reaches;
  }

  /// Chooses enough bands for each to fit the cache, unless runs span so many rows that many bands would plan them
  /// again. All accumulators together stay within a quarter of a large input. With few points, a band always fits the
  /// cache.
  int64_t accumulator_bands(const std::vector<Range>& reaches, int64_t block_bytes, int64_t workers) const {
    double reached = 1;
    for (const Range& reach : reaches) reached += double(reach.size());
    const double affordable = double(pixels_) * double(reaches.size()) / (2 * reached);
    const int64_t for_cache = divide_up(block_bytes, tuning::kL2Bytes);
    const int64_t for_memory = divide_up(4 * workers * block_bytes,
                                         std::max(job_.input_gradient.stored_bytes(), 8 * tuning::kNegligibleBytes));
    const bool has_few_points = runs_.points() * 64 < pixels_;
    return std::max(has_few_points ? for_cache : int64_t(std::min(double(for_cache), affordable)), for_memory);
  }

  const PointsJob& job_;
  const PointsPlan& plan_;
  const Runs& runs_;
  const CoordinateSource<T>& source_;
  const View& input_ = job_.input;
  int64_t images_ = input_.size[0], channels_ = input_.size[1], pixels_ = pixels_of(input_);
};

}  // namespace foveal::cpu::FOVEAL_ISA
