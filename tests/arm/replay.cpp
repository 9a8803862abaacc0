// Runs the calls that record.py wrote into the folder FOVEAL_CALLS, on each route, and compares with their references.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <cstdlib>
#include <fstream>
#include <iterator>

namespace {

/// Without std::filesystem, because torch's Arm wheel exports an older one that takes its place.
std::string path_of(const std::string& name) {
  const char* folder = std::getenv("FOVEAL_CALLS");  // NOLINT(concurrency-mt-unsafe): nothing sets a variable
  return std::string(folder != nullptr ? folder : ".") + "/" + name;
}

std::vector<std::string> recorded_calls() {
  std::ifstream index(path_of("index"));
  return {std::istream_iterator<std::string>(index), {}};
}

void call(const char* name, torch::jit::Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(arguments);
}

c10::List<std::string> names_in(const c10::IValue& list) {
  c10::List<std::string> names;
  for (const c10::IValue& name : list.toListRef()) names.push_back(name.toStringRef());
  return names;
}

class Replay : public ::testing::TestWithParam<std::string> {};

TEST_P(Replay, GivesTheReference) {
  std::ifstream file(path_of(GetParam() + ".data"), std::ios::binary);
  const auto data = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}}).toGenericDict();
  torch::jit::Module traced = torch::jit::load(path_of(GetParam() + ".pt"));
  const torch::jit::GraphOptimizerEnabledGuard as_traced(false);

  const torch::jit::Stack inputs = data.at("inputs").toListRef().vec();
  std::vector<at::Tensor> wanted;
  for (const c10::IValue& index : data.at("wrt").toListRef()) {
    wanted.push_back(inputs[index.toInt()].toTensor().requires_grad_());
  }
  for (const c10::IValue& route : data.at("routes").toListRef()) {
    call("foveal::_watch", {names_in(route.toListRef()[0]), names_in(route.toListRef()[1])});
    std::vector<at::Tensor> results{traced.forward(inputs).toTensor()};
    if (!wanted.empty()) {
      const auto gradients = torch::autograd::grad(results, wanted, {data.at("cotangent").toTensor()});
      results.insert(results.end(), gradients.begin(), gradients.end());
    }
    call("foveal::_stop_watching", {});

    const c10::ArrayRef<c10::IValue> references = data.at("references").toListRef();
    ASSERT_EQ(results.size(), references.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const c10::ArrayRef<c10::IValue> reference = references[i].toListRef();
      const at::Tensor &expected = reference[0].toTensor(), actual = results[i].detach().to(at::kDouble);
      ASSERT_EQ(actual.sizes(), expected.sizes()) << data.at("name") << " on " << route;
      const at::Tensor is_right = at::isclose(actual, expected, 0, reference[1].toDouble(), /*equal_nan=*/true);
      EXPECT_LE(is_right.logical_not().sum().item<int64_t>(), reference[2].toInt())
          << "wrong elements in tensor " << i << " of " << data.at("name") << " on " << route;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Recorded, Replay, ::testing::ValuesIn(recorded_calls()),
                         [](const auto& call) { return call.param; });

}  // namespace
