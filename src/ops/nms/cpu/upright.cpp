#include "engines/suppression/cpu/greedy.h"

namespace foveal::cpu::FOVEAL_ISA {

template <>
void run(const SuppressionJob<geometry::UprightIou>& job) {
  in_compute_type(job.boxes.element, [&]<typename T>(T) { *job.kept_count = suppress_greedily<T>(job); });
}

}  // namespace foveal::cpu::FOVEAL_ISA
