// Runs a stored model that uses foveal, with no Python: run_model MODEL INPUTS OUTPUTS
//
// MODEL is TorchScript, or an AOTInductor package if it ends in .pt2. INPUTS is a tuple of tensors from torch.save.
// OUTPUTS gets the results; for TorchScript, the gradients of their sum for each floating input follow.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>
#include <iterator>

namespace {

using Tensors = std::vector<at::Tensor>;

Tensors tensors_of(const c10::IValue& tuple) {
  Tensors tensors;
  for (const c10::IValue& element : tuple.toTupleRef().elements()) tensors.push_back(element.toTensor());
  return tensors;
}

Tensors run_torchscript(const std::string& path, const Tensors& inputs) {
  Tensors trainable;
  for (const at::Tensor& input : inputs) {
    if (input.is_floating_point()) trainable.push_back(input.requires_grad_());
  }
  Tensors results = tensors_of(torch::jit::load(path).forward({inputs.begin(), inputs.end()}));
  at::Tensor total = at::zeros({});
  for (const at::Tensor& result : results) total = total + result.sum();
  for (const at::Tensor& gradient : torch::autograd::grad({total}, trainable)) results.push_back(gradient);
  return results;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) {
    std::cerr << "usage: run_model MODEL INPUTS OUTPUTS\n";
    return 2;
  }
  const std::string model = arguments[1];
  std::ifstream file(arguments[2], std::ios::binary);
  const Tensors inputs = tensors_of(torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}}));
  const Tensors results = model.ends_with(".pt2") ? torch::inductor::AOTIModelPackageLoader(model).run(inputs)
                                                  : run_torchscript(model, inputs);
  const std::vector<char> bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(c10::fmap<c10::IValue>(results)));
  std::ofstream(arguments[3], std::ios::binary).write(bytes.data(), std::ssize(bytes));
}
