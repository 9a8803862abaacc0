#include "layer/accelerate/gpu_verdict.h"

#include <ATen/Context.h>

#include <map>
#include <string>
#include <tuple>

#include "layer/operator.h"

namespace foveal {

std::string_view gpu_verdict(std::string_view name, const at::Tensor& features, int64_t selection) {
  struct Verdict {
    std::string refusal;
    bool is_final = false;  // it is not while a graph is being captured
  };
  thread_local std::map<std::tuple<const char*, c10::DeviceIndex, at::ScalarType, bool, int64_t>, Verdict> verdicts;
  Verdict& verdict = verdicts[{name.data(), features.device().index(), features.scalar_type(),
                               at::globalContext().deterministicAlgorithms(), selection}];
  if (!verdict.is_final) {
    torch::jit::Stack stack{std::string(name), features.device(), features.scalar_type(), selection};
    find_operator("foveal::_gpu_verdict").callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
    verdict = {stack[0].toStringRef(), stack[1].toBool()};
  }
  return verdict.refusal;
}

}  // namespace foveal
