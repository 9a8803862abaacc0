// Each kernel is compiled in several *variants*.
//
// A *lean* variant is the fast path: float32 or 16-bit features, no directions, plain atomics and 32-bit offsets, all
// fixed at compile time. The *general* variant decides those at run time, and serves all other calls.
#pragma once

#include <initializer_list>

#include "core/cuda/kernel.h"
#include "core/cuda/packed.h"
#include "core/cuda/sums.h"
#include "core/routes.h"
#include "core/view.h"

namespace foveal::cuda {

/// Loads an element of any floating type whose compute type is T. The branch is uniform, so it costs little.
template <typename T, typename Offset>
FOVEAL_PORTABLE T read_any(const View& view, Offset offset) {
  if (sizeof(T) == 4 && view.element == Element::kHalf) return T(load(view.as<c10::Half>() + offset));
  if (sizeof(T) == 4 && view.element == Element::kBFloat16) return T(load(view.as<c10::BFloat16>() + offset));
  return load(view.as<T>() + offset);
}

template <typename T, typename Offset>
FOVEAL_PORTABLE void write_any(const View& view, Offset offset, T value) {
  if (sizeof(T) == 4 && view.element == Element::kHalf) {
    store(view.as<c10::Half>() + offset, stored_as<c10::Half>(float(value)));
  } else if (sizeof(T) == 4 && view.element == Element::kBFloat16) {
    store(view.as<c10::BFloat16>() + offset, stored_as<c10::BFloat16>(float(value)));
  } else {
    store(view.as<T>() + offset, value);
  }
}

/// Consecutive channels that one thread holds in registers, and that share one set of taps.
template <typename T, int kCount>
struct Pack {
  FOVEAL_PORTABLE static Pack filled(T value) {
    Pack pack;
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; ++k) pack.values[k] = value;
    return pack;
  }

  FOVEAL_PORTABLE void add_times(T weight, const Pack& other) {
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; ++k) values[k] = std::fma(weight, other.values[k], values[k]);
  }

  FOVEAL_PORTABLE Pack times(T weight) const {
    Pack pack;
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; ++k) pack.values[k] = weight * values[k];
    return pack;
  }

  FOVEAL_PORTABLE T dot(const Pack& other, T sum) const {
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kCount; ++k) sum = std::fma(values[k], other.values[k], sum);
    return sum;
  }

  T values[kCount];
};

/// With `kHasVectors`, a pack is contiguous and aligned, and uses vectorised loads and stores.
template <typename Stored, bool kHasVectors, int kPackSize = 4>
struct Lean {
  using Real = float;
  using Offset = int32_t;
  using Index = uint32_t;
  static constexpr bool kIsLean = true, kVectors = kHasVectors;
  static constexpr int kPack = kPackSize;
  using Values = Pack<Real, kPack>;
  /// The same variant for tensors that are stored in the compute type.
  using Wide = Lean<float, kVectors, kPack>;

  /// Loads the first `count` channels of a pack with a stride, and zeroes the rest.
  FOVEAL_PORTABLE static Values read(const View& view, Offset offset, Offset stride, int count, bool is_vector = true) {
    Values pack = Values::filled(0);
    const Stored* first = view.as<Stored>() + offset;
    if constexpr (kVectors) {
      if (is_vector) {
        // Only the load is conditional, so that it becomes one predicated instruction, and several can be in flight.
        Vector<Stored, kPack> vector{};
        if (count > 0) vector = load(reinterpret_cast<const Vector<Stored, kPack>*>(first));
        unpack(vector, pack.values);
        return pack;
      }
    }
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kPack; ++k) {
      if (k < count) pack.values[k] = Real(load(view.as<Stored>() + (offset + k * stride)));
    }
    return pack;
  }

  FOVEAL_PORTABLE static void write(const View& view, Offset offset, Offset stride, int count, const Values& pack,
                                    bool is_vector = true) {
    if constexpr (kVectors) {
      if (is_vector) {
        const Vector<Stored, kPack> vector = packed_as<Stored>(pack.values);
        if (count > 0) store(reinterpret_cast<Vector<Stored, kPack>*>(view.as<Stored>() + offset), vector);
        return;
      }
    }
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < kPack; ++k) {
      if (k < count) store(view.as<Stored>() + (offset + k * stride), stored_as<Stored>(pack.values[k]));
    }
  }

  FOVEAL_PORTABLE static void add(const Sums& sums, Offset offset, Offset stride, int count, const Values& pack) {
    Real* data = static_cast<Real*>(sums.data);
    if constexpr (kVectors) {
      static_assert(kPack == 4, "with a wider pack, each atomic of a warp would fill only half of its sectors");
      const auto& terms = pack.values;
      if (count > 0)
        atomic_add(reinterpret_cast<Vector<Real, 4>*>(data + offset), {terms[0], terms[1], terms[2], terms[3]});
    } else {
      FOVEAL_DEVICE_UNROLL
      for (int k = 0; k < kPack; ++k) {
        if (k < count) atomic_add(data + (offset + k * stride), pack.values[k]);
      }
    }
  }
};

template <typename T>
struct General {
  using Real = T;
  using Offset = int64_t;
  using Index = uint64_t;
  static constexpr bool kIsLean = false, kVectors = false;
  static constexpr int kPack = 1;
  using Values = Pack<Real, kPack>;
  using Wide = General;

  FOVEAL_PORTABLE static bool is_picture(const View& view) { return sizeof(T) == 4 && !is_floating(view.element); }

  FOVEAL_PORTABLE static Values read(const View& view, Offset offset, Offset /*stride*/, int count, bool = true) {
    if (count <= 0) return {0};
    if (!is_picture(view)) return {read_any<T>(view, offset)};
    if (view.element == Element::kUInt8) return {T(load(view.as<uint8_t>() + offset))};
    const uint16_t bits = load(view.as<uint16_t>() + offset);
    return {view.element == Element::kInt16 ? T(int16_t(bits)) : T(bits)};
  }

  FOVEAL_PORTABLE static void write(const View& view, Offset offset, Offset /*stride*/, int count, Values pack,
                                    bool = true) {
    if (count <= 0) return;
    const T value = pack.values[0];
    if (!is_picture(view)) return write_any(view, offset, value);
    if (view.element == Element::kUInt8) return store(view.as<uint8_t>() + offset, stored_as<uint8_t>(value));
    store(view.as<uint16_t>() + offset,
          view.element == Element::kInt16 ? uint16_t(stored_as<int16_t>(value)) : stored_as<uint16_t>(value));
  }

  FOVEAL_PORTABLE static void add(const Sums& sums, Offset offset, Offset /*stride*/, int count, Values pack) {
    if (count > 0) sums.add(offset, pack.values[0]);
  }
};

/// The number of valid channels in the pack that starts at `channel`.
template <typename Variant>
FOVEAL_PORTABLE int pack_size(typename Variant::Offset channel, int64_t channels) {
  using Offset = typename Variant::Offset;
  return Variant::kVectors ? Variant::kPack : int(geometry::lesser(Offset(channels) - channel, Offset(Variant::kPack)));
}

template <typename Offset>
FOVEAL_PORTABLE Offset offset_in(const View& view, Offset i, Offset j, Offset k, Offset l) {
  return i * Offset(view.stride[0]) + j * Offset(view.stride[1]) + k * Offset(view.stride[2]) +
         l * Offset(view.stride[3]);
}

/// The most channels along `axis`, of 8, 4 and 1, that always make an aligned vector. A view without data allows any.
inline int vector_width(const View& view, int axis = 1) {
  if (view.data == nullptr) return 8;
  if (view.stride[axis] != 1) return 1;
  int64_t multiples = view.size[axis] | int64_t(reinterpret_cast<uintptr_t>(view.data) / bytes_of(view.element));
  for (int other = 0; other < view.rank; ++other) {
    if (other != axis && view.size[other] > 1) multiples |= view.stride[other];
  }
  return multiples % 8 == 0 ? 8 : (multiples % 4 == 0 ? 4 : 1);
}

/// Whether a variant can move its packs of `view` as vectors.
template <typename Variant>
bool has_vectors(const View& view, int axis = 1) {
  return vector_width(view, axis) >= Variant::kPack;
}

/// Whether a view can use 32-bit indexing, with headroom for a block or a tap beyond its end.
inline bool is_small(const View& view) {
  constexpr double kMost = 1 << 30;
  double last_offset = 0, elements = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    last_offset += double(view.size[axis] - 1) * double(view.stride[axis]);
    elements *= double(view.size[axis]);
  }
  return last_offset < kMost && elements < kMost;
}

/// Collects a call's properties, and chooses the variant.
struct VariantChoice {
  void require(bool holds) { is_lean = is_lean && holds; }

  void require_small(std::initializer_list<const View*> views) {
    for (const View* view : views) require(is_small(*view));
  }

  /// Calls `body` with a value of the variant. A kernel that only gathers moves vectors of 16 bytes. Any other has four
  /// channels in a vector, to match the float32 atomics. Without vectors, a lean pack has kPlanarPack channels.
  template <bool kOnlyGathers, int kPlanarPack = 4, typename Body>
  void visit(const Body& body) const {
    if (element == Element::kDouble || !is_floating(element) || !is_lean ||
        !takes_route(Route::kLeanKernels, /*is_preferred=*/true)) {
      return dispatch_compute_type(element, [&]<typename T>(T) { body(General<T>{}); });
    }
    dispatch_storage_type<float>(element, [&]<typename Stored>(Stored) {
      constexpr int kPack = kOnlyGathers ? 16 / sizeof(Stored) : 4;
      vector_width >= kPack&& takes_route(Route::kVectors, /*is_preferred=*/true)
          ? body(Lean<Stored, true, kPack>{})
          : body(Lean<Stored, false, kPlanarPack>{});
    });
  }

  Element element;  // of the features
  int vector_width;
  bool is_lean = true;
};

}  // namespace foveal::cuda
