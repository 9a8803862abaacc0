// The scatter of interior batches.
#pragma once

#include "engines/points/cpu/across_points/interior.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T, int kRank, int kWidth>
class InteriorScatter {
 public:
  using Plan = InteriorPlan<T, kRank, kWidth>;

  explicit InteriorScatter(Plan& plan) : plan_(plan) {}

  /// `sums` starts at the byte offset `owned.begin` of its planes. Unless it `holds_taps`, other rows are skipped.
  __attribute__((noinline)) FOVEAL_FLATTEN void scatter(const Planes& sums, const Planes& samples, Range owned,
                                                        bool holds_taps) {
    plan_.template weigh<kGroup>();
    const bool holds_run = holds_taps && holds_edges(owned);
    if constexpr (kWidth == 1) {
      spread_to_nearest(sums, samples, owned, holds_run);
    } else {
      Plan::for_each_few(sums, plan_.band_layout,
                         [&]<int kPlanes, bool kIsThin>(const Planes& planes, int64_t channel) {
                           holds_run ? spread<false, kPlanes, kIsThin>(planes, samples, channel, owned)
                                     : spread<true, kPlanes, kIsThin>(planes, samples, channel, owned);
                         });
    }
  }

 private:
  using Batch = typename Plan::Batch;
  static constexpr int kTaps = Plan::kTaps;
  /// A scatter adds a *group* of one point's taps at once: one row of a cubic window, or two of a linear one.
  static constexpr int kGroup = kWidth == 1 ? 1 : 4, kGroupRows = kGroup / kWidth;

  /// One point of a batch, and the index of its group among the zipped weights.
  struct Place {
    const Batch* batch;
    int index, point;
  };

  /// The spare cells of a window that was moved inside may lie in another band than any of the run's taps.
  FOVEAL_INLINE bool holds_edges(Range owned) const {
    const auto begin = uint32_t(owned.begin);
    const auto starts = uint32_t(std::max<int64_t>(owned.size() - plan_.band_layout.to_row[Plan::kRows - 1], 0));
    uint32_t farthest[kLanes<T>] = {};
    for (const Batch* batch : plan_.edges()) {
      FOVEAL_VECTORIZE
      for (int i = 0; i < kLanes<T>; ++i) farthest[i] = std::max(farthest[i], uint32_t(batch->band_corners[i]) - begin);
    }
    return plan_.edges().empty() || std::ranges::max(farthest) < starts;
  }

  FOVEAL_INLINE void spread_to_nearest(const Planes sums, const Planes samples, Range owned, bool holds_run) const {
    struct Term {
      int32_t pixel, point;  // byte offsets
      T weight;
    };
    // `for_each_term(visit)` calls `visit(term, whether to prefetch)`.
    const auto add_to_planes = [&](const auto& for_each_term) {
      const auto add = [&]<int kPlanes>(int64_t channel) {
        for_each_term([&](const Term term, bool prefetches) {
          const auto pixel = [&](int k) { return sums.at(channel + k) + term.pixel; };
          const auto point = [&](int k) { return samples.at(channel + k) + term.point; };
          for (int k = 0; k < kPlanes && prefetches; ++k)
            prefetch(pixel(k), sums.ahead), prefetch(point(k), samples.ahead);
          T added[kPlanes];
          for (int k = 0; k < kPlanes; ++k)
            added[k] = *reinterpret_cast<T*>(pixel(k)) + term.weight * *reinterpret_cast<T*>(point(k));
          for (int k = 0; k < kPlanes; ++k) *reinterpret_cast<T*>(pixel(k)) = added[k];
        });
      };
      int64_t channel = 0;
      for (; channel + 4 <= sums.channels; channel += 4) add.template operator()<4>(channel);
      for (; channel < sums.channels; ++channel) add.template operator()<1>(channel);
    };
    const auto for_each_term_of_run = [&](const auto& visit) {
      for (const Batch *batch = plan_.begin(), *end = plan_.end(); batch != end; ++batch) {
        const auto first = int32_t(batch->first);
        FOVEAL_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          visit(Term{batch->band_corners[lane] - int32_t(owned.begin), (first + lane) * int{sizeof(T)},
                     batch->taps[0][lane]},
                lane % 8 == 0);
        }
      }
    };
    if (holds_run) return add_to_planes(for_each_term_of_run);
    // The points in the band are listed once, for all planes.
    Term terms[Run::kMaxPoints];
    int count = 0;
    for_each_term_of_run([&](Term term, bool /*prefetches*/) {
      terms[count] = term;
      count += int(uint32_t(term.pixel) < uint32_t(owned.size()));
    });
    add_to_planes([&](const auto& visit) {
      for (int i = 0; i < count; ++i) visit(terms[i], i % 8 == 0);
    });
  }

  /// A load that partly overlaps a recent store stalls store forwarding, so adjacent points go in different passes.
  template <bool kClips, int kPlanes, bool kIsThin>
  FOVEAL_INLINE void spread(const Planes& sums, const Planes& samples, int64_t channel, Range owned) {
    constexpr int kPasses = std::min(4, kLanes<T>);
    const int lane = plan_.points.lookahead().template lane<T>();
    for (Batch* batch = plan_.begin(); batch != plan_.end(); ++batch) {
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        const char* own = samples.at(channel + plane) + batch->first * int64_t{sizeof(T)};
        prefetch(own, samples.ahead);
        store(batch->gradients[plane], load<T>(reinterpret_cast<const T*>(own)));
      }
    }
    for (int tap = 0; tap < kTaps; tap += kGroup) {
      const int64_t* const to_row = plan_.band_layout.to_row + tap / kWidth;
      const int64_t ahead = sums.ahead;
      int64_t shifts[kGroupRows];
      char* rows[kPlanes][kGroupRows];
      FOVEAL_UNROLL
      for (int i = 0; i < kPlanes * kGroupRows; ++i) {
        const int plane = i / kGroupRows, row = i % kGroupRows;
        shifts[row] = to_row[row] - owned.begin;
        uintptr_t address =
            reinterpret_cast<uintptr_t>(sums.at(channel + plane)) + shifts[row];  // maybe before the band
        asm("" : "+r"(address));                                                  // as in for_each_batch()
        rows[plane][row] = reinterpret_cast<char*>(address);                      // NOLINT(performance-no-int-to-ptr)
      }
      const auto for_each_place = [&](const auto& visit) __attribute__((always_inline)) {
        FOVEAL_UNROLL
        for (int pass = 0; pass < kPasses; ++pass) {
          for (const Batch *batch = plan_.begin(), *end = plan_.end(); batch != end; ++batch) {
            FOVEAL_UNROLL
            for (int plane = pass; plane < kPlanes; plane += kPasses) {
              prefetch(rows[plane][0], batch->band_corners[lane] + ahead);
            }
            FOVEAL_UNROLL
            for (int place = 0; place < kLanes<T>; ++place) {
              const int point = piece_at<T, kGroup>(place);
              if (point % kPasses == pass) visit(Place{batch, place, point});
            }
          }
        }
      };
      const auto add = [&](const Place at) __attribute__((always_inline)) {
        const int64_t corner = at.batch->band_corners[at.point];
        T spare[kWidth] = {};
        char* pixels[kPlanes][kGroupRows];
        FOVEAL_UNROLL
        for (int row = 0; row < kGroupRows; ++row) {
          const bool is_owned = !kClips || uint64_t(corner + shifts[row]) < uint64_t(owned.size());
          for (int plane = 0; plane < kPlanes; ++plane)
            pixels[plane][row] = is_owned ? rows[plane][row] + corner : reinterpret_cast<char*>(spare);
        }
        add_terms<kPlanes, kIsThin>(pixels, &at.batch->taps[tap][0] + at.index * kGroup,
                                    [&](int plane) { return at.batch->gradients[plane][at.point]; });
      };
      if constexpr (kClips && kWidth == 2) {
        // The points that touch the band are listed first, because scattered ones would defeat a branch. That costs
        // too much for each single row of a cubic window.
        Place places[Run::kMaxPoints];
        int count = 0;
        const int64_t last = shifts[kGroupRows - 1], span = owned.size() + last - shifts[0];
        for_each_place([&](const Place at) {
          places[count] = at;
          count += int(uint64_t(at.batch->band_corners[at.point] + last) < uint64_t(span));
        });
        for (int i = 0; i < count; ++i) add(places[i]);
      } else {
        for_each_place(add);
      }
    }
  }

  /// pixels += weights * gradient, for one group in each plane. All loads come first, because planes often lie a
  /// multiple of 4 KB apart, and Intel's cores then take a load for dependent on the previous store.
  template <int kPlanes, bool kIsThin, typename Gradient>
  FOVEAL_INLINE static void add_terms(char* const (&pixels)[kPlanes][kGroupRows], const T* weights,
                                      const Gradient& gradient) {
    using Pairs = RowPairs<kPlanes, kIsThin>;
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
    if constexpr (kWidth == 2 && sizeof(T) == 4) {  // both rows in one register
      const __m128 all = _mm_loadu_ps(weights);
      __m128 sums[kPlanes];
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        const __m128 earlier = load_halves(pixels[plane][0], pixels[plane][1]);
        const int left = Pairs::column(plane, 0), right = Pairs::column(plane, 1);
        const __m128 own{all[left], all[right], all[2 + left], all[2 + right]};
        __m128 factors = _mm_set1_ps(gradient(Pairs::channel(plane, 0)));
        if constexpr (kIsThin) factors = _mm_blend_ps(factors, _mm_set1_ps(gradient(Pairs::channel(plane, 1))), 0b1010);
        sums[plane] = _mm_fmadd_ps(own, factors, earlier);
      }
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        _mm_storel_pi(reinterpret_cast<__m64*>(pixels[plane][0]), sums[plane]);
        _mm_storeh_pi(reinterpret_cast<__m64*>(pixels[plane][1]), sums[plane]);
      }
      return;
    }
#endif
    using Row = typename CompilerVector<T, kWidth>::Type;
    FOVEAL_UNROLL
    for (int i = 0; i < kPlanes * kGroupRows; ++i) {
      const int plane = i / kGroupRows, row = i % kGroupRows;
      const T* own = weights + row * kWidth;
      Row factors, sums;
      std::memcpy(&sums, pixels[plane][row], sizeof(Row));
      if constexpr (kIsThin) {
        factors = Row{own[Pairs::column(plane, 0)], own[Pairs::column(plane, 1)]};
        sums += factors * Row{gradient(Pairs::channel(plane, 0)), gradient(Pairs::channel(plane, 1))};
      } else {
        std::memcpy(&factors, own, sizeof(Row));
        sums += factors * gradient(plane);
      }
      std::memcpy(pixels[plane][row], &sums, sizeof(Row));
    }
  }

  Plan& plan_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
