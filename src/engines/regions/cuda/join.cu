#include "core/cuda/kernel.h"
#include "engines/regions/join.h"

namespace foveal::cuda {
namespace {

template <typename Stored, typename T>
struct JoinBoxes : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    if (const auto row = global_thread_index<int64_t>(); row < job.rois.size[0]) job.write_row<Stored, T>(row);
  }

  JoinJob job;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const JoinJob& job, Device device) {
  job.with_types([&]<typename Stored, typename T>() {
    launch(device, blocks_for(job.rois.size[0]), JoinBoxes<Stored, T>{{}, job});
  });
}

}  // namespace foveal::cuda
