#pragma once

#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

namespace foveal {

/// The error for a call that fails its checks. Nothing has been done by then, so another kernel may still try it.
class Refusal : public c10::Error {
 public:
  using c10::Error::Error;
};

/// The error for a call on which other libraries' kernels would crash, so that they never get it.
class UnsafeCall : public c10::Error {
 public:
  using c10::Error::Error;
};

/// The message of this thread's last Refusal. Python sees no difference between that class and any other error.
const std::string& last_refusal();

/// Argument checks whose messages name the operator, the argument, what is allowed and what was received. They take
/// symbolic sizes without fixing them, so a traced graph stays valid for any number of boxes.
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
      throw UnsafeCall({__func__, __FILE__, __LINE__}, c10::str(operator_name_, ": ", spelled(words)...));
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
  /// One of the four floating types, or uint8.
  void picture(const char* name, const at::Tensor& tensor) const;
  /// One of the four floating types, or an integer type.
  void real(const char* name, const at::Tensor& tensor) const;
  void integer(const char* name, const at::Tensor& tensor) const;
  void same_device(const char* name, const at::Tensor& tensor, const char* other_name, const at::Tensor& other) const;
  /// The same device and the same type.
  void same_kind(const char* name, const at::Tensor& tensor, const char* other_name, const at::Tensor& other) const;
  void output_mask(const c10::List<bool>& mask, size_t length) const;
  /// The sizes of the axes that are sampled.
  void map_extents(const char* name, c10::SymIntArrayRef extents) const;
  /// A stack of tensors shaped like the coordinates, if present.
  void directions(const std::optional<at::Tensor>& directions, const char* coordinates_name,
                  const at::Tensor& coordinates) const;
  /// For kernels whose work doubles with each direction.
  void few_directions(const std::optional<at::Tensor>& directions) const;

 private:
  template <typename Word>
  static const Word& spelled(const Word& word) {
    return word;  // NOLINT(bugprone-return-const-ref-from-parameter): it is printed within the same expression
  }
  /// As users write it: "int64", where a stream would print "Long".
  static std::string spelled(at::ScalarType type);

  /// Out of line, or the messages would spread a call's few checks over many cache lines of code.
  template <typename... Words>
  [[noreturn]] __attribute__((noinline, cold)) void refuse_with(const Words&... words) const {
    refuse(c10::str(operator_name_, ": ", spelled(words)...));
  }
  [[noreturn]] static void refuse(std::string message);

  const char* operator_name_;
};

}  // namespace foveal
