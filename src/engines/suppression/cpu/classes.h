#pragma once

#include <c10/util/flat_hash_map.h>

#include <vector>

namespace foveal::cpu {

/// The classes, renumbered from 0.
struct Classes {
  Classes(const int64_t* labels, int64_t count) {
    if (labels == nullptr) {
      sizes = {count};
      return;
    }
    ska::flat_hash_map<int64_t, int64_t> numbers;
    numbers_of_boxes.resize(count);
    for (int64_t box = 0; box < count; ++box) {
      const auto [entry, is_new] = numbers.emplace(labels[box], std::ssize(sizes));
      if (is_new) sizes.push_back(0);
      ++sizes[numbers_of_boxes[box] = entry->second];
    }
  }

  int64_t of(int64_t box) const { return numbers_of_boxes.empty() ? 0 : numbers_of_boxes[box]; }

  std::vector<int64_t> numbers_of_boxes, sizes;
};

}  // namespace foveal::cpu
