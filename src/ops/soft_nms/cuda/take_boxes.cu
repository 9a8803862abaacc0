#include "engines/suppression/cuda/candidate.h"
#include "ops/soft_nms/job.h"

namespace foveal::cuda {
namespace {

/// Soft-NMS in a single block, because each selection depends on the previous one. Each thread keeps its live boxes in
/// `live` with a stride of kThreads, and compacts them as they drop out.
template <typename Overlap, typename T>
struct TakeBoxes : Kernel {
  // A costly overlap in float64 needs more registers than a large block can have.
  static constexpr int kThreads = Overlap::kIsCostly && sizeof(T) == 8 ? 256 : 640, kWarps = kThreads / kWarpSize;
  using Box = Candidate<Overlap, T>;
  using Key = decltype(geometry::descending_key(T{}));

  struct Live {
    T score;
    int32_t box;
  };

  struct Shared {
    Live best[2][kWarps];  // double-buffered, so each iteration needs only one barrier
  };

  FOVEAL_PORTABLE static Live better(Live a, Live b) {
    const Key key = geometry::descending_key(a.score), other = geometry::descending_key(b.score);
    return b.box < 0 || (a.box >= 0 && (key < other || (key == other && a.box < b.box))) ? a : b;
  }

  FOVEAL_PORTABLE static Live warp_argmax(Live best) {
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      const int other = lane_id() ^ distance;
      best = better(best, {shuffle(best.score, other), shuffle(best.box, other)});
    }
    return best;
  }

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    Live best{0, -1};
    int32_t end = thread_index();
    for (; end < count; end += kThreads) {
      boxes[end] =
          Box::of(overlap.from_row(rows + int64_t{end} * Overlap::kColumns), classes != nullptr ? classes[end] : 0);
      best = better(best, live[end] = {scores[end], end});
    }
    int32_t taken = 0;
    for (; taken < max_output; ++taken) {
      best = warp_argmax(best);
      if (lane_id() == 0) shared.best[taken % 2][thread_index() / kWarpSize] = best;
      sync_threads();
      const Live winner = warp_argmax(lane_id() < kWarps ? shared.best[taken % 2][lane_id()] : Live{0, -1});
      if (winner.box < 0 || winner.score < min_score) break;
      if (thread_index() == 0) store(kept + taken, int64_t{winner.box}), store(kept_scores + taken, winner.score);
      const Box own = boxes[winner.box];
      best = {0, -1};
      int32_t next = thread_index();
      FOVEAL_DEVICE_LOOP
      for (int32_t place = next; place < end; place += kThreads) {
        Live entry = live[place];
        const Box other = boxes[entry.box];
        if (other.has_class_of(own) && Overlap::gap(own.box(), other.box()) < 0)
          entry.score *= decay.factor(overlap.between(own.box(), other.box()));
        if (!(entry.score >= min_score) || entry.box == winner.box) continue;
        best = better(best, live[next] = entry);
        next += kThreads;
      }
      end = next;
    }
    if (thread_index() == 0) store(kept_count, int64_t{taken});
  }

  Overlap overlap;
  geometry::SoftDecay<T> decay;
  T min_score;
  int32_t count, max_output;
  const T *rows, *scores;
  const int64_t* classes;
  Box* boxes;
  Live* live;
  int64_t *kept, *kept_count;
  T* kept_scores;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const SoftSuppressionJob& job, Device device) {
  const int64_t count = job.boxes.size[0];
  FOVEAL_CHECK(count < 1 << 30, "soft_nms: on a GPU there must be fewer than 2^30 boxes, but there are ", count);
  job.measure.visit_ratio([&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(job.boxes.element, [&]<typename T>(T) {
      using Work = TakeBoxes<Overlap, T>;
      const Memory memory =
          allocate_bytes(device, count * (sizeof(typename Work::Box) + sizeof(typename Work::Live)) + sizeof(int64_t));
      auto* boxes = static_cast<typename Work::Box*>(memory.get());
      auto* live = reinterpret_cast<typename Work::Live*>(boxes + count);
      auto* kept_count = reinterpret_cast<int64_t*>(live + count);
      launch(device, 1,
             Work{{},
                  overlap,
                  job.decay<T>(),
                  T(job.min_score),
                  int32_t(count),
                  int32_t(job.max_output),
                  job.boxes.as<T>(),
                  job.scores.as<T>(),
                  job.classes,
                  boxes,
                  live,
                  job.kept,
                  kept_count,
                  job.kept_scores.as<T>()});
      copy_to_host(device, job.kept_count, kept_count, sizeof(int64_t));
    });
  });
}

}  // namespace foveal::cuda
