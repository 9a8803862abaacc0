// Numbers and tensors, from the fuzzer's bytes.
#pragma once

#include <ATen/ATen.h>

#include <limits>
#include <random>
#include <span>
#include <vector>

namespace foveal::fuzz {

using Sizes = std::vector<int64_t>;

class Draw {
 public:
  Draw(const uint8_t* data, size_t size) : bytes_(data, size), random_(between(1, 1 << 16)) {}

  /// `low` once the bytes have run out.
  int64_t between(int64_t low, int64_t high) {
    int64_t number = 0;
    for (int64_t reach = 1; reach <= high - low && !bytes_.empty(); reach *= 256, bytes_ = bytes_.subspan(1)) {
      number += reach * bytes_[0];
    }
    return low + number % (high - low + 1);
  }

  bool flag() { return between(0, 1) == 1; }
  /// False once the bytes have run out, so a short input makes a valid call.
  bool one_in(int64_t count) { return between(1, count) == count; }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// Around the widths of vectors and tiles.
  int64_t count() { return one_of<int64_t>({1, 0, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65}); }
  /// Now and then large enough for a map to be cut into bands.
  int64_t extent() { return one_in(40) ? 100 : one_of<int64_t>({1, 2, 3, 4, 5, 8, 16, 17, 40}); }

  int64_t hostile_integer() {
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max(), kBit = 1;
    return one_of<int64_t>({0, -1, 1, 2, -2, 1025, (kBit << 31) - 256, (kBit << 31) - 1, kBit << 31, kBit << 32,
                            kBit << 62, kMost, -(kBit << 31), -(kBit << 61)});
  }

  double hostile_number() { return hostile_number(between(0, 255)); }

  at::ScalarType feature_type() { return one_of({at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}); }
  at::ScalarType whole_type() { return one_of({at::kByte, at::kBool, at::kShort, at::kInt, at::kLong}); }
  at::ScalarType coordinate_type() { return one_in(8) ? at::kLong : feature_type(); }

  /// Contiguous float64 values in [low, high), of which some may be whole, halves or hostile.
  at::Tensor values(const Sizes& sizes, double low, double high) {
    at::Tensor tensor = at::empty(sizes, at::kDouble);
    const auto hostile_share = one_of({0.0, 0.02, 0.3, 1.0}), round_share = one_of({0.0, 0.5});
    std::uniform_real_distribution<double> unit;
    for (double& value : std::span(tensor.data_ptr<double>(), tensor.numel())) {
      value = low + (high - low) * unit(random_);
      if (unit(random_) < round_share) value = std::round(2 * value) / 2;
      if (unit(random_) < hostile_share) value = hostile_number(random_());
    }
    return tensor;
  }

  /// The tensor in a type and under any strides. Its storage ends with its last element, so an overrun is seen.
  /// An expanded axis repeats its first slice, so it changes the values.
  at::Tensor laid_out(const at::Tensor& tensor, at::ScalarType type, bool may_expand = true) {
    const int64_t rank = tensor.dim(), layout = between(0, 5);
    if (rank == 0) return tensor.to(type);
    Sizes order(rank), strides(rank);  // from the innermost axis outwards
    for (int64_t i = 0; i < rank; ++i) order[i] = rank - 1 - i;
    if (layout == 1 && rank > 2) std::rotate(order.begin(), order.end() - 2, order.end() - 1);  // channels last
    if (layout == 2) std::shuffle(order.begin(), order.end(), random_);
    const int64_t expanded = may_expand && layout == 3 && tensor.numel() > 0 ? between(0, rank - 1) : -1;
    const at::Tensor distinct = expanded < 0 ? tensor : tensor.narrow(expanded, 0, 1);
    int64_t stride = layout == 4 ? 2 : 1;
    for (const int64_t axis : order) {
      strides[axis] = stride;
      stride = stride * std::max<int64_t>(distinct.size(axis), 1) + (layout == 5 ? 1 : 0);
    }
    return at::empty_strided(distinct.sizes(), strides, type).copy_(distinct).expand(tensor.sizes());
  }

  at::Tensor tensor(const Sizes& sizes, at::ScalarType type, double low = -1, double high = 1) {
    return laid_out(values(sizes, low, high), type);
  }

  /// Mostly none.
  c10::IValue directions(const at::Tensor& coordinates) {
    if (!one_in(3)) return {};
    Sizes sizes = coordinates.sizes().vec();
    sizes.insert(sizes.begin(), between(0, 4));
    return tensor(sizes, feature_type());
  }

  /// Whether the operator at hand may get integer pictures.
  bool takes_pictures = false;

  c10::List<bool> flags(size_t count) {
    c10::List<bool> list;
    while (list.size() < count) list.push_back(!flag());
    return list;
  }

 private:
  static double hostile_number(uint64_t index) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    constexpr double kMagnitudes[] = {NAN, kInfinity, 1e30, 3e38, 1e300, 1e-42, 1e-310, 0, 1, 0x1p24, 0x1p31, 0x1p63};
    return (index % 2 == 0 ? 1 : -1) * kMagnitudes[index / 2 % std::size(kMagnitudes)];
  }

  std::span<const uint8_t> bytes_;
  std::minstd_rand random_;
};

}  // namespace foveal::fuzz
