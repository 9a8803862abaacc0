#pragma once

#include <c10/util/FunctionRef.h>

#include <csetjmp>
#include <memory>

namespace foveal::cuda::simulator {

/// A function that runs on a stack of its own, and can pause. Its stack is kept, and serves one function after another.
class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;

  /// The function must not throw. It starts at the next resume().
  void assign(c10::function_ref<void()> body);
  /// Runs the function until it pauses or ends.
  void resume();
  bool has_ended() const { return has_ended_; }
  bool has_on_stack(const void* address) const;

  // These are for the function itself to call.
  void pause();
  /// Ends it where it is, without unwinding.
  [[noreturn]] void abandon();

 private:
  static void serve();

  std::unique_ptr<char[]> stack_;
  std::jmp_buf inside_{}, outside_{}, idle_{};
  c10::function_ref<void()> body_;
  bool has_ended_ = true, is_fresh_ = false;
};

}  // namespace foveal::cuda::simulator
