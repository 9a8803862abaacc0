// Separable bilinear resizing. A *line* is one mask row, resized to the box's width. Each output row blends two lines,
// which are cached because the next rows usually need the same two.
#include <cstring>
#include <vector>

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"
#include "ops/paste_masks/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// The longest line. Wider images are processed in column tiles.
constexpr int64_t kMaxTileColumns = 1 << 15;

/// Resizes one term of one box, within one column tile.
template <typename T>
class MaskResizer {
 public:
  MaskResizer(const PasteJob& job, int64_t box, uint32_t term, Range piece)
      : job_(job), box_(box), y_(job.pasted<T>().axis(box, 1, term)) {
    const geometry::PasteAxis<T> x = job.pasted<T>().axis(box, 0, term);
    const geometry::Span reach = x.reach(0, int32_t(job.masks.size[2]) - 1, int32_t(job.pictures.size[2]));
    const Range across = piece.within({reach.begin, reach.end});
    const geometry::Span down = y_.reach(0, int32_t(job.masks.size[1]) - 1, int32_t(job.pictures.size[1]));
    if (across.size() <= 0 || down.empty()) return;
    rows_ = {down.begin, down.end}, columns_ = across;
    taps_.reserve(columns_.size());
    for (auto pixel = int32_t(across.begin); pixel < across.end; ++pixel) taps_.push_back(x.taps(pixel));
    lines_.resize(2 * columns_.size());
  }

  Range rows() const { return rows_; }
  Range columns() const { return columns_; }

  /// Adds to the pixels of a row that lie in columns().
  void gather(int64_t row, T* __restrict pixels) {
    const auto taps = y_.taps(int32_t(row));
    for (int k = 0; k < 2; ++k) {
      if (taps.cells[k] < 0) continue;
      T* line = line_for(taps.cells[k]);
      if (std::exchange(held_[taps.cells[k] % 2], taps.cells[k]) != taps.cells[k]) resize_row(taps.cells[k], line);
      for (int64_t i = 0, count = columns_.size(); i < count; ++i) pixels[i] += taps.weights[k] * line[i];
    }
  }

  /// The transpose of gather(). Call it for the rows in increasing order, and then flush() both slots.
  void scatter(int64_t row, const T* pixels) {
    const auto taps = y_.taps(int32_t(row));
    for (int k = 0; k < 2; ++k) {
      if (taps.cells[k] < 0) continue;
      if (held_[taps.cells[k] % 2] != taps.cells[k]) flush(taps.cells[k] % 2);
      held_[taps.cells[k] % 2] = taps.cells[k];
      T* __restrict line = line_for(taps.cells[k]);
      for (int64_t i = 0, count = columns_.size(); i < count; ++i) line[i] += taps.weights[k] * pixels[i];
    }
  }

  void flush(int slot) {
    if (held_[slot] < 0) return;
    T *cells = job_.masks.as<T>() + (box_ * job_.masks.size[1] + held_[slot]) * job_.masks.size[2],
      *line = line_for(slot);
    for (const auto& taps : taps_) {
      const T value = std::exchange(*line++, 0);
      for (int k = 0; k < 2; ++k) {
        if (taps.cells[k] >= 0) cells[taps.cells[k]] += taps.weights[k] * value;
      }
    }
  }

 private:
  T* line_for(int32_t cell) { return &lines_[cell % 2 * columns_.size()]; }

  void resize_row(int32_t row, T* line) const {
    const View& masks = job_.masks;
    dispatch_storage_type<T>(masks.element, [&]<typename Stored>(Stored) {
      const Stored* cells = masks.as<Stored>() + box_ * masks.stride[0] + row * masks.stride[1];
      for (const auto& taps : taps_) {
        T sum = 0;
        for (int k = 0; k < 2; ++k)
          sum += taps.cells[k] < 0 ? 0 : taps.weights[k] * T(cells[taps.cells[k] * masks.stride[2]]);
        *line++ = sum;
      }
    });
  }

  const PasteJob& job_;
  int64_t box_;
  geometry::PasteAxis<T> y_;
  Range rows_{0, 0}, columns_{0, 0};
  std::vector<typename geometry::PasteAxis<T>::Taps> taps_;  // along x
  std::vector<T> lines_;
  int32_t held_[2] = {-1, -1};  // the even and the odd mask row that `lines_` holds
};

Block row_of(const View& pictures, int64_t box, int64_t row, Range columns) {
  void* first =
      pictures.address(box * pictures.stride[0] + row * pictures.stride[1] + columns.begin * pictures.stride[2]);
  return {first, pictures.element, 1, 1, columns.size(), 0, 0, pictures.stride[2]};
}

/// Either `band` is one row, or `piece` is all columns.
template <typename T>
void paste(const PasteJob& job, int64_t box, Range band, Range piece) {
  const int64_t height = job.pictures.size[1], width = job.pictures.size[2];
  const int64_t bytes = job.flags != nullptr ? 1 : bytes_of(job.pictures.element);
  char* picture = (job.flags != nullptr ? reinterpret_cast<char*>(job.flags) : job.pictures.as<char>()) +
                  box * height * width * bytes;
  const T initial = job.pasted<T>().initial(box),
          threshold = std::max(T(job.threshold), std::numeric_limits<T>::denorm_min());
  std::vector<MaskResizer<T>> terms;
  for (uint32_t term = 0; term < job.pasted<T>().terms(); ++term) terms.emplace_back(job, box, term, piece);
  const Range rows = initial == 0 ? terms[0].rows().within(band) : band,
              columns = initial == 0 ? terms[0].columns() : piece;

  std::vector<T> pixels(columns.size());
  int64_t written = band.begin * width + piece.begin;
  const auto clear_up_to = [&](int64_t pixel) {
    if (!job.is_cleared) std::memset(picture + written * bytes, 0, (pixel - written) * bytes);
  };
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    std::ranges::fill(pixels, initial);
    for (size_t term = 0; term < terms.size() && initial == 0; ++term) terms[term].gather(row, pixels.data());
    clear_up_to(row * width + columns.begin);
    written = row * width + columns.end;
    if (job.flags == nullptr) {
      deinterleave(pixels.data(), 1, row_of(job.pictures, box, row, columns));
      continue;
    }
    bool* __restrict flags = job.flags + (box * height + row) * width + columns.begin;
    const T* values = pixels.data();
    for (int64_t i = 0, count = columns.size(); i < count; ++i) flags[i] = values[i] >= threshold;
  }
  clear_up_to((band.end - 1) * width + piece.end);
}

template <typename T>
void paste(const PasteJob& job, int64_t box, Range band) {
  const int64_t width = job.pictures.size[2];
  if (width <= kMaxTileColumns) return paste<T>(job, box, band, {0, width});
  for (int64_t row = band.begin; row < band.end; ++row) {
    for (int64_t piece = 0; piece * kMaxTileColumns < width; ++piece)
      paste<T>(job, box, {row, row + 1}, Range::piece(width, kMaxTileColumns, piece));
  }
}

template <typename T>
void scatter(const PasteJob& job, int64_t box) {
  const int64_t cells = job.masks.size[1] * job.masks.size[2];
  std::fill_n(job.masks.as<T>() + box * cells, cells, T(0));
  const int64_t width = job.pictures.size[2], pieces = divide_up(width, kMaxTileColumns);
  for (int64_t step = 0; step < job.pasted<T>().terms() * pieces; ++step) {
    MaskResizer<T> stretch(job, box, uint32_t(step / pieces), Range::piece(width, kMaxTileColumns, step % pieces));
    std::vector<T> pixels(stretch.columns().size());
    for (int64_t row = stretch.rows().begin; row < stretch.rows().end; ++row) {
      interleave(row_of(job.pictures, box, row, stretch.columns()), pixels.data(), 1);
      stretch.scatter(row, pixels.data());
    }
    stretch.flush(0), stretch.flush(1);
  }
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const PasteJob& job) {
  dispatch_compute_type(job.boxes.element, [&]<typename T>(T) {
    const int64_t count = job.boxes.size[0], workers = workers_for(double(job.pictures.elements()) / 4);
    if (job.scatters) return run_tasks(count, workers, [&](int64_t box) { scatter<T>(job, box); });
    // Threads that fault in the same huge page serialise, so each task takes a long contiguous range of the output.
    const int64_t height = job.pictures.size[1], tasks = std::min(count * height, 4 * workers);
    run_tasks(tasks, workers, [&](int64_t task) {
      const Range rows = Range::part(count * height, tasks, task);
      for (int64_t box = rows.begin / height; box * height < rows.end; ++box) {
        paste<T>(job, box, Range{rows.begin - box * height, rows.end - box * height}.within({0, height}));
      }
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
