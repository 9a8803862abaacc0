#include "engines/suppression/cpu/greedy.h"

namespace foveal::cpu::FOVEAL_ISA {

template <>
void run(const SuppressionJob<geometry::UprightOverlap<2>>& job) {
  in_compute_type(job.boxes.element, [&]<typename T>(T) {
    *job.kept_count = GreedySuppression<geometry::UprightOverlap<2>, T>(job).run();
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
