// The epilogue for computed bins. A gather stores them. A contraction takes their dot product with the output gradient.
#pragma once

#include <vector>

#include "core/cpu/streaming.h"
#include "core/routes.h"
#include "engines/regions/cpu/slab.h"
#include "engines/regions/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The partial sums of the RoI gradient. There is one for each box, term and vector of channels (a *slot*), so tasks
/// never share an accumulator.
template <typename T>
class BoxProducts {
 public:
  BoxProducts(const LinearRegionJob& job, int terms)
      : job_(job),
        terms_(terms),
        slots_(job.groups() * divide_up(job.samples.size[1], kLanes<T>)),
        sums_(job.rois.size[0] * slots_ * terms) {}

  bool empty() const { return slots_ == 0; }

  double* of(int64_t box, const ChannelSlice& lanes) {
    return &sums_[(box * slots_ + lanes.channels.begin / kLanes<T> * job_.groups() + lanes.group) * terms_];
  }

  /// Reduces a box's partial sums into its gradient. Each coordinate owns an equal, consecutive range of the terms.
  void finish(int64_t box, T initial) const {
    const int64_t columns = job_.rois.size[1], per_column = terms_ / (columns - 1);
    T* gradient = job_.rois_gradient.as<T>() + box * columns;
    gradient[0] = 0;
    for (int64_t column = 1; column < columns; ++column) {
      double sum = initial;
      for (int64_t i = 0; i < slots_ * per_column; ++i)
        sum += sums_[(box * slots_ + i / per_column) * terms_ + (column - 1) * per_column + i % per_column];
      gradient[column] = T(sum);
    }
  }

 private:
  const LinearRegionJob& job_;
  int64_t terms_, slots_;
  std::vector<double> sums_;
};

/// One thread's epilogue and its staging buffers.
template <typename T>
class BinResults {
 public:
  /// `products` is null for a gather.
  BinResults(const LinearRegionJob& job, int terms, BoxProducts<T>* products)
      : terms_(terms),
        products_(products),
        streams_(products == nullptr &&
                 takes_route(Route::kStreams, job.samples.stored_bytes() >= tuning::kStreamedBytes)) {}

  bool streams() const { return streams_; }
  FOVEAL_INLINE void stream_some(int64_t steps) { streamer_.step(steps); }

  bool gathers_one_term() const { return products_ == nullptr && terms_ == 1; }

  /// Fills the output of a box that has no taps with `initial`.
  void emit_initial(const Block& samples, int64_t width, T initial) {
    if (products_ != nullptr) return;
    const int64_t count = samples.rows * samples.columns * width;
    std::fill_n(bins_.reserve(count), count, initial);
    deinterleave(bins_.data(), width, samples);
  }

  /// `compute(term, adds, bins)` writes one term to `bins[row][column][width]`, or accumulates it if `adds`.
  template <typename Compute>
  void emit(int64_t box, const ChannelSlice& lanes, const Block& samples, int64_t width, const Compute& compute) {
    const int64_t count = samples.rows * samples.columns * width;
    T* bins = bins_.reserve(count);
    if (products_ != nullptr) interleave(samples, gradient_.reserve(count), width);
    for (int term = 0; term < terms_; ++term) {
      compute(term, products_ == nullptr && term > 0, bins);
      if (products_ == nullptr) continue;
      Vec<T> sum(0);
      for (int64_t i = 0; i < count; i += kLanes<T>) sum = fmadd(load<T>(bins + i), load<T>(&gradient_[i]), sum);
      products_->of(box, lanes)[term] += reduce_add(sum);
    }
    if (products_ == nullptr) streams_ ? streamer_.write(bins, width, samples) : deinterleave(bins, width, samples);
  }

 private:
  int terms_;
  BoxProducts<T>* products_;
  bool streams_;
  NonTemporalWriter<T> streamer_;
  Buffer<T> bins_, gradient_;
};

/// Runs `read(products)` with the setup and the final reduction that a gather or a contraction needs.
template <typename T>
void read_bins(const LinearRegionJob& job, int terms, c10::function_ref<T(int64_t box)> nan_unless_finite,
               c10::function_ref<void(BoxProducts<T>*)> read) {
  if (job.pass == Pass::kGather) {
    if (job.tile.is_whole()) touch_pages(job.samples.data, job.samples.stored_bytes());
    return read(nullptr);
  }
  BoxProducts<T> products(job, terms);
  if (!products.empty()) read(&products);
  for (int64_t box = 0; box < job.rois.size[0]; ++box) products.finish(box, nan_unless_finite(box));
}

}  // namespace foveal::cpu::FOVEAL_ISA
