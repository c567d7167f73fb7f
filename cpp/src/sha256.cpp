// FIPS 180-4, section 6.2.
#include "sha256.hpp"

#include <array>
#include <cmath>
#include <cstdint>

namespace vggdeploy::detail {
namespace {

using Word = std::uint32_t;
constexpr std::size_t block_size = 64;

// The standard's constants are the first 32 fractional bits of the roots of the first primes.
template <std::size_t count>
std::array<Word, count> roots_of_primes(double power) {
  std::array<Word, count> words{};
  for (std::size_t found = 0, number = 2; found < count; ++number) {
    std::size_t divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor != number) continue;
    const double root = std::pow(static_cast<double>(number), power);
    words[found++] = static_cast<Word>(std::ldexp(root - std::floor(root), 32));
  }
  return words;
}

Word rotate(Word word, int bits) { return word >> bits | word << (32 - bits); }

void absorb(std::array<Word, 8>& state, std::string_view blocks) {
  static const auto constants = roots_of_primes<64>(1.0 / 3);
  for (; blocks.size() >= block_size; blocks.remove_prefix(block_size)) {
    std::array<Word, 64> w{};
    for (std::size_t i = 0; i < block_size; ++i) w[i / 4] = w[i / 4] << 8 | static_cast<std::uint8_t>(blocks[i]);
    for (std::size_t t = 16; t < w.size(); ++t) {
      const Word far = w[t - 15], near = w[t - 2];
      w[t] = w[t - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + w[t - 7] +
             (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
    auto [a, b, c, d, e, f, g, h] = state;
    for (std::size_t t = 0; t < w.size(); ++t) {
      const Word first =
          h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + constants[t] + w[t];
      const Word second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    const std::array<Word, 8> mixed{a, b, c, d, e, f, g, h};
    for (std::size_t i = 0; i < state.size(); ++i) state[i] += mixed[i];
  }
}

}  // namespace

std::string sha256(std::string_view bytes) {
  auto state = roots_of_primes<8>(0.5);
  absorb(state, bytes);

  std::string tail(bytes.substr(bytes.size() / block_size * block_size));
  tail += '\x80';
  while (tail.size() % block_size != block_size - 8) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(std::uint64_t{bytes.size()} * 8 >> shift);
  absorb(state, tail);

  std::string digits;
  for (const Word word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[word >> shift & 15];
  }
  return digits;
}

}  // namespace vggdeploy::detail
