// An operator's arguments as named values, which is how derivative rules see them.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <string_view>
#include <utility>
#include <vector>

namespace foveal {

/// The name of an argument or a result. It points into a schema or a literal, so it outlives every call.
using Name = std::string_view;

/// The name of a forward operator's output. In the rules, a gradient has the same name as its primal, so this also
/// names the argument that backward schemas call "grad".
inline constexpr Name kOutput = "output";

inline Name name_in_rules(Name name_in_schema) {
  return name_in_schema == "grad" ? kOutput : name_in_schema;
}

/// The tensors in a value: none, one, or those of a list. Undefined ones are included.
std::vector<at::Tensor> tensors_in(const c10::IValue& value);

/// As above, but does not allocate for a single tensor or none. `spare` is the backing storage for a list.
c10::ArrayRef<at::Tensor> tensors_in(const c10::IValue& value, std::vector<at::Tensor>& spare);

/// `value` with its tensors replaced, in the order of tensors_in().
c10::IValue with_tensors(const c10::IValue& value, const std::vector<at::Tensor>& tensors);

/// A small map from names to IValues. None and undefined tensors count as absent.
class Values {
 public:
  using Entry = std::pair<Name, c10::IValue>;

  /// None if absent.
  const c10::IValue& operator[](Name name) const;
  bool has(Name name) const { return !(*this)[name].isNone(); }
  bool empty() const { return entries_.empty(); }
  void set(Name name, c10::IValue value);
  /// Sums tensors, or lists of them, by name.
  void add(const Values& terms);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  c10::SmallVector<Entry, 10> entries_;
};

/// A tensor's metadata. It is kept in place of the tensor when the backward pass does not need the data.
struct Layout {
  explicit Layout(const at::Tensor& tensor);
  /// A scalar zero of this dtype, expanded to these sizes.
  at::Tensor expanded_zeros() const;

  c10::SymDimVector sizes;
  at::TensorOptions options;
  bool channels_last;
};

class Call {
 public:
  const c10::IValue& operator[](Name name) const { return values_[name]; }
  bool has(Name name) const { return values_.has(name); }
  const Values& values() const { return values_; }
  void set(Name name, c10::IValue value) { values_.set(name, std::move(value)); }
  [[nodiscard]] Call with(Name name, c10::IValue value) const;

  /// One layout for a tensor, one for each member of a list, and none for a name that was never remembered.
  c10::ArrayRef<Layout> layouts(Name name) const;
  const Layout& layout(Name name) const { return layouts(name).at(0); }
  /// Whether a feature map's gradient is channels-last. It follows the map, unless the call sets "contiguous".
  bool keeps_channels_last(const Layout& map) const;
  /// Calls `visit` with every size of every layout.
  void for_each_size(c10::function_ref<void(c10::SymInt&)> visit);
  void remember_layouts(Name name, c10::ArrayRef<at::Tensor> tensors);

 private:
  Values values_;
  // Parallel arrays. The members of a tensor list are adjacent.
  c10::SmallVector<Name, 4> owners_;
  c10::SmallVector<Layout, 4> layouts_;
};

}  // namespace foveal
