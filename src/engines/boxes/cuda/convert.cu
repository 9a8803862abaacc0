#include "core/cuda/kernel.h"
#include "engines/boxes/job.h"

namespace foveal::cuda {
namespace {

struct ConvertBoxes : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    if (const auto index = global_thread_index<int64_t>(); index < job.boxes.size[0]) job.convert(index);
  }

  ConversionJob job;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const ConversionJob& job, Device device) {
  launch(device, blocks_for(job.boxes.size[0]), ConvertBoxes{{}, job});
}

}  // namespace foveal::cuda
