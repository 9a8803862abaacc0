// One block solves one problem, with no host sync. Its threads share each scan, and thread 0 keeps the books.
#include "core/cuda/block_collectives.h"
#include "core/cuda/kernel.h"
#include "ops/linear_assignment/job.h"

namespace foveal::cuda {
namespace {

/// The sum of two is the one that a scan prefers.
struct Nearest {
  static constexpr int32_t kTaken = 1 << 30;

  FOVEAL_PORTABLE Nearest operator+(const Nearest& other) const {
    return other.distance < distance || (other.distance == distance && other.rank < rank) ? other : *this;
  }

  double distance;
  int32_t rank;  // the task, plus kTaken unless it is free
};

/// The sum of two covers both.
template <typename T>
struct CostRange {
  FOVEAL_PORTABLE CostRange operator+(const CostRange& other) const {
    return {geometry::greater(largest, other.largest), has_minus_infinity | other.has_minus_infinity};
  }

  T largest;
  int has_minus_infinity;
};

template <typename T>
struct Assign : Kernel {
  struct Shared {
    BlockReduce<CostRange<T>, kThreads> ranges;
    BlockReduce<Nearest, kThreads> tasks;
    FiniteCosts finite;
    double base;     // of the next scan
    int32_t holder;  // its agent, or -1 once the search has ended
  };

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const int64_t index = block_index(), columns = job.cost.size[2];
    FOVEAL_DEVICE_ASSERT(job.count_of(index) >= 0 && job.count_of(index) <= columns,
                         "linear_assignment: counts must be in [0, M]");
    const AssignmentJob::Problem problem = job.problem(index);
    const Matching matching(memory + index * job.matching_bytes(), problem.agents, problem.tasks);
    T* table = tables + index * job.cost.size[1] * columns;
    prepare(problem, matching, table, shared);
    const FiniteCosts finite = shared.finite;
    for (int32_t agent = 0; agent < problem.agents; ++agent) {
      double base = 0;
      for (int32_t holder = agent, steps = 0; holder >= 0; ++steps) {
        Nearest nearest{INFINITY, INT32_MAX};
        for (int32_t task = thread_index(); task < problem.tasks; task += kThreads) {
          const double reached =
              base + double(finite(table[int64_t{holder} * problem.tasks + task])) - matching.prices[task];
          double distance = steps > 0 ? matching.distances[task] : INFINITY;
          if (reached < distance) matching.distances[task] = distance = reached, matching.previous[task] = holder;
          nearest = nearest + Nearest{distance, matching.agent_of[task] < 0 ? task : task + Nearest::kTaken};
        }
        nearest = shared.tasks.sum(nearest);  // whose barrier also shows thread 0 what the others wrote
        if (thread_index() == 0) advance(matching, agent, steps, nearest, shared);
        sync_threads();
        holder = shared.holder, base = shared.base;
      }
    }
    for (int32_t column = thread_index(); column < columns; column += kThreads)
      store(job.rows + index * columns + column, problem.template row_of<T>(matching, column));
  }

  /// Copies the costs so that a scan's loads coalesce, and finds their range.
  FOVEAL_PORTABLE static void prepare(const AssignmentJob::Problem& problem, const Matching& matching, T* table,
                                      Shared& shared) {
    CostRange<T> range{0, 0};
    for (int32_t task = thread_index(); task < problem.tasks; task += kThreads) {
      matching.prices[task] = 0, matching.agent_of[task] = -1;
      for (int32_t agent = 0; agent < problem.agents; ++agent) {
        const T cost = table[int64_t{agent} * problem.tasks + task] = problem.cost<T>(agent, task);
        range = range + CostRange<T>{std::isfinite(cost) ? std::abs(cost) : 0, cost == -T(INFINITY) ? 1 : 0};
      }
    }
    range = shared.ranges.sum(range);
    if (thread_index() == 0)
      shared.finite = FiniteCosts::of(range.largest, range.has_minus_infinity != 0, problem.agents, problem.limit);
    sync_threads();
  }

  FOVEAL_PORTABLE static void advance(const Matching& matching, int32_t agent, int32_t steps, const Nearest& nearest,
                                      Shared& shared) {
    const int32_t task = nearest.rank % Nearest::kTaken, holder = shared.holder = matching.agent_of[task];
    if (holder < 0) return matching.augment(agent, steps, task);
    matching.settle(steps, task);
    shared.base = nearest.distance - matching.potentials[holder];
  }

  AssignmentJob job;
  T* tables;
  char* memory;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const AssignmentJob& job, Device device) {
  const int64_t problems = job.cost.size[0], state_bytes = problems * job.matching_bytes();
  dispatch_compute_type(job.cost.element, [&]<typename T>(T) {
    const Memory memory = allocate_bytes(device, state_bytes + job.cost.elements() * int64_t{sizeof(T)});
    auto* bytes = static_cast<char*>(memory.get());
    launch(device, problems, Assign<T>{{}, job, reinterpret_cast<T*>(bytes + state_bytes), bytes});
  });
}

}  // namespace foveal::cuda
