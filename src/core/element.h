// Element types, and dispatch from a run-time type to a template, as AT_DISPATCH does.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/services.h"
#include "geometry/portable.h"

namespace foveal {

enum class Element : uint8_t {
  kFloat,
  kDouble,
  kHalf,
  kBFloat16,
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
};

FOVEAL_PORTABLE bool is_floating(Element element) {
  return element <= Element::kBFloat16;
}

/// The integer types that are interpolated, in float.
FOVEAL_PORTABLE bool is_integer_picture(Element element) {
  return element == Element::kUInt8 || element == Element::kInt16 || element == Element::kUInt16;
}

/// For float and double, the two types in which kernels compute.
template <typename T>
inline constexpr Element kElementOf = sizeof(T) == 8 ? Element::kDouble : Element::kFloat;

/// Calls `body` with a value of the type that `element` names. There is no default case, so that the compiler reports a
/// new element type that is missing here.
template <typename Body>
FOVEAL_PORTABLE constexpr void dispatch_element_type(Element element, const Body& body) {
  switch (element) {
    case Element::kFloat:
      return body(float{});
    case Element::kDouble:
      return body(double{});
    case Element::kHalf:
      return body(c10::Half{});
    case Element::kBFloat16:
      return body(c10::BFloat16{});
    case Element::kBool:
      return body(bool{});
    case Element::kInt8:
      return body(int8_t{});
    case Element::kInt16:
      return body(int16_t{});
    case Element::kInt32:
      return body(int32_t{});
    case Element::kInt64:
      return body(int64_t{});
    case Element::kUInt8:
      return body(uint8_t{});
    case Element::kUInt16:
      return body(uint16_t{});
    case Element::kUInt32:
      return body(uint32_t{});
    case Element::kUInt64:
      return body(uint64_t{});
  }
}

/// The element's size. Hot loops compute addresses with this, so it is a lookup in a constant, with no branch.
FOVEAL_PORTABLE int64_t bytes_of(Element element) {
  constexpr uint64_t kSizes = [] {  // four bits for each
    uint64_t sizes = 0;
    for (int i = 0; i < 16; ++i)
      dispatch_element_type(Element(i), [&](auto value) { sizes |= uint64_t{sizeof(value)} << 4 * i; });
    return sizes;
  }();
  return int64_t(kSizes >> 4 * int(element) & 15);
}

[[noreturn]] inline __attribute__((noinline, cold)) void fail_on_element(Element element) {
  fail("foveal: a kernel got element type ", int(element), ", for which it is not compiled");
}

/// Calls `body` with a value of the type in which features of that element type are computed.
template <typename Body>
void dispatch_compute_type(Element element, const Body& body) {
  if (element == Element::kDouble) return body(double{});
  if (is_floating(element) || is_integer_picture(element)) return body(float{});
  fail_on_element(element);
}

/// Calls `body` with a value of the type that `element` names, which must be a floating one that is computed in T.
template <typename T, typename Body>
inline __attribute__((always_inline)) void dispatch_storage_type(Element element, const Body& body) {
  if (element == kElementOf<T>) return body(T{});
  if constexpr (std::is_same_v<T, float>) {
    if (element == Element::kHalf) return body(c10::Half{});
    if (element == Element::kBFloat16) return body(c10::BFloat16{});
  }
  fail_on_element(element);
}

/// The same for a tensor that may also be an integer picture.
template <typename T, typename Body>
inline __attribute__((always_inline)) void dispatch_pixel_type(Element element, const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (element == Element::kUInt8) return body(uint8_t{});
    if (element == Element::kInt16) return body(int16_t{});
    if (element == Element::kUInt16) return body(uint16_t{});
  }
  dispatch_storage_type<T>(element, body);
}

/// The same for a tensor of indices.
template <typename Body>
void dispatch_index_type(Element element, const Body& body) {
  if (element == Element::kInt32) return body(int32_t{});
  if (element == Element::kInt64) return body(int64_t{});
  fail_on_element(element);
}

/// Converts to the storage type, rounding to nearest even. An integer type saturates, with 0 for NaN.
template <typename Stored, typename T>
FOVEAL_PORTABLE Stored stored_as(T value) {
  if constexpr (std::is_integral_v<Stored>) {
    constexpr Stored kLowest = std::numeric_limits<Stored>::lowest(), kHighest = std::numeric_limits<Stored>::max();
    const T whole = geometry::round_to_even(value);
    if constexpr (std::is_same_v<Stored, uint8_t>) {  // without branches, so that a loop of these can use vectors
      return Stored(int32_t(whole > 0 ? geometry::lesser(whole, T(kHighest)) : T(kLowest)));
    }
    if constexpr (sizeof(Stored) == 2) {
      const T clamped = geometry::greater(geometry::lesser(whole, T(kHighest)), T(kLowest));
      return Stored(int32_t(std::isnan(whole) ? T(0) : clamped));
    }
    if (whole >= T(kHighest)) return kHighest;
    if (whole <= T(kLowest)) return kLowest;
    return std::isnan(whole) ? Stored(0) : Stored(whole);
  } else {
    return Stored(value);
  }
}

/// A number for a label of any type, which compares as the labels do. All NaNs are one label, the highest.
template <typename Stored>
FOVEAL_PORTABLE uint64_t label_key(Stored label) {
  constexpr uint64_t kTop = uint64_t{1} << 63;
  if constexpr (std::is_integral_v<Stored>) {
    return std::is_signed_v<Stored> ? uint64_t(int64_t(label)) ^ kTop : uint64_t(label);
  } else {
    const double value = double(label) + 0.0;  // which makes -0 positive
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    return std::isnan(value) ? ~uint64_t{0} : (value < 0 ? ~bits : bits | kTop);
  }
}

}  // namespace foveal
