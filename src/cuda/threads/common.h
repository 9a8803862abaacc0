// What the threads of all kernels share. A kernel is a struct whose operator() does the work of one thread; it compiles
// for the device, and for the host, where the tests run it.
#pragma once

#include <c10/macros/Macros.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "kernels/view.h"

#ifdef __CUDA_ARCH__
#define FOVEAL_DEVICE_UNROLL _Pragma("unroll")
#define FOVEAL_DEVICE_LOOP _Pragma("unroll 1")
#define FOVEAL_DEVICE_ASSERT(condition) CUDA_KERNEL_ASSERT(condition)
#else
#define FOVEAL_DEVICE_UNROLL
#define FOVEAL_DEVICE_LOOP
#define FOVEAL_DEVICE_ASSERT(condition) static_cast<void>(condition)  // operators check CPU tensors before they launch
#endif

namespace foveal::cuda {

/// The type is the same for all threads, so the branch costs little, and spares a kernel for each.
template <typename T>
FOVEAL_PORTABLE T read(const View& view, int64_t offset) {
  if (sizeof(T) == 4 && view.element == Element::kHalf) return T(view.as<c10::Half>()[offset]);
  if (sizeof(T) == 4 && view.element == Element::kBFloat16) return T(view.as<c10::BFloat16>()[offset]);
  return view.as<T>()[offset];
}

template <typename T>
FOVEAL_PORTABLE void write(const View& view, int64_t offset, T value) {
  if (sizeof(T) == 4 && view.element == Element::kHalf) {
    view.as<c10::Half>()[offset] = float(value);
  } else if (sizeof(T) == 4 && view.element == Element::kBFloat16) {
    view.as<c10::BFloat16>()[offset] = float(value);
  } else {
    view.as<T>()[offset] = value;
  }
}

FOVEAL_PORTABLE int64_t offset_in(const View& view, int64_t i, int64_t j, int64_t k, int64_t l) {
  return i * view.stride[0] + j * view.stride[1] + k * view.stride[2] + l * view.stride[3];
}

/// Takes the innermost axis off a flat index. A device divides far faster in 32 bits, where the sizes allow it.
FOVEAL_PORTABLE int64_t take_axis(int64_t& index, int64_t size) {
  const int64_t outer = ((index | size) >> 32) == 0 ? uint32_t(index) / uint32_t(size) : index / size;
  const int64_t inner = index - outer * size;
  index = outer;
  return inner;
}

/// A thread plans one point, and applies the plan to up to this many channels.
inline constexpr int kChannelsPerThread = 8;

struct Share {
  /// Calls `visit(slot, channel)`. The slot is a constant after unrolling, so arrays over it stay in registers.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_channel(const Visit& visit) const {
    FOVEAL_DEVICE_UNROLL
    for (int slot = 0; slot < kChannelsPerThread; ++slot) {
      if (lane + slot * lanes < channels) visit(slot, lane + slot * lanes);
    }
  }

  int64_t point, lane, lanes, channels;
};

/// Deals out points and channels so that neighbouring threads touch neighbouring memory, in either format.
struct Sweep {
  static Sweep over(int64_t points, int64_t channels, bool is_channels_last) {
    constexpr int64_t kWarp = 32;
    const int64_t fewest = (channels + kChannelsPerThread - 1) / kChannelsPerThread;
    const int64_t whole_warps = geometry::lesser(channels, (fewest + kWarp - 1) / kWarp * kWarp);
    return {points, channels, is_channels_last ? whole_warps : fewest, is_channels_last};
  }

  int64_t threads() const { return points * lanes; }

  FOVEAL_PORTABLE Share share_of(int64_t thread) const {
    const int64_t inner = take_axis(thread, is_channels_last ? lanes : points);
    return {is_channels_last ? thread : inner, is_channels_last ? inner : thread, lanes, channels};
  }

  int64_t points, channels, lanes;
  bool is_channels_last;
};

/// Calls `visit(tap, offset)` for the taps of a stencil that exist. `strides` starts with x.
template <typename Stencil, int kRank, typename Visit>
FOVEAL_PORTABLE void for_each_tap(const Stencil& stencil, const int64_t (&strides)[kRank], const Visit& visit) {
  const auto visit_tap = [&](int tap) {
    int64_t offset = 0;
    bool exists = true;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const auto index = int32_t(stencil.axes[axis].index[Stencil::step(tap, axis)]);
      exists = exists && index >= 0;
      offset += index * strides[axis];
    }
    if (exists) visit(tap, offset);
  };
  if constexpr (Stencil::kTaps <= 8) {
    FOVEAL_DEVICE_UNROLL
    for (int tap = 0; tap < Stencil::kTaps; ++tap) visit_tap(tap);
  } else {  // a cubic stencil would not fit the registers
    FOVEAL_DEVICE_LOOP
    for (int tap = 0; tap < Stencil::kTaps; ++tap) visit_tap(tap);
  }
}

}  // namespace foveal::cuda
