// The shortest augmenting path method, after Jonker and Volgenant, for rectangular problems.
//
// The members of the smaller side are *agents*, and those of the larger *tasks*. Each agent in turn runs Dijkstra's
// search over the reduced costs, until it reaches a free task. A back end supplies the *scan* that relaxes all tasks
// from one agent. All of them compute the same float64 sums, and break ties by the same rule, so their results agree.
#pragma once

#include "core/backend.h"
#include "core/view.h"

namespace foveal {

/// Maps a problem's costs to finite ones, so that the search always ends. A pair above the limit costs the limit,
/// which is as good as not making it, and is dropped afterwards.
struct FiniteCosts {
  /// `largest` is the greatest finite magnitude.
  template <typename T>
  FOVEAL_PORTABLE static FiniteCosts of(T largest, bool has_minus_infinity, int32_t agents, double limit) {
    limit = geometry::greater(limit, double(std::numeric_limits<T>::lowest()));
    if (limit < 0) largest = geometry::greater(largest, T(-limit));  // so that -inf stays below it
    // The factor leaves room for the bounds below, and for sums of them.
    const double factor = largest > std::numeric_limits<T>::max() * T(0x1p-80) ? 0x1p-80 : 1;
    // One such cost outweighs any difference that all the smaller ones can make.
    const double margin = 2.0 * agents + 2, finite = largest > 0 ? factor * largest : 1;
    const double favoured = has_minus_infinity ? margin * finite : finite;
    return {factor, -favoured, geometry::lesser(margin * favoured, factor * limit)};
  }

  template <typename T>
  FOVEAL_PORTABLE T operator()(T cost) const {
    return is_forbidden(cost) ? T(highest)
                              : geometry::lesser(geometry::greater(cost * T(factor), T(lowest)), T(highest));
  }

  template <typename T>
  FOVEAL_PORTABLE static bool is_forbidden(T cost) {
    return !(cost < T(INFINITY));
  }

  double factor, lowest, highest;
};

/// The state of one problem. A scan computes `base + cost - prices[task]` for each task, and where that is below
/// `distances[task]`, stores it there and the agent in `previous`. It then picks the nearest task: among equals a free
/// one, and then the lowest.
struct Matching {
  /// The bytes of all its arrays, as a multiple of 8.
  FOVEAL_PORTABLE static int64_t bytes_for(int64_t agents, int64_t tasks) { return 32 * agents + 24 * tasks; }

  FOVEAL_PORTABLE Matching(void* memory, int32_t agents, int32_t tasks)
      : potentials(static_cast<double*>(memory)),
        settled_distances(potentials + agents),
        settled_prices(settled_distances + agents),
        prices(settled_prices + agents),
        distances(prices + tasks),
        task_of(reinterpret_cast<int32_t*>(distances + tasks)),
        settled(task_of + agents),
        agent_of(settled + agents),
        previous(agent_of + tasks) {}

  /// Takes a task that is not free out of the search, as its `step`-th.
  FOVEAL_PORTABLE void settle(int32_t step, int32_t task) const {
    settled[step] = task, settled_distances[step] = distances[task], settled_prices[step] = prices[task];
    prices[task] = -INFINITY, distances[task] = INFINITY;
  }

  /// Ends an agent's search at a free task, after `steps` others: updates the duals, and shifts the pairs along the
  /// path.
  FOVEAL_PORTABLE void augment(int32_t agent, int32_t steps, int32_t task) const {
    const double reach = potentials[agent] = distances[task];
    for (int32_t step = 0; step < steps; ++step) {
      const double slack = reach - settled_distances[step];
      potentials[agent_of[settled[step]]] += slack;
      prices[settled[step]] = settled_prices[step] - slack;
    }
    for (int32_t holder = -1; holder != agent;) {
      holder = agent_of[task] = previous[task];
      const int32_t given_up = holder == agent ? -1 : task_of[holder];
      task_of[holder] = task;
      task = given_up;
    }
  }

  double *potentials, *settled_distances, *settled_prices;  // for each agent
  double *prices, *distances;                               // for each task; prices start at 0
  int32_t *task_of, *settled;                               // for each agent
  int32_t *agent_of, *previous;                             // for each task; agent_of starts at -1
};

struct AssignmentJob {
  /// One table of costs, with the sides in their roles.
  struct Problem {
    template <typename T>
    FOVEAL_PORTABLE T cost(int32_t agent, int32_t task) const {
      return static_cast<const T*>(data)[agent * agent_stride + task * task_stride];
    }

    /// A column's row in the finished matching, or -1.
    template <typename T>
    FOVEAL_PORTABLE int64_t row_of(const Matching& matching, int32_t column) const {
      if (column >= (columns_are_agents ? agents : tasks)) return -1;
      const int32_t agent = columns_are_agents ? column : matching.agent_of[column];
      if (agent < 0) return -1;
      if (const T own = cost<T>(agent, matching.task_of[agent]); FiniteCosts::is_forbidden(own) || own > limit)
        return -1;
      return columns_are_agents ? matching.task_of[agent] : agent;
    }

    const void* data;
    int64_t agent_stride, task_stride;
    int32_t agents, tasks;
    bool columns_are_agents;
    double limit;
  };

  FOVEAL_PORTABLE int64_t count_of(int64_t index) const { return counts != nullptr ? counts[index] : cost.size[2]; }

  FOVEAL_PORTABLE Problem problem(int64_t index) const {
    const auto rows = int32_t(cost.size[1]), columns = int32_t(count_of(index));
    const void* data = cost.address(index * cost.stride[0]);
    if (columns <= rows) return {data, cost.stride[2], cost.stride[1], columns, rows, true, limit};
    return {data, cost.stride[1], cost.stride[2], rows, columns, false, limit};
  }

  /// Enough for any of its problems.
  FOVEAL_PORTABLE int64_t matching_bytes() const {
    return Matching::bytes_for(geometry::lesser(cost.size[1], cost.size[2]),
                               geometry::greater(cost.size[1], cost.size[2]));
  }

  View cost;              // (B, N, M), float32 or float64
  const int64_t* counts;  // (B), or null
  double limit;           // of a pair's cost
  int64_t* rows;          // result: (B, M)
};

}  // namespace foveal
