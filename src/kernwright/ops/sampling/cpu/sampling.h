// Top-k by selection, then top-p by rejection, with no sort: a draw stands if the likelier tokens
// hold at most p of the mass, and otherwise only those are left for the next draw.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "elements.h"

namespace ops {

// A probability's bits above its token's inverted index: ordered like probabilities, with no ties.
using TokenKey = uint64_t;
using TokenKeys = std::vector<TokenKey>;

constexpr size_t kSpareKeys = 256;  // Between two selections, which each take linear time.

inline float probability_of(TokenKey key) { return bit_cast<float>(uint32_t(key >> 32)); }

// The k likeliest tokens, or all that are positive if those are fewer.
inline void keep_top_k(TokenKeys& kept, const float* probs, uint32_t tokens, size_t k) {
  float least = 0;
  const auto select = [&] {
    std::nth_element(kept.begin(), kept.begin() + k - 1, kept.end(), std::greater<>());
    kept.resize(k);
    least = probability_of(kept.back());
  };
  kept.clear();
  for (uint32_t token = 0; token < tokens; ++token) {
    if (!(probs[token] > least)) continue;
    kept.push_back(TokenKey{bit_cast<uint32_t>(probs[token])} << 32 | ~token);
    if (kept.size() == 2 * k + kSpareKeys) select();
  }
  if (kept.size() > k) select();
}

inline double mass_above(const TokenKeys& keys, TokenKey bound) {
  double mass = 0;
#pragma omp simd reduction(+ : mass)
  for (size_t i = 0; i < keys.size(); ++i) mass += probability_of(keys[i] > bound ? keys[i] : 0);
  return mass;
}

inline TokenKey draw_top_p(TokenKeys& keys, float p, std::mt19937_64& random) {
  double mass = mass_above(keys, 0);
  for (const double limit = p * mass;;) {
    double left = std::generate_canonical<double, 53>(random) * mass;
    const auto passes = [&](TokenKey key) { return (left -= probability_of(key)) < 0; };
    const TokenKey drawn = *std::find_if(keys.begin(), keys.end() - 1, passes);
    if (!(p < 1) || !((mass = mass_above(keys, drawn)) > limit)) return drawn;
    size_t count = 0;
    for (const TokenKey key : keys) keys[count] = key, count += key > drawn;
    keys.resize(count);
  }
}

template <typename T>
T row_limit(kw_context* ctx, int slot, int64_t row, T none) {
  if (slot == kAbsent) return none;
  const kw_input& given = ctx->inputs[slot];
  if (given.data) return static_cast<const T*>(given.data)[row];
  return std::is_integral_v<T> ? T(given.integer) : T(given.real);
}

template <typename Form>
int sampling(kw_context* ctx) {
  const kw_input& probs = ctx->inputs[Form::kProbs];
  const int64_t rows = probs.shape[0], tokens = probs.shape[1];
  auto* samples = kw_output<typename Form::Token>(ctx, 0, rows);
  if (rows == 0) return 0;
  if (tokens < 1 || tokens > INT32_MAX) return kw_fail(ctx, "A row needs 1 to 2^31 tokens.");
  std::random_device entropy;
  const uint64_t seed = uint64_t{entropy()} << 32 | entropy();
  for_rows(ctx, rows, probs.count, [&](int64_t row) {
    static thread_local TokenKeys keys;
    std::mt19937_64 random(seed + row);
    const float p = row_limit(ctx, Form::kTopP, row, 1.0f);
    const int64_t k = p <= 0 ? 1 : row_limit<typename Form::TopK>(ctx, Form::kTopK, row, 0);
    const float* values = static_cast<const float*>(probs.data) + row * tokens;
    keep_top_k(keys, values, tokens, 0 < k && k < tokens ? k : tokens);
    samples[row] = keys.empty() ? 0 : ~uint32_t(draw_top_p(keys, p <= 0 ? 1 : p, random));
  });
  return 0;
}

}  // namespace ops
