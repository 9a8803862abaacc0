// A task takes one head of one image, so that its values stay in the cache, and plans a few queries at a time. A
// query's accumulators stay in registers through all its samples. Out-of-bounds taps read a dummy pixel of zeros, so
// the inner loops have no branches.
#include <algorithm>

#include "core/routes.h"
#include "engines/attention/cpu/sample_plan.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// The taps of one query, for `kVectors` vectors of its channels. `lanes` may be a partial vector only if kVectors is
/// 1.
template <typename T, int kVectors>
struct QueryTaps {
  using Plan = SamplePlan<T>;
  static constexpr int kTaps = Plan::kTaps;

  /// Calls `visit(tap, vector, address, index in the plan)`.
  template <typename Visit>
  FOVEAL_INLINE void for_each_tap(int64_t sample, const Visit& visit) const {
    const int64_t first = Plan::place_of(sample);
    FOVEAL_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      const int64_t place = first + tap * kLanes<T>;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a spare pixel may lie in another buffer
      auto* pixel = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pixels) + offsets[place]);
      FOVEAL_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(tap, v, pixel + v * kLanes<T>, place);
    }
  }

  FOVEAL_INLINE void gather(const T* weights, T* result) const {
    constexpr int kChains = kVectors <= 2 ? 4 : 2;  // independent accumulators, to hide the FMA latency
    Vec<T> sums[kChains * kVectors];
    FOVEAL_UNROLL
    for (int i = 0; i < kChains * kVectors; ++i) sums[i] = Vec<T>(0);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      for_each_tap(sample, [&](int tap, int v, const T* pixel, int64_t place) {
        Vec<T>& sum = sums[tap % kChains * kVectors + v];
        sum = fmadd(Vec<T>(weights[place]), load<T>(pixel, lanes), sum);
      });
    }
    FOVEAL_UNROLL
    for (int i = kChains * kVectors - 1; i >= kVectors; --i) sums[i - kVectors] = sums[i - kVectors] + sums[i];
    for (int v = 0; v < kVectors; ++v) store(result + v * kLanes<T>, sums[v], lanes);
  }

  FOVEAL_INLINE void scatter(const T* weights, const T* gradient) const {
    Vec<T> own[kVectors];
    for (int v = 0; v < kVectors; ++v) own[v] = load<T>(gradient + v * kLanes<T>, lanes);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      Vec<T> weight;
      for_each_tap(sample, [&](int /*tap*/, int v, T* pixel, int64_t place) {
        if (v == 0) weight = Vec<T>(weights[place]);
        store(pixel, fmadd(weight, own[v], load<T>(pixel, lanes)), lanes);
      });
    }
  }

  /// `dots` has one vector of partial sums per tap. The horizontal sums come later.
  FOVEAL_INLINE void contract(const T* gradient, T* dots, bool adds) const {
    Vec<T> own[kVectors];
    for (int v = 0; v < kVectors; ++v) own[v] = load<T>(gradient + v * kLanes<T>, lanes);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      Vec<T> dot;
      for_each_tap(sample, [&](int /*tap*/, int v, const T* pixel, int64_t place) {
        if (v == 0) dot = adds ? load<T>(dots + place * kLanes<T>) : Vec<T>(0);
        dot = fmadd(own[v], load<T>(pixel, lanes), dot);
        if (v == kVectors - 1) store(dots + place * kLanes<T>, dot);
      });
    }
  }

  const T* pixels;
  const int64_t* offsets;
  Range samples;
  int64_t lanes;
};

template <typename T>
class Head {
 public:
  explicit Head(const AttentionJob& job)
      : plan_(job),
        job_(job),
        depth_(job.value.size[3]),
        per_query_(job.samples_per_query()),
        at_once_(Plan::queries_at_once(job)),
        samples_(at_once_ * depth_ + kLanes<T>),
        zeros_(depth_) {
    std::fill_n(zeros_.data(), depth_, T(0));
  }

  int64_t blocks() const { return divide_up(job_.samples.size[1], at_once_); }

  void start(int64_t image, int64_t head, bool reads_values) {
    image_ = image;
    head_ = head;
    if (!reads_values) return;
    const View& value = job_.value;
    const Block own = block_of(value, {0, value.size[1]});
    // A head's pixels have a power-of-two stride, which uses few cache sets. With many queries, a dense copy pays.
    const bool is_dense = takes_route(Route::kDenseCopy, job_.samples.size[1] * per_query_ >= 2 * value.size[1]);
    T* first = static_cast<T*>(own.data);
    int64_t stride = value.stride[1];
    const T* zeros = zeros_.data();
    if (value.element != kElementOf<T> || (value.stride[3] != 1 && depth_ > 1) || is_dense) {
      stride = stride == 0 ? 0 : depth_;
      const Block distinct = own.crop({0, 1}, {0, stride == 0 ? 1 : own.columns});
      first = copy_.reserve((distinct.columns + 1) * depth_);
      for (int64_t piece = 0; piece * kPixelsAtOnce < distinct.columns; ++piece) {
        const auto pixels_of = [&](int64_t index) { return Range::piece(distinct.columns, kPixelsAtOnce, index); };
        prefetch_slice(value, pixels_of(piece + 1));
        interleave(distinct.crop({0, 1}, pixels_of(piece)), first + piece * kPixelsAtOnce * depth_, depth_);
      }
      zeros = std::fill_n(first + distinct.columns * depth_, depth_, T(0)) - depth_;
    }
    const auto to_zeros = int64_t(reinterpret_cast<uintptr_t>(zeros) - reinterpret_cast<uintptr_t>(first));
    values_ = {reinterpret_cast<char*>(first), {0, value.size[1]}, stride * int64_t{sizeof(T)}, to_zeros, 0};
  }

  FOVEAL_FLATTEN void forward(Range own_blocks) {
    for_each_block(own_blocks, [&](int64_t /*block*/, Range queries) {
      for_each_query(values_, queries, [&, weights = plan_.weights()](const auto& taps, T* own, bool /*is_later*/) {
        taps.gather(weights, own);
      });
      deinterleave(samples_.data(), depth_, block_of(job_.samples, queries));
    });
  }

  /// The gradients for the locations and weights of `own_blocks`, and for the values of `own_pixels`.
  FOVEAL_FLATTEN void backward(Range own_blocks, Range own_pixels) {
    const bool scatters = own_pixels.size() > 0;
    const int64_t count = (own_pixels.size() + Plan::kTaps) * depth_, bytes = depth_ * int64_t{sizeof(T)};
    if (scatters) std::fill_n(sums_.reserve(count + kLanes<T>), count, T(0));
    const PixelTable sums{reinterpret_cast<char*>(sums_.data()), own_pixels, bytes, own_pixels.size() * bytes, bytes};
    for_each_block(scatters ? Range{0, blocks()} : own_blocks, [&](int64_t block, Range queries) {
      interleave(block_of(job_.samples, queries), samples_.data(), depth_);
      if (scatters) {
        for_each_query(sums, queries, [weights = plan_.weights()](const auto& taps, const T* own, bool /*is_later*/) {
          taps.scatter(weights, own);
        });
      }
      if (own_blocks.contains(block)) contract(queries);
    });
    if (scatters) deinterleave(sums_.data(), depth_, block_of(job_.value_gradient, own_pixels));
  }

 private:
  using Plan = SamplePlan<T>;
  static constexpr int64_t kPixelsAtOnce = 16;

  /// This head's slice of a range of pixels or queries, with one lane per element of the last axis.
  Block block_of(const View& view, Range entries) const {
    if (view.data == nullptr) return {};
    void* first = view.address(image_ * view.stride[0] + entries.begin * view.stride[1] + head_ * view.stride[2]);
    return {first, view.element, view.size[3], 1, entries.size(), view.stride[3], 0, view.stride[1]};
  }

  /// Odd heads start halfway through the blocks, to avoid false sharing between the results of adjacent heads.
  template <typename Visit>
  FOVEAL_INLINE void for_each_block(Range own, const Visit& visit) {
    const int64_t all_queries = job_.samples.size[1];
    int64_t block = own.begin + head_ % 2 * (own.size() / 2);
    for (int64_t left = own.size(); left > 0; --left, block = block + 1 < own.end ? block + 1 : own.begin) {
      const Range queries = Range::piece(all_queries, at_once_, block);
      const int64_t first = (image_ * all_queries + queries.begin) * job_.weights.size[2] + head_;
      plan_.read(block_of(job_.locations, queries), block_of(job_.weights, queries), queries, 2 * per_query_ * first);
      for (const View* view :
           {&job_.locations, &job_.weights, &job_.samples, &job_.locations_gradient, &job_.weights_gradient}) {
        prefetch_slice(*view, Range::piece(all_queries, at_once_, block + 1));
      }
      plan_.plan();
      visit(block, queries);
    }
  }

  /// Prefetches this head's slice of a tensor. Its contiguous pieces are too short for the hardware prefetcher.
  FOVEAL_INLINE void prefetch_slice(const View& view, Range entries) const {
    if (view.data == nullptr || entries.size() <= 0) return;
    const auto* first = static_cast<const char*>(block_of(view, entries).data);
    const int64_t bytes = bytes_of(view.element), last = std::min(view.size[3] * bytes, 4 * tuning::kCacheLine) - 1;
    const int64_t step = view.stride[1] * bytes;
    for (int64_t line = 0; line < last + tuning::kCacheLine; line += tuning::kCacheLine) {
      for (int64_t i = 0; i < entries.size(); ++i) prefetch(first, i * step + std::min(line, last));
    }
  }

  /// Calls `visit(QueryTaps, the query's samples, is_later)` for each chunk of channels of each query. `is_later` is
  /// set after the first chunk.
  template <typename Visit>
  FOVEAL_INLINE void for_each_query(const PixelTable& table, Range queries, const Visit& visit) {
    const int64_t *offsets = plan_.offsets_in(table), depth = depth_, per_query = per_query_;
    int64_t channel = 0;
    const auto take = [&]<int kVectors>(int64_t lanes) __attribute__((always_inline)) {
      QueryTaps<T, kVectors> taps{reinterpret_cast<T*>(table.first) + channel, offsets, {0, per_query}, lanes};
      T* own = samples_.data() + channel;
      for (int64_t query = queries.begin; query < queries.end; ++query, own += depth) {
        visit(taps, own, channel > 0);
        taps.samples = {taps.samples.end, taps.samples.end + per_query};
      }
      channel += kVectors * lanes;
    };
    while (channel + 4 * kLanes<T> <= depth) take.template operator()<4>(kLanes<T>);
    if (channel + 2 * kLanes<T> <= depth) take.template operator()<2>(kLanes<T>);
    if (channel + kLanes<T> <= depth) take.template operator()<1>(kLanes<T>);
    if (channel < depth) take.template operator()<1>(depth - channel);
  }

  FOVEAL_INLINE void contract(Range queries) {
    const int64_t count = queries.size() * per_query_, places = round_up(count, kLanes<T>) * Plan::kTaps;
    T* const dots = dots_.reserve(places * kLanes<T>);
    std::fill(dots + (places - Plan::kRoom) * kLanes<T>, dots + places * kLanes<T>, T(0));  // zero the tail lanes
    for_each_query(values_, queries, [&](const auto& taps, const T* own, bool is_later) {
      is_later ? taps.contract(own, dots, true) : taps.contract(own, dots, false);
    });
    for (int64_t place = 0; place < places; place += kLanes<T>) store(dots + place, row_sums(dots + place * kLanes<T>));
    plan_.write_gradients(dots, block_of(job_.locations_gradient, queries), block_of(job_.weights_gradient, queries));
  }

  Plan plan_;
  const AttentionJob& job_;
  int64_t depth_, per_query_, at_once_;
  int64_t image_ = 0, head_ = 0;
  PixelTable values_{};
  Buffer<T> samples_;  // [query][depth]
  Buffer<T> zeros_, dots_;
  Buffer<T> copy_, sums_;  // [pixel][depth]
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const AttentionJob& job) {
  dispatch_compute_type(job.samples.element, [&]<typename T>(T) {
    const int64_t heads = job.value.size[2], all_heads = job.value.size[0] * heads, queries = job.samples.size[1];
    const bool contracts = job.locations_gradient.data != nullptr || job.weights_gradient.data != nullptr;
    const int64_t workers =
        workers_for(double(all_heads * queries * job.samples_per_query()) * (10 + double(job.value.size[3]) / 2));
    const int64_t parts = divide_up(workers, all_heads);
    run_workers(all_heads * parts, workers, [&](TaskQueue& queue) {
      Head<T> head(job);
      for (int64_t task = 0; queue.pop(task);) {
        const Range blocks = Range::part(head.blocks(), parts, task % parts);
        head.start(task / parts / heads, task / parts % heads, !job.is_backward || contracts);
        if (!job.is_backward) {
          head.forward(blocks);
          continue;
        }
        const int64_t pixels = job.value_gradient.data != nullptr ? job.value.size[1] : 0;
        head.backward(contracts ? blocks : Range{0, 0}, Range::part(pixels, parts, task % parts));
      }
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
