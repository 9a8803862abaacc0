// How grid_sample's work is laid out and shared among threads.
#include "kernels/grid_sample.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/points/across_channels.h"
#include "cpu/points/grid_points.h"
#include "cpu/points/packed_maps.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// What one thread needs to take a run through its batches.
template <typename T, typename Map>
class Worker {
 public:
  Worker(const GridSampleJob& job, const Runs& runs) : runs_(runs), planner_(GridPlanner<T>::make(job, runs)) {}

  /// Readies the samples' buffer for `channels`. Returns its stride.
  int64_t use_channels(Range channels) {
    constexpr bool kAcrossChannels = std::is_same_v<Map, AcrossChannels<T>>;
    channels_ = channels;
    width_ = kAcrossChannels ? round_up(channels.size(), kLanes<T>) : 1;
    // What lies beyond a run's end is computed on and dropped. It only has to be defined.
    const int64_t count = runs_.length() * (kAcrossChannels ? width_ : channels.size());
    if (count > cleared_) std::fill_n(samples_.reserve(count), cleared_ = count, T(0));
    return kAcrossChannels ? width_ : runs_.length();
  }

  void gather(const Run& run, const Map& map, const PixelStrides& strides) {
    for_each_batch(run, strides, [&](T* samples) { map.gather(batch_, samples); });
    for_each_layer(run, [&](const Block& block, T* buffer) { deinterleave(buffer, width_, block); });
  }

  void contract(const Run& run, const Map& map, const PixelStrides& strides) {
    read_samples(run);
    for_each_batch(run, strides, [&](const T* samples) {
      std::fill_n(products_, batch_.taps, Vec<T>(0));
      map.contract(batch_, samples, products_);
      planner_->emit_gradient(products_, /*adds=*/channels_.begin > 0);
    });
  }

  /// `owned` is the range of offsets that `map` holds.
  void scatter(const Run& run, const Map& map, const PixelStrides& strides, Range owned, bool owns_all) {
    read_samples(run);
    for_each_batch(run, strides, [&](const T* samples) {
      if (!owns_all) batch_.keep_within(owned);
      map.scatter(batch_, samples);
    });
  }

 private:
  template <typename Visit>
  void for_each_batch(const Run& run, const PixelStrides& strides, const Visit& visit) {
    planner_->start(run);
    const Block samples = runs_.samples(run, channels_);
    const int64_t bytes = bytes_of(samples.element);
    for (int64_t first = 0; first < run.count; first += kLanes<T>) {
      // The next run's samples arrive while this one is computed.
      for (int64_t lane = 0; lane < samples.lanes && samples.column_stride == 1; ++lane) {
        prefetch(static_cast<char*>(samples.data), (lane * samples.lane_stride + run.count + first) * bytes);
      }
      planner_->plan(first, strides, batch_);
      visit(samples_.data() + first * width_);
    }
  }

  template <typename Visit>
  void for_each_layer(const Run& run, const Visit& visit) {
    const Block samples = runs_.samples(run, channels_);
    if (width_ > 1) return visit(samples, samples_.data());
    for (int64_t i = 0; i < samples.lanes; ++i) visit(samples.select({i, i + 1}), samples_.data() + i * runs_.length());
  }

  void read_samples(const Run& run) {
    for_each_layer(run, [&](const Block& block, T* buffer) { interleave(block, buffer, width_); });
  }

  typename Map::Batch batch_;
  Vec<T> products_[TapBatch<T>::kMostTaps];
  const Runs& runs_;
  std::unique_ptr<GridPlanner<T>> planner_;
  Buffer<T> samples_;
  Range channels_{};
  int64_t width_ = 1, cleared_ = 0;
};

template <typename T>
class Sampler {
 public:
  explicit Sampler(const GridSampleJob& job)
      : job_(job),
        map_(job.map),
        channels_(map_.size[1]),
        pixels_(pixels_of(map_)),
        runs_(job, std::clamp(kRunElements / (channels_ + 1) / 64 * 64, int64_t{64}, Run::kMostPoints)),
        taps_(std::pow(job.options.width, job.rank())) {
    // Interleaving a map pays if its channels fill a good part of a vector, and most pixels are read.
    const int64_t half_vector = std::max(kLanes<T> / 2, 3);
    const bool is_dense = double(runs_.points()) * taps_ >= double(pixels_);
    across_channels_ = PackedMaps<T>::is_packed(map_) ? channels_ >= (job.pass == Pass::kScatter ? half_vector : 3)
                                                      : channels_ >= half_vector && is_dense;
  }

  /// A gather or a contraction. Tasks own points.
  void read() const {
    const Range all{0, channels_};
    if (!across_channels_) {
      return read_images({0, map_.size[0]}, all, strides_of(map_), [&](int64_t image, int64_t sample_stride) {
        return AcrossPoints<T>{map_.address(image * map_.stride[0]),
                               map_.element,
                               channels_,
                               map_.stride[1],
                               job_.extent(0),
                               strides_of(map_).along[0],
                               sample_stride};
      });
    }
    // The copy is never larger than the input: a single 16-bit image is taken in halves. A contraction leaves
    // room for the scatter that follows, because the allocator may not hand the same memory out again.
    const int64_t budget = map_.stored_bytes() / (job_.pass == Pass::kContract ? 2 : 1);
    const bool is_copied = !PackedMaps<T>::is_packed(map_);
    const int64_t room = std::max(budget, kNegligibleBytes) / (pixels_ * int64_t{sizeof(T)});
    const int64_t width =
        is_copied ? std::clamp<int64_t>(room, 1, std::min(channels_, kMostPackedChannels)) : channels_;
    const int64_t images = is_copied ? PackedMaps<T>::images_at_once(map_) : map_.size[0];
    PackedMaps<T> packed(map_);
    for (int64_t group = 0; group * images < map_.size[0]; ++group) {
      for (int64_t slab = 0; slab * width < channels_; ++slab) {
        const Range some_images = Range::piece(map_.size[0], images, group),
                    channels = Range::piece(channels_, width, slab);
        packed.pack(some_images, channels);
        read_images(some_images, channels, packed.strides(), [&](int64_t image, int64_t sample_stride) {
          return AcrossChannels<T>{packed.pixels(image), channels.size(), sample_stride};
        });
      }
    }
  }

  /// A scatter. Tasks own a band of rows of some channels, and pass over the runs that do not reach it.
  void write() const { across_channels_ ? write<AcrossChannels<T>>() : write<AcrossPoints<T>>(); }

 private:
  template <typename Map>
  void write() const {
    const bool is_in_place = map_.element == kElementOf<T> && (!across_channels_ || map_.stride[1] == 1);
    const int64_t width = across_channels_ && !is_in_place ? std::min<int64_t>(channels_, kLanes<T>) : channels_;
    const int64_t slabs = divide_up(channels_, width), sheets = map_.size[0] * slabs;
    const int64_t workers =
        workers_for(cycles(map_.size[0], channels_) + double(map_.size[0] * channels_ * pixels_) / 4);
    const int64_t sheet_bytes = pixels_ * width * int64_t{sizeof(T)};
    int64_t bands = sheets >= 4 * workers ? 1 : workers / std::gcd(sheets, workers);
    std::vector<Range> reaches;
    if (bands > 1 || (!is_in_place && sheet_bytes > kCanvasBytes)) reaches = find_reaches(workers);
    if (!is_in_place && sheet_bytes > kCanvasBytes)
      bands = round_up(canvas_bands(reaches, sheet_bytes, workers), bands);
    const int64_t columns = job_.extent(0), rows = pixels_ / columns;
    bands = std::min(bands, rows);

    run_workers(sheets * bands, workers, [&](TaskQueue& queue) {
      Worker<T, Map> worker(job_, runs_);
      Buffer<T> canvas;
      for (int64_t task = 0; queue.pop(task);) {
        const int64_t image = task / bands / slabs;
        const Range channels = Range::piece(channels_, width, task / bands % slabs);
        const Range band_rows = Range::part(rows, bands, task % bands),
                    band{band_rows.begin * columns, band_rows.end * columns};
        const Block target = flat_block(map_, image, channels, band);
        const int64_t step = across_channels_ ? round_up(channels.size(), kLanes<T>) : 1;
        const Block sums = is_in_place ? target
                                       : Block{canvas.reserve(band.size() * std::max(step, channels.size())),
                                               kElementOf<T>,
                                               std::max(step, channels.size()),
                                               1,
                                               band.size(),
                                               across_channels_ ? 1 : band.size(),
                                               0,
                                               step};
        fill_with_zeros(sums);
        write_band(worker, image, channels, band, sums, reaches);
        if (is_in_place) continue;
        for (int64_t i = 0; i < (across_channels_ ? 1 : target.lanes); ++i) {
          deinterleave(&sums.at<T>(i, 0, 0), step, across_channels_ ? target : target.select({i, i + 1}));
        }
      }
    });
  }

  static constexpr int64_t kRunElements = 8192;
  static constexpr int64_t kMostPackedChannels = 64;
  static constexpr int64_t kCanvasBytes = 512 << 10;
  static constexpr int64_t kNegligibleBytes = 1 << 20;

  double cycles(int64_t images, int64_t channels) const {
    const double per_tap = across_channels_ ? 2 + 2.0 * double(channels) / kLanes<T> : double(1 + channels);
    return double(images * runs_.points()) * (4 + taps_ * per_tap);
  }

  template <typename MapOf>
  void read_images(Range images, Range channels, const PixelStrides& strides, const MapOf& map_of) const {
    const int64_t count = images.size() * runs_.count();
    const int64_t workers = workers_for(cycles(images.size(), channels.size()));
    const int64_t tasks = std::min(count, 8 * workers);
    run_workers(tasks, workers, [&](TaskQueue& queue) {
      Worker<T, decltype(map_of(0, 0))> worker(job_, runs_);
      const int64_t sample_stride = worker.use_channels(channels);
      for (int64_t task = 0; queue.pop(task);) {
        const Range part = Range::part(count, tasks, task);
        for (int64_t index = part.begin; index < part.end; ++index) {
          const int64_t image = images.begin + index / runs_.count();
          const Run run = runs_.at(image, index % runs_.count());
          const auto map = map_of(image, sample_stride);
          job_.pass == Pass::kGather ? worker.gather(run, map, strides) : worker.contract(run, map, strides);
        }
      }
    });
  }

  template <typename Map>
  void write_band(Worker<T, Map>& worker, int64_t image, Range channels, Range band, const Block& sums,
                  const std::vector<Range>& reaches) const {
    const int64_t sample_stride = worker.use_channels(channels), step = sums.column_stride;
    const auto add_runs = [&](const auto& map) {
      for (int64_t index = 0; index < runs_.count(); ++index) {
        const Range reach = reaches.empty() ? Range{0, pixels_} : reaches[image * runs_.count() + index];
        if (reach.size() == 0 || reach.end <= band.begin || reach.begin >= band.end) continue;
        worker.scatter(runs_.at(image, index), map, dense_strides(map_, step), {band.begin * step, band.end * step},
                       band.size() == pixels_);
      }
    };
    if constexpr (std::is_same_v<Map, AcrossChannels<T>>) {
      add_runs(Map{static_cast<T*>(sums.data), sums.lanes, sample_stride});
    } else {
      add_runs(Map{sums.data, sums.element, channels.size(), sums.lane_stride, job_.extent(0), step, sample_stride});
    }
  }

  /// For each run of each image, the pixels that its taps lie between.
  std::vector<Range> find_reaches(int64_t workers) const {
    std::vector<Range> reaches(map_.size[0] * runs_.count());
    const int64_t per_layer = pixels_ / map_.size[2];
    run_tasks(workers, workers, [&](int64_t task) {
      const auto planner = GridPlanner<T>::make(job_, runs_);
      const Range part = Range::part(std::ssize(reaches), workers, task);
      for (int64_t index = part.begin; index < part.end; ++index) {
        planner->start(runs_.at(index / runs_.count(), index % runs_.count()));
        const Range layers = planner->outer_extent();
        reaches[index] = {layers.begin * per_layer, layers.end * per_layer};
      }
    });
    return reaches;
  }

  /// Bands that fit the cache, unless runs reach so far that many bands would each have to plan them. All canvases
  /// together stay within a quarter of a large input; with few points, in the cache.
  int64_t canvas_bands(const std::vector<Range>& reaches, int64_t sheet_bytes, int64_t workers) const {
    double reached = 1;
    for (const Range& reach : reaches) reached += double(reach.size());
    const double affordable = double(pixels_) * double(reaches.size()) / (2 * reached);
    const int64_t for_cache = divide_up(sheet_bytes, kCanvasBytes);
    const int64_t for_memory =
        divide_up(4 * workers * sheet_bytes, std::max(map_.stored_bytes(), 8 * kNegligibleBytes));
    const bool has_few_points = runs_.points() * 64 < pixels_;
    return std::max(has_few_points ? for_cache : int64_t(std::min(double(for_cache), affordable)), for_memory);
  }

  const GridSampleJob& job_;
  const View& map_;
  int64_t channels_, pixels_;
  Runs runs_;
  double taps_;
  bool across_channels_;
};

}  // namespace

void run(const GridSampleJob& job) {
  in_compute_type(job.map.element, [&]<typename T>(T) {
    const Sampler<T> sampler(job);
    job.pass == Pass::kScatter ? sampler.write() : sampler.read();
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
