// A model whose answers can be worked out by hand. Its classes are red, green and blue, and each cell of its score map
// is the mean of that channel over a window of 32 pixels, divided by 64. Windows are 32 pixels apart.
#pragma once

#include <filesystem>
#include <string>

inline constexpr int toy_window = 32;
inline constexpr float toy_divisor = 64;

struct Toy {
  bool float_input = false;
  std::string labels = R"(["red", "green", "blue \"sky\""])";
  int format = 1;

  std::string manifest() const {
    return R"({"architecture": "toy", "precision": "fp32", "target": null, "min_side": 32, "train_scale": [56, 73],)"
           R"( "format": )" +
           std::to_string(format) + R"(, "labels": )" + labels + R"(, "input": ")" + (float_input ? "float" : "uint8") +
           "\"}";
  }
};

// Each back end's tests define this, and then run contract.cpp.
std::filesystem::path write_model(const Toy& toy = {});
