#include "engines/regions/join.h"

namespace foveal::cpu::FOVEAL_ISA {

template <>
FOVEAL_KERNEL_API void run(const JoinJob& job) {
  job.with_types([&]<typename Stored, typename T>() {
    for (int64_t row = 0; row < job.rois.size[0]; ++row) job.write_row<Stored, T>(row);
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
