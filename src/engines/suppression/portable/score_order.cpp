#include "engines/suppression/portable/score_order.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <utility>

#include "geometry/overlap.h"

namespace foveal::cpu {
namespace {

template <typename Key, typename Index>
struct Entry {
  Key key;
  Index index;
};

template <typename Item>
void insertion_sort(std::span<Item> items) {
  for (size_t i = 1; i < items.size(); ++i) {
    const Item item = items[i];
    size_t place = i;
    for (; place > 0 && item.key < items[place - 1].key; --place) items[place] = items[place - 1];
    items[place] = item;
  }
}

/// A stable MSD radix sort. Each level maps the actual key range onto about twice as many buckets as there are keys, so
/// after one or two levels the final insertion sort has little to do.
template <typename Item, typename Index = decltype(Item::index)>
void radix_sort(std::span<Item> items, std::span<Item> spare) {
  constexpr size_t kInsertionSortSize = 24;
  constexpr int kMaxRadixBits = 15;
  if (items.size() <= kInsertionSortSize) return insertion_sort(items);
  auto lowest = items[0].key, highest = lowest;
  for (const Item& item : items) lowest = std::min(lowest, item.key), highest = std::max(highest, item.key);
  if (lowest == highest) return;
  const int bits = std::min(int(std::bit_width(items.size())) + 1, kMaxRadixBits);
  const int shift = std::max(int(std::bit_width(highest - lowest)) - bits, 0);

  std::vector<Index> ends(((highest - lowest) >> shift) + 1);
  for (const Item& item : items) ++ends[(item.key - lowest) >> shift];
  Index start = 0, fullest = 0;
  for (Index& end : ends) {
    fullest = std::max(fullest, end);
    start += std::exchange(end, start);
  }
  for (const Item& item : items) spare[ends[(item.key - lowest) >> shift]++] = item;

  for (size_t bucket = 0, begin = 0; fullest > kInsertionSortSize && bucket < ends.size(); begin = ends[bucket++]) {
    const size_t count = ends[bucket] - begin;
    if (count > kInsertionSortSize) radix_sort(spare.subspan(begin, count), items.subspan(begin, count));
  }
  std::copy_n(spare.begin(), items.size(), items.begin());
  insertion_sort(items);
}

template <typename T>
auto key_of(T score) {
  return geometry::descending_key(score);
}

uint64_t key_of(uint64_t key) {
  return key;
}

template <typename T, typename Index>
std::vector<int64_t> order_of(const T* scores, size_t count) {
  using Item = Entry<decltype(key_of(T{})), Index>;
  const auto items = std::make_unique_for_overwrite<Item[]>(2 * count);
  for (size_t i = 0; i < count; ++i) items[i] = {key_of(scores[i]), Index(i)};
  radix_sort<Item>({items.get(), count}, {items.get() + count, count});
  std::vector<int64_t> order(count);
  for (size_t i = 0; i < count; ++i) order[i] = int64_t(items[i].index);
  return order;
}

}  // namespace

std::vector<int64_t> order_by_score(const View& scores) {
  const size_t count = scores.size[0];
  if (scores.element == Element::kDouble) return order_of<double, uint64_t>(scores.as<double>(), count);
  return count <= UINT32_MAX ? order_of<float, uint32_t>(scores.as<float>(), count)
                             : order_of<float, uint64_t>(scores.as<float>(), count);
}

std::vector<int64_t> order_by_key(const std::vector<uint64_t>& keys) {
  return order_of<uint64_t, uint64_t>(keys.data(), keys.size());
}

}  // namespace foveal::cpu
