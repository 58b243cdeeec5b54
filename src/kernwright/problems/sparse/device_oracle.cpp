// The oracle's draws and checks for arrays that stay on the device. device_oracle.py writes the
// recipes, and the worker calls the two functions below. It shares no code with the templates.
#include <algorithm>
#include <sstream>
#include <string>

#include "device_checks.h"
#include "device_draws.h"

namespace {

// A routine's name and its numbers, with commas between.
class Recipe {
 public:
  explicit Recipe(std::string text) {
    std::replace(text.begin(), text.end(), ',', ' ');
    words_.str(text);
  }

  template <typename T = int64_t>
  T next() {
    T word{};
    words_ >> word;
    return word;
  }

 private:
  std::istringstream words_;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void oracle_draw(const char* text, const Bytes* sources, void* data, int64_t bytes) {
  Recipe recipe(text);
  const auto routine = recipe.next<std::string>();
  if (routine == "values") {
    const bool is_double = recipe.next() == sizeof(double);
    const SecretValues secret{recipe.next<uint64_t>(), recipe.next<uint64_t>(), recipe.next<int>()};
    (is_double ? draw_values<double, uint64_t> : draw_values<float, uint32_t>)(secret, data, bytes);
    return;
  }
  const Bytes* stored = sources + recipe.next();
  SecretPattern pattern{stored[0].as<int32_t>(), stored[1].as<int32_t>(),
                        stored[0].count<int32_t>() - 1, stored[1].count<int32_t>()};
  pattern.shift = recipe.next();
  pattern.dropped_count = recipe.next();
  for (int at = 0; at < pattern.dropped_count; ++at) pattern.dropped[at] = recipe.next();
  (routine == "offsets" ? draw_offsets : draw_columns)(pattern, static_cast<int32_t*>(data));
}

bool oracle_passes(const char* text, const Bytes* operands) {
  Recipe recipe(text);
  const bool is_sparse = recipe.next<std::string>() == "product";
  const bool is_double = recipe.next() == sizeof(double);
  const Tolerance tolerance{recipe.next<double>(), recipe.next<double>(), recipe.next<double>()};
  const int64_t cols = recipe.next();
  if (!is_sparse) return (is_double ? is_dense_product<double> : is_dense_product<float>)(operands, cols, tolerance);
  const int64_t chunk = recipe.next();
  return (is_double ? is_product<double> : is_product<float>)(operands, cols, tolerance, chunk);
}

}  // extern "C"
#pragma GCC visibility pop
