// Deformable attention. A task takes one head of one image, so its values stay in the cache, and plans a vector of
// queries at a time. Samples are summed as they are taken.
#include <algorithm>

#include "core/cpu/interleave.h"
#include "core/cpu/memory.h"
#include "core/routes.h"
#include "engines/points/cpu/modulated_taps.h"
#include "ops/deform_attn/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T>
class Head {
 public:
  explicit Head(const DeformAttnJob& job)
      : job_(job),
        depth_(job.value.size[3]),
        width_(round_up(depth_, kLanes<T>)),
        samples_per_query_(job.levels * job.points),
        samples_(kLanes<T> * width_),
        locations_(2 * samples_per_query_ * kLanes<T>),
        weights_(samples_per_query_ * kLanes<T>) {}

  void start(int64_t image, int64_t head, bool reads_values) {
    image_ = image;
    head_ = head;
    if (!reads_values) return;
    const View& value = job_.value;
    const Block own = vectors_of(value, {0, value.size[1]});
    // Heads lie apart by a power of two, which wastes most of the cache. So many queries get a dense copy.
    const bool is_dense = takes_route("dense copy", job_.samples.size[1] * samples_per_query_ >= 2 * value.size[1]);
    if (value.element == kElementOf<T> && (value.stride[3] == 1 || depth_ == 1) && !is_dense) {
      values_ = {static_cast<T*>(own.data), depth_, width_};
      value_stride_ = value.stride[1];
      return;
    }
    value_stride_ = value.stride[1] == 0 ? 0 : depth_;
    const Block distinct = own.crop({0, 1}, {0, value_stride_ == 0 ? 1 : own.columns});
    interleave(distinct, copy_.reserve(distinct.columns * depth_), depth_);
    values_ = {copy_.data(), depth_, width_};
  }

  void forward(Range queries) {
    for_each_batch(queries, [&](Range batch) {
      for_each_sample(batch, [&](int64_t sample, int64_t level, const ModulatedTaps<T>& taps) {
        plan(taps, level, value_stride_);
        values_.gather(batch_, samples_.data(), /*adds=*/sample > 0);
      });
      deinterleave(samples_.data(), width_, vectors_of(job_.samples, batch));
    });
  }

  /// The gradients for the locations and weights of `own_queries`, and for the values of `own_pixels`.
  void backward(Range own_queries, Range own_pixels) {
    const bool scatters = own_pixels.size() > 0;
    if (scatters) std::fill_n(sums_.reserve(own_pixels.size() * depth_ + kLanes<T>), own_pixels.size() * depth_, T(0));
    const AcrossChannels<T> sums{sums_.data(), depth_, width_};
    for_each_batch(scatters ? Range{0, job_.samples.size[1]} : own_queries, [&](Range batch) {
      const bool contracts = own_queries.contains(batch.begin);
      interleave(vectors_of(job_.samples, batch), samples_.data(), width_);
      for_each_sample(batch, [&](int64_t sample, int64_t level, const ModulatedTaps<T>& taps) {
        if (contracts) {
          plan(taps, level, value_stride_);
          // A sample's inputs have been read by now, so its gradients take their place.
          const auto gradients = taps.contract(values_, batch_, samples_.data());
          store(&locations_[2 * sample * kLanes<T>], gradients.x);
          store(&locations_[(2 * sample + 1) * kLanes<T>], gradients.y);
          store(&weights_[sample * kLanes<T>], gradients.factor);
        }
        if (!scatters) return;
        if (!contracts || value_stride_ != depth_) plan(taps, level, depth_);
        if (own_pixels.size() < job_.value.size[1])
          batch_.keep_within({own_pixels.begin * depth_, own_pixels.end * depth_});
        sums.scatter(batch_, samples_.data());
      });
      if (contracts && job_.locations_gradient.data != nullptr)
        deinterleave(locations_.data(), kLanes<T>, scalars_of(job_.locations_gradient, batch));
      if (contracts && job_.weights_gradient.data != nullptr)
        deinterleave(weights_.data(), kLanes<T>, scalars_of(job_.weights_gradient, batch));
    });
    if (scatters) deinterleave(sums_.data(), depth_, vectors_of(job_.value_gradient, own_pixels));
  }

 private:
  void* first_of(const View& view, Range entries) const {
    return view.address(image_ * view.stride[0] + entries.begin * view.stride[1] + head_ * view.stride[2]);
  }

  /// This head's part of some pixels or queries, with a lane for each element of the last axis.
  Block vectors_of(const View& view, Range entries) const {
    return {first_of(view, entries), view.element, view.size[3], 1, entries.size(), view.stride[3], 0, view.stride[1]};
  }

  /// The same with a lane for each query.
  Block scalars_of(const View& view, Range queries) const {
    return {first_of(view, queries), view.element, queries.size(), 1, view.size[3], view.stride[1], 0, view.stride[3]};
  }

  template <typename Visit>
  void for_each_batch(Range queries, const Visit& visit) {
    for (int64_t first = queries.begin; first < queries.end; first += kLanes<T>) {
      const Range batch{first, std::min(first + kLanes<T>, queries.end)};
      interleave(scalars_of(job_.locations, batch), locations_.data(), kLanes<T>);
      interleave(scalars_of(job_.weights, batch), weights_.data(), kLanes<T>);
      visit(batch);
    }
  }

  template <typename Visit>
  FOVEAL_INLINE void for_each_sample(Range queries, const Visit& visit) const {
    const View& moves = job_.directions;
    const int64_t per_query = job_.locations.size[2] * 2 * samples_per_query_;
    const int64_t first_move =
        (image_ * job_.samples.size[1] + queries.begin) * per_query + head_ * 2 * samples_per_query_;
    for (int64_t level = 0, sample = 0; level < job_.levels; ++level) {
      for (int64_t point = 0; point < job_.points; ++point, ++sample) {
        const T* location = &locations_[2 * sample * kLanes<T>];
        const T* along_x = moves.data == nullptr ? nullptr : moves.as<T>() + first_move + 2 * sample;
        visit(sample, level,
              ModulatedTaps<T>{job_.stencil(load<T>(location), load<T>(location + kLanes<T>),
                                            job_.shapes[2 * level + 1], job_.shapes[2 * level]),
                               load<T>(&weights_[sample * kLanes<T>]),
                               {moves.size[0], along_x, moves.stride[0], 1, per_query, queries.size()}});
      }
    }
  }

  FOVEAL_INLINE void plan(const ModulatedTaps<T>& taps, int64_t level, int64_t stride) {
    taps.plan(batch_, {{stride, job_.shapes[2 * level + 1] * stride, 0}, job_.value.size[1] * stride},
              job_.starts[level] * stride);
  }

  TapBatch<T> batch_;
  const DeformAttnJob& job_;
  int64_t depth_, width_, samples_per_query_;
  int64_t image_ = 0, head_ = 0, value_stride_ = 0;
  AcrossChannels<T> values_{};
  Buffer<T> samples_;              // [query][width]
  Buffer<T> locations_, weights_;  // [number][query]
  Buffer<T> copy_, sums_;          // [pixel][depth]
};

}  // namespace

template <>
void run(const DeformAttnJob& job) {
  in_compute_type(job.samples.element, [&]<typename T>(T) {
    const int64_t heads = job.value.size[2], all_heads = job.value.size[0] * heads, queries = job.samples.size[1];
    const bool contracts = job.locations_gradient.data != nullptr || job.weights_gradient.data != nullptr;
    const int64_t workers =
        workers_for(double(all_heads * queries * job.levels * job.points) * (10 + double(job.value.size[3]) / 2));
    const int64_t parts = divide_up(workers, all_heads);
    run_workers(all_heads * parts, workers, [&](TaskQueue& queue) {
      Head<T> head(job);
      for (int64_t task = 0; queue.pop(task);) {
        const Range batches = Range::part(divide_up(queries, kLanes<T>), parts, task % parts);
        const Range own_queries{batches.begin * kLanes<T>, std::min(batches.end * kLanes<T>, queries)};
        head.start(task / parts / heads, task / parts % heads, !job.is_backward || contracts);
        if (!job.is_backward) {
          head.forward(own_queries);
          continue;
        }
        const int64_t pixels = job.value_gradient.data != nullptr ? job.value.size[1] : 0;
        head.backward(contracts ? own_queries : Range{0, 0}, Range::part(pixels, parts, task % parts));
      }
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
