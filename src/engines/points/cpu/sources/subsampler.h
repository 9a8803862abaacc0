// Antialiasing, around kernels that know nothing of it.
#pragma once

#include <optional>

#include "core/portable/memory.h"
#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Repeats a run for each of its subsamples, on one thread. Kernels get a job whose samples are a buffer for one run. A
/// gather sums that buffer after each repeat, and a backward pass finds each subsample's share of the gradient in it.
/// If the job does not average, runs and job pass through as they are.
template <typename T>
class Subsampler {
 public:
  /// A run has up to `channels` channels. The buffer is [point][channel] if `is_interleaved`, else [channel][point].
  Subsampler(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, int64_t channels,
             bool is_interleaved)
      : job_(job), runs_(runs), source_(source), is_interleaved_(is_interleaved) {
    if (!job.averages) return;
    stride_ = round_up(is_interleaved ? channels : runs.length(), kLanes<T>);
    const int64_t size = stride_ * (is_interleaved ? runs.length() : channels);
    View& samples = buffered_job_.emplace(job).samples;
    samples.element = kElementOf<T>;
    samples.data = buffer_.reserve(size + kLanes<T>);
    std::fill_n(buffer_.data(), size + kLanes<T>, T(0));
    if (!job.is_backward) sums_.reserve(size);
    samples.stride[1] = is_interleaved ? 1 : stride_;
    for (int64_t axis = samples.rank - 1, step = is_interleaved ? stride_ : 1; axis >= 2; step *= samples.size[axis--])
      samples.stride[axis] = step;
    buffered_runs_.emplace(*buffered_job_, runs.length());
  }

  /// What the kernels are constructed with.
  const PointsJob& job() const { return buffered_job_ ? *buffered_job_ : job_; }
  const Runs& runs() const { return buffered_runs_ ? *buffered_runs_ : runs_; }

  /// Calls `visit(run)` for each subsample.
  template <typename Visit>
  FOVEAL_INLINE void for_each(const Run& run, Range channels, const Visit& visit) {
    if (!job_.averages) return visit(run);
    Run repeat = start(run, channels);
    do visit(repeat);
    while (advance(repeat));
  }

  /// Returns the run at its first subsample. The job must average.
  Run start(const Run& run, Range channels) {
    samples_ = runs_.samples(run, channels);
    used_ = stride_ * (is_interleaved_ ? run.count : channels.size());
    Run repeat = run;
    repeat.subsample = source_.first_subsample(run.entry);
    repeat.sample_offset = -channels.begin * job().samples.stride[1];
    if (job_.is_backward) {
      is_interleaved_ ? interleave(samples_, buffer_.data(), stride_)
                      : copy_to_planes(samples_, buffer_.data(), stride_);
      const Vec<T> share(T(1) / T(repeat.subsample.total()));
      for (T* at = buffer_.data(); at < buffer_.data() + used_; at += kLanes<T>) store(at, load<T>(at) * share);
    } else {
      runs_.prefetch_samples(samples_);
      std::fill_n(sums_.data(), used_, 0.0);
    }
    return repeat;
  }

  /// Takes in the subsample that was just computed, and moves on. After the last, it writes the mean and returns false.
  bool advance(Run& repeat) {
    const bool goes_on = repeat.subsample.advance();
    if (job_.is_backward) return goes_on;
    double* const sums = sums_.data();
    T* const terms = buffer_.data();
    const int64_t used = used_;
#pragma omp simd
    for (int64_t i = 0; i < used; ++i) sums[i] += terms[i];
    if (goes_on) return true;
    const double share = 1.0 / repeat.subsample.total();
#pragma omp simd
    for (int64_t i = 0; i < used; ++i) terms[i] = T(sums[i] * share);
    is_interleaved_ ? deinterleave(terms, stride_, samples_) : copy_from_planes(terms, stride_, samples_);
    return false;
  }

 private:
  const PointsJob& job_;
  const Runs& runs_;
  const CoordinateSource<T>& source_;
  bool is_interleaved_;
  std::optional<PointsJob> buffered_job_;
  std::optional<Runs> buffered_runs_;
  Buffer<T> buffer_;
  Buffer<double> sums_;  // because thousands of terms would drift in float32
  int64_t stride_ = 0, used_ = 0;
  Block samples_{};  // of the current run
};

}  // namespace foveal::cpu::FOVEAL_ISA
