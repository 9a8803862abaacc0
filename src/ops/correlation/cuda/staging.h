// Moves tiles of a feature map between global memory and registers, for the tiled kernels.
//
// Those kernels compute in float32 from shared memory, so only these functions depend on the storage type and layout.
// They branch on both once, outside their loops, which keeps each kernel to a single variant.
#pragma once

#include "core/cuda/variants.h"

namespace foveal::cuda {

using Four = Pack<float, 4>;

/// Calls `body` with a value of the lean variant for a float32 or 16-bit element.
template <bool kVectors, typename Body>
FOVEAL_PORTABLE void with_storage(Element element, const Body& body) {
  if (element == Element::kFloat) return body(Lean<float, kVectors>{});
  element == Element::kHalf ? body(Lean<c10::Half, kVectors>{}) : body(Lean<c10::BFloat16, kVectors>{});
}

/// `address` is in shared memory, and aligned to 16 bytes.
FOVEAL_PORTABLE Four four_at(const float* address) {
  Four four;
  unpack(*reinterpret_cast<const Vector<float, 4>*>(address), four.values);
  return four;
}

FOVEAL_PORTABLE void put_four(float* address, const Four& four) {
  *reinterpret_cast<Vector<float, 4>*>(address) = packed_as<float>(four.values);
}

/// Writes the first `count` of four strided elements.
FOVEAL_PORTABLE void write_four(const View& view, int32_t offset, int32_t stride, int count, const Four& four,
                                bool is_vector) {
  with_storage<true>(view.element,
                     [&]<typename Variant>(Variant) { Variant::write(view, offset, stride, count, four, is_vector); });
}

/// A map of shape (N, C, H, W) with 32-bit offsets.
struct TiledMap {
  explicit TiledMap(const View& view) : view(view), has_vectors(vector_width(view) >= 4) {}

  FOVEAL_PORTABLE int32_t channels() const { return int32_t(view.size[1]); }
  FOVEAL_PORTABLE int32_t channel_stride() const { return int32_t(view.stride[1]); }
  FOVEAL_PORTABLE bool contains(int32_t y, int32_t x) const {
    return uint32_t(y) < view.size[2] && uint32_t(x) < view.size[3];
  }

  /// The offset of a pixel's first channel, or -1 if it is out of bounds.
  FOVEAL_PORTABLE int32_t offset_of(int32_t image, int32_t y, int32_t x) const {
    return contains(y, x) ? offset_in(view, image, 0, y, x) : -1;
  }

  /// A tile's items are packs of four channels. Adjacent items are adjacent in memory.
  template <int kPixels, int kChannels>
  FOVEAL_PORTABLE static void locate_item(int item, bool has_vectors, int& pixel, int& channel) {
    pixel = has_vectors ? item / (kChannels / 4) : item % kPixels;
    channel = 4 * (has_vectors ? item % (kChannels / 4) : item / kPixels);
  }

  /// The whole block reads kChannels channels of the pixels at `offsets`, with zeros for what is out of bounds. It
  /// calls `put(pixel, channel in the tile, Four)`.
  template <int kThreads, int kPixels, int kChannels, typename Put>
  FOVEAL_PORTABLE void stage(const int32_t* offsets, int32_t first_channel, const Put& put) const {
    constexpr int kItems = kPixels * kChannels / 4;
    constexpr int kInFlight = kItems <= 2 * kThreads ? 2 : 4;
    FOVEAL_DEVICE_LOOP
    for (int first = thread_index(); first < kItems; first += kInFlight * kThreads) {
      int pixels[kInFlight], in_tile[kInFlight], counts[kInFlight];
      int32_t starts[kInFlight];
      FOVEAL_DEVICE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        locate_item<kPixels, kChannels>(first + i * kThreads, has_vectors, pixels[i], in_tile[i]);
        const int32_t offset = first + i * kThreads < kItems ? offsets[pixels[i]] : -1,
                      channel = first_channel + in_tile[i];
        counts[i] = offset >= 0 ? channels() - channel : 0;
        starts[i] = counts[i] > 0 ? offset + channel * channel_stride() : 0;
      }
      Four packs[kInFlight];
      const auto read = [&]<typename Variant>(Variant) {
        FOVEAL_DEVICE_UNROLL
        for (int i = 0; i < kInFlight; ++i) packs[i] = Variant::read(view, starts[i], channel_stride(), counts[i]);
      };
      has_vectors ? with_storage<true>(view.element, read) : with_storage<false>(view.element, read);
      FOVEAL_DEVICE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < kItems) put(pixels[i], in_tile[i], packs[i]);
      }
    }
  }

  /// The same into rows of pixels, one for each channel.
  template <int kThreads, int kPixels, int kChannels, int kPitch>
  FOVEAL_PORTABLE void stage_planes(const int32_t* offsets, int32_t first_channel,
                                    float (&planes)[kChannels][kPitch]) const {
    stage<kThreads, kPixels, kChannels>(offsets, first_channel, [&](int pixel, int channel, const Four& four) {
      FOVEAL_DEVICE_UNROLL
      for (int k = 0; k < 4; ++k) planes[channel + k][pixel] = four.values[k];
    });
  }

  View view;
  bool has_vectors;
};

}  // namespace foveal::cuda
