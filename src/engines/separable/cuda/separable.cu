// A thread for each result, which walks the product of its three lists of taps. A transposed job needs no atomics.
#include "core/cuda/kernel.h"
#include "core/cuda/variants.h"
#include "engines/separable/labels.h"

namespace foveal::cuda {
namespace {

using Result = SeparableJob::Result;

struct FillTables : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto i = global_thread_index<int64_t>();
    FOVEAL_DEVICE_LOOP
    for (int axis = 0; axis < 3; ++axis) {
      if (i < job.tables[axis].size) job.fill(axis, int32_t(i));
    }
  }

  TablesJob job;
};

struct ResultKernel : Kernel {
  struct Place {
    int64_t image, channel, along[3], offset;
  };

  /// Returns false for a spare thread.
  FOVEAL_PORTABLE bool find(Place& place) const {
    auto index = global_thread_index<int64_t>();
    const View& output = job.output;
    place.offset = 0;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      place.along[axis] = index % output.size[4 - axis], index /= output.size[4 - axis];
      place.offset += place.along[axis] * output.stride[4 - axis];
    }
    place.image = index / output.size[1], place.channel = index % output.size[1];
    place.offset += place.image * output.stride[0] + place.channel * output.stride[1];
    return place.image < output.size[0];
  }

  FOVEAL_PORTABLE int64_t plane_of(const Place& place, int64_t channel) const {
    return place.image * job.input.stride[0] + channel * job.input.stride[1];
  }

  SeparableJob job;
};

struct CopyPixels : ResultKernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    Place place;
    if (!find(place)) return;
    dispatch_element_type(job.input.element, [&]<typename Stored>(Stored) {
      const Stored* from = job.input.as<Stored>() + plane_of(place, place.channel);
      Stored* to = job.output.as<Stored>() + place.offset;
      if (job.result == Result::kLabels) return store(to, winning_label(job, from, place.along));
      for (int axis = 0; axis < 3; ++axis)
        from += job.tables[axis].taps[place.along[axis]].first * job.input.stride[4 - axis];
      store(to, load(from));
    });
  }
};

template <typename T>
struct TakeSums : ResultKernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    Place place;
    if (!find(place)) return;
    geometry::TapRange taps[3];
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const AxisTable& table = job.tables[axis];
      taps[axis] = job.is_transposed ? table.readers_of(int32_t(place.along[axis])) : table.taps[place.along[axis]];
    }
    const bool keeps_best = job.result == Result::kBestClass;
    T best = -INFINITY;
    int64_t winner = 0;
    for (int64_t channel = place.channel; channel < (keeps_best ? job.input.size[1] : place.channel + 1); ++channel) {
      const T value = sum(place, taps, channel);
      if (job.result == Result::kSums) return General<T>::write(job.output, place.offset, 0, 1, {value});
      const T compared = rounded(value);
      if (!keeps_best) return store(job.output.as<uint8_t>() + place.offset, uint8_t(compared > T(job.threshold)));
      if (!(compared <= best) && !std::isnan(best)) best = compared, winner = channel;
    }
    store(job.output.as<int64_t>() + place.offset, winner);
  }

  FOVEAL_PORTABLE T sum(const Place& place, const geometry::TapRange (&taps)[3], int64_t channel) const {
    const auto along = [&](int axis, int64_t offset, const auto& value_at) {
      T total = 0;
      FOVEAL_DEVICE_LOOP
      for (int32_t pixel = taps[axis].first; pixel < taps[axis].first + taps[axis].count; ++pixel) {
        const auto own = int32_t(place.along[axis]);
        const double weight = job.is_transposed ? job.tables[axis].weight_between(pixel, own)
                                                : job.tables[axis].weight_between(own, pixel);
        total = std::fma(T(weight), value_at(offset + pixel * job.input.stride[4 - axis]), total);
      }
      return total;
    };
    return along(2, plane_of(place, channel), [&](int64_t slice) {
      return along(1, slice, [&](int64_t row) {
        const T own = along(0, row, [&](int64_t pixel) { return General<T>::read(job.input, pixel, 0, 1).values[0]; });
        return job.saturates_rows ? geometry::greater(geometry::lesser(own, T(255)), T(0)) : own;
      });
    });
  }

  FOVEAL_PORTABLE T rounded(T value) const {
    dispatch_element_type(job.compared_as, [&]<typename Stored>(Stored) {
      if constexpr (sizeof(Stored) <= 2) value = T(stored_as<Stored>(float(value)));
    });
    return value;
  }
};

template <typename T>
struct FilterLines : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    auto index = global_thread_index<int64_t>();
    const View& map = job.values;
    T* line = map.as<T>();
    for (int axis = 4; axis >= 0; --axis) {
      if (axis != 4 - job.axis) line += index % map.size[axis] * map.stride[axis], index /= map.size[axis];
    }
    if (index > 0) return;
    const int64_t stride = map.stride[4 - job.axis];
    geometry::prefilter<T, T>(
        map.size[4 - job.axis], job.padding, [&](int64_t i) { return line[i * stride]; },
        [&](int64_t i, T value) { line[i * stride] = value; });
  }

  PrefilterJob job;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const TablesJob& job, Device device) {
  launch(device, blocks_for(std::max({job.tables[0].size, job.tables[1].size, job.tables[2].size})),
         FillTables{{}, job});
}

template <>
FOVEAL_KERNEL_API void run(const SeparableJob& job, Device device) {
  const int64_t blocks = blocks_for(job.output.elements());
  if (job.result >= Result::kCopies) return launch(device, blocks, CopyPixels{{{}, job}});
  dispatch_compute_type(job.input.element, [&]<typename T>(T) { launch(device, blocks, TakeSums<T>{{{}, job}}); });
}

template <>
FOVEAL_KERNEL_API void run(const PrefilterJob& job, Device device) {
  const int64_t blocks = blocks_for(job.values.elements() / job.values.size[4 - job.axis]);
  dispatch_compute_type(job.values.element, [&]<typename T>(T) { launch(device, blocks, FilterLines<T>{{}, job}); });
}

}  // namespace foveal::cuda
