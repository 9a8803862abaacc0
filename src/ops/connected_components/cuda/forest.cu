// Lock-free union-find over pixels, with a thread for each. A root is its component's first pixel, so counting the
// roots before it gives its label. There is no host sync.
#include "core/cuda/atomics.h"
#include "core/cuda/block_collectives.h"
#include "core/cuda/kernel.h"
#include "ops/connected_components/job.h"

namespace foveal::cuda {
namespace {

/// A block has consecutive pixels of one image.
struct PixelKernel : Kernel {
  struct Pixel {
    int64_t origin;  // of its image
    int32_t index, row, x;
    bool exists, is_set;
  };

  FOVEAL_PORTABLE Pixel own_pixel() const {
    uint32_t image = block_index();
    const int32_t index = blocks.take(image) * kThreads + thread_index();
    auto row = uint32_t(index);
    const int32_t x = columns.take(row);
    const int64_t origin = int64_t{image} * job.pixels();
    return {
        origin, index, int32_t(row), x, index < job.pixels(), index < job.pixels() && job.bits_at(origin + index) != 0};
  }

  /// The lanes that continue a run of set pixels which began in a lower lane. All lanes must call it.
  FOVEAL_PORTABLE unsigned continuing_lanes(const Pixel& own) const {
    return ballot(own.is_set && lane_id() > 0 && is_like(own, own.row, own.x - 1));
  }

  /// Whether a pixel exists, and could be joined to this set one.
  FOVEAL_PORTABLE bool is_like(const Pixel& own, int32_t row, int32_t x) const {
    if (x < 0 || x >= job.width) return false;
    const int64_t other = own.origin + row * job.width + x;
    return job.value_bytes > 0 ? job.are_equal(other, own.origin + own.index) : load(job.masks + other) != 0;
  }

  /// With path halving. Other threads change parents meanwhile, but only ever to another ancestor.
  FOVEAL_PORTABLE int32_t root_of(const Pixel& own, int32_t index) const {
    volatile int32_t* forest = parents + own.origin;
    for (int32_t parent = forest[index]; parent != index;) {
      const int32_t grandparent = forest[parent];
      if (grandparent != parent) forest[index] = grandparent;
      index = parent, parent = grandparent;
    }
    return index;
  }

  ComponentsJob job;
  Axis<uint32_t> blocks, columns;
  int32_t* parents;      // for each pixel
  int32_t* root_counts;  // for each block: its own, and after the scan those of the image's earlier blocks
};

/// Points each pixel to the start of its run within the warp.
struct PlantRuns : PixelKernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const Pixel own = own_pixel();
    const unsigned starts = ~continuing_lanes(own) << (kWarpSize - 1 - lane_id());
    if (!own.exists) return;
    store(parents + own.origin + own.index, own.index - leading_zeros(starts));
    store(job.areas + own.origin + own.index, 0);
  }
};

struct JoinNeighbours : PixelKernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const Pixel own = own_pixel();
    if (!own.is_set) return;
    const auto is_set = [&](int32_t row, int32_t x) { return is_like(own, row, x); };
    const bool has_left = is_set(own.row, own.x - 1), has_right = is_set(own.row, own.x + 1);
    if (has_left && lane_id() == 0) join(own, own.index - 1);
    // Where two runs touch along a stretch, only its first pixel joins them.
    job.for_each_earlier_row(own.row, [&](int32_t row) {
      const int32_t above = row * job.width + own.x;
      if (is_set(row, own.x)) {
        if (!has_left || !is_set(row, own.x - 1)) join(own, above);
      } else if (job.is_diagonal) {
        if (!has_left && is_set(row, own.x - 1)) join(own, above - 1);
        if (!has_right && is_set(row, own.x + 1)) join(own, above + 1);
      }
    });
  }

  FOVEAL_PORTABLE void join(const Pixel& own, int32_t other) const {
    for (int32_t a = root_of(own, own.index), b = root_of(own, other); a != b;) {
      const int32_t high = geometry::greater(a, b);
      b = geometry::lesser(a, b);
      const int32_t parent = atomic_compare_exchange(parents + own.origin + high, high, b);
      if (parent == high) return;
      a = root_of(own, parent), b = root_of(own, b);  // another thread came first
    }
  }
};

/// Adds each run's length to its root's area, and numbers the roots within the block.
struct CountAtRoots : PixelKernel {
  using Shared = BlockScan<kThreads>;

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const Pixel own = own_pixel();
    const unsigned continuing = continuing_lanes(own);
    const bool starts_run = own.is_set && (continuing >> lane_id() & 1) == 0;
    const int32_t root = starts_run ? root_of(own, own.index) : -1;
    const unsigned later = continuing >> lane_id() >> 1;
    if (starts_run)
      atomic_add(job.areas + own.origin + root, popcount(later ^ (later + 1)));  // its trailing ones, plus 1
    int32_t total = 0;
    const int32_t before = shared.exclusive_sum(root == own.index ? 1 : 0, total);
    if (root == own.index) store(job.labels + own.origin + own.index, before);
    if (thread_index() == 0) store(root_counts + block_index(), total);
  }
};

/// One block for each image.
struct ScanRootCounts : Kernel {
  using Shared = BlockScan<kThreads>;

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    int32_t* own = root_counts + int64_t{block_index()} * blocks;
    for (int32_t first = 0, earlier = 0, total = 0; first < blocks; first += kThreads, earlier += total) {
      const int32_t block = first + thread_index(),
                    before = shared.exclusive_sum(block < blocks ? own[block] : 0, total);
      if (block < blocks) own[block] = earlier + before;
      sync_threads();
    }
  }

  int32_t* root_counts;
  int32_t blocks;
};

/// First the roots get their labels, and then the others copy from them.
template <bool kIsForRoots>
struct WriteLabels : PixelKernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const Pixel own = own_pixel();
    if (!own.exists) return;
    int32_t *labels = job.labels + own.origin, *areas = job.areas + own.origin;
    const bool is_root = own.is_set && parents[own.origin + own.index] == own.index;
    if (kIsForRoots && is_root) labels[own.index] += load(root_counts + block_index()) + 1;
    if (kIsForRoots || is_root) return;
    if (!own.is_set) return store(labels + own.index, 0);
    const int32_t root = root_of(own, own.index);
    store(labels + own.index, labels[root]);
    store(areas + own.index, areas[root]);
  }
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const ComponentsJob& job, Device device) {
  const int64_t per_image = blocks_for(job.pixels()), blocks = job.images * per_image,
                pixels = job.images * job.pixels();
  const Memory memory = allocate_bytes(device, (pixels + blocks) * int64_t{sizeof(int32_t)});
  auto* parents = static_cast<int32_t*>(memory.get());
  const PixelKernel common{{}, job, Axis<uint32_t>(per_image), Axis<uint32_t>(job.width), parents, parents + pixels};
  launch(device, blocks, PlantRuns{common});
  launch(device, blocks, JoinNeighbours{common});
  launch(device, blocks, CountAtRoots{common});
  launch(device, job.images, ScanRootCounts{{}, common.root_counts, int32_t(per_image)});
  launch(device, blocks, WriteLabels<true>{common});
  launch(device, blocks, WriteLabels<false>{common});
}

}  // namespace foveal::cuda
