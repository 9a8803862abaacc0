// Which route the sampling takes, and how its work is shared among threads.
#include <cmath>
#include <numeric>
#include <vector>

#include "core/routes.h"
#include "engines/points/cpu/across_points.h"
#include "engines/points/cpu/channel_runs.h"
#include "engines/points/cpu/lookahead.h"
#include "engines/points/cpu/packed_maps.h"
#include "engines/points/cpu/pictures.h"
#include "engines/points/cpu/subsampler.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T>
class Sampler {
 public:
  /// `subsamples` is their mean number for each point.
  Sampler(const PointsJob& job, CoordinateSource<T>& source, double subsamples)
      : job_(job),
        source_(source),
        input_(job.input),
        images_(input_.size[0]),
        channels_(input_.size[1]),
        pixels_(pixels_of(input_)),
        runs_(choose_runs()),
        subsamples_(subsamples),
        taps_(job.rank() == 2 ? job.options.width * job.options.width
                              : job.options.width * job.options.width * job.options.width) {
    source.prepare(images_ * runs_.count());
  }

  void run() const {
    if (copies()) return gather_with(copy_nearest<T>);
    if constexpr (std::is_same_v<T, float>) {
      if (can_blend_bytes(job_) && takes_route("bytes", /*is_preferred=*/true)) return read_bytes();
      if (is_integer_picture(input_.element) && reads_most() && !goes_across_channels(input_, /*scatters=*/false))
        return read_widened();
    }
    if (job_.input_gradient.data == nullptr) return read();
    const bool contracts = job_.contracts;
    const bool across_channels = goes_across_channels(job_.input_gradient, /*scatters=*/true);
    const int64_t workers = workers_for(cycles(across_channels, images_, channels_) + double(map_elements()) / 4);
    // A fused pass plans each point once for both gradients. It needs enough rows to give every thread a task.
    const bool is_fused = contracts && !across_channels && !goes_across_channels(input_, /*scatters=*/false) &&
                          images_ * pixels_ >= workers * job_.extent(0);
    if (contracts && !is_fused) read();
    write(across_channels, is_fused, workers);
  }

 private:
  static constexpr int64_t kRunElements = 8192;
  static constexpr int64_t kMostPackedChannels = 64;

  int64_t map_elements() const { return images_ * channels_ * pixels_; }

  bool reads_most() const { return double(runs_.points()) * subsamples_ * taps_ * 2 >= double(pixels_); }
  bool copies() const { return job_.options.width == 1 && !job_.is_backward && job_.order == 0 && !job_.averages; }

  /// Tiling pays if the map exceeds the cache and the runs cross its rows at a steady slant. A few runs are probed to
  /// estimate the slant.
  Runs choose_runs() const {
    const int64_t length =
        copies() ? Run::kMaxPoints : std::clamp(kRunElements / (channels_ + 1) / 64 * 64, int64_t{64}, Run::kMaxPoints);
    constexpr int64_t kShortest = 64, kProbes = 4;
    const int64_t columns = job_.samples.size[job_.samples.rank - 1];
    if (columns < 2 || !Runs::can_tile(job_)) return {job_, length};
    double slant = 0;  // input rows crossed per output point
    const double pixel_bytes = double(channels_ * bytes_of(input_.element));
    if (columns >= 2 * kShortest && double(pixels_) * pixel_bytes > double(tuning::kL2Bytes) / 2 &&
        pixels_of(job_.samples) >= 32 * columns) {
      const Runs probes(job_, kShortest, /*has_tiles=*/true);
      RunValues<T> points;
      for (int64_t probe = 0; probe < kProbes; ++probe) {
        const Run run = probes.at(images_ * probe / kProbes, probes.count() * (2 * probe + 1) / (2 * kProbes));
        source_.read(run, points);
        double rows = 0;
        for (int axis = 1; axis < job_.rank(); ++axis) {
          rows += std::abs(points.along[axis][run.count - 1] - points.along[axis][0]) * pixels_per_unit(job_, axis);
        }
        if (rows < 4 * double(run.count)) slant += rows / double(run.count * kProbes);
      }
    }
    if (!takes_route("tiles", slant > std::max(tuning::kSlantOfTiles, tuning::kRowsOfUprightLine / double(columns))))
      return {job_, length};
    int64_t shorter = length;
    while (shorter >= 2 * kShortest && slant * pixel_bytes * double(shorter) > tuning::kSlantedBytesOfRun) shorter /= 2;
    return {job_, shorter, /*has_tiles=*/true};
  }

  void gather_with(void (*kernel)(const PointsJob&, const Runs&, const CoordinateSource<T>&, NextRun)) const {
    for_each_run({0, images_}, {0, channels_}, /*across_channels=*/false,
                 [&](const PointsJob& job, const Runs& runs, NextRun next) { kernel(job, runs, source_, next); });
  }

  /// Packing a map channels-last pays if its channels fill much of a vector, and many of its pixels are read.
  bool goes_across_channels(const View& map, bool scatters) const {
    if (taps_ == 1 && job_.is_backward && !scatters) return false;  // the grid's gradient is zero in nearest mode
    // Four channels fill a short vector. Other partial vectors overlap the next pixel, which stalls store forwarding in
    // a scatter.
    const int64_t half_vector = std::max(kLanes<T> / 2, 3);
    if (PackedMaps<T>::is_packed(map)) {
      const bool is_wide = channels_ == 4 || channels_ >= (scatters ? half_vector : 4);
      return takes_route("across channels", scatters && taps_ == 1 ? channels_ >= 16 : is_wide);
    }
    const int64_t fewest = scatters ? tuning::kChannelsToScatterAcross : tuning::kChannelsToGatherAcross;
    return takes_route("across channels", taps_ > 1 && channels_ >= fewest && reads_most());
  }

  double cycles(bool across_channels, int64_t images, int64_t channels) const {
    const double per_tap = across_channels ? 2 + 2.0 * double(channels) / kLanes<T> : double(channels);
    return double(images * runs_.points()) * subsamples_ * (4 + taps_ * per_tap);
  }

  /// One load fetches all channels of interleaved pixels, which repays a copy of densely sampled planes.
  void read_bytes() const
    requires std::is_same_v<T, float>
  {
    const bool is_dense = double(runs_.points()) * subsamples_ * 3 >= double(pixels_);
    if (!can_interleave_bytes(job_) || !takes_route("interleaved bytes", is_dense)) return gather_with(blend_bytes);
    Buffer<uint8_t> memory;
    PointsJob interleaved = job_;
    interleaved.input = interleave_bytes(input_, memory);
    Sampler(interleaved, source_, subsamples_).run();
  }

  /// Loading integers window by window is slow, so a densely sampled image is first converted to float32 planes.
  void read_widened() const {
    PointsJob widened = job_;
    View& planes = widened.input;
    planes.element = kElementOf<T>;
    int64_t count = 1;
    for (int axis = planes.rank - 1; axis >= 0; --axis) {
      if (planes.stride[axis] != 0) planes.stride[axis] = std::exchange(count, count * planes.size[axis]);
    }
    const Buffer<T> memory(count);
    planes.data = memory.data();
    const auto distinct = [&](int axis) { return planes.stride[axis] == 0 ? 1 : planes.size[axis]; };
    const int y = planes.rank - 2, x = y + 1;
    const int64_t slices = y == 3 ? distinct(2) : 1, rows = distinct(y), bands = divide_up(rows, 32);
    run_tasks(distinct(0) * slices * bands, workers_for(double(count)), [&](int64_t task) {
      const Range band = Range::piece(rows, 32, task % bands);
      const auto corner = [&](const View& map) {
        return map.address(task / bands / slices * map.stride[0] + task / bands % slices * map.stride[2] +
                           band.begin * map.stride[y]);
      };
      const Block levels{corner(input_), input_.element,   distinct(1),      band.size(),
                         distinct(x),    input_.stride[1], input_.stride[y], input_.stride[x]};
      copy_to_planes(levels.flattened(), static_cast<T*>(corner(planes)), planes.stride[1]);
    });
    Sampler(widened, source_, subsamples_).run();
  }

  /// A gather or a contraction. Tasks own points.
  void read() const {
    if (!goes_across_channels(input_, /*scatters=*/false)) {
      return for_each_run({0, images_}, {0, channels_}, /*across_channels=*/false,
                          [&](const PointsJob& job, const Runs& runs, NextRun next) {
                            AcrossPoints<T>::lend(job, runs, source_, [&](AcrossPoints<T>& kernels) {
                              for (Run run{}; next(run);) {
                                job_.is_backward ? kernels.backward(run, /*contracts=*/true, nullptr)
                                                 : kernels.gather(run);
                              }
                            });
                          });
    }
    // The packed copy is never larger than a floating input, so a single 16-bit image takes two passes. A contraction
    // gets half that budget, because the allocator may not reuse the memory for the scatter that follows.
    const int64_t budget = input_.stored_bytes() * (is_floating(input_.element) ? 1 : 4 / bytes_of(input_.element)) /
                           (job_.is_backward ? 2 : 1);
    const bool is_copied = !PackedMaps<T>::is_packed(input_);
    const int64_t room = std::max(budget, tuning::kNegligibleBytes) / (pixels_ * int64_t{sizeof(T)});
    // A gather is faster from a copy of few channels that stays in the cache. That does not pay with many points per
    // pixel, because each pass plans them again.
    constexpr int64_t kLine = tuning::kCacheLine / sizeof(T);
    const int64_t cached = std::max(tuning::kLastLevelBytes / (pixels_ * tuning::kCacheLine), int64_t{1}) * kLine;
    const bool keeps_to_cache = !job_.is_backward && runs_.points() <= 2 * pixels_ && job_.samples.stride[1] != 1;
    const int64_t widest = std::min({channels_, kMostPackedChannels, keeps_to_cache ? cached : channels_});
    const int64_t width = is_copied ? std::clamp<int64_t>(room, 1, widest) : channels_;
    const int64_t workers = workers_for(cycles(true, images_, channels_));
    const bool shares_evenly = images_ % workers == 0 || images_ >= 4 * workers;
    if (is_copied && width == channels_ && shares_evenly && workers * width <= room && !job_.averages)
      return read_own_images(workers);

    const int64_t at_once = is_copied ? PackedMaps<T>::images_at_once(input_) : images_;
    PackedMaps<T> packed(input_);
    for (int64_t group = 0; group * at_once < images_; ++group) {
      for (int64_t slab = 0; slab * width < channels_; ++slab) {
        const Range images = Range::piece(images_, at_once, group), channels = Range::piece(channels_, width, slab);
        packed.pack(images, channels);
        for_each_run(images, channels, /*across_channels=*/true,
                     [&](const PointsJob& job, const Runs& runs, NextRun next) {
                       ChannelRuns<T> kernels(job, runs, source_);
                       for (Run run{}; next(run);) read_packed(kernels, run, packed, channels);
                     });
      }
    }
  }

  /// Each thread packs the image that it then reads, so that the copy never leaves its core's cache.
  void read_own_images(int64_t workers) const {
    run_workers(images_, workers, [&](TaskQueue& queue) {
      const Range channels{0, channels_};
      PackedMaps<T> packed(input_);
      ChannelRuns<T> kernels(job_, runs_, source_);
      for (int64_t image = 0; queue.pop(image);) {
        packed.pack({image, image + 1}, channels);
        for (int64_t run = 0; run < runs_.count(); ++run) read_packed(kernels, runs_.at(image, run), packed, channels);
      }
    });
  }

  void read_packed(ChannelRuns<T>& kernels, const Run& run, const PackedMaps<T>& packed, Range channels) const {
    const PackedImage<T> map{packed.pixels(run.image), packed.strides(), channels};
    job_.is_backward ? kernels.contract(run, map) : kernels.gather(run, map);
  }

  /// Each thread calls `work` once. It sets up its kernels and then pulls runs, always into the same Run, which is
  /// updated in place.
  void for_each_run(Range images, Range channels, bool across_channels,
                    c10::function_ref<void(const PointsJob&, const Runs&, NextRun)> work) const {
    const int64_t count = images.size() * runs_.count();
    const int64_t workers = workers_for(cycles(across_channels, images.size(), channels.size()));
    const int64_t tasks = std::min(count, 8 * workers);
    run_workers(tasks, workers, [&](TaskQueue& queue) {
      int64_t left = 0, image = 0, index = 0;
      const auto next = [&](Run& run) {
        const bool goes_on = left > 0;
        if (int64_t task = 0; !goes_on) {
          if (!queue.pop(task)) return false;
          const Range part = Range::part(count, tasks, task);
          left = part.size(), image = images.begin + part.begin / runs_.count(), index = part.begin % runs_.count();
        }
        if (!goes_on || !runs_.try_advancing(run)) run = runs_.at(image, index);
        if (++index == runs_.count()) index = 0, ++image;
        --left;
        return true;
      };
      if (!job_.averages) return work(job_, runs_, next);
      Subsampler<T> subsampler(job_, runs_, source_, channels.size(), across_channels);
      Run run{};
      work(subsampler.job(), subsampler.runs(), [&](Run& repeat) {
        if (run.count > 0 && subsampler.advance(repeat)) return true;
        if (!next(run)) return false;
        repeat = subsampler.start(run, channels);
        return true;
      });
    });
  }

  /// A scatter. Each task owns a band of rows of some channels, and skips the runs that do not touch it.
  void write(bool across_channels, bool contracts, int64_t workers) const {
    const View& gradient = job_.input_gradient;
    const bool is_in_place = gradient.element == kElementOf<T> && (!across_channels || gradient.stride[1] == 1);
    const int64_t width =
        across_channels && !is_in_place ? std::min<int64_t>(channels_, tuning::kCacheLine / sizeof(T)) : channels_;
    const int64_t slabs = divide_up(channels_, width), sheets = images_ * slabs;
    const int64_t sheet_bytes = pixels_ * width * int64_t{sizeof(T)};
    const bool exceeds_cache = !is_in_place && sheet_bytes > tuning::kL2Bytes;
    int64_t bands = sheets >= 4 * workers ? 1 : workers / std::gcd(sheets, workers);
    const std::vector<Range> reaches = bands > 1 || exceeds_cache ? find_reaches(workers) : std::vector<Range>();
    if (exceeds_cache) bands = round_up(canvas_bands(reaches, sheet_bytes, workers), bands);
    const int64_t columns = job_.extent(0), rows = pixels_ / columns;
    bands = std::min(bands, rows);

    // `add(run, channels, band, reach, is_contracted, scatters)` is the route's kernel.
    const auto take_tasks = [&](TaskQueue& queue, Subsampler<T>& subsampler, const auto& add) {
      Buffer<T> canvas;
      for (int64_t task = 0; queue.pop(task);) {
        const int64_t image = task / bands / slabs;
        const Range channels = Range::piece(channels_, width, task / bands % slabs);
        const Range band_rows = Range::part(rows, bands, task % bands);
        const Range pixels{band_rows.begin * columns, band_rows.end * columns};
        const Block target = flat_block(gradient, image, channels, pixels);
        Band band{is_in_place ? target : canvas_for(target, across_channels, canvas), pixels};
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
    run_workers(sheets * bands, workers, [&](TaskQueue& queue) {
      Subsampler<T> subsampler(job_, runs_, source_, width, across_channels);
      if (across_channels) {
        ChannelRuns<T> kernels(subsampler.job(), subsampler.runs(), source_);
        return take_tasks(queue, subsampler,
                          [&](const Run& run, Range channels, const Band& band, Range reach, bool, bool) {
                            scatter(kernels, run, channels, band, reach);
                          });
      }
      AcrossPoints<T>::lend(subsampler.job(), subsampler.runs(), source_, [&](AcrossPoints<T>& kernels) {
        take_tasks(queue, subsampler,
                   [&](const Run& run, Range, const Band& band, Range, bool is_contracted, bool scatters) {
                     kernels.backward(run, is_contracted, scatters ? &band : nullptr);
                   });
      });
    });
  }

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
  static Block canvas_for(const Block& target, bool is_interleaved, Buffer<T>& memory) {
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
  /// again. All canvases together stay within a quarter of a large input. With few points, a band always fits the
  /// cache.
  int64_t canvas_bands(const std::vector<Range>& reaches, int64_t sheet_bytes, int64_t workers) const {
    double reached = 1;
    for (const Range& reach : reaches) reached += double(reach.size());
    const double affordable = double(pixels_) * double(reaches.size()) / (2 * reached);
    const int64_t for_cache = divide_up(sheet_bytes, tuning::kL2Bytes);
    const int64_t for_memory = divide_up(4 * workers * sheet_bytes,
                                         std::max(job_.input_gradient.stored_bytes(), 8 * tuning::kNegligibleBytes));
    const bool has_few_points = runs_.points() * 64 < pixels_;
    return std::max(has_few_points ? for_cache : int64_t(std::min(double(for_cache), affordable)), for_memory);
  }

  const PointsJob& job_;
  CoordinateSource<T>& source_;
  const View& input_;
  int64_t images_, channels_, pixels_;
  Runs runs_;
  double subsamples_;
  int taps_;
};

}  // namespace

template <typename T>
void sample_points(const PointsJob& job, CoordinateSource<T>& source) {
  if (!job.averages) return Sampler<T>(job, source, 1).run();
  const int64_t entries = job.samples.size[0];
  int64_t subsamples = 0;
  for (int64_t entry = 0; entry < entries; ++entry) subsamples += source.first_subsample(entry).total();
  PointsJob own = job;
  own.averages = subsamples > entries;  // a warp that shrinks nothing pays nothing
  Sampler<T>(own, source, double(subsamples) / double(entries)).run();
}

template void sample_points(const PointsJob&, CoordinateSource<float>&);
template void sample_points(const PointsJob&, CoordinateSource<double>&);

}  // namespace foveal::cpu::FOVEAL_ISA
