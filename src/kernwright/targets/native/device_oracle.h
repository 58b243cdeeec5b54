// A problem's library that draws inputs and checks outputs where they lie, for shipped kernels.
#pragma once

#include <dlfcn.h>

#include <istream>

#include "arena.h"

namespace harness {

class DeviceOracle {
 public:
  // Reads `COUNT (OFFSET BYTES)... PATH`: the arrays that recipes draw from, and the library.
  void open(std::istream& request, Exchange& from_judge) {
    size_t count = 0;
    request >> count;
    memory_.reset(0);
    sources_.clear();
    for (size_t at = 0; at < count; ++at) {
      int64_t offset = 0, bytes = 0;
      request >> offset >> bytes;
      char* data = memory_.take(bytes, "the oracle's array", at);
      device::upload({{data, from_judge.reach(offset, bytes), bytes}});
      sources_.push_back({data, bytes});
    }
    std::string path;
    std::getline(request >> std::ws, path);
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) abandon("infrastructure_error", dlerror());
    draw_ = reinterpret_cast<decltype(draw_)>(dlsym(library, "oracle_draw"));
    passes_ = reinterpret_cast<decltype(passes_)>(dlsym(library, "oracle_passes"));
  }

  void draw(const std::string& recipe, char* data, int64_t bytes) const {
    draw_(recipe.c_str(), sources_.data(), data, bytes);
  }

  bool passes(const std::string& recipe, const std::vector<Range>& operands) const {
    const bool passed = passes_(recipe.c_str(), operands.data());
    device::synchronize();
    return passed;
  }

 private:
  void (*draw_)(const char* recipe, const Range* sources, void* data, int64_t bytes) = nullptr;
  bool (*passes_)(const char* recipe, const Range* operands) = nullptr;
  Arena memory_;
  std::vector<Range> sources_;
};

inline DeviceOracle oracle;

}  // namespace harness
