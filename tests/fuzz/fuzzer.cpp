// Makes a valid call of some operator, and may then spoil its arguments. A valid call must return. A spoilt one may
// also be refused, by a message that names the operator. The sanitizers watch both.
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "family.h"

namespace foveal::fuzz {
namespace {

at::Tensor spoilt(Draw& draw, const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  Sizes sizes = tensor.sizes().vec();
  switch (sizes.empty() || tensor.numel() == 0 ? 0 : draw.between(0, 5)) {
    case 0:
      return at::zeros(sizes, draw.one_of({at::kFloat, at::kDouble, at::kBool, at::kByte, at::kComplexFloat}));
    case 1:
      return {};
    case 2:
      return draw.flag() ? tensor.unsqueeze(0) : tensor[0];
    case 3:
      sizes[draw.between(0, tensor.dim() - 1)] = draw.between(0, 9);
      return at::zeros(sizes, tensor.options());
    default: {
      at::Tensor changed = tensor.clone(at::MemoryFormat::Contiguous);
      const at::Tensor value = tensor.is_floating_point() ? at::scalar_tensor(draw.hostile_number(), at::kDouble)
                                                          : at::scalar_tensor(draw.hostile_integer(), at::kLong);
      changed.view(-1)[draw.between(0, tensor.numel() - 1)].copy_(value);
      return changed;
    }
  }
}

c10::IValue spoilt(Draw& draw, const c10::IValue& value) {
  if (value.isTensor()) return spoilt(draw, value.toTensor());
  if (value.isInt()) return draw.hostile_integer();
  if (value.isDouble()) return draw.hostile_number();
  if (value.isString()) return draw.one_of({"", "xyxy", "xyxyxyxy", "probiou"});
  if (value.isBool()) return !value.toBool();
  if (!value.isList() || value.toList().empty()) return value;
  c10::impl::GenericList list = value.toList().copy();
  const auto index = size_t(draw.between(0, int64_t(list.size()) - 1));
  draw.flag() ? list.pop_back() : list.set(index, spoilt(draw, list.get(index)));
  return list;
}

void show(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments) {
  std::cerr << schema.name() << '\n';
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::cerr << "  " << schema.arguments()[i].name() << ": ";
    if (!arguments[i].isTensor()) {
      std::cerr << (arguments[i].isTensorList() ? "tensors" : c10::str(arguments[i])) << '\n';
    } else if (const at::Tensor& tensor = arguments[i].toTensor(); tensor.defined()) {
      std::cerr << tensor.scalar_type() << ' ' << tensor.sizes() << " with strides " << tensor.strides() << '\n';
    } else {
      std::cerr << "undefined\n";
    }
  }
}

bool is_clear(const std::string& message, const std::string& name) {
  // torch itself refuses sizes beyond memory, and a call in which no tensor is defined.
  for (const char* words : {"can't allocate memory", "calculation overflowed", "no tensor arguments"}) {
    if (message.find(words) != std::string::npos) return true;
  }
  // roi_pool_values speaks as roi_pool, and splat_weighted as splat, which is what their users call.
  return name.starts_with(message.substr(0, message.find(':')));
}

/// Every public operator, with its family. One without a family ends the run.
const std::vector<std::pair<std::string, Family::Make>>& operators() {
  static const auto all = [] {
    std::vector<std::pair<std::string, Family::Make>> found;
    for (const c10::OperatorName& registered : c10::Dispatcher::singleton().getAllOpNames()) {
      if (!registered.name.starts_with("foveal::") || registered.name.starts_with("foveal::_")) continue;
      const std::string name = registered.name.substr(registered.name.rfind(':') + 1);
      const auto family = std::find_if(Family::all().rbegin(), Family::all().rend(),
                                       [&](const auto& own) { return name.starts_with(own.first); });
      TORCH_CHECK(family != Family::all().rend(), name, " has no Family in tests/fuzz");
      found.emplace_back(name, family->second);
    }
    std::ranges::sort(found, {}, [](const auto& entry) { return entry.first; });
    return found;
  }();
  return all;
}

void try_one(Draw& draw) {
  at::set_num_threads(draw.one_in(4) ? 3 : 1);
  const int64_t faults = draw.one_of<int64_t>({0, 1, 0, 2});
  std::vector<std::string> routes;  // that the inputs here are too small for
  for (const char* route :
       {"strips", "crowd", "grid", "tiles", "streams", "small tiles", "small parts", "affine copies"}) {
    if (draw.one_in(4)) routes.emplace_back(route);
  }
  torch::jit::Stack choices{routes, std::vector<std::string>()};
  c10::Dispatcher::singleton().findSchemaOrThrow("foveal::_watch", "").callBoxed(choices);
  const auto& [name, make] = operators()[draw.between(0, std::ssize(operators()) - 1)];
  draw.takes_pictures = name.find("backward") == std::string::npos && name.find("pool") == std::string::npos;
  const Arguments arguments = make(draw);
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(("foveal::" + name).c_str(), "");
  torch::jit::Stack stack;
  for (const c10::Argument& argument : op.schema().arguments()) stack.push_back(arguments.at(argument.name()));
  for (int64_t i = 0; i < faults; ++i) {
    c10::IValue& argument = stack[draw.between(0, std::ssize(stack) - 1)];
    argument = spoilt(draw, argument);
  }
  if (std::getenv("FOVEAL_SHOW_CALL") != nullptr) show(op.schema(), stack);
  try {
    op.callBoxed(stack);
  } catch (const c10::Error& error) {
    if (faults > 0 && is_clear(error.msg(), name)) return;
    std::cerr << name << (faults > 0 ? " is unclear: " : " refuses a valid call: ") << error.msg() << '\n';
    std::abort();
  }
}

}  // namespace
}  // namespace foveal::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry point
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  foveal::fuzz::Draw draw(data, size);
  foveal::fuzz::try_one(draw);
  return 0;
}
