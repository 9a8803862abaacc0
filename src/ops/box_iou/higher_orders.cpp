#include "ops/box_iou/higher_orders.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "core/routes.h"

namespace foveal {
namespace {

using at::Tensor;

int order_of(const Tensor& directions) {
  return directions.defined() ? int(directions.size(0)) : 0;
}

/// 0 for each finite box, and NaN for any other.
Tensor initials_of(const Tensor& boxes) {
  return boxes.sub(boxes).sum(-1);
}

/// A chunk of the first list, and the boxes of the second that it is compared with. Results are (B, N, M).
struct Part {
  Part(const PairsWithTangents& all, int64_t begin, int64_t end) : format(all.format), is_paired(all.is_paired) {
    for (int side = 0; side < 2; ++side) {
      const bool is_cut = side == 0 || is_paired;
      boxes[side] = is_cut ? all.boxes[side].slice(1, begin, end) : all.boxes[side];
      directions[side] = is_cut ? all.directions[side].slice(2, begin, end) : all.directions[side];
      basic[side] = format.to_basic(columns_of(boxes[side].unsqueeze(axis_of_others(side)),
                                               directions[side].unsqueeze(1 + axis_of_others(side))));
    }
    initial = initials_of(boxes[0]).unsqueeze(2).add(initials_of(boxes[1]).unsqueeze(axis_of_others(1)));
  }

  int64_t axis_of_others(int side) const { return side == 0 || is_paired ? 2 : 1; }

  std::array<Columns, 2> derivatives_at(const std::array<Columns, 2>& place) const {
    std::array<Columns, 2> derivatives{Columns(place[0].size()), Columns(place[1].size())};
    format.measure().visit_with_penalty([&](const auto& overlap) {
      overlap.differentiate(overlap.from_row(place[0].data()), overlap.from_row(place[1].data()), derivatives[0].data(),
                            derivatives[1].data());
    });
    return derivatives;
  }

  const BoxFormat& format;
  bool is_paired;
  std::array<Tensor, 2> boxes, directions;
  std::array<Columns, 2> basic;
  Tensor initial;
};

/// Splits the pairs into chunks, to bound the size of the many intermediate tensors.
void for_each_part(const PairsWithTangents& pairs,
                   c10::function_ref<void(const Part&, int64_t begin, int64_t end)> visit) {
  const int64_t most_pairs = takes_route(Route::kSmallJetBlocks, /*is_preferred=*/false)
                                 ? 1 << 11
                                 : (pairs.boxes[0].is_cpu() ? 1 << 16 : 1 << 20);
  const int64_t per_box = pairs.boxes[0].size(0) * (pairs.is_paired ? 1 : pairs.boxes[1].size(1));
  const int64_t step = std::max<int64_t>(most_pairs / per_box, 1);
  for (int64_t begin = 0; begin < pairs.boxes[0].size(1); begin += step)
    visit(Part(pairs, begin, begin + step), begin, begin + step);
}

}  // namespace

Tensor PairsWithTangents::overlaps() const {
  const int order = order_of(directions[0]);
  std::vector<Tensor> results;
  for_each_part(*this, [&](const Part& part, int64_t /*begin*/, int64_t /*end*/) {
    // The last derivative is the dot product of its direction with the analytic gradient. Jets handle the others.
    std::array<Columns, 2> place;
    for (int side = 0; side < 2; ++side) {
      for (const Jet& column : part.basic[side]) place[side].push_back(column.base(order));
    }
    const std::array<Columns, 2> derivatives = part.derivatives_at(place);
    Jet sum;
    for (int side = 0; side < 2; ++side) {
      for (size_t i = 0; i < place[side].size(); ++i)
        sum = sum + derivatives[side][i] * part.basic[side][i].derivative(order);
    }
    results.push_back(sum.mixed_derivative(order - 1, part.initial.sizes(), part.initial.options()).add(part.initial));
  });
  return at::cat(results, 1);
}

std::array<Tensor, 2> PairsWithTangents::gradients(const Tensor& grad) const {
  std::array<std::vector<Tensor>, 2> results;
  for_each_part(*this, [&](const Part& part, int64_t begin, int64_t end) {
    std::array<Columns, 2> derivatives = part.derivatives_at(part.basic);
    const Jet factor(grad.slice(1, begin, end).to(part.initial.scalar_type()));
    for (int side = 0; side < 2; ++side) {
      for (Jet& derivative : derivatives[side]) {
        derivative = select_less(Jet(part.initial), Jet(1), derivative * factor, Jet()).map([&](const Tensor& terms) {
          return terms.sum(part.axis_of_others(side));
        });
      }
      const Tensor own = gradient_in_format(format, derivatives[side], part.boxes[side], part.directions[side]);
      const bool is_sum = side == 1 && !is_paired && begin > 0;
      is_sum ? results[side][0].add_(own) : results[side].emplace_back(own);
    }
  });
  return {at::cat(results[0], 1), at::cat(results[1], 1)};
}

Tensor gradient_in_format(const BoxFormat& format, const Columns& gradient, const Tensor& boxes,
                          const Tensor& directions) {
  const int order = order_of(directions);
  const Tensor initials = initials_of(boxes);
  std::vector<Tensor> columns;
  for (const Jet& column : format.pull_back(gradient, columns_of(boxes, directions), order, boxes.options())) {
    columns.push_back(column.mixed_derivative(order, initials.sizes(), initials.options()));
  }
  return at::stack(columns, -1).add(initials.unsqueeze(-1));
}

}  // namespace foveal
