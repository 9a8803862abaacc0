// How a deformable convolution's tiles are shared among threads. Images are taken a few at a time.
#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "engines/convolution/cpu/conv_tile.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank>
class Convolution {
 public:
  using Tile = ConvTile<T, kRank>;

  explicit Convolution(const DeformConvJob& job)
      : job_(job),
        input_(job.input),
        channels_(job.input.size[1]),
        pixels_(pixels_of(job.input)),
        blocks_(column_blocks<T>(job, kRowsOfBlock)),
        products_(job, blocks_) {
    const double columns = double(job.samples.size[0] * job.positions()) * double(channels_ * job.window());
    workers_ = workers_for(columns * (1 + double(job.samples.size[1]) / double(job.groups * kLanes<T>)));
    const int64_t tile_bytes = 2 * (blocks_[0].rows() + job.samples.size[1]) * kRowBytes;
    const int64_t per_worker =
        job.is_backward ? std::clamp<int64_t>(tuning::kLastLevelBytes / 2 / tile_bytes, 1, 4) : 1;
    tiles_.reserve(workers_ * per_worker);
    for (int64_t i = 0; i < workers_ * per_worker; ++i) tiles_.emplace_back(job, products_);
  }

  void run() {
    if (job_.weight_gradient.data != nullptr)
      std::memset(job_.weight_gradient.data, 0, job_.weight_gradient.stored_bytes());
    const bool reads_input = !job_.is_backward || job_.weight_gradient.data != nullptr ||
                             job_.offset_gradient.data != nullptr || job_.mask_gradient.data != nullptr;
    const int64_t at_once = PackedMaps<T>::images_at_once(job_.input), per_image = Tile::per_image(job_);
    for (int64_t round = 0; round * at_once < job_.input.size[0]; ++round) {
      const Range images = Range::piece(job_.input.size[0], at_once, round);
      const Range tiles{images.begin * per_image, images.end * per_image};
      if (reads_input) input_.pack(images, {0, channels_});
      job_.is_backward ? backward(images, tiles) : forward(tiles);
    }
  }

 private:
  static constexpr int64_t kRowBytes = Tile::kPositions * sizeof(T);
  /// A block stays in L2, together with the results and the input pixels that it reads. Each block recomputes its taps.
  /// In 3D that costs more than making the blocks about 50% larger.
  static constexpr int64_t kRowsOfBlock = tuning::kL2Bytes / kRowBytes * (kRank == 2 ? 9 : 14) / 32;

  /// If there are fewer tiles than threads, several threads sample the same tile and split its output channels.
  void forward(Range tiles) {
    constexpr int64_t kFewestFilters = 64;
    const int64_t filters = job_.samples.size[1];
    const int64_t parts = std::clamp<int64_t>(filters / kFewestFilters, 1, divide_up(workers_, tiles.size()));
    std::atomic<size_t> next_worker = 0;
    run_workers(tiles.size() * parts, workers_, [&](TaskQueue& queue) {
      Tile& tile = tiles_[next_worker++];
      for (int64_t task = 0; queue.pop(task);) {
        tile.start(tiles.begin + task / parts);
        tile.forward(input_, blocks_, Range::part(filters, parts, task % parts));
      }
    });
  }

  /// Each block has two phases. First each thread processes a few tiles. Then each owns a part of the input's or the
  /// weights' gradient, and accumulates all those tiles into it.
  void backward(Range images, Range tiles) {
    T* sums = start_input_gradient(images);
    // Steps are the outer loop, so that a pixel's summation order does not depend on how many tiles are held.
    for (auto begin = blocks_.begin(), end = begin; begin != blocks_.end(); begin = end) {
      end = std::find_if(begin, blocks_.end(),
                         [&](const ColumnBlock& block) { return block.steps.begin != begin->steps.begin; });
      for (int64_t first = tiles.begin; first < tiles.end; first += std::ssize(tiles_)) {
        const std::span<Tile> held(tiles_.data(), std::min(std::ssize(tiles_), tiles.end - first));
        for (auto block = begin; block != end; ++block) {
          run_tasks(std::ssize(held), workers_, [&](int64_t index) {
            if (block == begin) held[index].start(first + index);
            held[index].backward(input_, *block);
          });
          add_to_sums(held, *block, sums, images.begin);
        }
      }
    }
    if (sums != nullptr && !PackedMaps<T>::is_packed(job_.input_gradient)) finish_input_gradient(images, sums);
  }

  void add_to_sums(std::span<const Tile> tiles, const ColumnBlock& block, T* sums, int64_t first_image) const {
    // The adjacent-line prefetcher fetches cache lines in pairs, so tasks own whole pairs to avoid false sharing.
    constexpr int64_t kRowsPerTask = 72, kChannelsInTwoLines = 2 * tuning::kCacheLine / sizeof(float);
    const int64_t slab = round_up(divide_up(block.channels.size(), workers_), kChannelsInTwoLines);
    const int64_t slabs = divide_up(block.channels.size(), slab), bands = std::min(workers_ / slabs, pixels_);
    const int64_t scatters = sums != nullptr ? slabs * bands : 0;
    const int64_t rows = job_.weight_gradient.data != nullptr ? block.rows() : 0;
    run_tasks(scatters + divide_up(rows, kRowsPerTask), workers_, [&](int64_t task) {
      TapBatch<T> batch;
      Bfloat16Product operands;
      for (const Tile& tile : tiles) {
        if (task >= scatters) {
          tile.add_weight_gradient(Range::piece(rows, kRowsPerTask, task - scatters), operands);
          continue;
        }
        const int64_t channel = block.channels.begin + task / bands * slab;
        tile.scatter(sums + (tile.image() - first_image) * pixels_ * channels_, {channel, channel + slab},
                     Range::part(pixels_, bands, task % bands), batch);
      }
    });
  }

  /// Returns a zeroed accumulator, `[image][pixel][channel]`. It uses the gradient's own memory if that has type T.
  T* start_input_gradient(Range images) {
    const View& gradient = job_.input_gradient;
    if (gradient.data == nullptr) return nullptr;
    const int64_t count = images.size() * pixels_ * channels_;
    T* sums = gradient.element == kElementOf<T> ? gradient.as<T>() + images.begin * pixels_ * channels_
                                                : wide_sums_.reserve(count + kLanes<T>);
    for_each_part(count, [&](Range part) { std::fill_n(sums + part.begin, part.size(), T(0)); });
    return sums;
  }

  void finish_input_gradient(Range images, T* sums) {
    if (sums != wide_sums_.data()) {
      const int64_t count = images.size() * pixels_ * channels_;
      T* copy = input_.reuse_as_scratch(count);
      for_each_part(count, [&](Range part) { std::copy_n(sums + part.begin, part.size(), copy + part.begin); });
      sums = copy;
    }
    const int64_t pieces = divide_up(pixels_, tuning::kPixelsPerTask);
    run_tasks(images.size() * pieces, workers_, [&](int64_t task) {
      const Range pixels = Range::piece(pixels_, tuning::kPixelsPerTask, task % pieces);
      deinterleave(sums + (task / pieces * pixels_ + pixels.begin) * channels_, channels_,
                   flat_block(job_.input_gradient, images.begin + task / pieces, {0, channels_}, pixels));
    });
  }

  void for_each_part(int64_t count, c10::function_ref<void(Range)> visit) const {
    run_tasks(workers_, workers_, [&](int64_t task) { visit(Range::part(count, workers_, task)); });
  }

  const DeformConvJob& job_;
  PackedMaps<T> input_;
  int64_t channels_, pixels_, workers_ = 1;
  std::vector<ColumnBlock> blocks_;
  ConvProducts<T> products_;
  std::vector<Tile> tiles_;
  Buffer<T> wide_sums_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const DeformConvJob& job) {
  dispatch_compute_type(job.samples.element, [&]<typename T>(T) {
    job.rank() == 2 ? Convolution<T, 2>(job).run() : Convolution<T, 3>(job).run();
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
