#include "layer/checks.h"

#include <limits>

namespace foveal {
namespace {

bool is_supported_float(at::ScalarType type) {
  return type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
}

}  // namespace

std::string Checks::printable(at::ScalarType type) {
  return type == at::ScalarType::Undefined ? "undefined" : std::string(c10::getDtypeNames(type).first);
}

namespace {
thread_local std::string last_refusal_message;
}  // namespace

const std::string& last_refusal() {
  return last_refusal_message;
}

void Checks::refuse(std::string message) {
  last_refusal_message = message;
  throw Refusal({__func__, __FILE__, __LINE__}, std::move(message));
}

void Checks::rank(const char* name, const at::Tensor& tensor, int64_t rank, const char* axes) const {
  that(tensor.defined(), name, " must have the shape ", axes, ", but is undefined");
  that(tensor.dim() == rank, name, " must have the shape ", axes, ", but has ", tensor.sym_sizes());
}

void Checks::shape(const char* name, const at::Tensor& tensor, c10::SymIntArrayRef sizes) const {
  that(tensor.defined(), name, " must have the shape ", sizes, ", but is undefined");
  const c10::SymIntArrayRef actual = tensor.sym_sizes();
  that(actual.size() == sizes.size(), name, " must have the shape ", sizes, ", but has ", actual);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    that(actual[axis].sym_eq(sizes[axis]), name, " must have the shape ", sizes, ", but has ", actual);
  }
}

void Checks::at_least(const char* name, const c10::SymInt& value, int64_t minimum) const {
  that(value.sym_ge(minimum), name, " must be at least ", minimum, ", but is ", value);
}

void Checks::floating(const char* name, const at::Tensor& tensor) const {
  that(is_supported_float(tensor.scalar_type()), name, " must be float32, float64, float16 or bfloat16, but is ",
       tensor.scalar_type());
}

void Checks::picture(const char* name, const at::Tensor& tensor) const {
  that(is_supported_float(tensor.scalar_type()) || is_integer_picture(tensor.scalar_type()), name,
       " must be float32, float64, float16, bfloat16, uint8, int16 or uint16, but is ", tensor.scalar_type());
}

void Checks::real(const char* name, const at::Tensor& tensor) const {
  const at::ScalarType type = tensor.scalar_type();
  that(is_supported_float(type) || at::isIntegralType(type, /*includeBool=*/false), name,
       " must be float32, float64, float16, bfloat16 or of an integer type, but is ", type);
}

void Checks::integer(const char* name, const at::Tensor& tensor) const {
  that(at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false), name, " must be of an integer type, but is ",
       tensor.scalar_type());
}

void Checks::same_device(const char* name, const at::Tensor& tensor, const char* other_name,
                         const at::Tensor& other) const {
  that(other.defined(), other_name, " must be a tensor, but is undefined");
  that(tensor.device() == other.device(), name, " must be on the same device as ", other_name, " (", other.device(),
       "), but is on ", tensor.device());
}

void Checks::same_device_and_dtype(const char* name, const at::Tensor& tensor, const char* other_name,
                                   const at::Tensor& other) const {
  same_device(name, tensor, other_name, other);
  that(tensor.scalar_type() == other.scalar_type(), name, " must have the same type as ", other_name, " (",
       other.scalar_type(), "), but is ", tensor.scalar_type());
}

void Checks::output_mask(const c10::List<bool>& mask, size_t length) const {
  that(mask.size() == length, "output_mask must hold ", length, " flags, but holds ", mask.size());
}

void Checks::map_extents(const char* name, c10::SymIntArrayRef extents) const {
  // Kernels index each axis with int32, and need headroom for the neighbouring taps.
  constexpr int64_t kLongestAxis = std::numeric_limits<int32_t>::max() - 255;
  for (const c10::SymInt& extent : extents) {
    that(extent.sym_ge(1), name, " must not be an empty map: its spatial sizes must be at least 1, but are ", extents);
    that(extent.maybe_as_int().value_or(0) <= kLongestAxis, name, "'s spatial sizes must be at most ", kLongestAxis,
         ", but are ", extents);
  }
}

void Checks::directions(const std::optional<at::Tensor>& directions, const char* coordinates_name,
                        const at::Tensor& coordinates) const {
  if (!directions || !directions->defined()) return;
  c10::SymDimVector sizes(coordinates.sym_sizes());
  sizes.insert(sizes.begin(), directions->dim() > 0 ? directions->sym_size(0) : 1);
  shape("directions", *directions, sizes);
  floating("directions", *directions);
  same_device("directions", *directions, coordinates_name, coordinates);
}

void Checks::few_directions(const std::optional<at::Tensor>& directions) const {
  constexpr int64_t kMost = 16;
  if (!directions || !directions->defined()) return;
  that(directions->sym_size(0).sym_le(kMost), "directions must hold at most ", kMost, ", but holds ",
       directions->sym_size(0));
}

}  // namespace foveal
