// The interface for an operator's derivative formulas.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "layer/call.h"

namespace foveal {

/// The arguments that need a derivative, like needs_input_grad. Members of a tensor list are tracked separately.
class Wanted {
 public:
  Wanted() = default;
  Wanted(std::initializer_list<Name> names) {
    for (const Name name : names) add(name);
  }

  void add(Name name, size_t member = 0) { members_.emplace_back(name, member); }
  bool empty() const { return members_.empty(); }
  bool has(Name name) const { return std::ranges::count(members_, name, &Member::first) > 0; }
  bool has(Name name, size_t member) const { return std::ranges::count(members_, Member(name, member)) > 0; }

  [[nodiscard]] Wanted without(Name name) const {
    Wanted rest;
    for (const Member& member : members_) {
      if (member.first != name) rest.members_.push_back(member);
    }
    return rest;
  }

 private:
  using Member = std::pair<Name, size_t>;
  c10::SmallVector<Member, 6> members_;
};

/// Rules are written with dispatcher operators, so that they can be differentiated in turn.
///
/// The Call that they receive holds the arguments under their names in the schema, the integer results under their
/// names in results(), and the layouts of all tensors.
class Rules {
 public:
  explicit Rules(std::vector<Name> results) : results_(std::move(results)) {}
  virtual ~Rules() = default;

  const std::vector<Name>& results() const { return results_; }

  /// Whether vjp() reads the elements of this tensor. `produced` names the results that the call defined.
  virtual bool saves(Name name, const Wanted& wanted, const Values& produced) const = 0;
  /// Reverse mode: maps output gradients to the gradients of the wanted inputs. A missing gradient is zero.
  virtual Values vjp(const Call& call, const Values& gradients, const Wanted& wanted) const = 0;
  /// Forward mode: maps input tangents to the tangents of the wanted outputs. A missing tangent is zero.
  virtual Values jvp(const Call& call, const Values& tangents, const Wanted& wanted) const = 0;

 private:
  std::vector<Name> results_;
};

}  // namespace foveal
