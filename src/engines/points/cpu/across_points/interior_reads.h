// The gather and the contraction of interior batches.
#pragma once

#include "core/cpu/gathers.h"
#include "engines/points/cpu/across_points/interior.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T, int kRank, int kWidth>
class InteriorReads {
 public:
  using Plan = InteriorPlan<T, kRank, kWidth>;

  explicit InteriorReads(Plan& plan) : plan_(plan) {}

  /// Calls `redo(first point)` for each edge batch whose samples a spare cell may have spoiled.
  template <typename Redo>
  FOVEAL_INLINE void gather(const Planes& map, const Planes& samples, const Redo& redo) {
    blend_all(map, samples);
    const auto at = [=](int64_t channel, int64_t first) { return reinterpret_cast<T*>(samples.at(channel)) + first; };
    for (const int first : plan_.off_map()) {
      for (int64_t channel = 0; channel < samples.channels; ++channel) store(at(channel, first), Vec<T>(0));
    }
    for (const Batch* batch : plan_.edges()) {
      if (!Plan::are_finite(samples, batch->first)) redo(batch->first);
    }
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void contract(const Planes& map, const Planes& samples) {
    if constexpr (kWidth > 1) {  // the nearest pixel's derivative is zero
      with_gather([&]<bool kInHardware>() {
        Plan::for_each_few(map, plan_.layout, [&]<int kPlanes, bool kIsThin>(const Planes& planes, int64_t channel) {
          multiply<kInHardware, kPlanes, kIsThin>(planes, samples, channel);
        });
      });
    }
    for (const Batch& batch : plan_) {
      Vec<T> products[kTaps];
      FOVEAL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Vec<T> own[kWidth];
        for (int k = 0; k < kWidth; ++k) own[k] = kWidth > 1 ? load<T>(batch.taps[row * kWidth + k]) : Vec<T>(0);
        unzip(own);
        for (int k = 0; k < kWidth; ++k) products[row * kWidth + k] = own[k];
      }
      if (kWidth == 2 && batch.is_edge) [[unlikely]] {
        FOVEAL_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) products[tap] = batch.masked(products[tap], tap);
      }
      plan_.points.find_gradient(plan_.stencil_of(batch), batch.first, products);
    }
  }

 private:
  using Batch = typename Plan::Batch;
  static constexpr int kRows = Plan::kRows, kTaps = Plan::kTaps;

  __attribute__((noinline)) FOVEAL_FLATTEN void blend_all(const Planes& map, const Planes& samples) {
    plan_.template weigh<kWidth>();
    with_gather([&]<bool kInHardware>() {
      Plan::for_each_few(map, plan_.layout, [&]<int kPlanes, bool kIsThin>(const Planes& planes, int64_t channel) {
        blend<kInHardware, kPlanes, kIsThin>(planes, samples, channel);
      });
    });
  }

  template <typename Body>
  FOVEAL_INLINE void with_gather(const Body& body) const {
    if constexpr (kHasHardwareGather<T, kWidth>) {
      if (gathers_in_hardware_) return body.template operator()<true>();
    }
    body.template operator()<false>();
  }

  /// Calls `visit(batch, rows, own)`. `rows` has the addresses of the rows of each plane's window at offset 0, and
  /// `own(plane)` gives that of the batch's samples.
  template <int kPlanes, typename Visit>
  FOVEAL_INLINE void for_each_batch(const Planes& map, const Planes& samples, int64_t channel, const Visit& visit) {
    constexpr int kAtOnce = std::min(kRows, 4);
    const char* rows[kRows / kAtOnce][kPlanes * kAtOnce];
    FOVEAL_UNROLL
    for (int i = 0; i < kPlanes * kRows; ++i) {
      const char* row = map.at(channel + i / kRows) + plan_.layout.to_row[i % kRows];
      asm("" : "+r"(row));  // or GCC adds each corner to the plane first, in an instruction of its own
      rows[i / (kPlanes * kAtOnce)][i % (kPlanes * kAtOnce)] = row;
    }
    char* const first_samples = samples.at(channel);
    const int64_t ahead = map.ahead, samples_ahead = samples.ahead, stride = samples.stride;
    const int64_t lane = plan_.points.lookahead().template lane<T>();
    const Upcoming<T> upcoming = plan_.points.upcoming();
    for (Batch *batch = plan_.begin(), *end = plan_.end(); batch != end; ++batch) {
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
        // A sum starts from +0, or a point off the map could come out as -0.
        sums[plane][k] = fmadd(weights, pixels, row == 0 ? Vec<T>(0) : sums[plane][k]);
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

  Plan& plan_;
  bool gathers_in_hardware_ = uses_hardware_gather<T, kWidth>();
};

}  // namespace foveal::cpu::FOVEAL_ISA
