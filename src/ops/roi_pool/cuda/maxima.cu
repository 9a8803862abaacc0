#include "engines/regions/cuda/bins.h"
#include "geometry/pixel_bins.h"
#include "ops/roi_pool/job.h"

namespace foveal::cuda {

namespace {

template <typename Variant>
struct FindMaxima : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;

  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    if (!threads.has_work()) return;
    const auto bin = threads.own();
    const View& map = job.level.map;
    const auto roi = geometry::Roi<Real>::at(job.rois.as<Real>(), bin.box);
    const Offset origin = offset_in<Offset>(map, Offset(checked_image(roi.index(), map.size[0])), bin.channel, 0, 0);
    geometry::Span rows{0, 0}, columns{0, 0};
    if (roi.is_finite()) {
      job.with_bins(roi, [&](const auto& axes) { rows = axes.y.span(bin.row), columns = axes.x.span(bin.column); });
    }

    // geometry::find_maximum(), for a pack of channels at once.
    const Real if_empty = roi.is_finite() ? 0 : NAN;
    auto best = Variant::Values::filled(rows.empty() || columns.empty() ? if_empty : geometry::kMaxPoolInit);
    auto chosen = Pack<Offset, Variant::kPack>::filled(-1);
    for (Offset y = rows.begin; y < rows.end; ++y) {
      FOVEAL_DEVICE_LOOP
      for (Offset x = columns.begin; x < columns.end; ++x) {
        const auto pack =
            Variant::read(map, origin + offset_in<Offset>(map, 0, 0, y, x), Offset(map.stride[1]), bin.count);
        FOVEAL_DEVICE_UNROLL
        for (int k = 0; k < Variant::kPack; ++k) {
          if (pack.values[k] > best.values[k])
            best.values[k] = pack.values[k], chosen.values[k] = y * Offset(map.size[3]) + x;
        }
      }
    }
    Variant::write(job.samples, bin.offset_in(job.samples), Offset(job.samples.stride[1]), bin.count, best,
                   samples_have_vectors);
    if (job.argmax.data == nullptr) return;
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < Variant::kPack; ++k) {
      const Offset place = bin.offset_in(job.argmax) + k * Offset(job.argmax.stride[1]);
      if (k >= bin.count) break;
      job.argmax.element == Element::kInt32 ? store(job.argmax.as<int32_t>() + place, int32_t(chosen.values[k]))
                                            : store(job.argmax.as<int64_t>() + place, int64_t(chosen.values[k]));
    }
  }

  BinThreads<Variant> threads;
  RoiPoolJob job;
  bool samples_have_vectors;
};

/// Gathers or scatter-adds at the argmax. Each channel has its own index, so the accesses are not vectorised.
template <typename Variant, bool kScatters>
struct FollowArgmax : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;

  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    if (!threads.has_work()) return;
    const auto bin = threads.own();
    const auto roi = geometry::Roi<Real>::at(job.rois.as<Real>(), bin.box);
    const auto image = Offset(checked_image(roi.index(), job.map.size[0]));
    const auto sample_stride = Offset(job.samples.stride[1]);
    auto samples = Variant::read(job.samples, bin.offset_in(job.samples), sample_stride, kScatters ? bin.count : 0);
    int64_t pixels[Variant::kPack];
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < Variant::kPack; ++k) {
      pixels[k] = k < bin.count ? argmax_at(bin.offset_in(job.argmax) + k * Offset(job.argmax.stride[1])) : -1;
    }
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < Variant::kPack; ++k) {
      FOVEAL_DEVICE_ASSERT(pixels[k] >= -1 && pixels[k] < job.map.size[2] * job.map.size[3],
                           "roi_pool: an argmax is outside the map");
      auto rest = Index(geometry::greater<int64_t>(pixels[k], 0));
      const Offset x = columns.take(rest), offset = offset_in(job.map, image, bin.channel + k, Offset(rest), x);
      if constexpr (kScatters) {
        Variant::add(sums, offset, 0, pixels[k] >= 0 ? 1 : 0, Variant::Values::filled(samples.values[k]));
      } else {
        samples.values[k] =
            pixels[k] >= 0 ? Variant::read(job.map, offset, 0, 1).values[0] : Real(roi.is_finite() ? 0 : NAN);
      }
    }
    if constexpr (!kScatters)
      Variant::write(job.samples, bin.offset_in(job.samples), sample_stride, bin.count, samples);
  }

  FOVEAL_PORTABLE int64_t argmax_at(Offset place) const {
    return job.argmax.element == Element::kInt32 ? load(job.argmax.as<int32_t>() + place)
                                                 : load(job.argmax.as<int64_t>() + place);
  }

  BinThreads<Variant> threads;
  ArgmaxJob job;
  Sums sums;
  Axis<Index> columns;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const RoiPoolJob& job, Device device) {
  const View& map = job.level.map;
  VariantChoice choice{map.element, vector_width(map)};
  choice.require_small({&map, &job.samples});
  choice.visit</*kOnlyGathers=*/true, 8>([&]<typename Variant>(Variant) {
    const BinThreads<Variant> threads(job.samples, job.rois.size[0], map.stride[1] == 1);
    launch(device, threads.blocks(), FindMaxima<Variant>{{}, threads, job, has_vectors<Variant>(job.samples)});
  });
}

template <>
FOVEAL_KERNEL_API void run(const ArgmaxJob& job, Device device) {
  const View result = job.scatters ? job.map : View{};
  accumulate(device, {&result, 1}, [&](std::span<const Sums> sums) {
    VariantChoice choice{job.map.element, /*vector_width=*/1};
    choice.require_small({&job.map, &job.samples, &job.argmax});
    choice.require(sums[0].phase == Phase::kAtomic);
    choice.visit</*kOnlyGathers=*/false>([&]<typename Variant>(Variant) {
      if constexpr (!Variant::kVectors) {
        const BinThreads<Variant> threads(job.samples, job.rois.size[0], job.samples.stride[1] == 1);
        const Axis<typename Variant::Index> columns(job.map.size[3]);
        job.scatters
            ? launch(device, threads.blocks(), FollowArgmax<Variant, true>{{}, threads, job, sums[0], columns})
            : launch(device, threads.blocks(), FollowArgmax<Variant, false>{{}, threads, job, sums[0], columns});
      }
    });
  });
}

}  // namespace foveal::cuda
