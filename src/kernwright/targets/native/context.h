// The caller's side of the kernel ABI: inputs, outputs, scratch and knobs.
#pragma once

#include <istream>
#include <map>
#include <string>
#include <vector>

#include "arena.h"
#include "device_oracle.h"
#include "kernwright.h"

namespace harness {

enum Stage { kSetup, kCall, kStageCount };

class Context {
 public:
  Context() {
    abi_.abi_version = KW_ABI_VERSION;
    abi_.processors = device::processors();
    abi_.stream = device::stream();
    abi_.caller = this;
    abi_.output = [](kw_context* c, int32_t slot, int64_t n) { return of(c).output(slot, n); };
    abi_.scratch = [](kw_context* c, int64_t bytes) { return of(c).scratch(bytes, false); };
    abi_.host_scratch = [](kw_context* c, int64_t bytes) { return of(c).scratch(bytes, true); };
    abi_.knob = [](kw_context* c, const char* name, int64_t fallback) {
      const auto knob = of(c).knobs_.find(name);
      return knob == of(c).knobs_.end() ? fallback : knob->second;
    };
    abi_.fail = [](kw_context* c, const char* message) {
      of(c).failure_ = message ? message : "";
      return 1;
    };
  }

  kw_context* abi() { return &abi_; }
  const std::string& failure() const { return failure_; }
  int64_t scratch_bytes() const { return stages_[kSetup].scratch_bytes + stages_[kCall].scratch_bytes; }

  // Reads `COUNT (NAME VALUE)...` for the knobs, then `COUNT (ITEM_BYTES STAGE LENGTH)...`.
  void declare(std::istream& request) {
    knobs_.clear();
    for (int left = read(request); left > 0; --left) {
      std::string name;
      request >> name;
      knobs_[name] = read(request);
    }
    outputs_.assign(read(request), {});
    for (Output& out : outputs_) request >> out.item_bytes >> out.stage >> out.required_count;
    inputs_.clear();
    views_.clear();
    abi_.state = nullptr;
    stages_[kCall].forget(0);
  }

  // Reads `SEED COUNT INPUT...`, poisons the stage's memory and puts its inputs on the device.
  void begin(Stage stage, std::istream& request) {
    stage_ = stage;
    stages_[stage].forget(read(request));
    forget_outputs();
    inputs_.resize(read(request));
    views_.resize(inputs_.size());
    std::vector<int> arrays;
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      if (read_input(slot, request)) arrays.push_back(slot);
    }
    upload(arrays);
    abi_.inputs = views_.data();
    abi_.input_count = views_.size();
  }

  bool has_call() const { return stage_ == kCall; }
  void forget_call() { stage_ = kSetup; }

  // Begins the last call again, on the inputs as it left them.
  void repeat_call(uint64_t seed) {
    stages_[kCall].forget_results(seed);
    forget_outputs();
  }

  void check_memory() const {
    for (const StageMemory& stage : stages_) {
      for (const Arena* arena : {&stage.inputs, &stage.device, &stage.host}) arena->check_guards();
    }
    std::vector<int> slots;
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      if (inputs_[slot].data && !inputs_[slot].in_place) slots.push_back(slot);
    }
    const std::vector<uint64_t> found = fingerprints(slots);
    for (size_t at = 0; at < slots.size(); ++at) {
      if (const int slot = slots[at]; found[at] != inputs_[slot].fingerprint) {
        abandon("rejected", "The kernel changed input " + std::to_string(slot) +
                                ", which must come back untouched.");
      }
    }
  }

  void open_oracle(std::istream& request) { oracle.open(request, from_judge_); }

  // Reads `RECIPE COUNT OPERAND...`, if it is there. The outputs are numbered after the inputs.
  bool passes_oracle(std::istream& request) const {
    std::string recipe;
    if (!(request >> recipe)) return false;
    std::vector<Range> arrays, operands;
    for (const Input& in : inputs_) arrays.push_back({in.data, in.bytes});
    for (const Range& out : finished_outputs()) arrays.push_back(out);
    for (int left = read(request); left > 0; --left) operands.push_back(arrays.at(read(request)));
    return oracle.passes(recipe, operands);
  }

  // Copies the outputs, then the inputs updated in place, to the judge. Returns where they lie.
  std::string publish() {
    std::vector<Range> arrays = finished_outputs();
    for (const Input& in : inputs_) {
      if (in.in_place) arrays.push_back({in.data, in.bytes});
    }
    int64_t total = 0, offset = 0;
    for (const Range& array : arrays) total += round_up(array.bytes, kAlignment);
    char* exchange = to_judge_.reach(0, total);
    std::vector<Transfer> transfers;
    std::vector<std::string> places;
    for (const auto& [data, bytes] : arrays) {
      transfers.push_back({exchange + offset, data, bytes});
      places.push_back('[' + std::to_string(offset) + ',' + std::to_string(bytes) + ']');
      offset += round_up(bytes, kAlignment);
    }
    device::download(transfers);
    return json_list(places, [](const std::string& place) { return place; });
  }

 private:
  struct Input {
    char* data = nullptr;
    int64_t exchange_offset = 0, bytes = 0;
    bool in_place = false;
    uint64_t fingerprint = 0;
    std::vector<int64_t> shape;
    std::string recipe;  // Empty for an array that comes from the judge.
  };
  struct Output {
    int64_t item_bytes = 0, required_count = -1, count = 0;
    int stage = kCall;
    char* data = nullptr;
  };
  struct StageMemory {
    Arena inputs, device, host{true};
    int64_t scratch_bytes = 0;
    int scratch_count = 0;

    void forget(uint64_t seed) {
      inputs.reset(seed);
      forget_results(seed);
    }

    void forget_results(uint64_t seed) {
      for (Arena* arena : {&device, &host}) arena->reset(seed);
      scratch_bytes = scratch_count = 0;
    }
  };

  static Context& of(kw_context* abi) { return *static_cast<Context*>(abi->caller); }

  void forget_outputs() {
    for (Output& out : outputs_) {
      if (out.stage == stage_) out.data = nullptr;
    }
  }

  static int64_t read(std::istream& request) {
    int64_t number = 0;
    request >> number;
    return number;
  }

  [[noreturn]] static void wrong_output(int slot, const std::string& what) {
    abandon("incorrect", "Output " + std::to_string(slot) + " " + what + ".");
  }

  std::vector<Range> finished_outputs() const {
    std::vector<Range> arrays;
    for (size_t slot = 0; slot < outputs_.size(); ++slot) {
      const Output& out = outputs_[slot];
      if (!out.data && out.required_count > 0) wrong_output(slot, "was never asked for");
      const int64_t count = out.data ? out.count : 0;
      if (out.required_count >= 0 && count != out.required_count) {
        wrong_output(slot, "has " + std::to_string(count) + " elements instead of " +
                               std::to_string(out.required_count));
      }
      arrays.push_back({out.data, count * out.item_bytes});
    }
    return arrays;
  }

  // `keep`, `scalar INTEGER REAL`, or `array OFFSET` or `drawn RECIPE`, either of them followed by
  // `BYTES IN_PLACE RANK LENGTH...`. Returns whether it is an array, which is still to be filled.
  bool read_input(int slot, std::istream& request) {
    Input& in = inputs_[slot];
    kw_input& view = views_[slot];
    std::string kind, real;
    request >> kind;
    if (kind == "scalar") {
      request >> view.integer >> real;
      view.real = std::strtod(real.c_str(), nullptr);  // Streams cannot read infinities.
    } else if (kind != "keep") {
      in.recipe.clear();
      in.exchange_offset = 0;
      kind == "drawn" ? request >> in.recipe : request >> in.exchange_offset;
      request >> in.bytes >> in.in_place;
      in.shape.resize(read(request));
      view.count = 1;
      for (int64_t& length : in.shape) view.count *= length = read(request);
      view.shape = in.shape.data();
      view.rank = in.shape.size();
      view.data = in.data = stages_[stage_].inputs.take(in.bytes, "input", slot);
    }
    return kind == "array" || kind == "drawn";
  }

  void upload(const std::vector<int>& slots) {
    int64_t end = 0;
    for (int slot : slots) end = std::max(end, inputs_[slot].exchange_offset + inputs_[slot].bytes);
    const char* exchange = from_judge_.reach(0, end);
    std::vector<Transfer> transfers;
    for (int slot : slots) {
      const Input& in = inputs_[slot];
      if (in.recipe.empty()) {
        transfers.push_back({in.data, exchange + in.exchange_offset, in.bytes});
      } else {
        oracle.draw(in.recipe, in.data, in.bytes);
      }
    }
    device::upload(transfers);
    const std::vector<uint64_t> found = fingerprints(slots);
    for (size_t at = 0; at < slots.size(); ++at) inputs_[slots[at]].fingerprint = found[at];
  }

  std::vector<uint64_t> fingerprints(const std::vector<int>& slots) const {
    std::vector<Range> ranges;
    for (int slot : slots) ranges.push_back({inputs_[slot].data, inputs_[slot].bytes});
    return device::fingerprints(ranges);
  }

  void* output(int slot, int64_t count) {
    if (slot < 0 || slot >= int(outputs_.size()) || outputs_[slot].stage != stage_) {
      abandon("rejected", "The contract has no output " + std::to_string(slot) + " for " +
                              (stage_ == kSetup ? "kw_setup" : "kw_run") + " to write.");
    }
    Output& out = outputs_[slot];
    if (count < 0 || count > INT64_MAX / out.item_bytes) {
      abandon("runtime_error", "Output " + std::to_string(slot) + " cannot have " +
                                   std::to_string(count) + " elements.");
    }
    const bool shortens = out.data && count <= out.count;
    if (out.data) {
      stages_[stage_].scratch_bytes += (out.count - (shortens ? count : 0)) * out.item_bytes;
    }
    if (!shortens) out.data = stages_[stage_].device.take(count * out.item_bytes, "output", slot);
    out.count = count;
    return out.data;
  }

  void* scratch(int64_t bytes, bool on_host) {
    StageMemory& stage = stages_[stage_];
    const char* kind = stage_ == kSetup ? "set-up's scratch buffer" : "scratch buffer";
    char* data = (on_host ? stage.host : stage.device).take(bytes, kind, stage.scratch_count++);
    stage.scratch_bytes += bytes;
    return data;
  }

  kw_context abi_{};
  Stage stage_ = kSetup;
  StageMemory stages_[kStageCount];
  std::vector<Input> inputs_;
  std::vector<kw_input> views_;
  std::vector<Output> outputs_;
  std::map<std::string, int64_t> knobs_;
  std::string failure_;
  Exchange from_judge_{Channel::kInputs, PROT_READ};
  Exchange to_judge_{Channel::kOutputs, PROT_READ | PROT_WRITE};
};

}  // namespace harness
