// ucontext gives each fiber its stack. Switching is left to _longjmp, because swapcontext makes a system call.
#include "fibers.h"

#include <ucontext.h>

#include <utility>

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
namespace foveal::cuda::simulator {
namespace {

constexpr size_t kStackBytes = 64 << 10;
thread_local Fiber* starting = nullptr;

}  // namespace

Fiber::Fiber() : stack_(std::make_unique_for_overwrite<char[]>(kStackBytes)) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack_.get(), 0, kStackBytes};
  makecontext(&context, serve, 0);
  starting = this;
  if (_setjmp(outside_) == 0) setcontext(&context);
}

void Fiber::serve() {
  Fiber* volatile const self = starting;
  if (_setjmp(self->idle_) != 0) self->body_();
  self->abandon();
}

void Fiber::assign(c10::function_ref<void()> body) {
  body_ = body;
  has_ended_ = false;
  is_fresh_ = true;
}

void Fiber::resume() {
  if (_setjmp(outside_) == 0) _longjmp(std::exchange(is_fresh_, false) ? idle_ : inside_, 1);
}

bool Fiber::has_on_stack(const void* address) const {
  return address >= stack_.get() && address < stack_.get() + kStackBytes;
}

void Fiber::pause() {
  if (_setjmp(inside_) == 0) _longjmp(outside_, 1);
}

void Fiber::abandon() {
  has_ended_ = true;
  _longjmp(outside_, 1);
}

}  // namespace foveal::cuda::simulator
// NOLINTEND(modernize-avoid-setjmp-longjmp)
