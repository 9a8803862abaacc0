// The cost volume, with each window centred on its own pixel. It is vectorised along x, and a task owns output rows.
//
// Shifted loads are unaligned, and slow when they straddle cache lines. So output rows are processed in pairs, one
// dilation apart, which share those loads.
//
// The map that is read with a shift is copied into a ring buffer of zero-padded rows. Both gradients then use one
// kernel: the sum over displacements (*steps*) of the output's gradient times the other map. For the second map, the
// displacements are negated.
#include "ops/correlation/cpu/cost_volume.h"

#include <vector>

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Splits [0, count) into nearly equal chunks of at most kMost, and calls `visit.operator()<size>(first)` for each.
template <int kMost, typename Visit>
FOVEAL_INLINE void for_even_pieces(int64_t count, const Visit& visit) {
  const int64_t size = divide_up(count, divide_up(count, kMost));
  for (int64_t first = 0; first < count; first += size) {
    [&]<int... kLess>(std::integer_sequence<int, kLess...>) {
      ((std::min(size, count - first) == kLess + 1 ? visit.template operator()<kLess + 1>(first) : void()), ...);
    }(std::make_integer_sequence<int, kMost>());
  }
}

/// A buffer of lines, each with a vector of zero padding before and after it.
template <typename T>
class PaddedLines {
 public:
  void reserve(int64_t lines, int64_t length) {
    length_ = length;
    stride_ = round_up(length, kLanes<T>) + kLanes<T>;
    if (stride_ * sizeof(T) % 256 == 0) stride_ += kLanes<T>;  // avoids conflict misses in the cache
    memory_.reserve(lines * stride_ + kLanes<T>);
  }

  /// Copies each lane of a one-row block to its own line, starting at line `first`.
  void copy(const Block& row, int64_t first) {
    store(line(first) - kLanes<T>, Vec<T>(0));  // the line before may never have been written
    for (int64_t i = first; i < first + row.lanes; ++i) std::fill(line(i) + length_, line(i + 1), T(0));
    if (row.lane_stride != 1 || row.lanes < 4) {
      for (int64_t lane = 0; lane < row.lanes; ++lane) {
        // There are more planes than the hardware prefetcher can track.
        if (lane + 3 < row.lanes) row.select({lane + 3, lane + 4}).prefetcher(/*steps=*/1).step();
        interleave(row.select({lane, lane + 1}), line(first + lane), 1);
      }
      return;
    }
    // With its axes exchanged, a channels-last row is one that interleave() transposes.
    interleave({row.data, row.element, row.columns, 1, row.lanes, row.column_stride, 0, 1}, line(first), stride_);
  }

  T* line(int64_t index) const { return memory_.data() + kLanes<T> + index * stride_; }
  int64_t stride() const { return stride_; }
  /// Clamps a vector's start column into the padding. A load from the result gives the same zero-padded values.
  int64_t clamped(int64_t column) const { return std::clamp<int64_t>(column, -kLanes<T>, length_); }

 private:
  Buffer<T> memory_;
  int64_t length_ = 0, stride_ = 0;
};

/// A queue of rows to prefetch. There are more than the hardware prefetcher can track, so the kernels prefetch a few
/// cache lines per iteration.
class PrefetchQueue {
 public:
  void clear() {
    rows_.clear();
    next_ = 0;
  }

  void add(const Block& rows) {
    for (int64_t lane = 0; lane < rows.lanes && rows.column_stride == 1; ++lane) {
      rows_.emplace_back(static_cast<const char*>(rows.address(lane * rows.lane_stride)),
                         rows.columns * bytes_of(rows.element));
    }
  }

  FOVEAL_INLINE void issue(int lines) {
    if (next_ == rows_.size()) return;
    const auto [row, bytes] = rows_[next_];
    for (int i = 0; i < lines && issued_ < bytes; ++i, issued_ += tuning::kCacheLine) prefetch(row, issued_);
    if (issued_ >= bytes) issued_ = 0, ++next_;
  }

 private:
  std::vector<std::pair<const char*, int64_t>> rows_;
  size_t next_ = 0;
  int64_t issued_ = 0;
};

constexpr int kPair = 2;

/// The forward microkernel: kSteps dot products for each row of a pair. `own` is [row][channel][x], and `sums` is
/// [row][step][x] with `side` steps.
template <typename T, int kSteps>
__attribute__((noinline)) FOVEAL_FLATTEN void correlate(const T* own, const T* other, const int64_t* shifts,
                                                        int64_t channels, int64_t stride, T* sums, int64_t side) {
  Vec<T> dots[kSteps * kPair];
  int64_t at[kSteps];
  for (int step = 0; step < kSteps; ++step) at[step] = shifts[step];
  FOVEAL_UNROLL
  for (int i = 0; i < kSteps * kPair; ++i) dots[i] = Vec<T>(0);
  for (int64_t channel = 0; channel < channels; ++channel, own += stride, other += stride) {
    prefetch(other, at[kSteps - 1] + 3 * kLanes<T>);
    const Vec<T> pixels[kPair] = {load<T>(own), load<T>(own + channels * stride)};
    FOVEAL_UNROLL
    for (int i = 0; i < kSteps * kPair; ++i)
      dots[i] = fmadd(pixels[i % kPair], load<T>(other + at[i / kPair]), dots[i]);
  }
  FOVEAL_UNROLL
  for (int i = 0; i < kSteps * kPair; ++i) store(sums + (i % kPair * side + i / kPair) * stride, dots[i]);
}

/// The backward microkernel: accumulates one row of the shifted map into a pair of rows. Only the rows in `members` are
/// stored.
template <typename T>
struct RowTerms {
  /// Takes the terms by value, so that the stores cannot alias them.
  template <int kChannels>
  __attribute__((noinline)) FOVEAL_FLATTEN static void add(RowTerms terms, const T* other, T* sums,
                                                           PrefetchQueue& prefetches) {
    terms.add_to<kChannels>(other, sums, prefetches);
  }

  template <int kChannels>
  FOVEAL_INLINE void add_to(const T* other, T* sums, PrefetchQueue& prefetches) const {
    const T* factor = factors;
    const int64_t* shift = shifts;
    for (int64_t x = 0; x < columns; x += kLanes<T>) {
      Vec<T> own[kChannels * kPair];
      const auto sum_at = [&](int i) { return sums + (i % kPair * channels + i / kPair) * stride + x; };
      prefetches.issue(3);
      FOVEAL_UNROLL
      for (int i = 0; i < kChannels * kPair; ++i) own[i] = load<T>(sum_at(i));
      for (int64_t step = 0; step < steps; ++step, factor += kPair * kLanes<T>) {
        const Vec<T> pair[kPair] = {load<T>(factor), load<T>(factor + kLanes<T>)};
        const T* shifted = other + *shift++;
        FOVEAL_UNROLL
        for (int i = 0; i < kChannels * kPair; ++i)
          own[i] = fmadd(pair[i % kPair], load<T>(shifted + i / kPair * stride), own[i]);
      }
      FOVEAL_UNROLL
      for (int i = 0; i < kChannels * kPair; ++i) {
        if (members.contains(i % kPair)) store(sum_at(i), own[i]);
      }
    }
  }

  const T* factors;       // [vector of the row][step][member], each a vector
  const int64_t* shifts;  // [vector of the row][step]
  int64_t columns, steps, channels, stride;
  Range members;
};

template <typename T>
class CostVolume {
 public:
  explicit CostVolume(const CorrelationJob& job)
      : job_(job),
        channels_(job.first.size[1]),
        rows_(job.first.size[2]),
        columns_(job.first.size[3]),
        steps_x_(job.window.side(0)),
        steps_y_(job.window.side(1)) {}

  void run() const {
    if (!job_.is_backward)
      return for_each_row(job_.second, [&](Scratch& scratch, const Row& row) { forward(scratch, row); });
    for (const int sign : {1, -1}) {
      const View& gradient = sign > 0 ? job_.first_gradient : job_.second_gradient;
      if (gradient.data == nullptr) continue;
      for_each_row(sign > 0 ? job_.second : job_.first,
                   [&](Scratch& scratch, const Row& row) { backward(scratch, row, sign, gradient); });
    }
  }

 private:
  static constexpr int kMostAtOnce = 6;  // pairs of accumulators that fit in registers

  struct Row {
    int64_t image, y;  // of the first of a pair
  };

  struct Scratch {
    const View& shifted;
    PaddedLines<T> ring = {}, channels = {}, steps = {};
    std::vector<int64_t> held = {};  // the row in each slot of the ring buffer
    Buffer<T> factors = {};
    std::vector<int64_t> shifts = {};
    PrefetchQueue prefetches = {};
  };

  Block row_of(const View& map, int64_t image, int64_t y) const {
    return Block::of(map, image, {0, channels_}).crop({y, y + 1});
  }

  /// With a lane for each step along x.
  Block row_of_samples(int64_t image, int dy, int64_t y) const {
    const View& view = job_.samples;
    void* first = view.address(image * view.stride[0] + dy * view.stride[1] + y * view.stride[3]);
    return {first, view.element, steps_x_, 1, columns_, view.stride[2], 0, view.stride[4]};
  }

  /// Visits rows one dilation apart consecutively, because they read the same rows of the shifted map.
  void for_each_row(const View& shifted, c10::function_ref<void(Scratch&, const Row&)> visit) const {
    const int64_t dilation = job_.window.dilation, phases = std::min(dilation, rows_);
    const int64_t per_phase = divide_up(rows_, kPair * dilation), pairs = shifted.size[0] * phases * per_phase;
    const double elements = double(shifted.size[0] * rows_) * double(channels_ * (columns_ + kLanes<T>));
    const int64_t workers = workers_for(elements * steps_x_ * steps_y_ / kLanes<T>);
    const int64_t tasks = workers * std::clamp<int64_t>(pairs / (workers * 2 * steps_y_), 1, 4);
    run_workers(tasks, workers, [&](TaskQueue& queue) {
      Scratch scratch{shifted};
      scratch.held.assign(std::min<int64_t>(steps_y_ + 1, kPair * per_phase), -1);
      scratch.ring.reserve(std::ssize(scratch.held) * channels_, columns_);
      scratch.channels.reserve(kPair * channels_, columns_);
      scratch.steps.reserve(int64_t{kPair} * steps_x_, columns_);
      std::fill(scratch.steps.line(0) - kLanes<T>, scratch.steps.line(int64_t{kPair} * steps_x_),
                T(0));  // for a row without a partner
      for (int64_t task = 0; queue.pop(task);) {
        const Range part = Range::part(pairs, tasks, task);
        for (int64_t i = part.begin; i < part.end; ++i) {
          const Row row{i / per_phase / phases, i / per_phase % phases + i % per_phase * kPair * dilation};
          if (row.y < rows_) visit(scratch, row);
        }
      }
    });
  }

  /// Returns a row of the shifted map, as [channel][x]. It is copied into the ring buffer unless it is still there.
  const T* shifted_row(Scratch& scratch, int64_t image, int64_t y) const {
    const int64_t slot = y / job_.window.dilation % std::ssize(scratch.held);
    if (std::exchange(scratch.held[slot], image * rows_ + y) != image * rows_ + y) {
      scratch.ring.copy(row_of(scratch.shifted, image, y), slot * channels_);
    }
    return scratch.ring.line(slot * channels_);
  }

  int64_t y_of(const Row& row, int64_t member) const { return row.y + member * job_.window.dilation; }
  /// The last rows may have no partner.
  Range members_of(const Row& row) const { return {0, y_of(row, 1) < rows_ ? kPair : 1}; }

  /// Calls `visit(y, members, step)` for each row y of the shifted map that the pair reads. `members` are the pair's
  /// rows whose windows contain y. The dy index of y is `step` for the first row, and `step - 1` for the second.
  template <typename Visit>
  void for_each_shifted_row(const Row& row, const Visit& visit) const {
    for (int step = 0; step <= steps_y_; ++step) {
      const Range members = members_of(row).within({step == steps_y_ ? 1 : 0, step == 0 ? 1 : kPair});
      if (members.size() > 0) visit(row.y + job_.window.offset_of(1, step), members, step);
    }
  }

  /// Queues a pair of rows for prefetching. Each step queues an equal share of the channels.
  void queue_prefetch_share(Scratch& scratch, const View& map, const Row& row, int step) const {
    for (int64_t member = 0; member < members_of(row).end && row.y < rows_; ++member) {
      scratch.prefetches.add(
          row_of(map, row.image, y_of(row, member)).select(Range::part(channels_, steps_y_ + 1, step)));
    }
  }

  void forward(Scratch& scratch, const Row& row) const {
    for (int member = 0; member < kPair; ++member) {
      scratch.channels.copy(row_of(job_.first, row.image, y_of(row, member % members_of(row).end)), member * channels_);
    }
    for_each_shifted_row(row, [&](int64_t y, Range members, int dy) {
      const bool is_on_map = y >= 0 && y < rows_;
      const T* other = is_on_map ? shifted_row(scratch, row.image, y) : nullptr;
      scratch.prefetches.clear();
      for (int64_t member = members.begin; member < members.end; ++member) {
        scratch.prefetches.add(row_of_samples(row.image, dy - int(member), y_of(row, member)));
      }
      queue_prefetch_share(scratch, job_.first, {row.image, y_of(row, kPair)}, dy);
      queue_prefetch_share(scratch, scratch.shifted, {row.image, y_of(row, kPair) + job_.window.reach(1)}, dy);
      for_even_pieces<kMostAtOnce>(steps_x_, [&]<int kSteps>(int64_t dx) {
        for (int64_t x = 0; x < columns_ && is_on_map; x += kLanes<T>) {
          scratch.prefetches.issue(12);
          int64_t shifts[kSteps];
          for (int step = 0; step < kSteps; ++step)
            shifts[step] = scratch.ring.clamped(x + job_.window.offset_of(0, int(dx) + step));
          correlate<T, kSteps>(scratch.channels.line(0) + x, other, shifts, channels_, scratch.ring.stride(),
                               scratch.steps.line(dx) + x, steps_x_);
        }
      });
      for (int64_t member = members.begin; member < members.end; ++member) {
        const Block samples = row_of_samples(row.image, dy - int(member), y_of(row, member));
        is_on_map ? copy_from_planes(scratch.steps.line(member * steps_x_), scratch.ring.stride(), samples)
                  : fill_with_zeros(samples);
      }
    });
  }

  void backward(Scratch& scratch, const Row& row, int sign, const View& gradient) const {
    T* const sums = scratch.channels.line(0);
    const int64_t stride = scratch.ring.stride();
    std::fill_n(sums, kPair * channels_ * stride, T(0));
    scratch.factors.reserve(kPair * stride * steps_x_);
    for (int64_t x = std::ssize(scratch.shifts) / steps_x_ * kLanes<T>; x < columns_;
         x += kLanes<T>) {  // for the first row only
      for (int dx = 0; dx < steps_x_; ++dx)
        scratch.shifts.push_back(scratch.ring.clamped(x + sign * job_.window.offset_of(0, dx)));
    }
    for_each_shifted_row(row, [&](int64_t y, Range members, int step) {
      if (y < 0 || y >= rows_) return;
      const T* other = shifted_row(scratch, row.image, y);
      scratch.prefetches.clear();
      for (int64_t member = 0; member < members_of(row).end; ++member) {
        const int dy = step - int(member);
        // For the second map, the factor comes from the window of the shifted pixel, at the opposite displacement.
        const auto samples_of = [&](int own, int64_t shifted) {
          return sign > 0 ? row_of_samples(row.image, own, y_of(row, member))
                          : row_of_samples(row.image, steps_y_ - 1 - own, shifted);
        };
        if (members.contains(member)) scratch.steps.copy(samples_of(dy, y), member * steps_x_);
        if (dy + 1 < steps_y_ && y + job_.window.dilation < rows_)
          scratch.prefetches.add(samples_of(dy + 1, y + job_.window.dilation));
      }
      queue_prefetch_share(scratch, gradient, row, step);
      queue_prefetch_share(scratch, scratch.shifted, {row.image, y_of(row, kPair) + job_.window.reach(1)}, step);
      T* factor = scratch.factors.data();
      for (int64_t x = 0, i = 0; x < columns_; x += kLanes<T>) {
        for (int dx = 0; dx < steps_x_; ++dx, ++i) {
          const T* line = scratch.steps.line(dx) + (sign > 0 ? x : scratch.shifts[i]);
          for (int member = 0; member < kPair; ++member, factor += kLanes<T>)
            store(factor, load<T>(line + member * steps_x_ * stride));
        }
      }
      const RowTerms<T> terms{
          scratch.factors.data(), scratch.shifts.data(), columns_, steps_x_, channels_, stride, members};
      for_even_pieces<kMostAtOnce>(channels_, [&]<int kChannels>(int64_t channel) {
        RowTerms<T>::template add<kChannels>(terms, other + channel * stride, sums + channel * stride,
                                             scratch.prefetches);
      });
    });
    for (int64_t member = 0; member < members_of(row).end; ++member) {
      const Block to = row_of(gradient, row.image, y_of(row, member));
      const T* own = scratch.channels.line(member * channels_);
      to.lane_stride != 1 || to.lanes < 4
          ? copy_from_planes(own, stride, to)
          : deinterleave(own, stride, {to.data, to.element, to.columns, 1, to.lanes, to.column_stride, 0, 1});
    }
  }

  const CorrelationJob& job_;
  int64_t channels_, rows_, columns_;
  int steps_x_, steps_y_;
};

}  // namespace

template <typename T>
void find_cost_volume(const CorrelationJob& job) {
  CostVolume<T>(job).run();
}

template void find_cost_volume<float>(const CorrelationJob&);
template void find_cost_volume<double>(const CorrelationJob&);

}  // namespace foveal::cpu::FOVEAL_ISA
