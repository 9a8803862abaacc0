// The *interior* batches of a run, whose taps are all in bounds. They are the common case, and need no masks.
//
// Each pass first weighs all batches, and then takes a few planes at a time, in a loop that is bound by its loads.
// Pixels stay in the order in which they were loaded, as *pieces* of a window's row. The weights are zipped to match,
// so only the sums are ever unzipped.
#pragma once

#include <bitset>
#include <utility>

#include "core/cpu/gathers.h"
#include "engines/points/cpu/run_points.h"
#include "engines/points/cpu/thin_maps.h"
#include "engines/points/cpu/windows.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Some channels of a run's image or samples, or of a band of the image's gradient. The stride is in bytes.
struct Planes {
  char* at(int64_t channel) const { return data + channel * stride; }

  char* data;
  int64_t stride, channels;
  int64_t ahead;  // the prefetch distance, in bytes
};

template <typename T, int kRank, int kWidth>
class InteriorPoints {
 public:
  using Layout = WindowLayout<T, kRank, kWidth>;
  using BatchBits = std::bitset<Run::kMaxPoints / kLanes<T>>;

  /// Whether it can read or write a map of type T that has this layout.
  static bool takes(const Layout& layout, bool is_thin) {
    return layout.is_small && (layout.has_dense_rows || (kTakesThinMaps && is_thin));
  }

  InteriorPoints(const PointsJob& job, RunPoints<T, kRank, kWidth>& points, const Layout& layout,
                 const Layout& band_layout)
      : job_(job), points_(points), layout_(layout), band_layout_(band_layout) {}

  /// Takes the interior ones among the run's full batches, and returns which those are.
  __attribute__((noinline)) FOVEAL_FLATTEN BatchBits plan(const T (&last_start)[kRank], bool scatters) {
    const Layout layout = layout_, band_layout = band_layout_;
    const int64_t batches = points_.count() / kLanes<T>;
    Vec<T> extents[kRank], last_starts[kRank];
    for (int axis = 0; axis < kRank; ++axis) extents[axis] = T(job_.extent(axis)), last_starts[axis] = last_start[axis];
    return with_constant_options<kWidth>(job_.options, [&](const Interpolation options) __attribute__((always_inline)) {
      BatchBits taken;
      Batch* next = batches_;
      for (int64_t index = 0; index < batches; ++index) {
        Vec<T> starts[kRank], is_inside;
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank; ++axis) {
          const Vec<T> coordinate = load<T>(points_.coordinates(axis) + index * kLanes<T>);
          const auto taps = interior_stencil<kRank, kWidth>(options, coordinate, extents[axis]);
          if (kWidth > 1) store(next->fractions[axis], taps.fraction), store(next->slopes[axis], taps.slope);
          starts[axis] = taps.index[0];
          const Vec<T> fits = (starts[axis] >= Vec<T>(0)) & (starts[axis] <= last_starts[axis]);
          is_inside = axis == 0 ? fits : is_inside & fits;
        }
        if (!all_true(is_inside)) continue;
        taken[index] = true;
        if (layout.is_small) layout.find_near_corners(starts, next->corners);
        if (scatters) band_layout.find_near_corners(starts, next->band_corners);
        next++->first = index * kLanes<T>;
      }
      end_ = next;
      return taken;
    });
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void gather(const Planes& map, const Planes& samples) {
    weigh<kWidth>();
    with_gather([&]<bool kInHardware>() {
      for_each_few(map, layout_, [&]<int kPlanes, bool kIsThin>(const Planes& planes, int64_t channel) {
        blend<kInHardware, kPlanes, kIsThin>(planes, samples, channel);
      });
    });
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void contract(const Planes& map, const Planes& samples) {
    if constexpr (kWidth > 1) {  // the nearest pixel has no slope
      with_gather([&]<bool kInHardware>() {
        for_each_few(map, layout_, [&]<int kPlanes, bool kIsThin>(const Planes& planes, int64_t channel) {
          multiply<kInHardware, kPlanes, kIsThin>(planes, samples, channel);
        });
      });
    }
    for (const Batch* batch = batches_; batch != end_; ++batch) {
      Vec<T> products[kTaps];
      FOVEAL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Vec<T> own[kWidth];
        for (int k = 0; k < kWidth; ++k) own[k] = kWidth > 1 ? load<T>(batch->taps[row * kWidth + k]) : Vec<T>(0);
        unzip(own);
        for (int k = 0; k < kWidth; ++k) products[row * kWidth + k] = own[k];
      }
      points_.find_gradient(stencil_of(*batch), batch->first, products);
    }
  }

  /// `sums` starts at the byte offset `owned.begin` of its planes. Unless it `holds_run`, other rows are skipped.
  __attribute__((noinline)) FOVEAL_FLATTEN void scatter(const Planes& sums, const Planes& samples, Range owned,
                                                        bool holds_run) {
    weigh<kGroup>();
    if constexpr (kWidth == 1) {
      spread_to_nearest(sums, samples, owned, holds_run);
    } else {
      for_each_few(sums, band_layout_, [&]<int kPlanes, bool kIsThin>(const Planes& planes, int64_t channel) {
        holds_run ? spread<false, kPlanes, kIsThin>(planes, samples, channel, owned)
                  : spread<true, kPlanes, kIsThin>(planes, samples, channel, owned);
      });
    }
  }

 private:
  static constexpr int kRows = Layout::kRows, kTaps = kRows * kWidth;
  /// See for_each_few().
  static constexpr int kMostPlanes = kRows == 2 && sizeof(T) == 4 ? 3 : 1;
  static constexpr bool kTakesThinMaps = kMostPlanes == kThinChannels;
  /// A scatter adds a *group* of one point's taps at once: one row of a cubic window, or two of a linear one.
  static constexpr int kGroup = kWidth == 1 ? 1 : 4, kGroupRows = kGroup / kWidth;

  struct Axis {
    FOVEAL_INLINE void weights(int order, Vec<T>* out) const {
      geometry::AxisStencil<Vec<T>, kWidth>{{}, fraction, slope}.weights(order, out);
    }

    Vec<T> fraction, slope;
  };

  struct Stencil : geometry::Stencil<Vec<T>, kRank, kWidth, Axis> {
    FOVEAL_INLINE Vec<T> blank() const { return Vec<T>(0); }
  };

  struct Batch {
    alignas(sizeof(Vec<T>)) T taps[kTaps][kLanes<T>];  // zipped: the weights, or a contraction's dot products
    T fractions[kRank][kLanes<T>], slopes[kRank][kLanes<T>];
    T gradients[kMostPlanes][kLanes<T>];  // a copy, which needs no registers for its addresses
    int32_t corners[kLanes<T>], band_corners[kLanes<T>];
    int64_t first;
  };

  /// One point of a batch, and the index of its group among the zipped weights.
  struct Place {
    const Batch* batch;
    int index, point;
  };

  FOVEAL_INLINE static Stencil stencil_of(const Batch& batch) {
    Stencil stencil;
    for (int axis = 0; axis < kRank && kWidth > 1; ++axis)
      stencil.axes[axis] = {load<T>(batch.fractions[axis]), load<T>(batch.slopes[axis])};
    return stencil;
  }

  /// Zips each kLength weights of a point together.
  template <int kLength>
  FOVEAL_INLINE void weigh() {
    for (Batch* batch = batches_; batch != end_; ++batch) {
      typename Stencil::Weights weights;
      points_.weigh(stencil_of(*batch), batch->first, -1, weights);
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; tap += kLength) {
        Vec<T> own[kLength];
        for (int k = 0; k < kLength; ++k) own[k] = weights[tap + k];
        zip(own);
        for (int k = 0; k < kLength; ++k) store(batch->taps[tap + k], own[k]);
      }
    }
  }

  template <typename Body>
  FOVEAL_INLINE void with_gather(const Body& body) const {
    if constexpr (kHasHardwareGather<T, kWidth>) {
      if (gathers_in_hardware_) return body.template operator()<true>();
    }
    body.template operator()<false>();
  }

  /// Calls `visit.operator()<planes, is thin>(map, first channel)` for a few planes at a time, which then share the
  /// loads of corners and weights. Each row of each plane needs a register for its address. In a thin map, the pairs of
  /// a window's row stand in for the planes.
  template <typename Visit>
  FOVEAL_INLINE static void for_each_few(const Planes& map, const Layout& layout, const Visit& visit) {
    if constexpr (kTakesThinMaps) {
      if (!layout.has_dense_rows) {
        const Planes pairs{map.data, kWidth * sizeof(T), map.channels, map.ahead};
        return map.channels == 2 ? visit.template operator()<2, true>(pairs, 0)
                                 : visit.template operator()<3, true>(pairs, 0);
      }
    }
    for (int64_t channel = 0; channel < map.channels;) {
      if constexpr (kMostPlanes == 3) {
        const int64_t left = map.channels - channel;
        if (left == 3 || left > 4) {
          visit.template operator()<3, false>(map, std::exchange(channel, channel + 3));
          continue;
        }
        if (left > 1) {
          visit.template operator()<2, false>(map, std::exchange(channel, channel + 2));
          continue;
        }
      }
      visit.template operator()<1, false>(map, channel++);
    }
  }

  /// Calls `visit(batch, rows, own)`. `rows` has the addresses of the rows of each plane's window at offset 0, and
  /// `own(plane)` gives that of the batch's samples.
  template <int kPlanes, typename Visit>
  FOVEAL_INLINE void for_each_batch(const Planes& map, const Planes& samples, int64_t channel, const Visit& visit) {
    constexpr int kAtOnce = std::min(kRows, 4);
    const char* rows[kRows / kAtOnce][kPlanes * kAtOnce];
    FOVEAL_UNROLL
    for (int i = 0; i < kPlanes * kRows; ++i) {
      const char* row = map.at(channel + i / kRows) + layout_.to_row[i % kRows];
      asm("" : "+r"(row));  // or GCC adds each corner to the plane first, in an instruction of its own
      rows[i / (kPlanes * kAtOnce)][i % (kPlanes * kAtOnce)] = row;
    }
    char* const first_samples = samples.at(channel);
    const int64_t ahead = map.ahead, samples_ahead = samples.ahead, stride = samples.stride;
    const int64_t lane = points_.lookahead().template lane<T>();
    const Upcoming<T> upcoming = points_.upcoming();
    for (Batch *batch = batches_, *end = end_; batch != end; ++batch) {
      const int64_t below = batch->corners[lane] + ahead, first = batch->first;
      const auto own = [=](int plane) { return reinterpret_cast<T*>(first_samples + plane * stride) + first; };
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        prefetch(rows[0][plane * kAtOnce], below);
        prefetch(reinterpret_cast<char*>(own(plane)), samples_ahead);
      }
      upcoming.prefetch(kRank, first);
      visit(*batch, rows, own);
    }
  }

  /// Calls `visit(plane, row, k, pixels)` for vector k of each row's pieces.
  template <bool kInHardware, bool kIsThin, int kTurns, int kBases, typename Visit>
  FOVEAL_INLINE static void for_each_piece(const Batch& batch, const char* const (&rows)[kTurns][kBases],
                                           const Visit& visit) {
    FOVEAL_UNROLL
    for (int k = 0; k < kWidth; ++k) {
      _Pragma("GCC unroll 1") for (int turn = 0; turn < kTurns; ++turn) {
        Vec<T> pixels[kBases];
        gather_from_each<kInHardware, kWidth>(rows[turn], batch.corners, k, pixels);
        if constexpr (kIsThin) RowPairs<kBases / kRows, true>::template sort_by_channel<kRows>(pixels);
        FOVEAL_UNROLL
        for (int i = 0; i < kBases; ++i) visit(i / kRows, turn * kBases + i % kRows, k, pixels[i]);
      }
    }
  }

  template <bool kInHardware, int kPlanes, bool kIsThin>
  FOVEAL_INLINE void blend(const Planes& map, const Planes& samples, int64_t channel) {
    for_each_batch<kPlanes>(map, samples, channel, [](const Batch& batch, const auto& rows, const auto& own) {
      Vec<T> sums[kPlanes][kWidth];
      for_each_piece<kInHardware, kIsThin>(batch, rows, [&](int plane, int row, int k, Vec<T> pixels) {
        const Vec<T> weights = load<T>(batch.taps[row * kWidth + k]);
        sums[plane][k] = row == 0 ? weights * pixels : fmadd(weights, pixels, sums[plane][k]);
      });
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        unzip(sums[plane]);
        for (int k = 1; k < kWidth; ++k) sums[plane][0] = sums[plane][0] + sums[plane][k];
        store(own(plane), sums[plane][0]);
      }
    });
  }

  /// Adds some channels to the dot products.
  template <bool kInHardware, int kPlanes, bool kIsThin>
  FOVEAL_INLINE void multiply(const Planes& map, const Planes& samples, int64_t channel) {
    for_each_batch<kPlanes>(map, samples, channel, [=](Batch& batch, const auto& rows, const auto& own) {
      Vec<T> factors[kPlanes][kWidth], products[kTaps];
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        for (Vec<T>& factor : factors[plane]) factor = load<T>(own(plane));
        zip(factors[plane]);
      }
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) products[tap] = channel == 0 ? Vec<T>(0) : load<T>(batch.taps[tap]);
      for_each_piece<kInHardware, kIsThin>(batch, rows, [&](int plane, int row, int k, Vec<T> pixels) {
        products[row * kWidth + k] = fmadd(factors[plane][k], pixels, products[row * kWidth + k]);
      });
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) store(batch.taps[tap], products[tap]);
    });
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
      for (const Batch *batch = batches_, *end = end_; batch != end; ++batch) {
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
    const int lane = points_.lookahead().template lane<T>();
    for (Batch* batch = batches_; batch != end_; ++batch) {
      FOVEAL_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        const char* own = samples.at(channel + plane) + batch->first * int64_t{sizeof(T)};
        prefetch(own, samples.ahead);
        store(batch->gradients[plane], load<T>(reinterpret_cast<const T*>(own)));
      }
    }
    for (int tap = 0; tap < kTaps; tap += kGroup) {
      const int64_t* const to_row = band_layout_.to_row + tap / kWidth;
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
          for (const Batch *batch = batches_, *end = end_; batch != end; ++batch) {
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

  Batch batches_[Run::kMaxPoints / kLanes<T>];
  Batch* end_ = batches_;
  const PointsJob& job_;
  RunPoints<T, kRank, kWidth>& points_;
  const Layout &layout_, &band_layout_;
  bool gathers_in_hardware_ = uses_hardware_gather<T, kWidth>();
};

}  // namespace foveal::cpu::FOVEAL_ISA
