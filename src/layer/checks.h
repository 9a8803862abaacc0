#pragma once

#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

namespace foveal {

/// Whether pictures of this integer type are interpolated: in float32, and then rounded and saturated.
inline bool is_integer_picture(at::ScalarType type) {
  return type == at::kByte || type == at::kShort || type == at::kUInt16;
}

/// Thrown when an argument check fails. There have been no side effects, so the caller can fall back to another kernel.
class Refusal : public c10::Error {
 public:
  using c10::Error::Error;
};

/// Thrown for arguments that would crash other libraries' kernels. Such a call never falls back to them.
class UnsafeCall : public c10::Error {
 public:
  using c10::Error::Error;
};

/// The message of this thread's last Refusal. Python needs it because it cannot tell a Refusal from other c10::Errors.
const std::string& last_refusal();

/// Argument checks. Each message names the operator, the argument, what is allowed and what was received. The checks do
/// not specialise SymInts, so a traced graph stays valid for any number of boxes.
class Checks {
 public:
  explicit Checks(const char* operator_name) : operator_name_(operator_name) {}

  template <typename... Words>
  void that(bool holds, const Words&... words) const {
    if (C10_UNLIKELY(!holds)) refuse_with(words...);
  }

  /// Raises an UnsafeCall.
  template <typename... Words>
  void is_safe(bool holds, const Words&... words) const {
    if (C10_UNLIKELY(!holds))
      throw UnsafeCall({__func__, __FILE__, __LINE__}, c10::str(operator_name_, ": ", printable(words)...));
  }

  template <typename... Words>
  void that(const c10::SymBool& holds, const Words&... words) const {
    that(holds.is_heap_allocated() ? holds.expect_true(__FILE__, __LINE__) : holds.as_bool_unchecked(), words...);
  }

  /// `axes` spells out the shape for the message, as in "(N, C, H, W)".
  void rank(const char* name, const at::Tensor& tensor, int64_t rank, const char* axes) const;
  void shape(const char* name, const at::Tensor& tensor, c10::SymIntArrayRef sizes) const;
  void at_least(const char* name, const c10::SymInt& value, int64_t minimum) const;
  /// One of the four floating types.
  void floating(const char* name, const at::Tensor& tensor) const;
  /// One of the four floating types, or an integer picture.
  void picture(const char* name, const at::Tensor& tensor) const;
  /// One of the four floating types, or an integer type.
  void real(const char* name, const at::Tensor& tensor) const;
  void integer(const char* name, const at::Tensor& tensor) const;
  void same_device(const char* name, const at::Tensor& tensor, const char* other_name, const at::Tensor& other) const;
  /// The same device and the same type.
  void same_device_and_dtype(const char* name, const at::Tensor& tensor, const char* other_name,
                             const at::Tensor& other) const;
  void output_mask(const c10::List<bool>& mask, size_t length) const;
  /// Checks that the spatial sizes are at least 1 and fit int32.
  void map_extents(const char* name, c10::SymIntArrayRef extents) const;
  /// Checks that `directions`, if present, is (order, *coordinates.shape).
  void directions(const std::optional<at::Tensor>& directions, const char* coordinates_name,
                  const at::Tensor& coordinates) const;
  /// Limits the derivative order, for kernels whose cost doubles with each direction.
  void few_directions(const std::optional<at::Tensor>& directions) const;

 private:
  template <typename Word>
  static const Word& printable(const Word& word) {
    return word;  // NOLINT(bugprone-return-const-ref-from-parameter): it is printed within the same expression
  }
  /// The dtype's Python name: "int64", where operator<< prints "Long".
  static std::string printable(at::ScalarType type);

  /// Cold and out of line, to keep message formatting out of the hot path's instruction cache lines.
  template <typename... Words>
  [[noreturn]] __attribute__((noinline, cold)) void refuse_with(const Words&... words) const {
    refuse(c10::str(operator_name_, ": ", printable(words)...));
  }
  [[noreturn]] static void refuse(std::string message);

  const char* operator_name_;
};

}  // namespace foveal
