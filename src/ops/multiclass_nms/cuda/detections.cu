// Lists each image's candidates, then runs greedy NMS with one block per image. There is no host sync.
#include "engines/suppression/cuda/candidate.h"
#include "ops/multiclass_nms/cuda/candidates.h"
#include "ops/multiclass_nms/job.h"

namespace foveal::cuda {
namespace {

/// One block per image, 32 candidates per step, one per lane. The warps split the comparisons against the kept boxes
/// and against the step's own candidates. Then warp 0 merges their masks and resolves the step.
template <typename Overlap, typename T>
struct Detect : Kernel {
  using Box = Candidate<Overlap, T>;
  static constexpr int kThreads = sizeof(T) == 4 ? 640 : 256, kWarps = kThreads / kWarpSize;

  struct Shared {
    Box step[kWarpSize];
    unsigned suppressors[kWarps][kWarpSize], suppressed[kWarps], kept;
    BlockScan<kThreads> scan;
  };

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const int64_t image = block_index(), most = job.rule.max_output;
    const auto classes = int32_t(job.scores.size[2]);
    const int warp = thread_index() / kWarpSize, lane = lane_id();
    Box* earlier = kept_boxes + image * room;
    int32_t count = 0;
    SortedBatch<kThreads> batch(slots);
    for (int32_t first = 0; count < most; first += kWarpSize) {
      if (first >= batch.size()) batch.advance(lists, image, shared.scan), first = 0;
      if (batch.size() == 0) break;
      const int32_t place = batch[geometry::lesser(first + lane, batch.size() - 1)].place;
      const bool is_alive = first + lane < batch.size();
      const T* row = job.boxes.as<T>() + (image * job.boxes.size[1] + place / classes) * Overlap::kColumns;
      if (warp == 0) shared.step[lane] = Box::of(overlap.from_row(row), place % classes);
      sync_threads();
      const Box own = shared.step[lane];
      unsigned suppressors = 0;
      bool is_suppressed = false;
      FOVEAL_DEVICE_LOOP
      for (int32_t i = warp; i < kWarpSize + count; i += kWarps) {
        const Box other = i < kWarpSize ? shared.step[i] : earlier[i - kWarpSize];
        const bool is_hit = own.is_suppressed_by(other, overlap, threshold);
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
  CandidateLists lists;
  int slots;  // of a batch
  Box* kept_boxes;
  int64_t room;  // the capacity of `kept_boxes` per image
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const DetectionJob& job, Device device) {
  const int64_t images = job.scores.size[0], places = job.scores.size[1] * job.scores.size[2];
  FOVEAL_CHECK(places < 1 << 30, "multiclass_nms: on a GPU an image must have fewer than 2^30 scores, but has ",
               places);
  const int64_t key_bytes = job.scores.element == Element::kDouble ? 8 : 4, scores = images * places;
  const Memory memory = allocate_bytes(device, scores * key_bytes + (scores + images) * int64_t{sizeof(int32_t)});
  auto* integers = static_cast<int32_t*>(memory.get()) + scores * key_bytes / 4;
  const CandidateLists lists{memory.get(), integers, integers + scores, int32_t(places), key_bytes == 8};
  zero_bytes(device, lists.counts, images * int64_t{sizeof(int32_t)});
  dispatch_compute_type(job.scores.element, [&]<typename Score>(Score) {
    const bool has_boxes_innermost = job.scores.stride[1] < job.scores.stride[2];
    const int64_t parts = blocks_for(places, ListCandidates<Score>::kScores);
    launch(device, images * parts,
           ListCandidates<Score>{{},
                                 job.scores,
                                 Score(job.score_threshold),
                                 has_boxes_innermost,
                                 Axis<uint32_t>(parts),
                                 Axis<uint32_t>(job.scores.size[has_boxes_innermost ? 1 : 2]),
                                 lists});
  });
  const int slots =
      takes_route(Route::kFewCandidateSlots, /*is_preferred=*/false) ? 704 : 4096;  // 48 KB, which any GPU has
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
                                lists,
                                slots,
                                static_cast<Box*>(kept.get()),
                                room},
             slots * SortedBatch<Detect<Overlap, T>::kThreads>::kBytesPerSlot);
    });
  });
}

}  // namespace foveal::cuda
