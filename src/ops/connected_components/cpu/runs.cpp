// Union-find over *runs*, which are the stretches of set pixels in a row. Only the first and the last step touch
// every pixel, and threads share those by rows. The union-find between them has one thread for each image.
#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <vector>

#include "core/portable/memory.h"
#include "core/portable/tasks.h"
#include "core/routes.h"
#include "ops/connected_components/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

constexpr int kWordBits = 64;

/// One bit for each of up to 64 bytes, which is set if that is nonzero.
uint64_t nonzero_bits(const uint8_t* bytes, int64_t count) {
  constexpr uint64_t kLowSeven = 0x7F7F7F7F7F7F7F7F, kGather = 0x0002040810204081;
  uint64_t bits = 0;
  int64_t done = 0;
  for (; done + 8 <= count; done += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, bytes + done, 8);
    // The sum carries into each nonzero byte's top bit, and the product gathers those bits in the top byte.
    bits |= ((((eight & kLowSeven) + kLowSeven) | eight) & ~kLowSeven) * kGather >> 56 << done;
  }
  for (; done < count; ++done) bits |= uint64_t{bytes[done] != 0} << done;
  return bits;
}

/// The lengths of runs are hard to predict, so the last store overlaps the one before it, and leaves no tail.
void fill_run(int32_t* row, Range run, int32_t value) {
  constexpr int64_t kStep = 8;
  if (run.size() < kStep) return std::fill(row + run.begin, row + run.end, value);
  for (int64_t x = run.begin; x < run.end - kStep; x += kStep) {
    std::fill_n(row + x, kStep, value);
    asm("");  // or GCC widens the loop, and adds tails of its own
  }
  std::fill_n(row + run.end - kStep, kStep, value);
}

/// A row has two sets of *edges*, with a bit for each pixel: where a run begins, and where one has just ended.
struct Edges {
  uint64_t begins, ends;
};

class RunReader {
 public:
  explicit RunReader(const Edges* edges) : begins_{&edges->begins, edges->begins}, ends_{&edges->ends, edges->ends} {}

  /// There must be one.
  Range next() { return {begins_.next(), ends_.next()}; }

 private:
  struct Bits {
    int64_t next() {
      for (; bits == 0; first += kWordBits) bits = *(word += 2);
      const int64_t edge = first + std::countr_zero(bits);
      bits &= bits - 1;
      return edge;
    }

    const uint64_t* word;
    uint64_t bits;
    int64_t first = 0;
  };

  Bits begins_, ends_;
};

class Image {
 public:
  Image(const ComponentsJob& job, int64_t index)
      : job_(job),
        offset_(index * job.pixels()),
        words_(job.width / kWordBits + 1),
        edges_(job.rows() * words_),
        first_run_(job.rows() + 1) {}

  void find_edges(Range rows) {
    std::vector<uint8_t> flags(job_.value_bytes > 0 ? 2 * job_.width : 0);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const uint8_t* pixels = job_.masks + (offset_ + row * job_.width) * std::max(job_.value_bytes, 1);
      if (job_.value_bytes > 0) compare_values(std::exchange(pixels, flags.data()), flags.data());
      uint64_t last_pixel = 0;
      int64_t count = 0;
      for (int64_t word = 0; word < words_; ++word) {
        const int64_t size = std::min<int64_t>(job_.width - word * kWordBits, kWordBits);
        const uint64_t bits = nonzero_bits(pixels + word * kWordBits, size), before = bits << 1 | last_pixel;
        const uint64_t changes = job_.value_bytes > 0 ? nonzero_bits(pixels + job_.width + word * kWordBits, size) : 0;
        edges_[row * words_ + word] = {bits & (~before | changes), before & (~bits | changes)};
        count += std::popcount(edges_[row * words_ + word].begins);
        last_pixel = bits >> (kWordBits - 1);
      }
      first_run_[row + 1] = int32_t(count);
    }
  }

  /// Leaves each run's label, less one, in `parents_`.
  void connect() {
    std::partial_sum(first_run_.begin(), first_run_.end(), first_run_.begin());
    const int32_t runs = first_run_.back();
    parents_.reserve(runs);
    std::iota(parents_.data(), parents_.data() + runs, 0);
    for (int32_t row = 0; row < job_.rows(); ++row)
      job_.for_each_earlier_row(row, [&](int32_t earlier) { join_rows(row, earlier); });
    // A parent comes before its children, so it has its label by then.
    int32_t count = 0;
    for (int32_t run = 0; run < runs; ++run) parents_[run] = parents_[run] == run ? count++ : parents_[parents_[run]];
    areas_.resize(count);
    for (int32_t row = 0; row < job_.rows(); ++row)
      for_each_run(row, [&](int32_t label, Range run) { areas_[label] += int32_t(run.size()); });
    tally("steps of union-find", steps_);
  }

  void paint(Range rows) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      int32_t *labels = job_.labels + offset_ + row * job_.width, *areas = job_.areas + offset_ + row * job_.width;
      if (!job_.is_cleared) std::fill_n(labels, job_.width, 0), std::fill_n(areas, job_.width, 0);
      for_each_run(row, [&](int32_t label, Range run) {
        fill_run(labels, run, label + 1);
        fill_run(areas, run, areas_[label]);
      });
    }
  }

 private:
  /// Writes whether each pixel of a row is set, and then whether each differs from the one before it.
  void compare_values(const uint8_t* row, uint8_t* __restrict flags) const {
    const auto compare = [&, width = job_.width]<typename Word>(Word) {
      const auto* values = reinterpret_cast<const Word*>(row);
      for (int64_t x = 0; x < width; ++x) flags[x] = values[x] != 0;
      for (int64_t x = 1; x < width; ++x) flags[width + x] = values[x] != values[x - 1];
    };
    if (job_.value_bytes <= 2) return job_.value_bytes == 1 ? compare(uint8_t{}) : compare(uint16_t{});
    job_.value_bytes == 4 ? compare(uint32_t{}) : compare(uint64_t{});
  }

  template <typename Visit>
  void for_each_run(int64_t row, const Visit& visit) const {
    RunReader reader(&edges_[row * words_]);
    for (int32_t run = first_run_[row]; run < first_run_[row + 1]; ++run) visit(parents_[run], reader.next());
  }

  /// Walks both rows at once, always moving on in the one whose run ends first.
  void join_rows(int32_t row, int32_t earlier) {
    int32_t a = first_run_[row], b = first_run_[earlier];
    const int32_t a_end = first_run_[row + 1], b_end = first_run_[earlier + 1], reach = job_.is_diagonal ? 1 : 0;
    if (a == a_end || b == b_end) return;
    RunReader own(&edges_[row * words_]), other(&edges_[earlier * words_]);
    const auto join_if_touching = [&](int32_t upper, Range x, int32_t lower, Range y) {
      if (x.begin >= y.end + reach || y.begin >= x.end + reach) return;
      if (job_.value_bytes > 0 && !job_.are_equal(offset_ + int64_t{row} * job_.width + x.begin,
                                                  offset_ + int64_t{earlier} * job_.width + y.begin))
        return;
      const int32_t first = root_of(upper), second = root_of(lower);
      parents_[std::max(first, second)] = std::min(first, second);
    };
    for (Range x = own.next(), y = other.next();;) {
      join_if_touching(a, x, b, y);
      // Runs of different values can abut. If two end together, each may touch the other's successor at a corner.
      if (x.end == y.end && job_.value_bytes > 0 && a + 1 < a_end) join_if_touching(a + 1, RunReader(own).next(), b, y);
      if (x.end < y.end) {
        if (++a == a_end) return;
        x = own.next();
      } else {
        if (++b == b_end) return;
        y = other.next();
      }
    }
  }

  /// With path halving.
  int32_t root_of(int32_t run) {
    for (; parents_[run] != run; ++steps_) run = parents_[run] = parents_[parents_[run]];
    return run;
  }

  const ComponentsJob& job_;
  int64_t offset_, words_, steps_ = 0;
  Buffer<Edges> edges_;             // [row][word], with room for an edge after the last pixel
  std::vector<int32_t> first_run_;  // of each row
  Buffer<int32_t> parents_;         // of each run
  std::vector<int32_t> areas_;      // of each label
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const ComponentsJob& job) {
  const int64_t workers = workers_for(2.0 * double(job.images * job.pixels())), rows = job.rows();
  // Images go to threads whole if they keep all busy. Otherwise the threads share one image after another.
  const bool shares_images = takes_route(Route::kSharedImages, job.images < 4 * workers && job.images % workers != 0);
  const int64_t parts = shares_images ? std::min(workers, rows) : 1;
  run_tasks(job.images, shares_images ? 1 : workers, [&](int64_t index) {
    Image image(job, index);
    run_tasks(parts, parts, [&](int64_t part) { image.find_edges(Range::part(rows, parts, part)); });
    image.connect();
    run_tasks(parts, parts, [&](int64_t part) { image.paint(Range::part(rows, parts, part)); });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
