// Calls a kernel of kernwright's C ABI with the arguments of a TVM-FFI function.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "kw_host.h"
#ifdef _OPENMP
#include "kw_team.h"
#endif

// Unnamed: the loader would merge inline functions and their variables across all solutions.
namespace kw_tvm_ffi {
namespace {

using tvm::ffi::TensorView;

constexpr int64_t kAlignment = 256;

#ifdef __CUDACC__
constexpr DLDeviceType kDevice = kDLCUDA;
constexpr int kWidestAccess = 32;
#else
constexpr DLDeviceType kDevice = kDLCPU;
constexpr int kWidestAccess = 64;
#endif

// A solution defines it for a kernel that is not built in, which is right for no other number.
#ifndef KW_JUDGED_PROCESSORS
#define KW_JUDGED_PROCESSORS 0
#endif

inline char* address(TensorView tensor) {
  return static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset();
}

// Compares one call's tensors with the definition.
template <int kVariableAxes>
class Signature {
 public:
  explicit Signature(DLDevice device) : device_(device) { std::fill_n(sizes_, kVariableAxes, -1); }

  // In `shape`, the complement of n stands for the nth variable axis.
  void require(const char* name, TensorView tensor, const char* dtype, int code, int bits,
               std::initializer_list<int64_t> shape) {
    const DLDataType type = tensor.dtype();
    const DLDevice device = tensor.device();
    if (type.code != code || type.bits != bits || (bits >= 8 && type.lanes != 1)) {
      TVM_FFI_THROW(ValueError) << name << " must have the type " << dtype << ", not " << type;
    }
    if (device.device_type != kDevice || device.device_id != device_.device_id) {
      TVM_FFI_THROW(ValueError) << name << " must be on " << (kDevice == kDLCPU ? "the CPU" : "a GPU")
                                << ", the same device as all other tensors.";
    }
    if (tensor.ndim() != static_cast<int>(shape.size())) {
      TVM_FFI_THROW(ValueError) << name << "'s shape must have " << shape.size() << " axes.";
    }
    int axis = 0;
    for (int64_t wanted : shape) {
      // Packed elements lie along the last axis.
      const int64_t size = tensor.shape()[axis] * (axis + 1 == tensor.ndim() ? type.lanes : 1);
      if (wanted < 0 && sizes_[~wanted] < 0) sizes_[~wanted] = size;
      if (wanted < 0) wanted = sizes_[~wanted];
      if (size != wanted) {
        TVM_FFI_THROW(ValueError) << name << "'s shape must have " << wanted << " in axis " << axis
                                  << ", not " << size << ".";
      }
      ++axis;
    }
    if (tensor.numel() == 0) return;
    if (!tensor.IsContiguous()) TVM_FFI_THROW(ValueError) << name << " must be contiguous.";
    if (reinterpret_cast<uintptr_t>(address(tensor)) % kWidestAccess != 0) {
      TVM_FFI_THROW(ValueError) << name << " must be aligned to " << kWidestAccess << " bytes.";
    }
  }

  // An output that shares memory with another tensor was never judged.
  static void require_apart(const char* name, TensorView output,
                            std::initializer_list<TensorView> others) {
    const auto end = [](TensorView t) {
      return address(t) + t.numel() * t.dtype().bits * t.dtype().lanes / 8;
    };
    for (const TensorView other : others) {
      if (std::max(address(output), address(other)) < std::min(end(output), end(other))) {
        TVM_FFI_THROW(ValueError) << name << " must not overlap another tensor.";
      }
    }
  }

 private:
  DLDevice device_;
  int64_t sizes_[kVariableAxes + 1];
};

inline kw_input tensor(TensorView view) {
  return {address(view), view.numel(), view.shape().data(), view.ndim(), 0, 0.0};
}

template <typename Number>
kw_input scalar(Number value) {
  return {nullptr, 1, nullptr, 0, static_cast<int64_t>(value), static_cast<double>(value)};
}

// Memory that lasts between calls: a call's n-th request gets the n-th block again.
class Blocks {
 public:
  explicit Blocks(bool on_host) : on_host_(on_host) {}

  void* take(int64_t bytes) {
    bytes = (bytes / kAlignment + 1) * kAlignment;
    if (next_ == blocks_.size()) blocks_.emplace_back(nullptr, 0);
    auto& [data, size] = blocks_[next_++];
    if (size < bytes) {
      // The old block stays, since a CUDA graph may refer to it. Doubling bounds the waste.
      bytes = std::max(bytes, 2 * size);
      size = 0;
      data = allocate(bytes);
      if (!data) TVM_FFI_THROW(RuntimeError) << "No memory for " << bytes << " bytes of scratch.";
      size = bytes;
    }
    return data;
  }

  void keep_taken() { kept_ = next_; }
  void start_call() { next_ = kept_; }
  void start_set_up() { next_ = 0; }

 private:
  void* allocate(int64_t bytes) const {
#ifdef __CUDACC__
    void* data = nullptr;
    // A graph's capture forbids allocating unless the thread relaxes it. Blocks are never freed.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaError_t error = on_host_ ? cudaMallocHost(&data, bytes) : cudaMalloc(&data, bytes);
    cudaThreadExchangeStreamCaptureMode(&mode);
    return error == cudaSuccess ? data : nullptr;
#else
    return std::aligned_alloc(kAlignment, bytes);
#endif
  }

  [[maybe_unused]] bool on_host_;
  std::vector<std::pair<void*, int64_t>> blocks_;
  size_t next_ = 0, kept_ = 0;
};

inline int32_t processors([[maybe_unused]] DLDevice device) {
#ifdef __CUDACC__
  int count = 1;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device.device_id);
#elif defined(_OPENMP)
  const int count = KW_JUDGED_PROCESSORS ? KW_JUDGED_PROCESSORS : omp_get_max_threads();
#else
  const int count = 1;
#endif
  if (KW_JUDGED_PROCESSORS && count != KW_JUDGED_PROCESSORS) {
    TVM_FFI_THROW(RuntimeError) << "This kernel was judged with " << KW_JUDGED_PROCESSORS
                                << (kDevice == kDLCPU ? " threads of OpenMP" : " multiprocessors")
                                << ", and is not known to be right with " << count << ".";
  }
  return count;
}

// The kernel, set up for one stream and one set of shapes and scalars.
class FfiHost : public kw_host::Host<FfiHost> {
 public:
  FfiHost(const kw_host::Knob* knobs, void* stream) : Host(knobs) { abi_.stream = stream; }

  void run(DLDevice device, const std::vector<kw_input>& inputs, std::vector<TensorView> outputs) {
    outputs_ = std::move(outputs);
    if (!is_set_up_) set_up(inputs, processors(device));
    device_.start_call();
    host_.start_call();
    abi_.inputs = inputs.data();
    require(kw_run);
  }

  void tear_down() {
    if (std::exchange(is_set_up_, false) && kw_teardown) kw_teardown(&abi_);
  }

  void* give_output(int32_t slot, int64_t count) const {
    TensorView output = outputs_.at(slot);
    if (count > output.numel()) TVM_FFI_THROW(ValueError) << "An output is too small.";
    return address(output);
  }

  void* give_scratch(int64_t bytes, bool on_host) {
    return (on_host ? host_ : device_).take(bytes);
  }

 private:
  void require(int (*step)(kw_context*)) {
#if defined(_OPENMP) && !defined(__CUDACC__)
    const kw_host::TeamSize team(abi_.processors, KW_JUDGED_PROCESSORS != 0);
#endif
    if (!succeeds(step)) TVM_FFI_THROW(RuntimeError) << "The kernel gave up. " << failure_;
#ifdef __CUDACC__
    if (const cudaError_t error = cudaGetLastError()) {
      TVM_FFI_THROW(RuntimeError) << "A launch failed: " << cudaGetErrorString(error);
    }
#endif
  }

  void set_up(std::vector<kw_input> inputs, int32_t processors) {
    for (kw_input& input : inputs) input.data = nullptr;
    abi_.processors = processors;
    abi_.inputs = inputs.data();
    abi_.input_count = static_cast<int64_t>(inputs.size());
    device_.start_set_up();
    host_.start_set_up();
    require(kw_setup);
    device_.keep_taken();
    host_.keep_taken();
    is_set_up_ = true;
  }

  Blocks device_{false}, host_{true};
  std::vector<TensorView> outputs_;
  bool is_set_up_ = false;
};

inline void call(const kw_host::Knob* knobs, DLDevice device, const std::vector<kw_input>& inputs,
                 std::vector<TensorView> outputs) {
  static std::mutex mutex;
  static std::map<std::vector<int64_t>, FfiHost> hosts;
  void* stream = TVMFFIEnvGetStream(device.device_type, device.device_id);
  std::vector<int64_t> key{device.device_id, reinterpret_cast<int64_t>(stream)};
  for (size_t i = 0; kw_setup && i < inputs.size(); ++i) {
    key.insert(key.end(), inputs[i].shape, inputs[i].shape + inputs[i].rank);
    key.push_back(inputs[i].integer);
    std::memcpy(&key.emplace_back(), &inputs[i].real, sizeof(int64_t));
  }
#ifdef __CUDACC__
  if (int current = -1; cudaGetDevice(&current), current != device.device_id) {
    TVM_FFI_THROW(ValueError) << "The tensors must be on the current device.";
  }
#endif
  std::lock_guard<std::mutex> lock(mutex);
  FfiHost& host = hosts.try_emplace(key, knobs, stream).first->second;
  // A kernel that is not built in may keep what set-up made in global variables.
  static FfiHost* latest = &host;
  if (KW_JUDGED_PROCESSORS && latest != &host) std::exchange(latest, &host)->tear_down();
  host.run(device, inputs, std::move(outputs));
}

}  // namespace
}  // namespace kw_tvm_ffi
