// A thread solves one problem at a time, on a copy of its costs in which each agent's are contiguous.
#include <algorithm>

#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "core/portable/tasks.h"
#include "ops/linear_assignment/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Problem = AssignmentJob::Problem;

template <typename T>
void copy_by_agent(const Problem& problem, T* table) {
  constexpr int32_t kSide = kLanes<T>;
  const int64_t tasks = problem.tasks;
  const T* costs = static_cast<const T*>(problem.data);
  if (problem.agent_stride != 1 || problem.agents < kSide) {
    for (int32_t agent = 0; agent < problem.agents; ++agent) {
      for (int32_t task = 0; task < tasks; ++task) table[agent * tasks + task] = problem.cost<T>(agent, task);
    }
    return;
  }
  // Bands of tasks keep the lines that are read in the cache. The last square of an axis overlaps the one before it.
  constexpr int64_t kBand = 64;
  for (int64_t band = 0; band < tasks; band += kBand) {
    for (int32_t agents = 0; agents < problem.agents; agents += kSide) {
      for (int64_t start = band; start < std::min(band + kBand, tasks); start += kSide) {
        const int64_t agent = std::min(agents, problem.agents - kSide), task = std::min(start, tasks - kSide);
        Square<T> square;
        for (int i = 0; i < kSide; ++i) square[i] = load<T>(costs + (task + i) * problem.task_stride + agent);
        transpose<T>(square);
        for (int i = 0; i < kSide; ++i) store(table + (agent + i) * tasks + task, square[i]);
      }
    }
  }
}

template <typename T>
void make_finite(T* table, int64_t size, int32_t agents, double limit) {
  constexpr T kOrdinary = std::numeric_limits<T>::max() * T(0x1p-80);
  int are_ordinary = 1;
#pragma omp simd reduction(& : are_ordinary)
  for (int64_t i = 0; i < size; ++i) are_ordinary &= int(std::abs(table[i]) <= kOrdinary);
  if (are_ordinary != 0 && limit == INFINITY) return;
  T largest = 0;
  int has_minus_infinity = 0;
#pragma omp simd reduction(max : largest) reduction(| : has_minus_infinity)
  for (int64_t i = 0; i < size; ++i) {
    const T finite = std::abs(table[i]) < T(INFINITY) ? std::abs(table[i]) : 0;
    largest = finite > largest ? finite : largest;
    has_minus_infinity |= int(table[i] == -T(INFINITY));
  }
  std::transform(table, table + size, table, FiniteCosts::of(largest, has_minus_infinity != 0, agents, limit));
}

/// Returns the least distance. An agent's first scan finds nothing to compare with.
template <bool kIsFirst, typename T>
double scan(const Matching& matching, const T* __restrict costs, int32_t tasks, int32_t agent, double base) {
  const double* __restrict prices = matching.prices;
  double* __restrict distances = matching.distances;
  int32_t* __restrict previous = matching.previous;
  double least = INFINITY;
#pragma omp simd reduction(min : least)
  for (int32_t task = 0; task < tasks; ++task) {
    const double reached = base + double(costs[task]) - prices[task], known = kIsFirst ? reached : distances[task];
    const int32_t before = kIsFirst ? agent : previous[task];
    const double distance = reached < known ? reached : known;
    previous[task] = reached < known ? agent : before;
    distances[task] = distance;
    least = distance < least ? distance : least;
  }
  return least;
}

int32_t nearest_task(const Matching& matching, int32_t tasks, double least) {
  constexpr int32_t kStep = 4 * kLanes<double>;
  int32_t lowest = -1;
  for (int32_t first = 0; first < tasks; first += kStep) {
    if (first + kStep <= tasks) {
      const auto at = [&](int i) { return load<double>(matching.distances + first + i * kLanes<double>); };
      if (all_true(lesser(lesser(at(0), at(1)), lesser(at(2), at(3))) > Vec<double>(least))) continue;
    }
    for (int32_t task = first; task < std::min(first + kStep, tasks); ++task) {
      if (matching.distances[task] != least) continue;
      if (matching.agent_of[task] < 0) return task;
      if (lowest < 0) lowest = task;
    }
  }
  return lowest;
}

template <typename T>
void solve(const Problem& problem, const T* table, const Matching& matching) {
  const int32_t tasks = problem.tasks;
  std::fill_n(matching.prices, tasks, 0.0);
  std::fill_n(matching.agent_of, tasks, -1);
  for (int32_t agent = 0; agent < problem.agents; ++agent) {
    double least = scan<true>(matching, table + int64_t{agent} * tasks, tasks, agent, 0);
    int32_t task = nearest_task(matching, tasks, least), steps = 0;
    for (; matching.agent_of[task] >= 0; task = nearest_task(matching, tasks, least)) {
      matching.settle(steps++, task);
      const int32_t holder = matching.agent_of[task];
      least =
          scan<false>(matching, table + int64_t{holder} * tasks, tasks, holder, least - matching.potentials[holder]);
    }
    matching.augment(agent, steps, task);
  }
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const AssignmentJob& job) {
  const int64_t columns = job.cost.size[2];
  dispatch_compute_type(job.cost.element, [&]<typename T>(T) {
    run_workers(job.cost.size[0], workers_for(4.0 * double(job.cost.elements())), [&](TaskQueue& queue) {
      const Buffer<T> table(job.cost.size[1] * columns);
      const Buffer<char> memory(job.matching_bytes());
      for (int64_t index = 0; queue.pop(index);) {
        const Problem problem = job.problem(index);
        const Matching matching(memory.data(), problem.agents, problem.tasks);
        copy_by_agent(problem, table.data());
        make_finite(table.data(), int64_t{problem.agents} * problem.tasks, problem.agents, problem.limit);
        solve(problem, table.data(), matching);
        for (int32_t column = 0; column < columns; ++column)
          job.rows[index * columns + column] = problem.row_of<T>(matching, column);
      }
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
