#include "layer/call.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "layer/tensors.h"

namespace foveal {

std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
  if (value.isTensor()) return {value.toTensor()};
  if (value.isTensorList()) return value.toTensorVector();
  return {};
}

c10::ArrayRef<at::Tensor> tensors_in(const c10::IValue& value, std::vector<at::Tensor>& spare) {
  if (value.isTensor()) return value.toTensor();
  if (!value.isList()) return {};
  return spare = tensors_in(value);
}

c10::IValue with_tensors(const c10::IValue& value, const std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) return tensors.at(0);
  if (value.isTensorList()) return tensors;
  return value;
}

const c10::IValue& Values::operator[](Name name) const {
  static const c10::IValue none;
  const auto* found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? none : found->second;
}

void Values::set(Name name, c10::IValue value) {
  if (auto* found = std::ranges::find(entries_, name, &Entry::first); found != entries_.end()) entries_.erase(found);
  const bool absent = value.isNone() || (value.isTensor() && !value.toTensor().defined());
  if (!absent) entries_.emplace_back(name, std::move(value));
}

void Values::add(const Values& terms) {
  for (const auto& [name, term] : terms) {
    if (!has(name)) {
      set(name, term);
      continue;
    }
    std::vector<at::Tensor> sums = tensors_in(term);
    const std::vector<at::Tensor> earlier = tensors_in((*this)[name]);
    for (size_t i = 0; i < earlier.size(); ++i) sums.at(i) = earlier[i].add(sums.at(i));
    set(name, with_tensors(term, sums));
  }
}

Layout::Layout(const at::Tensor& tensor)
    : sizes(tensor.sym_sizes()), options(tensor.options()), channels_last(is_channels_last(tensor)) {}

at::Tensor Layout::expanded_zeros() const {
  return at::zeros({}, options).expand_symint(sizes);
}

Call Call::with(Name name, c10::IValue value) const {
  Call changed = *this;
  changed.set(name, std::move(value));
  return changed;
}

c10::ArrayRef<Layout> Call::layouts(Name name) const {
  const auto* first = std::ranges::find(owners_, name);
  return {layouts_.data() + (first - owners_.begin()), size_t(std::count(first, owners_.end(), name))};
}

bool Call::keeps_channels_last(const Layout& map) const {
  return map.channels_last && !(has("contiguous") && values_["contiguous"].toBool());
}

void Call::for_each_size(c10::function_ref<void(c10::SymInt&)> visit) {
  for (Layout& layout : layouts_) std::ranges::for_each(layout.sizes, visit);
}

void Call::remember_layouts(Name name, c10::ArrayRef<at::Tensor> tensors) {
  if (tensors.empty() || !tensors[0].defined() || !layouts(name).empty()) return;
  for (const at::Tensor& tensor : tensors) {
    owners_.push_back(name);
    layouts_.emplace_back(tensor);
  }
}

}  // namespace foveal
