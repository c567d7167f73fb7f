// The toy as a real ONNX file, written in protobuf's wire format so that these tests need no Python.
#include <vector>

#include "harness.hpp"
#include "toy.hpp"

namespace {

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

// The tags are the field numbers of onnx.proto.
std::string field(int tag, std::uint64_t value) { return varint(tag << 3) + varint(value); }
std::string field(int tag, const std::string& bytes) { return varint(tag << 3 | 2) + varint(bytes.size()) + bytes; }

constexpr int float32 = 1, uint8 = 2;

std::string integer(const std::string& name, int value) {
  return field(5, field(1, name) + field(3, value) + field(20, 2));
}

std::string integers(const std::string& name, const std::vector<int>& values) {
  std::string attribute = field(1, name) + field(20, 7);
  for (const int value : values) attribute += field(8, value);
  return field(5, attribute);
}

std::string node(const std::string& type, const std::string& input, const std::string& output,
                 const std::string& more) {
  return field(1, field(1, input) + field(2, output) + field(4, type) + more);
}

std::string tensor(int role, const std::string& name, int type) {
  return field(role, field(1, name) + field(2, field(1, field(1, type))));
}

std::string toy_without_manifest(bool float_input) {
  std::string graph = field(2, "toy") + tensor(11, "image", float_input ? float32 : uint8);
  graph += tensor(12, "logits", float32) + tensor(12, "score_map", float32);
  const std::string divisor(reinterpret_cast<const char*>(&toy_divisor), sizeof toy_divisor);
  graph += field(5, field(2, float32) + field(8, "divisor") + field(9, divisor));
  if (!float_input) {
    graph += node("Cast", "image", "floats", integer("to", float32));
    graph += node("Transpose", "floats", "planes", integers("perm", {0, 3, 1, 2}));
  }
  graph += node("AveragePool", float_input ? "image" : "planes", "means",
                integers("kernel_shape", {toy_window, toy_window}) + integers("strides", {toy_window, toy_window}));
  graph += node("Div", "means", "score_map", field(1, "divisor"));
  graph += node("ReduceMean", "score_map", "logits", integers("axes", {2, 3}) + integer("keepdims", 0));
  return field(1, 8) + field(7, graph) + field(8, field(2, 17));
}

}  // namespace

std::filesystem::path write_model(const Toy& toy) {
  const std::string metadata = field(14, field(1, "vggdeploy") + field(2, toy.manifest()));
  return write_file("toy.onnx", toy_without_manifest(toy.float_input) + metadata);
}

TEST(runs_on_the_cpu_unless_told) {
  const vggdeploy::Classifier classifier(write_model());
  CHECK(classifier.model().device == "cpu" && classifier.model().runtime.rfind("ONNX Runtime 1.", 0) == 0);
}

TEST(refuses_a_strangers_file) {
  CHECK_ERROR(artifact, "no vggdeploy manifest",
              vggdeploy::Classifier(write_file("bare.onnx", toy_without_manifest(false))));
}
