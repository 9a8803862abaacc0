#pragma once

#include "core/cuda/collectives.h"
#include "core/cuda/kernel.h"

namespace foveal::cuda {

/// A box and its class label, packed into 16-byte words for vectorised loads and stores.
template <typename Overlap, typename T>
struct alignas(16) Candidate {
  using Box = typename Overlap::template Box<T>;
  static constexpr int kParts = (sizeof(Box) + sizeof(int64_t) + 15) / 16;

  FOVEAL_PORTABLE static Candidate of(const Box& box, int64_t label) {
    Candidate candidate{};
    memcpy(candidate.parts, &label, sizeof(label));
    memcpy(reinterpret_cast<char*>(candidate.parts) + sizeof(label), &box, sizeof(box));
    return candidate;
  }

  FOVEAL_PORTABLE static Candidate at(const Candidate* address) {
    Candidate candidate;
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kParts; ++i) candidate.parts[i] = load(address->parts + i);
    return candidate;
  }

  FOVEAL_PORTABLE Box box() const {
    Box box;
    memcpy(&box, reinterpret_cast<const char*>(parts) + sizeof(int64_t), sizeof(box));
    return box;
  }

  FOVEAL_PORTABLE bool has_class_of(const Candidate& other) const {
    return parts[0].elements[0] == other.parts[0].elements[0] && parts[0].elements[1] == other.parts[0].elements[1];
  }

  FOVEAL_PORTABLE bool is_suppressed_by(const Candidate& other, const Overlap& overlap, T threshold) const {
    if (!has_class_of(other)) return false;
    if constexpr (Overlap::kIsCostly) {
      if (threshold >= 0 && !(Overlap::gap(other.box(), box()) < 0)) return false;
    }
    return overlap.between(other.box(), box()) > threshold;
  }

  Vector<unsigned, 4> parts[kParts];  // the class, and then the box
};

/// Greedy NMS within a warp. `suppressors` is the mask of lower lanes that would suppress this one. Returns the mask of
/// kept lanes. It iterates ballots to a fixed point: each finalises at least one more lane, and two or three usually
/// suffice.
FOVEAL_PORTABLE unsigned warp_nms(bool is_alive, unsigned suppressors) {
  unsigned kept = ballot(is_alive);
  for (unsigned earlier = 0; kept != earlier;) {
    earlier = kept;
    kept = ballot(is_alive && (suppressors & kept) == 0);
  }
  return kept;
}

}  // namespace foveal::cuda
