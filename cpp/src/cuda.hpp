// Owners of what the TensorRT back end takes from CUDA's runtime, which works in the GPU's primary context.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include <cuda_runtime_api.h>

#include "errors.hpp"

namespace vggdeploy::detail::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the application would find our error as its own
  fail(Kind::device, "CUDA failed to ", action, ": ", cudaGetErrorString(status), ".",
       status == cudaErrorMemoryAllocation ? " Free some GPU memory, or use a smaller batch or scale." : "");
}

// The compute capability of a GPU, such as "8.7". Throws if the GPU is not there.
inline std::string capability(int gpu) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    fail(Kind::device, "An engine needs an NVIDIA GPU, and CUDA finds none (", cudaGetErrorString(status),
         "). Check the GPU and its driver with `nvidia-smi`, or run the ONNX file on the CPU.");
  }
  if (gpu >= count) fail(Kind::device, "Got the device cuda:", gpu, ", but CUDA lists ", count, ". See `nvidia-smi`.");
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "describe the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "describe the GPU");
  return join(major, ".", minor);
}

// Makes a GPU this thread's own for a scope, and then gives the application's back.
class OnDevice {
 public:
  explicit OnDevice(int gpu) noexcept : gpu_(gpu), status_(cudaGetDevice(&before_)) {
    if (status_ == cudaSuccess) status_ = cudaSetDevice(gpu);
  }
  ~OnDevice() {
    if (status_ == cudaSuccess && before_ != gpu_) cudaSetDevice(before_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  // Apart from the constructor, so that a destructor can select a GPU without throwing.
  void require() const { check(status_, "select the GPU"); }

 private:
  int gpu_;
  int before_ = 0;
  cudaError_t status_;
};

class Stream {
 public:
  Stream() { check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "create a stream"); }
  ~Stream() { cudaStreamDestroy(handle_); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  operator cudaStream_t() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

// Grows to the largest size asked for, and keeps no contents when it does.
template <cudaError_t (*allocate)(void**, std::size_t), cudaError_t (*release)(void*)>
class Buffer {
 public:
  void* reserve(std::size_t bytes) {
    if (bytes > size_) {
      memory_.reset();  // first, as a board may not hold both
      size_ = 0;
      void* made = nullptr;
      check(allocate(&made, bytes), "allocate memory");
      memory_.reset(made);
      size_ = bytes;
    }
    return memory_.get();
  }

 private:
  struct Release {
    void operator()(void* memory) const { release(memory); }
  };
  std::unique_ptr<void, Release> memory_;
  std::size_t size_ = 0;
};

using DeviceBuffer = Buffer<cudaMalloc, cudaFree>;
using PinnedBuffer = Buffer<cudaMallocHost, cudaFreeHost>;

}  // namespace vggdeploy::detail::cuda
