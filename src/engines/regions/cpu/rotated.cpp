// Rotated RoIs reuse the upright kernels' loops over scenes and slabs, with non-separable taps.
#include "engines/regions/cpu/bin_results.h"
#include "engines/regions/cpu/lattice_taps.h"
#include "engines/regions/cpu/read_regions.h"
#include "engines/regions/cpu/write_regions.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T>
struct RotatedBoxes {
  explicit RotatedBoxes(const RotatedRegionJob& job)
      : job(job), boxes(job.rotated_boxes<T>()), lattices(job.rois.size[0]), placements(job.rois.size[0]) {
    const double bins = double(job.samples.size[2] * job.samples.size[3]);
    const auto lanes = double(std::clamp<int64_t>(job.samples.size[1], 1, kLanes<T>));
    for (int64_t box = 0; box < job.rois.size[0]; ++box) {
      const geometry::Lattice<T>& lattice = lattices[box] = boxes.lattice(box);
      const double samples = double(lattice.count(0)) * double(lattice.count(1));
      placements[box] = {.image = boxes.batch(box).image(),
                         .slab_cycles = float(10 * samples + 6 * bins),
                         .plane_cycles = float((4 + 10 / lanes) * samples + 6 * bins / lanes)};
      if (samples == 0) continue;
      const geometry::Indices x = lattice.pixels(0), y = lattice.pixels(1);
      if (x.begin < x.end && y.begin < y.end) placements[box].footprint = {{y.begin, y.end}, {x.begin, x.end}};
    }
  }

  const RotatedRegionJob& job;
  RotatedRois<T> boxes;
  Buffer<geometry::Lattice<T>> lattices;
  std::vector<Placement> placements;
};

template <typename T>
class RotatedReader {
 public:
  RotatedReader(const RotatedBoxes<T>& placed, BoxProducts<T>* products)
      : placed_(placed), results_(placed.job, placed.boxes.terms(), products), taps_(placed.job.tile) {}

  void read(int64_t box, const ChannelSlice& lanes, const Slab<T>& slab) { read(box, lanes, slab, slab.width); }
  void read(int64_t box, const ChannelSlice& lanes, const Block& planes) { read(box, lanes, planes, kLanes<T>); }

 private:
  template <typename Pixels>
  void read(int64_t box, const ChannelSlice& lanes, const Pixels& pixels, int64_t width) {
    const Block samples = Block::of(placed_.job.samples, box, lanes.channels);
    const Footprint& footprint = placed_.placements[box].footprint;
    for_each_piece<T>({0, samples.rows}, samples.columns, width, [&](Range rows) {
      if (footprint.empty()) return results_.emit_initial(samples.crop(rows), width, placed_.lattices[box].initial());
      results_.emit(box, lanes, samples.crop(rows), width, [&](int term, bool /*adds*/, T* bins) {
        const int64_t count = rows.size() * samples.columns * width;
        const bool is_large = placed_.lattices[box].has_large_bins();
        std::memset(bins, 0, count * sizeof(T));
        if (is_large) totals_.assign(count, 0);
        taps_.for_each_batch(placed_.lattices[box], placed_.boxes.directions_of(box, term), rows, samples.columns,
                             footprint.rows, [&] {
                               taps_.gather(pixels, bins);
                               const Range added = is_large ? taps_.bins() : Range{0, 0};
                               for (int64_t i = added.begin * width; i < added.end * width; ++i)
                                 totals_[i] += std::exchange(bins[i], 0);
                             });
        if (is_large) std::ranges::copy(totals_, bins);
      });
    });
  }

  const RotatedBoxes<T>& placed_;
  BinResults<T> results_;
  LatticeTaps<T> taps_;
  std::vector<double> totals_;  // float64 accumulators across batches, for large bins
};

template <typename T>
class RotatedWriter {
 public:
  explicit RotatedWriter(const RotatedBoxes<T>& placed) : placed_(placed), taps_(placed.job.tile) {}

  void prepare(int64_t box, const ChannelSlice& lanes) const {
    Block::of(placed_.job.samples, box, lanes.channels).prefetcher(/*steps=*/1).step();
  }

  void write(int64_t box, const ChannelSlice& lanes, const Accumulator<T>& accumulator) {
    const Block samples = Block::of(placed_.job.samples, box, lanes.channels);
    const int64_t width = accumulator.is_interleaved() ? accumulator.layer().width : kLanes<T>;
    for_each_piece<T>({0, samples.rows}, samples.columns, width, [&](Range rows) {
      T* bins = bins_.reserve(rows.size() * samples.columns * width);
      interleave(samples.crop(rows), bins, width);
      taps_.for_each_batch(placed_.lattices[box], placed_.boxes.directions_of(box, 0), rows, samples.columns,
                           accumulator.band(), [&] {
                             if (accumulator.is_interleaved())
                               return taps_.scatter(accumulator.layer(), accumulator.band(), bins);
                             for (int64_t lane = 0; lane < samples.lanes; ++lane)
                               taps_.scatter_to_plane(accumulator.layer(lane), accumulator.band(), bins + lane);
                           });
    });
  }

 private:
  const RotatedBoxes<T>& placed_;
  LatticeTaps<T> taps_;
  Buffer<T> bins_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const RotatedRegionJob& job) {
  dispatch_compute_type(job.samples.element, [&]<typename T>(T) {
    const RotatedBoxes<T> placed(job);
    if (job.pass == Pass::kScatter)
      return write_regions<T>(job.levels, 1, placed.placements, [&] { return RotatedWriter<T>(placed); });
    read_bins<T>(
        job, placed.boxes.terms(), [&](int64_t box) { return placed.lattices[box].initial(); },
        [&](BoxProducts<T>* products) {
          read_regions<T>(job.levels, 1, job.samples.size[2] * job.samples.size[3], placed.placements,
                          [&] { return RotatedReader<T>(placed, products); });
        });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
