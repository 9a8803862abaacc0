// Sorts each image's scores, then runs greedy NMS with one block per image. There is no host sync.
#include "core/cuda/variants.h"
#include "engines/suppression/cuda/candidate.h"
#include "engines/suppression/cuda/score_order.h"
#include "ops/multiclass_nms/job.h"

namespace foveal::cuda {
namespace {

/// Builds the sort keys. A score that is not above the threshold gets the largest key, so it sorts last.
template <typename Score>
struct MakeCandidateKeys : Kernel {
  using Key = SortKey<Score>;

  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto index = global_thread_index<uint64_t>();
    uint64_t rest = index;
    const int64_t label = classes.take(rest), box = boxes.take(rest);
    if (int64_t(rest) >= scores.size[0]) return;
    const auto score = read_any<Score>(scores, offset_in<int64_t>(scores, int64_t(rest), box, label, 0));
    store(keys + index, score > threshold ? sort_key(score) : std::numeric_limits<Key>::max());
  }

  View scores;
  Score threshold;
  Axis<uint64_t> classes, boxes;
  Key* keys;
};

/// One block per image, 32 candidates per step, one per lane. The warps split the comparisons against the kept boxes
/// and against the step's own candidates. Then warp 0 merges their masks and resolves the step.
template <typename Overlap, typename T>
struct Detect : Kernel {
  using Box = Candidate<Overlap, T>;
  static constexpr int kThreads = sizeof(T) == 4 ? 640 : 256, kWarps = kThreads / kWarpSize,
                       kRegisters = sizeof(T) == 4 ? 96 : 255;

  struct Shared {
    Box step[kWarpSize];
    unsigned suppressors[kWarps][kWarpSize], suppressed[kWarps], kept;
  };

  FOVEAL_PORTABLE bool is_candidate(int64_t place) const {
    return keys.element == Element::kInt32 ? load(keys.as<int32_t>() + place) != INT32_MAX
                                           : load(keys.as<int64_t>() + place) != INT64_MAX;
  }

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const int64_t image = block_index(), most = job.rule.max_output;
    const auto classes = int32_t(job.scores.size[2]), places = int32_t(job.scores.size[1]) * classes;
    const int warp = thread_index() / kWarpSize, lane = lane_id();
    Box* earlier = kept_boxes + image * room;
    int32_t count = 0;
    for (int32_t first = 0; first < places && count < most; first += kWarpSize) {
      const int32_t place = load(order + image * places + geometry::lesser(first + lane, places - 1));
      const bool is_alive = first + lane < places && is_candidate(image * places + place);
      if (ballot(is_alive) == 0) break;
      const T* row = job.boxes.as<T>() + (image * job.boxes.size[1] + place / classes) * Overlap::kColumns;
      if (warp == 0) shared.step[lane] = Box::of(overlap.from_row(row), place % classes);
      sync_threads();
      const Box own = shared.step[lane];
      unsigned suppressors = 0;
      bool is_suppressed = false;
      FOVEAL_DEVICE_LOOP
      for (int32_t i = warp; i < kWarpSize + count; i += kWarps) {
        const bool is_hit =
            own.is_suppressed_by(i < kWarpSize ? shared.step[i] : earlier[i - kWarpSize], overlap, threshold);
        suppressors |= i < lane && is_hit ? 1U << (i & (kWarpSize - 1)) : 0;
        is_suppressed |= i >= kWarpSize && is_hit;
      }
      shared.suppressors[warp][lane] = suppressors;
      if (const unsigned lanes = ballot(is_suppressed); lane == 0) shared.suppressed[warp] = lanes;
      sync_threads();
      if (warp == 0) {
        for (int other = 1; other < kWarps; ++other) {
          suppressors |= shared.suppressors[other][lane];
          is_suppressed |= (shared.suppressed[other] >> lane & 1) != 0;
        }
        const unsigned kept = warp_nms(is_alive && !is_suppressed, suppressors);
        if (const int32_t slot = count + popcount(kept & lanemask_lt()); (kept >> lane & 1) != 0 && slot < most) {
          earlier[slot] = own;
          store(job.indices + image * most + slot, int64_t{place / classes});
          store(job.classes + image * most + slot, int64_t{place % classes});
        }
        if (lane == 0) shared.kept = kept;
      }
      sync_threads();
      count = int32_t(geometry::lesser<int64_t>(count + popcount(shared.kept), most));
    }
    for (int64_t slot = count + thread_index(); slot < most; slot += kThreads) {
      store(job.indices + image * most + slot, int64_t{-1});
      store(job.classes + image * most + slot, int64_t{-1});
    }
    if (thread_index() == 0) store(job.counts + image, int64_t{count});
  }

  DetectionJob job;
  Overlap overlap;
  T threshold;
  View keys;
  const int32_t* order;
  Box* kept_boxes;
  int64_t room;  // the capacity of `kept_boxes` per image
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const DetectionJob& job, Device device) {
  const int64_t images = job.scores.size[0], places = job.scores.size[1] * job.scores.size[2];
  FOVEAL_CHECK(places < 1 << 30, "multiclass_nms: on a GPU an image must have fewer than 2^30 scores, but has ",
               places);
  View keys{nullptr,
            job.scores.element == Element::kDouble ? Element::kInt64 : Element::kInt32,
            2,
            {images, places},
            {places, 1}};
  const Memory key_memory = allocate_bytes(device, keys.stored_bytes()),
               order = allocate_bytes(device, images * places * int64_t{sizeof(int32_t)});
  keys.data = key_memory.get();
  dispatch_compute_type(job.scores.element, [&]<typename Score>(Score) {
    launch(device, blocks_for(images * places),
           MakeCandidateKeys<Score>{{},
                                    job.scores,
                                    Score(job.score_threshold),
                                    Axis<uint64_t>(job.scores.size[2]),
                                    Axis<uint64_t>(job.scores.size[1]),
                                    keys.as<SortKey<Score>>()});
  });
  services.argsort(device, keys, {order.get(), Element::kInt32, 2, {images, places}, {places, 1}});
  job.measure.visit_ratio([&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(job.boxes.element, [&]<typename T>(T) {
      using Box = Candidate<Overlap, T>;
      const int64_t room = std::min(job.rule.max_output, places);
      const Memory kept = allocate_bytes(device, images * room * int64_t{sizeof(Box)});
      launch(device, images,
             Detect<Overlap, T>{{},
                                job,
                                overlap,
                                geometry::largest_not_above<T>(job.rule.threshold),
                                keys,
                                static_cast<const int32_t*>(order.get()),
                                static_cast<Box*>(kept.get()),
                                room});
    });
  });
}

}  // namespace foveal::cuda
