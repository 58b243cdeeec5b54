// The worker's loop: load a kernel, set it up, and time its calls. Outputs go to the judge,
// which holds the seeds and the expected answers. Only a shipped kernel's may be passed here.
#pragma once

#include <link.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <set>
#include <sstream>

#include "context.h"
#include "kw_cupti.h"
#include "system_calls.h"

namespace harness {

// How to reach one kind of kernel. Only `setup` and `run` are timed.
struct Loader {
  void (*load)(const char* description);
  void (*before)(kw_context*, int stage);
  int (*setup)(kw_context*);
  int (*run)(kw_context*);
  void (*after)(kw_context*, int stage);
  void (*teardown)(kw_context*);
};

inline std::set<std::string> loaded_libraries() {
  std::set<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t, void* found) {
    static_cast<std::set<std::string>*>(found)->insert(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

inline std::string field(const char* name, double value) {
  return quoted(name) + ':' + std::to_string(value) + ',';
}

// The judge's first request.
struct Settings {
  std::string purpose;  // `timing`, `profile`, `sanitize` or `initcheck`.
  bool guarded = true;  // The kernel is not trusted.
  bool has_span = false;
  bool queues_launches = false;
  int64_t cache_bytes = 0;  // Zero leaves the caches warm.
};

// Ends a request but not the worker: a kernel that declines an input has not failed.
struct Declined {
  Stage stage;
};

class Harness {
 public:
  Harness(const Loader& loader, const Settings& settings) : loader_(loader), settings_(settings) {
    if (settings.purpose != "timing" || settings.cache_bytes == 0) return;
    chill_bytes_ = 2 * settings.cache_bytes;
    chill_ = allocate(chill_bytes_);
  }

  void serve() {
    for (std::string line; !(line = channel.receive()).empty();) {
      try {
        answer(line);
      } catch (const Declined& declined) {
        report(declined);
      }
    }
    tear_down();
  }

 private:
  void answer(const std::string& line) {
    std::istringstream request(line);
    std::string command;
    request >> command >> std::ws;
    if (command == "load") load(line.substr(request.tellg()));
    if (command == "setup") set_up(request);
    if (command == "call") call(request);
    if (command == "warm") warm_up(request);
    if (command == "oracle") open_oracle(request);
    if (command == "bandwidth") measure_bandwidth();
    if (command == "switch") switch_plans();
    if (command == "drop") drop_plan(request);
  }

  void report(const Declined& declined) {
    device::open_gate();
    device::synchronize();
    conclude(declined.stage);
    context_->forget_call();
    const std::string step = declined.stage == kSetup ? "kw_setup" : "kw_run";
    reply("\"declined\":true,\"status\":\"rejected\",\"message\":" +
          quoted("The kernel declined in " + step + " an input that it must compute: " + context_->failure()));
  }

  static char* allocate(int64_t bytes) {
    char* buffer = device::allocate(bytes, false);
    if (buffer == nullptr) abandon("infrastructure_error", "The device has no free memory.");
    device::fill(buffer, bytes, 0);
    return buffer;
  }

  static void reply(const std::string& fields) {
    device::let_threads_rest();
    channel.reply(fields);
  }

  void tear_down() {
    if (std::exchange(is_set_up_, false)) loader_.teardown(context_->abi());
    device::synchronize();
  }

  void load(const std::string& description) {
    tear_down();
    loader_.load(description.c_str());
    reply("");
  }

  void open_oracle(std::istream& request) {
    context_->open_oracle(request);
    reply("");
  }

  // A program may hold several plans of one kernel. Later requests go to the other of two.
  void switch_plans() {
    std::swap(context_, other_context_);
    std::swap(is_set_up_, other_is_set_up_);
    reply("");
  }

  // Tears the plan down and poisons its memory. Reads `SEED 0`, a set-up with no inputs.
  void drop_plan(std::istream& request) {
    tear_down();
    context_->begin(kSetup, request);
    device::synchronize();
    reply("");
  }

  void set_up(std::istream& request) {
    context_->declare(request);
    context_->begin(kSetup, request);
    loader_.before(context_->abi(), kSetup);
    device::synchronize();
    memory.growing_us = 0;
    const auto start = Clock::now();
    require_success(loader_.setup(context_->abi()), kSetup);
    device::synchronize();
    const double wall_us = std::max(0.0, microseconds_since(start) - memory.growing_us);
    is_set_up_ = true;
    conclude(kSetup);
    reply(field("wall_us", wall_us) + new_libraries());
  }

  // The judge's check of the last call has left this process's code and its driver's cold, which a
  // program that calls in a loop never meets. So the last call runs again, before the new inputs
  // are shown. The count varies, or a kernel that fails every other call could go unchecked.
  void warm_host() {
    constexpr double kLongestCallUs = 5000;
    const bool host_is_timed = device::kHasHost && chill_ && !settings_.has_span;
    if (!host_is_timed || !context_->has_call() || last_wall_us_ > kLongestCallUs) return;
    const uint64_t seed = mix(Clock::now().time_since_epoch().count());
    for (uint64_t left = 1 + seed % 2; left > 0; --left) {
      context_->repeat_call(seed + left);
      call_untimed();
    }
  }

  void call(std::istream& request) {
    warm_host();
    context_->begin(kCall, request);
    loader_.before(context_->abi(), kCall);
    if (chill_) device::chill(chill_, chill_bytes_);
    device::synchronize();
    const double waited_before_us = device::waited_us();
    channel.mark();  // The first only warms the way, so that the second is quick.
    if (chill_) device::fire_starting_gun(settings_.has_span && settings_.queues_launches);
    if (settings_.purpose == "profile") device::profile(true);

    channel.mark();
    const auto start = Clock::now();
    require_success(loader_.run(context_->abi()), kCall);
    device::open_gate();
    device::synchronize();
    const double wall_us = last_wall_us_ = microseconds_since(start);
    channel.mark();
    const double waited_us = device::waited_us() - waited_before_us;

    if (settings_.purpose == "profile") device::profile(false);
    // Python launches too slowly to be waited for, so there the host's gaps are closed afterwards.
    const auto longest_gap_ns = settings_.queues_launches ? kw_cupti::kAnyGapNs : kw_cupti::kLaunchGapNs;
    const auto span = settings_.has_span ? kw_cupti::take(longest_gap_ns) : kw_cupti::Activity{};
    if (!span) abandon("infrastructure_error", "CUPTI lost records of the call.");
    const kw_cupti::Activity& activity = *span;
    conclude(kCall);
    reply(field("wall_us", wall_us) + field("span_us", activity.microseconds) +
          field("waited_us", waited_us) +
          "\"scratch_bytes\":" + std::to_string(context_->scratch_bytes()) +
          (context_->passes_oracle(request) ? ",\"has_passed\":true" : ",\"outputs\":" + context_->publish()) +
          ",\"kernels\":" + json_list(activity.kernels, quoted) + ',' + new_libraries());
  }

  // A call that is neither timed nor checked, which saves copying large outputs to the judge.
  void warm_up(std::istream& request) {
    context_->begin(kCall, request);
    call_untimed();
    reply("");
  }

  void call_untimed() {
    loader_.before(context_->abi(), kCall);
    require_success(loader_.run(context_->abi()), kCall);
    device::synchronize();
    conclude(kCall);
  }

  void require_success(int code, Stage stage) const {
    if (code == 0) return;
    if (code == KW_DECLINED) throw Declined{stage};
    const std::string what = stage == kSetup ? "Set-up" : "The call";
    const std::string& reason = context_->failure();
    abandon("runtime_error",
            what + (reason.empty() ? " returned " + std::to_string(code) + "." : " failed: " + reason));
  }

  void conclude(Stage stage) {
    if (settings_.guarded && settings_.purpose == "timing" && has_live_child()) {
      abandon("rejected", "The kernel left a process running when it returned.");
    }
    loader_.after(context_->abi(), stage);
    device::synchronize();
    context_->check_memory();
  }

  static bool has_live_child() {
    pid_t ended;
    while ((ended = waitpid(-1, nullptr, WNOHANG | __WALL)) > 0) continue;
    return ended == 0;
  }

  std::string new_libraries() {
    std::vector<std::string> fresh;
    for (const std::string& path : loaded_libraries()) {
      if (known_libraries_.insert(path).second) fresh.push_back(path);
    }
    return "\"libraries\":" + json_list(fresh, quoted);
  }

  // Bytes read plus bytes written, for a copy that is several times the cache.
  void measure_bandwidth() {
    constexpr int kRepeats = 5;
    const int64_t bytes = 4 * chill_bytes_;
    char* buffer = allocate(2 * bytes);
    double best_us = 1e30;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      const auto start = Clock::now();
      device::copy(buffer, buffer + bytes, bytes);
      device::synchronize();
      best_us = std::min(best_us, microseconds_since(start));
    }
    device::release(buffer, false);
    reply("\"bytes_per_s\":" + std::to_string(2e6 * bytes / best_us));
  }

  const Loader loader_;
  const Settings settings_;
  Context contexts_[2];
  Context *context_ = &contexts_[0], *other_context_ = &contexts_[1];
  bool is_set_up_ = false, other_is_set_up_ = false;
  double last_wall_us_ = 0;
  char* chill_ = nullptr;
  int64_t chill_bytes_ = 0;
  std::set<std::string> known_libraries_ = loaded_libraries();
};

// The judge sends the settings once it holds the device's lock, so the device is not touched before.
inline void serve(const Loader& loader) {
  channel.connect();
  std::istringstream request(channel.receive());
  Settings settings;
  request >> settings.purpose >> settings.guarded >> settings.has_span >> settings.queues_launches;
  if (!(request >> settings.cache_bytes >> memory.limit_bytes)) return;
  if (settings.purpose == "sanitize") memory.pooling = Pooling::kSingly;
  if (settings.purpose == "initcheck") memory.pooling = Pooling::kSinglyUnset;

  settings.has_span = settings.has_span && kw_cupti::start();
  device::start();
  Harness harness(loader, settings);
  if (settings.guarded) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // A daemon stays our child, so that we notice it.
    // Only now, because the driver and the sanitizers open sockets as they start.
    system_calls::forbid_sockets();
  }
  channel.reply(std::string("\"has_span\":") + (settings.has_span ? "true" : "false"));
  harness.serve();
}

}  // namespace harness
