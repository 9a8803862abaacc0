// A team of adjacent lanes handles one head of one query, and each lane holds a pack of its channels.
//
// The samples go by in *batches* of one per lane. First each lane plans one sample, and publishes its four taps in
// shared memory. Then all lanes apply each plan to their own channels. So a sample's geometry is computed once, and the
// locations, the weights and their gradients are accessed by adjacent lanes.
#include "core/cuda/collectives.h"
#include "engines/attention/job.h"
#include "engines/points/cuda/point_taps.h"

namespace foveal::cuda {
namespace {

template <typename Variant>
struct AttentionKernel : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Values = typename Variant::Values;
  using Taps = PointTaps<Variant, 2, 2>;

  struct Shared {
    Vector<Offset, 4> pixels[kThreads];  // among all levels, or -1 if out of bounds
    Vector<Real, 4> weights[kThreads];   // times the attention weight
  };

  struct Level {
    Offset height, width, start;
  };

  /// A thread's place in the job. Surplus teams repeat the last head and write nothing, so that warps stay whole.
  struct Lane {
    FOVEAL_PORTABLE Offset at(const View& view, Offset index) const {
      return offset_in(view, image, query, head, index);
    }

    Offset image, query, head, number;
    int member;
    bool is_surplus;
  };

  struct Plan {
    Taps taps;
    Real factor;
    Offset number;  // among all samples
  };

  explicit AttentionKernel(const AttentionJob& job)
      : job(job),
        samples_have_vectors(has_vectors<Variant>(job.samples, 3)),
        teams(Index(job.samples.size[0] * job.samples.size[1] * job.samples.size[2])),
        heads(job.samples.size[2]),
        queries(job.samples.size[1]),
        points(job.points),
        columns(job.window[0].positions),
        window_rows(job.window[1].size) {
    while (lanes() < kWarpSize && lanes() * Variant::kPack < depth()) ++lanes_log2;
    for (int64_t level = 0; job.has_levels_on_host && level < job.levels; ++level) {
      levels_from_host[level] = {Offset(job.shapes[2 * level]), Offset(job.shapes[2 * level + 1]),
                                 Offset(job.starts[level])};
    }
  }

  int64_t blocks() const { return blocks_for(int64_t(teams), kThreads >> lanes_log2); }
  FOVEAL_PORTABLE int lanes() const { return 1 << lanes_log2; }
  FOVEAL_PORTABLE Offset depth() const { return Offset(job.samples.size[3]); }
  FOVEAL_PORTABLE Offset samples() const { return Offset(job.samples_per_query()); }

  FOVEAL_PORTABLE Lane own_lane() const {
    const Index team = global_thread_index<Index>() >> lanes_log2, number = geometry::lesser(team, teams - 1);
    Index rest = number;
    const Offset head = heads.take(rest), query = queries.take(rest);
    return {Offset(rest), query, head, Offset(number), thread_index() & (lanes() - 1), team >= teams};
  }

  FOVEAL_PORTABLE int count_at(const Lane& lane, Offset channel) const {
    return lane.is_surplus || channel >= depth() ? 0 : pack_size<Variant>(channel, depth());
  }

  FOVEAL_PORTABLE static Offset offset_of(const View& map, const Lane& lane, Offset pixel, Offset channel) {
    return offset_in(map, lane.image, pixel, lane.head, channel);
  }

  FOVEAL_PORTABLE Values read_value(const Lane& lane, Offset pixel, Offset channel, int count) const {
    return Variant::read(job.value, offset_of(job.value, lane, pixel, channel), Offset(job.value.stride[3]),
                         pixel >= 0 ? count : 0);
  }

  /// Plans this lane's sample of the batch that starts at `first`. A lane beyond the last sample repeats that one.
  FOVEAL_PORTABLE Plan plan_batch(const Lane& lane, Offset first, Shared& shared) const {
    const Offset sample = geometry::lesser(first + lane.member, samples() - 1),
                 number = lane.number * samples() + sample;
    const Real x = read_any<Real>(job.locations, lane.at(job.locations, 2 * sample));
    const Real y = read_any<Real>(job.locations, lane.at(job.locations, 2 * sample + 1));
    const Real factor = read_any<Real>(job.weights, lane.at(job.weights, sample));
    const Level level = level_at(level_of(sample));
    const Taps taps(stencil_at(x, y, level, lane.query, sample),
                    StoredDirections<Variant>::at(job.directions, 2 * number, 1), factor);
    Vector<Offset, 4> pixels;
    Vector<Real, 4> weights;
    FOVEAL_DEVICE_UNROLL
    for (int tap = 0; tap < 4; ++tap) {
      pixels.elements[tap] = taps.offset_or_none({level.start, 0, {1, level.width}}, tap, 0);
      weights.elements[tap] = taps.weight(tap);
    }
    weights.elements[0] += taps.initial();  // a NaN location has no taps, and reaches the result through this weight
    sync_warp();                            // the last batch has been read
    shared.pixels[thread_index()] = pixels, shared.weights[thread_index()] = weights;
    sync_warp();
    return {taps, factor, number};
  }

  FOVEAL_PORTABLE int batch_size(Offset first) const {
    return int(geometry::lesser<Offset>(lanes(), samples() - first));
  }

  FOVEAL_PORTABLE typename Taps::Stencil stencil_at(Real x, Real y, const Level& level, Offset query,
                                                    Offset sample) const {
    const Real width = Real(level.width), height = Real(level.height);
    if (job.kind != AttentionJob::Locations::kOffsets)
      return {{job.stencil_of_fraction(x, width), job.stencil_of_fraction(y, height)}};
    Index row = Index(query), step_x = Index(sample);
    const Offset column = columns.take(row), step_y = window_rows.take(step_x);
    return {{job.stencil_of_offset(x, width, Real(job.centre(0, column)), Real(job.from_centre(0, step_x))),
             job.stencil_of_offset(y, height, Real(job.centre(1, row)), Real(job.from_centre(1, step_y)))}};
  }

  FOVEAL_PORTABLE Offset level_of(Offset sample) const {
    if (job.points >= 0) return Offset(points.divider.div(Index(sample)));
    Offset level = 0;
    while ((sample -= job.uneven_points[level]) >= 0) ++level;
    return level;
  }

  FOVEAL_PORTABLE Level level_at(Offset index) const {
    if (job.has_levels_on_host) return levels_from_host[index];
    const int64_t height = load(job.shapes + 2 * index), width = load(job.shapes + 2 * index + 1);
    const int64_t start = load(job.starts + index);
    FOVEAL_DEVICE_ASSERT(height >= 1 && width >= 1 && (height | width) <= INT32_MAX && start >= 0 &&
                             start <= job.value.size[1] - height * width,
                         "deform_attn: a level of spatial_shapes and level_start_index does not fit value");
    return {Offset(height), Offset(width), Offset(start)};
  }

  /// What the host checks for levels that it can read.
  FOVEAL_PORTABLE void check_total_of_levels() const {
    if (job.has_levels_on_host || global_thread_index<Index>() != 0) return;
    uint64_t pixels = 0;
    for (int64_t level = 0; level < job.levels; ++level)
      pixels += uint64_t(load(job.shapes + 2 * level)) * uint64_t(load(job.shapes + 2 * level + 1));
    FOVEAL_DEVICE_ASSERT(pixels == uint64_t(job.value.size[1]),
                         "deform_attn: the levels of spatial_shapes do not add up to value's pixels");
  }

  AttentionJob job;
  bool samples_have_vectors;
  int lanes_log2 = 0;
  Index teams;
  Axis<Index> heads, queries, points, columns, window_rows;
  Level levels_from_host[AttentionJob::kMostLevelsFromHost] = {};
};

template <typename Variant>
struct Attend : AttentionKernel<Variant> {
  using Base = AttentionKernel<Variant>;
  using Base::Base, Base::job;
  using Offset = typename Base::Offset;
  static constexpr int kRegisters = Variant::kIsLean ? 80 : 255;  // it waits on gathers, so it wants many warps

  FOVEAL_PORTABLE void operator()(typename Base::Shared& shared) const {
    this->check_total_of_levels();
    const auto lane = this->own_lane();
    const int leader = thread_index() - lane.member;
    // This runs once, unless a head is wider than a warp's packs.
    for (Offset base = 0; base < this->depth(); base += this->lanes() * Variant::kPack) {
      const Offset channel = base + lane.member * Variant::kPack;
      const int count = this->count_at(lane, channel);
      auto sum = Variant::Values::filled(0);
      FOVEAL_DEVICE_LOOP
      for (Offset first = 0; first < this->samples(); first += this->lanes()) {
        this->plan_batch(lane, first, shared);
        FOVEAL_DEVICE_LOOP
        for (int planner = leader; planner < leader + this->batch_size(first); ++planner) {
          const auto pixels = shared.pixels[planner];
          const auto weights = shared.weights[planner];
          FOVEAL_DEVICE_UNROLL
          for (int tap = 0; tap < 4; ++tap)
            sum.add_times(weights.elements[tap], this->read_value(lane, pixels.elements[tap], channel, count));
        }
      }
      Variant::write(job.samples, lane.at(job.samples, channel), Offset(job.samples.stride[3]), count, sum,
                     this->samples_have_vectors);
    }
  }
};

template <typename Variant>
struct AttendBackward : AttentionKernel<Variant> {
  using Base = AttentionKernel<Variant>;
  using Base::job;
  using Real = typename Base::Real;
  using Offset = typename Base::Offset;
  using Values = typename Base::Values;

  AttendBackward(const AttentionJob& own, const Sums& sums)
      : Base(own),
        sums(sums),
        contracts(own.locations_gradient.data != nullptr || own.weights_gradient.data != nullptr) {}

  FOVEAL_PORTABLE void operator()(typename Base::Shared& shared) const {
    const auto lane = this->own_lane();
    const Values first_pack = read_gradient(lane, lane.member * Variant::kPack);
    FOVEAL_DEVICE_LOOP
    for (Offset first = 0; first < this->samples(); first += this->lanes()) {
      const auto plan = this->plan_batch(lane, first, shared);
      Real own_products[4] = {};
      FOVEAL_DEVICE_LOOP
      for (int member = 0; member < this->batch_size(first); ++member) {
        const int planner = thread_index() - lane.member + member;
        Real products[4] = {};
        apply(lane, shared.pixels[planner], shared.weights[planner], first_pack, products);
        if (!contracts) continue;
        warp_sums(products, this->lanes());
        FOVEAL_DEVICE_UNROLL
        for (int tap = 0; tap < 4; ++tap) {
          if (member == lane.member) own_products[tap] = products[tap];
        }
      }
      if (lane.is_surplus || lane.member >= this->batch_size(first)) continue;
      if (job.weights_gradient.data != nullptr)
        write_any(job.weights_gradient, plan.number, plan.taps.derivative(-1, own_products));
      if (job.locations_gradient.data == nullptr) continue;
      FOVEAL_DEVICE_UNROLL
      for (int axis = 0; axis < 2; ++axis)
        write_any(job.locations_gradient, 2 * plan.number + axis,
                  plan.factor * plan.taps.derivative(axis, own_products));
    }
  }

  FOVEAL_PORTABLE Values read_gradient(const typename Base::Lane& lane, Offset channel) const {
    return Variant::read(job.samples, lane.at(job.samples, channel), Offset(job.samples.stride[3]),
                         this->count_at(lane, channel), this->samples_have_vectors);
  }

  /// Scatters this lane's channels of one sample, and accumulates each tap's dot product with the result's gradient.
  FOVEAL_PORTABLE void apply(const typename Base::Lane& lane, const Vector<Offset, 4> pixels,
                             const Vector<Real, 4> weights, const Values& first_pack, Real (&products)[4]) const {
    const Offset step = this->lanes() * Variant::kPack;
    FOVEAL_DEVICE_LOOP
    for (Offset channel = lane.member * Variant::kPack; channel < this->depth(); channel += step) {
      const Values gradient = channel < step ? first_pack : read_gradient(lane, channel);
      const int count = this->count_at(lane, channel);
      if (contracts) {
        FOVEAL_DEVICE_UNROLL
        for (int tap = 0; tap < 4; ++tap) {
          const Real sum = gradient.dot(this->read_value(lane, pixels.elements[tap], channel, count), products[tap]);
          if (pixels.elements[tap] >= 0) products[tap] = sum;
        }
      }
      if (!sums.is_wanted()) continue;
      FOVEAL_DEVICE_UNROLL
      for (int tap = 0; tap < 4; ++tap) {
        const Offset pixel = pixels.elements[tap];
        Variant::add(sums, Base::offset_of(job.value_gradient, lane, pixel, channel),
                     Offset(job.value_gradient.stride[3]), pixel >= 0 ? count : 0,
                     gradient.times(weights.elements[tap]));
      }
    }
  }

  Sums sums;
  bool contracts;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const AttentionJob& job, Device device) {
  VariantChoice choice{job.value.element, std::min(vector_width(job.value, 3), vector_width(job.value_gradient, 3))};
  choice.require_small({&job.value, &job.locations, &job.weights, &job.samples});
  choice.require(job.directions.data == nullptr);
  const auto start = [&](const auto& work) { launch(device, work.blocks(), work); };
  if (!job.is_backward) return choice.visit<true>([&]<typename Variant>(Variant) { start(Attend<Variant>(job)); });
  accumulate(device, {&job.value_gradient, 1}, [&](std::span<const Sums> sums) {
    choice.require(sums[0].phase == Phase::kAtomic);
    choice.visit<false>([&]<typename Variant>(Variant) { start(AttendBackward<Variant>(job, sums[0])); });
  });
}

}  // namespace foveal::cuda
