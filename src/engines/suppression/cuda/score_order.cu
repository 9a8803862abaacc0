#include "core/cuda/collectives.h"
#include "core/cuda/kernel.h"
#include "core/routes.h"
#include "engines/suppression/cuda/score_order.h"
#include "geometry/overlap.h"

namespace foveal::cuda {

namespace {

/// A rank sort: one warp per box counts the boxes that precede it. For a few thousand boxes, this one O(K^2) launch
/// beats the several launches of a general sort.
template <typename T>
struct CountRanks : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto box = global_thread_index<int32_t>() / kWarpSize;
    if (box >= count) return;
    const auto key = geometry::descending_key(load(scores + box));
    int32_t rank = 0;
    for (int32_t other = lane_id(); other < count; other += kWarpSize) {
      const auto other_key = geometry::descending_key(load(scores + other));
      rank += other_key < key || (other_key == key && other < box) ? 1 : 0;
    }
    rank = warp_sum(rank);
    if (lane_id() == 0) store(order + rank, box);
  }

  const T* scores;
  int32_t count;
  int32_t* order;
};

/// A signed integer key of the score's width. Ascending keys give descending scores.
template <typename T>
using SortKey = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <typename T>
FOVEAL_PORTABLE SortKey<T> sort_key(T score) {
  return SortKey<T>(geometry::descending_key(score)) ^ std::numeric_limits<SortKey<T>>::min();
}

template <typename T>
struct MakeKeys : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto box = global_thread_index<int64_t>();
    if (box < count) store(keys + box, sort_key(load(scores + box)));
  }

  const T* scores;
  int64_t count;
  SortKey<T>* keys;
};

}  // namespace

Memory order_by_score(Device device, const View& scores) {
  constexpr int64_t kMaxRankSortSize = 10'000;
  const int64_t count = scores.size[0];
  Memory memory = allocate_bytes(device, count * int64_t{sizeof(int32_t)});
  dispatch_compute_type(scores.element, [&]<typename T>(T) {
    if (count <= kMaxRankSortSize && takes_route(Route::kCountedRanks, /*is_preferred=*/true)) {
      return launch(device, blocks_for(count * kWarpSize),
                    CountRanks<T>{{}, scores.as<T>(), int32_t(count), static_cast<int32_t*>(memory.get())});
    }
    const Memory key_memory = allocate_bytes(device, count * int64_t{sizeof(T)});
    const View keys{key_memory.get(), sizeof(T) == 4 ? Element::kInt32 : Element::kInt64, 1, {count}, {1}};
    launch(device, blocks_for(count), MakeKeys<T>{{}, scores.as<T>(), count, keys.as<SortKey<T>>()});
    services.argsort(device, keys, {memory.get(), Element::kInt32, 1, {count}, {1}});
  });
  return memory;
}

}  // namespace foveal::cuda
