#include "layer/autograd/autograd.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <mutex>
#include <string>

#include "layer/accelerate/ledger.h"
#include "layer/torch_versions.h"

namespace foveal {
namespace {

using torch::autograd::variable_list;

bool is_differentiable(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point();
}

bool any_tensor(c10::ArrayRef<c10::IValue> values, bool (*holds)(const at::Tensor&)) {
  const auto test = [&](const at::Tensor& tensor) { return tensor.defined() && holds(tensor); };
  return std::ranges::any_of(values, [&](const c10::IValue& value) {
    return value.isTensor() ? test(value.toTensor()) : value.isList() && std::ranges::any_of(tensors_in(value), test);
  });
}

}  // namespace

bool needs_gradient(c10::ArrayRef<c10::IValue> arguments) {
  return c10::GradMode::is_enabled() && any_tensor(arguments, [](const at::Tensor& x) { return x.requires_grad(); });
}

bool has_tangent(c10::ArrayRef<c10::IValue> arguments) {
  return any_tensor(arguments, [](const at::Tensor& x) { return x._fw_grad(0).defined(); });
}

at::Tensor without_derivative(const at::Tensor& values, const at::Tensor& source) {
  at::Tensor constant = values.detach();
  if (!needs_gradient({source})) return constant;
  const auto node = make_node<torch::autograd::UndefinedGradBackward>(torch::autograd::collect_next_edges(source));
  torch::autograd::set_history(constant, node);
  return constant;
}

namespace {

void run_below_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

/// A named Tensor or Tensor[]. Autograd nodes take flat variable_lists, and ports record how to unflatten them.
struct Port {
  Name name;
  bool is_list;
  size_t count;
};

struct PortList {
  void append(Name name, const c10::IValue& value, variable_list& flat) {
    variable_list spare;
    const c10::ArrayRef<at::Tensor> tensors = tensors_in(value, spare);
    if (tensors.empty()) return;
    ports.push_back({name, !value.isTensor(), tensors.size()});
    flat.insert(flat.end(), tensors.begin(), tensors.end());
  }

  /// Unflattens `flat`. Omits ports with no defined tensor, and replaces undefined members of other lists with zeros.
  Values by_name(const variable_list& flat, const Call& call) const {
    Values values;
    auto next = flat.begin();
    for (const Port& port : ports) {
      if (!port.is_list) {
        values.set(port.name, *next++);
        continue;
      }
      variable_list tensors(next, next + std::ptrdiff_t(port.count));
      next += std::ptrdiff_t(port.count);
      if (std::ranges::none_of(tensors, [](const at::Tensor& tensor) { return tensor.defined(); })) continue;
      for (size_t i = 0; i < port.count; ++i) {
        if (!tensors[i].defined()) tensors[i] = call.layouts(port.name).at(i).expanded_zeros();
      }
      values.set(port.name, tensors);
    }
    return values;
  }

  /// Flattens `values`. Tensors that are not wanted are left undefined.
  variable_list flatten(const Values& values, const Wanted& wanted) const {
    variable_list flat, spare;
    flat.reserve(ports.size());
    for (const Port& port : ports) {
      const c10::ArrayRef<at::Tensor> tensors = tensors_in(values[port.name], spare);
      for (size_t i = 0; i < port.count; ++i) {
        flat.push_back(i < tensors.size() && wanted.has(port.name, i) ? tensors[i] : at::Tensor());
      }
    }
    return flat;
  }

  /// Selects the tensors whose flat index satisfies `is_wanted`.
  Wanted select(c10::function_ref<bool(size_t)> is_wanted) const {
    Wanted wanted;
    size_t place = 0;
    for (const Port& port : ports) {
      for (size_t i = 0; i < port.count; ++i) {
        if (is_wanted(place++)) wanted.add(port.name, i);
      }
    }
    return wanted;
  }

  c10::SmallVector<Port, 4> ports;
};

/// What a backward node keeps besides its SavedVariables: the rules, the non-tensor arguments and tensor metadata.
struct Record {
  Call call_with(const PortList& ports, const variable_list& tensors) const {
    Call restored = call;
    for (const auto& [name, value] : ports.by_name(tensors, call)) restored.set(name, value);
    return restored;
  }

  variable_list vjp(const variable_list& saved_tensors, const variable_list& gradients, const Wanted& wanted) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return inputs.flatten(rules->vjp(call_with(saved, saved_tensors), outputs.by_name(gradients, call), wanted),
                          wanted);
  }

  std::shared_ptr<const Rules> rules;
  Name operator_name;
  Call call;
  PortList inputs, outputs, saved;
};

class Backward final : public torch::autograd::Node {
 public:
  Backward(Record&& record, const variable_list& inputs)
      : Node(torch::autograd::collect_next_edges(inputs)), record_(std::move(record)) {}

  /// Saves the `candidates` that the vjp reads. None is a differentiable output, so there is no reference cycle.
  void save(const Values& candidates, const Values& produced) {
    const Wanted wanted =
        record_.inputs.select([&](size_t place) { return should_compute_output(place) && !is_constant(place); });
    variable_list tensors;
    tensors.reserve(record_.inputs.ports.size());
    for (const auto& [name, value] : candidates) {
      if (record_.rules->saves(name, wanted, produced)) record_.saved.append(name, value, tensors);
    }
    saved_.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) saved_.emplace_back(tensor, /*is_output=*/false);
  }

  std::string name() const override { return std::string(record_.operator_name) + "Backward"; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (auto& tensor : saved_) tensor.reset_data();
  }

  variable_list apply(variable_list&& gradients) override {
    if (served_.empty()) return record_.vjp(unpack(), gradients, wanted_by_graph_task());
    const ledger::Serving serving(served_);
    const ledger::Clock::time_point start = ledger::Clock::now();
    variable_list results = record_.vjp(unpack(), gradients, wanted_by_graph_task());
    ledger::count("backward", served_, {}, ledger::Clock::now() - start);
    return results;
  }

  // Builds this node's part of compiled autograd's cache key.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& key) const override {
    key.collect(name());
    for (const auto& [argument, value] : record_.call.values()) key.collect(c10::str(argument, value));
    for (const PortList* list : {&record_.inputs, &record_.outputs}) {
      for (const Port& port : list->ports) {
        for (const Layout& layout : record_.call.layouts(port.name)) {
          key.collect(c10::str(port.name, layout.sizes.size(), layout.channels_last, layout.options));
        }
      }
    }
    // Sizes are collected as SymInts, so they can become dynamic and one graph serves any number of boxes or points.
    Call(record_.call).for_each_size([&](c10::SymInt& size) { key.collect(size); });
    key.collect(saved_, /*is_output=*/false);
  }

  variable_list apply_with_saved(const variable_list& gradients,
                                 torch::dynamo::autograd::SwapSavedVariables& tracer) override {
    namespace compiled = torch::dynamo::autograd;
    tracer.before(saved_);
    std::vector<c10::IValue> saved = c10::fmap<c10::IValue>(unpack());  // the tensors, and then the sizes
    std::vector<at::TypePtr> types(saved.size(), at::TensorType::get());
    record_.call.for_each_size([&](c10::SymInt& size) {
      tracer.before(size);
      saved.emplace_back(size);
      types.push_back(at::SymIntType::get());
      tracer.after(size);
    });
    const auto vjp = [record = record_, wanted = wanted_by_graph_task(), tensor_count = saved_.size()](
                         const variable_list& traced_gradients, const std::vector<c10::IValue>& traced_saved) {
      auto next = traced_saved.begin();
      variable_list tensors;
      while (tensors.size() < tensor_count) tensors.push_back((next++)->toTensor());
      Record resized = record;
      resized.call.for_each_size([&](c10::SymInt& size) { size = (next++)->toSymInt(); });
      return resized.vjp(tensors, traced_gradients, wanted);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function = compiler->bind_function(tracer.get_py_compiler(), "FovealBackward", vjp, types,
                                                         /*is_custom_function=*/true, /*is_traceable=*/true);
    const auto shapes = compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
        compiled::get_input_metadata(next_edges()));
    variable_list results =
        compiler->call_function(tracer.get_py_compiler(), "apply_functional", function, gradients, saved, shapes);
    tracer.after(saved_);
    return results;
  }

 private:
  /// Whether an input came from without_derivative().
  bool is_constant(size_t place) const {
    const torch::autograd::Node* next = next_edge(place).function.get();
    return next != nullptr && typeid(*next) == typeid(torch::autograd::UndefinedGradBackward);
  }

  Wanted wanted_by_graph_task() const {
    return record_.inputs.select(
        [&](size_t place) { return task_should_compute_output(place) && !is_constant(place); });
  }

  variable_list unpack() {
    const std::scoped_lock lock(mutex_);
    return c10::fmap(saved_, [](const torch::autograd::SavedVariable& tensor) { return tensor.unpack(); });
  }

  Record record_;
  std::string_view served_ = ledger::serving();
  std::vector<torch::autograd::SavedVariable> saved_;
};

class AutogradKernel final : public c10::OperatorKernel {
 public:
  explicit AutogradKernel(std::shared_ptr<const Rules> rules) : rules_(std::move(rules)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const std::vector<c10::Argument>& formals = op.schema().arguments();
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, formals.size());
    const bool reverse = needs_gradient(arguments), forward = has_tangent(arguments);
    if (!reverse && !forward) return run_below_autograd(op, keys, stack);

    Record record{rules_, op.schema().name(), {}, {}, {}, {}};
    variable_list inputs, outputs, spare;
    inputs.reserve(formals.size());
    for (size_t i = 0; i < formals.size(); ++i) {
      const Name name = name_in_rules(formals[i].name());
      const c10::ArrayRef<at::Tensor> tensors = tensors_in(arguments[i], spare);
      record.inputs.append(name, arguments[i], inputs);
      record.call.remember_layouts(name, tensors);
      if (tensors.empty()) record.call.set(name, arguments[i]);
    }

    run_below_autograd(op, keys, stack);

    Values produced, indices;
    const c10::ArrayRef<c10::IValue> results = torch::jit::last(*stack, rules_->results().size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Name name = rules_->results()[i];
      if (any_tensor(results[i], is_differentiable)) {
        produced.set(name, results[i]);
        record.outputs.append(name, results[i], outputs);
        record.call.remember_layouts(name, tensors_in(results[i], spare));
      } else {
        indices.set(name, results[i]);
      }
    }

    if (reverse) {
      Values candidates = record.inputs.by_name(inputs, record.call);
      candidates.add(indices);
      const auto node = make_node<Backward>(forward ? Record(record) : std::move(record), inputs);
      node->save(candidates, produced);
      torch::autograd::set_history(outputs, node);
      announce_node(node);
    }
    // NOLINTNEXTLINE(bugprone-use-after-move): it is moved only without a tangent
    if (forward) propagate_tangents(record, inputs, indices, outputs);
  }

 private:
  void propagate_tangents(const Record& record, const variable_list& inputs, const Values& indices,
                          const variable_list& outputs) const {
    variable_list primals = inputs;
    variable_list tangents(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_differentiable(inputs[i])) continue;
      tangents[i] = inputs[i]._fw_grad(0);
      primals[i] = inputs[i]._fw_primal(0);
    }
    Call call = record.call_with(record.inputs, primals);
    for (const auto& [name, value] : indices) call.set(name, value);

    const Wanted all = record.outputs.select([](size_t /*place*/) { return true; });
    const variable_list pushed =
        record.outputs.flatten(rules_->jvp(call, record.inputs.by_name(tangents, call), all), all);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const at::Tensor tangent =
          pushed[i].defined() ? pushed[i].to(outputs[i].scalar_type()) : at::zeros_like(outputs[i]);
      outputs[i]._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
    }
  }

  std::shared_ptr<const Rules> rules_;
};

class TwinKernel final : public c10::OperatorKernel {
 public:
  explicit TwinKernel(const char* twin) : twin_(twin) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (!needs_gradient(arguments) && !has_tangent(arguments)) return run_below_autograd(op, keys, stack);
    const c10::OperatorHandle twin = c10::Dispatcher::singleton().findSchemaOrThrow(twin_, "");
    twin.redispatchBoxed(keys, stack);
    torch::jit::drop(*stack, twin.schema().returns().size() - 1);
  }

 private:
  const char* twin_;
};

}  // namespace

torch::CppFunction autograd_kernel_of_constants() {
  return torch::CppFunction::makeFromBoxedFunction<run_below_autograd>();
}

torch::CppFunction autograd_kernel_through(const char* twin) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<TwinKernel>(twin));
}

torch::CppFunction autograd_kernel(std::shared_ptr<const Rules> rules) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(std::move(rules)));
}

}  // namespace foveal
