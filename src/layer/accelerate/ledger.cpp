#include "layer/accelerate/ledger.h"

#include <algorithm>
#include <atomic>
#include <span>

namespace foveal::ledger {
namespace {

/// A hash table slot, which is empty if all zero.
struct Entry {
  std::atomic<uint64_t> hash;
  std::atomic<int64_t> count, nanoseconds;
  std::atomic<int64_t> length;  // of the key; a release store publishes the key
  char key[480];                // the kind, the subject and the reason, each ended by a tab
};
static_assert(std::atomic<int64_t>::is_always_lock_free);
/// For Python's struct module. It takes the place of a ledger's first entry.
constexpr std::string_view kEntryFormat = "8xqqq480s";

/// A hash table with linear probing.
struct Ledger {
  /// Returns false if the key is new and probing finds no empty slot.
  static bool add(std::span<Entry> entries, std::string_view kind, std::string_view subject, std::string_view reason,
                  Clock::duration time) {
    constexpr size_t kMaxProbes = 32;
    char key[sizeof(Entry::key)];
    size_t length = 0;
    for (const std::string_view part : {kind.substr(0, 16), subject.substr(0, 64), reason.substr(0, 384)}) {
      length += part.copy(key + length, part.size());
      key[length++] = '\t';
    }
    const uint64_t hash = std::hash<std::string_view>()({key, length}) | uint64_t{1} << 63;
    for (size_t step = 0; step < kMaxProbes; ++step) {
      Entry& entry = entries[(hash + step) % entries.size()];
      uint64_t found = entry.hash.load(std::memory_order_relaxed);
      if (found == 0 && entry.hash.compare_exchange_strong(found, hash)) {
        std::copy_n(key, length, entry.key);
        entry.length.store(int64_t(length), std::memory_order_release);
      } else if (found != hash) {
        continue;
      }
      entry.nanoseconds.fetch_add(std::chrono::nanoseconds(time).count(), std::memory_order_relaxed);
      entry.count.fetch_add(1, std::memory_order_relaxed);
      return true;
    }
    return false;
  }

  at::Tensor memory;
  std::span<Entry> entries;
  Ledger* next;
};

/// An append-only list. A forked child keeps writing to its ancestors' ledgers.
std::atomic<Ledger*> ledgers = nullptr;

}  // namespace

void open(const at::Tensor& memory) {
  const size_t count = memory.nbytes() / sizeof(Entry);
  TORCH_CHECK(memory.is_cpu() && memory.is_contiguous() && count > 2, "foveal: a ledger must be a block of memory");
  std::ranges::copy(kEntryFormat, static_cast<char*>(memory.data_ptr()));
  ledgers = new Ledger{memory, {static_cast<Entry*>(memory.data_ptr()) + 1, count - 1}, ledgers};
}

void count(std::string_view kind, std::string_view subject, std::string_view reason, Clock::duration time) {
  for (Ledger* ledger = ledgers; ledger != nullptr; ledger = ledger->next) {
    // Error messages contain sizes, so the set of reasons is unbounded. They get their own half of the table, so that
    // they cannot crowd out the totals.
    const std::span<Entry> totals = ledger->entries.first(ledger->entries.size() / 2);
    const std::span<Entry> reasons = ledger->entries.subspan(totals.size());
    const bool is_call = kind != "adapter";
    if (!Ledger::add(is_call && !reason.empty() ? reasons : totals, kind, subject, reason, time))
      Ledger::add(totals, kind, subject, "other reasons", time);
  }
}

std::string_view& serving() {
  thread_local std::string_view name;
  return name;
}

}  // namespace foveal::ledger
