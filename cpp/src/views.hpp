// The geometry of vggdeploy/views.py, for the centre crop and dense evaluation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "resize.hpp"

namespace vggdeploy::detail {

// An image and its mirror share one picture.
struct View {
  std::shared_ptr<const Picture> picture;
  int width;
  int height;
  bool mirror;
};

// Checks the request and the image. The views weigh the same, and come scale by scale.
std::vector<View> make_views(const Model& model, const Image& image, const Request& request);

// Views of one size as the graph's input: [N, H, W, 3] in bytes, [N, 3, H, W] in floats.
void pack(const std::vector<View>& batch, std::uint8_t* out);
void pack(const std::vector<View>& batch, float* out);

inline std::size_t input_values(const std::vector<View>& batch) {
  return batch.size() * batch[0].height * batch[0].width * 3;
}

}  // namespace vggdeploy::detail
