// Takes the sums of a separable job, tile by tile. The README has the loops.
#include "engines/separable/cpu/columns.h"
#include "engines/separable/cpu/kernels.h"
#include "engines/separable/cpu/output.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// One thread's work. `Stored` is the type in which it reads dense rows.
template <typename T, typename Stored>
class Tiles {
 public:
  Tiles(const SeparableJob& job, const SeparablePlan<T>& plan)
      : job_(job), plan_(plan), columns_(plan), output_(job, plan) {}

  void run(int64_t task) {
    tile_ = plan_.tile(task);
    pixels_ = columns_.start(tile_.columns);
    size_ = tile_.columns.size() * plan_.pixel, stride_ = padded(size_);
    read_size_ = pixels_.size() * plan_.pixel;
    list_rows();
    output_.start(tile_);
    if (job_.result != SeparableJob::Result::kBestClass) return take_channel(tile_.channel);
    for (int64_t channel = 0; channel < job_.input.size[1]; ++channel) take_channel(channel);
    output_.finish();
  }

 private:
  /// Some input slices or rows, with their weights.
  struct Taps {
    int64_t first, count;
    const T* weights;
  };
  using Emit = c10::function_ref<void(int64_t y, const T* const* rows, const T* weights, int64_t taps)>;

  static constexpr T kOne = 1;
  static Taps taps_of(const Table<T>& table, int64_t i) {
    return {table.taps[i].first, table.taps[i].count, table.weights_of(i)};
  }
  /// An odd number of cache lines, so that the rows of a buffer fall into different sets.
  static int64_t padded(int64_t size) {
    constexpr int64_t kLine = tuning::kCacheLine / sizeof(T);
    return (divide_up(size, kLine) | 1) * kLine;
  }

  /// The rows that go through the pass along x: the tile's own, or the input's that they read.
  void list_rows() {
    passed_rows_.clear();
    rows_ = plan_.takes_rows_first ? tile_.rows : plan_.y.reach(tile_.rows);
    is_read_.assign(rows_.size(), plan_.takes_rows_first);
    for (int64_t y = tile_.rows.begin; y < tile_.rows.end && !plan_.takes_rows_first; ++y) {
      const Taps taps = taps_of(plan_.y, y);
      for (int64_t k = 0; k < taps.count; ++k) is_read_[taps.first + k - rows_.begin] = 1;
    }
    for (int64_t y = rows_.begin; y < rows_.end; ++y) {
      if (is_read_[y - rows_.begin] != 0) passed_rows_.push_back(y);
    }
  }

  void take_channel(int64_t channel) {
    channel_ = channel;
    const int64_t slots = plan_.z.width, slice_size = tile_.rows.size() * stride_;
    held_slices_.assign(slots, -1);
    for (int64_t z = tile_.slices.begin; z < tile_.slices.end; ++z) {
      const Taps taps = taps_of(plan_.z, z);
      if (plan_.takes_slices_first) {
        if (try_writing_along_x(taps, z)) continue;
        take_slice(taps, [&](int64_t y, const T* const* rows, const T* weights, int64_t count) {
          output_.write(channel, z, y, rows, weights, count);
        });
        continue;
      }
      // The resized slices are kept in a ring.
      slice_rows_.resize(taps.count);
      for (int64_t k = 0; k < taps.count; ++k) {
        T* const slice = slices_.reserve(slots * slice_size) + (taps.first + k) % slots * slice_size;
        slice_rows_[k] = slice;
        if (std::exchange(held_slices_[(taps.first + k) % slots], taps.first + k) == taps.first + k) continue;
        take_slice({taps.first + k, 1, &kOne}, [&](int64_t y, const T* const* rows, const T* weights, int64_t count) {
          weigh_rows(rows, weights, count, size_, StoreSums<T, T>{slice + (y - tile_.rows.begin) * stride_});
        });
      }
      for (int64_t y = tile_.rows.begin; y < tile_.rows.end; ++y) {
        output_.write(channel, z, y, slice_rows_.data(), taps.weights, taps.count);
        for (const T*& row : slice_rows_) row += stride_;
      }
    }
  }

  /// Where the pass along x comes last and its lanes are channels, it stores the results itself.
  bool try_writing_along_x(const Taps& slices, int64_t z) {
    if (!plan_.takes_rows_first || plan_.pixel % kLanes<T> != 0) return false;
    for (int64_t y = tile_.rows.begin; y < tile_.rows.end; ++y) {
      T* to[kLanes<T>] = {output_.plain_row(channel_, z, y)};
      if (to[0] == nullptr) return false;
      pass_along_x(slices, &y, to, 1);
    }
    return true;
  }

  /// Resizes the weighted sum of some input slices along x and y, and emits each row as a sum that is yet to be taken.
  void take_slice(const Taps& slices, Emit emit) {
    const int64_t at_once = plan_.pixel % kLanes<T> == 0 ? 1 : kLanes<T>;
    T* const buffer = buffer_.reserve((plan_.takes_rows_first ? at_once : rows_.size()) * stride_);
    int64_t next = tile_.rows.begin;
    const auto emit_up_to = [&](int64_t end_of_passed) {
      for (; next < tile_.rows.end; ++next) {
        const Taps taps = taps_of(plan_.y, next);
        if (taps.first + taps.count > end_of_passed) return;
        sum_rows_.resize(taps.count);
        for (int64_t k = 0; k < taps.count; ++k) sum_rows_[k] = buffer + (taps.first + k - rows_.begin) * stride_;
        emit(next, sum_rows_.data(), taps.weights, taps.count);
      }
    };
    for (int64_t first = 0; first < std::ssize(passed_rows_); first += at_once) {
      const int64_t count = std::min(at_once, std::ssize(passed_rows_) - first), *rows = &passed_rows_[first];
      T* to[kLanes<T>];
      for (int64_t i = 0; i < count; ++i)
        to[i] = buffer + (plan_.takes_rows_first ? i : rows[i] - rows_.begin) * stride_;
      pass_along_x(slices, rows, to, count);
      for (int64_t i = 0; i < count && job_.saturates_rows; ++i) saturate(to[i]);
      for (int64_t i = 0; i < count && plan_.takes_rows_first; ++i) emit(rows[i], &to[i], &kOne, 1);
      if (!plan_.takes_rows_first) emit_up_to(rows[count - 1] + 1);
    }
    if (!plan_.takes_rows_first) emit_up_to(INT64_MAX);
  }

  void pass_along_x(const Taps& slices, const int64_t* rows, T** to, int64_t count) {
    const bool is_summed =
        slices.count != 1 || slices.weights[0] != 1 || (plan_.takes_rows_first && !plan_.y.is_identity);
    if (plan_.has_dense_input && !is_summed && !plan_.x.is_identity) {
      const Stored* from[kLanes<T>];
      for (int64_t i = 0; i < count; ++i) from[i] = static_cast<const Stored*>(input_row(slices.first, rows[i]).data);
      return columns_.run(from, to, count);
    }
    const T* from[kLanes<T>];
    const int64_t staged_stride = padded(read_size_);
    for (int64_t i = 0; i < count; ++i) {
      T* const row = plan_.x.is_identity ? to[i] : staged_.reserve(count * staged_stride) + i * staged_stride;
      from[i] = row;
      if (plan_.has_dense_input) {
        sum_input_rows(slices, plan_.takes_rows_first ? taps_of(plan_.y, rows[i]) : Taps{rows[i], 1, &kOne}, row);
      } else {
        interleave(input_row(slices.first, rows[i]), row, plan_.pixel);
      }
    }
    if (!plan_.x.is_identity) columns_.run(from, to, count);
  }

  void sum_input_rows(const Taps& slices, const Taps& rows, T* to) {
    input_rows_.resize(slices.count * rows.count), products_.resize(slices.count * rows.count);
    const auto* corner = static_cast<const Stored*>(input_row(slices.first, rows.first).data);
    for (int64_t j = 0, tap = 0; j < slices.count; ++j) {
      for (int64_t k = 0; k < rows.count; ++k, ++tap) {
        input_rows_[tap] = corner + j * job_.input.stride[2] + k * job_.input.stride[3];
        products_[tap] = slices.weights[j] * rows.weights[k];
      }
    }
    // Each result moves on by about half of its taps. So many short streams are more than the hardware prefetches.
    const int64_t taps = std::ssize(products_);
    const int64_t ahead = taps > 4 ? 2 * (input_rows_[taps - 1] - input_rows_[taps / 2 - 1]) : 0;
    weigh_rows(input_rows_.data(), products_.data(), taps, read_size_, StoreSums<T, T>{to}, ahead);
  }

  Block input_row(int64_t z, int64_t y) const {
    return row_of(job_.input, tile_.image, channel_, plan_.pixel, z, y, pixels_);
  }

  void saturate(T* row) const {
    for (int64_t i = 0; i < size_; i += kLanes<T>)
      store(row + i, greater(lesser(load<T>(row + i), Vec<T>(255)), Vec<T>(0)));
  }

  const SeparableJob& job_;
  const SeparablePlan<T>& plan_;
  ColumnPass<T> columns_;
  Output<T> output_;
  typename SeparablePlan<T>::Tile tile_{};
  Range pixels_{}, rows_{};  // the input's columns that the tile reads, and the bounds of `passed_rows_`
  int64_t channel_ = 0, size_ = 0, stride_ = 0, read_size_ = 0;
  std::vector<int64_t> passed_rows_, held_slices_;
  std::vector<uint8_t> is_read_;
  std::vector<const Stored*> input_rows_;
  std::vector<const T*> sum_rows_, slice_rows_;
  std::vector<T> products_;
  Buffer<T> staged_, buffer_, slices_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const TablesJob& job) {
  for (int axis = 0; axis < 3; ++axis) {
    for (int32_t i = 0; i < job.tables[axis].size; ++i) job.fill(axis, i);
  }
}

template <>
FOVEAL_KERNEL_API void run(const SeparableJob& job) {
  if (job.result >= SeparableJob::Result::kCopies) return copy_pixels(job);
  dispatch_compute_type(job.input.element, [&]<typename T>(T) {
    const SeparablePlan<T> plan(job);
    dispatch_pixel_type<T>(job.input.element, [&]<typename Stored>(Stored) {
      run_workers(plan.tasks(), plan.workers, [&](TaskQueue& queue) {
        Tiles<T, Stored> tiles(job, plan);
        for (int64_t task = 0; queue.pop(task);) tiles.run(task);
      });
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
