// Chooses the back end. The only file that knows which were built.
#include "backend.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "errors.hpp"

namespace vggdeploy::detail {
namespace {

int parse_device(const std::string& device, int unstated) {
  if (device.empty()) return unstated;
  if (device == "cpu") return on_cpu;
  if (device == "cuda") return 0;
  if (const std::string prefix = "cuda:"; device.rfind(prefix, 0) == 0) {
    int index = 0;
    const char* const end = device.data() + device.size();
    const auto parsed = std::from_chars(device.data() + prefix.size(), end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end && index >= 0) return index;
  }
  fail(Kind::usage, "Unknown device '", device, "'. Choose from: cpu, cuda, cuda:N.");
}

}  // namespace

std::unique_ptr<Backend> open_backend(const std::filesystem::path& path, const Options& options) {
  std::string suffix = path.extension().string();
  std::transform(suffix.begin(), suffix.end(), suffix.begin(), [](unsigned char c) { return std::tolower(c); });
  const int gpu = parse_device(options.device, suffix == ".onnx" ? on_cpu : 0);
  if (options.threads < 0) fail(Kind::usage, "threads must be 0 or more, not ", options.threads, ".");
  if (std::error_code unreachable; !std::filesystem::is_regular_file(path, unreachable)) {
    fail(Kind::artifact, "No such file: ", path, ". Give an ONNX file from `vggdeploy export`, or an engine.");
  }

  if (suffix == ".onnx") {
#ifdef VGGDEPLOY_HAS_ONNXRUNTIME
    return open_onnxruntime(path, gpu, options.threads);
#else
    fail(Kind::device, path, " needs ONNX Runtime, and this library was built without it. Make an engine with ",
         "`vggdeploy build`, or configure again with -DCMAKE_PREFIX_PATH=<ONNX Runtime's folder>.");
#endif
  }
  if (suffix != ".engine" && suffix != ".plan" && suffix != ".trt") {
    fail(Kind::artifact, "Can't run ", path, ": a model's name ends in .onnx or .engine. Run `vggdeploy export`.");
  }
  if (gpu == on_cpu) fail(Kind::device, "Got the device cpu, but ", path, " runs only on a GPU. Use the ONNX file.");
  const Engine engine = read_engine(path);
#ifdef VGGDEPLOY_HAS_TENSORRT
  return open_tensorrt(path, engine, gpu);
#else
  fail(Kind::device, path, " needs TensorRT, and this library was built without it. Use the ONNX file, or configure ",
       "again with -DTENSORRT_ROOT=<TensorRT's folder>.");
#endif
}

}  // namespace vggdeploy::detail
