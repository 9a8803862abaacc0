#include "engines/suppression/cpu/greedy.h"

namespace foveal::cpu::FOVEAL_ISA {

template <>
void run(const SuppressionJob& job) {
  const auto suppress = [&]<typename Overlap>(const Overlap& overlap) {
    in_box_type<Overlap>(job.boxes.element,
                         [&]<typename T>(T) { *job.kept_count = GreedySuppression<Overlap, T>(job, overlap).run(); });
  };
  job.measure.visit(suppress, job.rule.threshold);
}

}  // namespace foveal::cpu::FOVEAL_ISA
