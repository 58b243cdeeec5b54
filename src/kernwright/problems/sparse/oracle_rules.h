// What the oracle on the host and the one on the device share: secret values and the error bound.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

// An entry with k terms may be off by
//   max(root·√k, linear·k) · (the sum of its terms' magnitudes) + underflow·k.
struct Tolerance {
  double root, linear, underflow;

  ANYWHERE double relative(double terms) const {
    const double by_root = root * std::sqrt(terms);
    return by_root < linear * terms ? linear * terms : by_root;
  }

  ANYWHERE double bound(double terms, double magnitude) const {
    return relative(terms) * magnitude + underflow * terms;
  }
};

// A counter-based generator, so that the values do not depend on the number of threads.
// The multipliers are SplitMix64's; the second key keeps one value from revealing the rest.
struct SecretValues {
  uint64_t key, second_key;
  int lowest_exponent;

  // A random sign, a random mantissa and one of eight exponents from `lowest_exponent` up.
  template <typename Value, typename Bits>
  ANYWHERE Bits at(uint64_t counter) const {
    using Limits = std::numeric_limits<Value>;
    constexpr int MANTISSA = Limits::digits - 1;
    constexpr Bits RANDOM = Bits{1} << (8 * sizeof(Bits) - 1) | ((Bits{8} << MANTISSA) - 1);
    const Bits exponent = static_cast<Bits>(lowest_exponent + Limits::max_exponent - 1) << MANTISSA;
    uint64_t bits = key + counter * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull + second_key;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    return (static_cast<Bits>(bits ^ (bits >> 31)) & RANDOM) + exponent;
  }
};
