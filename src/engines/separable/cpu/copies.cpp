// Nearest pixels and labels, in any type. Labels start as nearest pixels too, and only those whose taps differ vote.
#include <cstring>
#include <vector>

#include "core/cpu/vec.h"
#include "core/portable/tasks.h"
#include "engines/separable/cpu/kernels.h"
#include "engines/separable/labels.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Calls `body` with an unsigned integer of so many bytes. Returns false if there is none.
template <typename Body>
bool with_word(int64_t bytes, const Body& body) {
  if (bytes == 1 || bytes == 2) bytes == 1 ? body(uint8_t{}) : body(uint16_t{});
  if (bytes == 4 || bytes == 8) bytes == 4 ? body(uint32_t{}) : body(uint64_t{});
  return bytes <= 8 && (bytes & (bytes - 1)) == 0;
}

int32_t source_of(const SeparableJob& job, int axis, int64_t i) {
  return job.result == SeparableJob::Result::kLabels ? job.tables[axis].nearest[i] : job.tables[axis].taps[i].first;
}

/// Copies the *cells* of a row: elements, or whole pixels if their channels lie together on both sides.
class RowCopier {
 public:
  RowCopier(const SeparableJob& job, int64_t channels)
      : cell_(channels * bytes_of(job.input.element)),
        step_(job.output.stride[4] * bytes_of(job.input.element)),
        offsets_(job.output.size[4]) {
    const int64_t from_step = job.input.stride[4] * bytes_of(job.input.element);
    for (int64_t x = 0; x < std::ssize(offsets_); ++x) offsets_[x] = source_of(job, 0, x) * from_step;
    const bool repays_its_list = job.output.elements() / channels >= 16 * job.output.size[4];
    if (kHasVectorRegisters && is_dense() && from_step == cell_ && cell_ < kWindow && repays_its_list)
      list_windows(job.input.size[4] * cell_);
  }

  bool is_dense() const { return step_ == cell_; }
  int64_t bytes() const { return cell_ * std::ssize(offsets_); }

  void copy(const char* from, char* to) const {
    if (!windows_.empty()) return shuffle(from, to);
    const auto copy_all = [from, to, step = step_, offsets = offsets_.data(),
                           count = std::ssize(offsets_)](size_t cell) __attribute__((always_inline)) {
      _Pragma("GCC unroll 4") for (int64_t x = 0; x < count; ++x) std::memcpy(to + x * step, from + offsets[x], cell);
    };
    if (with_word(cell_, [&](auto word) { copy_all(sizeof(word)); })) return;
    cell_ == 3 ? copy_all(3) : cell_ == 12 ? copy_all(12) : copy_all(cell_);
  }

 private:
  static constexpr int64_t kWindow = 16;

  /// Sixteen bytes of the result, which one shuffle picks from sixteen of the input.
  struct Window {
    uint8_t picks[kWindow];
    int64_t from;
  };

  int64_t start_of(int64_t window) const { return std::min(window * kWindow, bytes() - kWindow); }

  void list_windows(int64_t row_bytes) {
    if (std::min(row_bytes, bytes()) < kWindow) return;
    std::vector<int64_t> sources;
    for (const int64_t offset : offsets_) {
      for (int64_t byte = 0; byte < cell_; ++byte) sources.push_back(offset + byte);
    }
    windows_.resize(divide_up(bytes(), kWindow));
    for (int64_t index = 0; index < std::ssize(windows_); ++index) {
      const int64_t* own = &sources[start_of(index)];
      const auto [low, high] = std::minmax_element(own, own + kWindow);
      if (*high - *low >= kWindow) return windows_.clear();
      windows_[index].from = std::min(*low, row_bytes - kWindow);
      for (int i = 0; i < kWindow; ++i) windows_[index].picks[i] = uint8_t(own[i] - windows_[index].from);
    }
  }

  void shuffle([[maybe_unused]] const char* from, char* to) const {
    const auto pick = [=]([[maybe_unused]] const Window& window, [[maybe_unused]] char* own) {
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
      const auto read = [](const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); };
      _mm_storeu_si128(reinterpret_cast<__m128i*>(own), _mm_shuffle_epi8(read(from + window.from), read(window.picks)));
#elif defined(__aarch64__)
      const uint8x16_t bytes = vld1q_u8(reinterpret_cast<const uint8_t*>(from + window.from));
      vst1q_u8(reinterpret_cast<uint8_t*>(own), vqtbl1q_u8(bytes, vld1q_u8(window.picks)));
#endif
    };
    const Window *window = windows_.data(), *last = &windows_.back();
    _Pragma("GCC unroll 4") for (char* own = to; window != last; ++window, own += kWindow) pick(*window, own);
    pick(*last, to + bytes() - kWindow);
  }

  int64_t cell_, step_;
  std::vector<int64_t> offsets_;
  std::vector<Window> windows_;
};

/// Finds the results of a row whose taps hold more than one label, and gives them the winner.
class LabelVotes {
 public:
  explicit LabelVotes(const SeparableJob& job) : job_(job), is_mixed_(job.input.size[4] + 1) {}

  void correct(const char* plane, int64_t z, int64_t y, char* to) {
    const geometry::TapRange slices = job_.tables[2].taps[z], rows = job_.tables[1].taps[y];
    const char* corner = plane + (slices.first * job_.input.stride[2] + rows.first * job_.input.stride[3]) *
                                     bytes_of(job_.input.element);
    const int64_t below = rows.count > 1 ? job_.input.stride[3] : 0,
                  behind = slices.count > 1 ? job_.input.stride[2] : 0;
    if (std::tuple(corner, below, behind) != std::exchange(compared_, {corner, below, behind})) {
      with_word(bytes_of(job_.input.element),
                [&]<typename Word>(Word) { compare(reinterpret_cast<const Word*>(corner), below, behind); });
      mixed_.clear();
      const bool has_any = std::memchr(is_mixed_.data(), 1, is_mixed_.size()) != nullptr;
      for (int32_t x = 0; x < job_.tables[0].size && has_any; ++x) {
        if (is_mixed_[job_.tables[0].taps[x].first] != 0) mixed_.push_back(x);
      }
    }
    dispatch_element_type(job_.input.element, [&]<typename Stored>(Stored) {
      for (const int64_t x : mixed_)
        reinterpret_cast<Stored*>(to)[x * job_.output.stride[4]] =
            winning_label(job_, reinterpret_cast<const Stored*>(plane), {x, y, z});
    });
  }

 private:
  /// Marks each column whose labels in the four rows, and those of the next column, are not all the same.
  template <typename Word>
  void compare(const Word* a, int64_t below, int64_t behind) {
    const Word *b = a + below, *c = a + behind, *d = c + below;
    uint8_t* __restrict is_mixed = is_mixed_.data();
    const auto walk = [=, last = job_.input.size[4] - 1](int64_t step) __attribute__((always_inline)) {
      const auto differences = [=](int64_t i, Word own) {
        return (a[i] ^ own) | (b[i] ^ own) | (c[i] ^ own) | (d[i] ^ own);
      };
      FOVEAL_VECTORIZE
      for (int64_t x = 0; x < last; ++x)
        is_mixed[x] = Word(differences(x * step, a[x * step]) | differences((x + 1) * step, a[x * step])) != 0;
      is_mixed[last] = differences(last * step, a[last * step]) != 0;
    };
    job_.input.stride[4] == 1 ? walk(1) : walk(job_.input.stride[4]);
  }

  const SeparableJob& job_;
  std::tuple<const char*, int64_t, int64_t> compared_{};
  std::vector<uint8_t> is_mixed_;  // by the input's column
  std::vector<int32_t> mixed_;     // the results' columns
};

}  // namespace

void copy_pixels(const SeparableJob& job) {
  const View &input = job.input, &output = job.output;
  const bool votes = job.result == SeparableJob::Result::kLabels;
  const int64_t together = input.stride[1] == 1 && output.stride[1] == 1 && !votes ? input.size[1] : 1;
  const RowCopier copier(job, together);
  const int64_t per_image = input.size[1] / together,
                rows = output.size[0] * per_image * output.size[2] * output.size[3];
  const int64_t workers = workers_for(double(rows) * (20 + double(copier.bytes()) / (votes ? 1 : 8))),
                tasks = std::min(rows, 4 * workers);
  run_tasks(tasks, workers, [&](int64_t task) {
    LabelVotes labels(job);
    const Range own = Range::part(rows, tasks, task);
    const char *last_from = nullptr, *last_to = nullptr;
    for (int64_t row = own.begin; row < own.end;) {
      const int64_t slice = row / output.size[3], z = slice % output.size[2], plane = slice / output.size[2];
      const auto start_of = [&](const View& map) {
        return static_cast<char*>(map.address(plane / per_image * map.stride[0] + plane % per_image * map.stride[1]));
      };
      char *const from_plane = start_of(input), *const to_plane = start_of(output);
      for (int64_t y = row % output.size[3]; y < output.size[3] && row < own.end; ++y, ++row) {
        const char* from =
            from_plane +
            (source_of(job, 2, z) * input.stride[2] + source_of(job, 1, y) * input.stride[3]) * bytes_of(input.element);
        char* to = to_plane + (z * output.stride[2] + y * output.stride[3]) * bytes_of(input.element);
        from == last_from&& copier.is_dense() && !votes ? void(std::memcpy(to, last_to, copier.bytes()))
                                                        : copier.copy(from, to);
        if (votes) labels.correct(from_plane, z, y, to);
        last_from = from, last_to = to;
      }
    }
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
