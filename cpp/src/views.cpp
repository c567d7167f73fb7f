#include "views.hpp"

#include <algorithm>

#include "errors.hpp"
#include "manifest.hpp"

namespace vggdeploy::detail {
namespace {

constexpr std::int64_t max_view_pixels = 1 << 24;

// Halves go to the even neighbour, as in torchvision's centre crop.
int half_to_even(int margin) { return margin / 2 + (margin % 4 == 3); }

// `pixel_step` and `channel_step` say how far apart, in values, the layout holds those.
template <typename Value>
void copy_view(const View& view, Value* out, std::size_t pixel_step, std::size_t channel_step) {
  for (int row = 0; row < view.height; ++row) {
    const std::uint8_t* const first = view.picture->at(row, 0);
    for (int column = 0; column < view.width; ++column, out += pixel_step) {
      const std::uint8_t* const pixel = first + Picture::channels * (view.mirror ? view.width - 1 - column : column);
      for (int channel = 0; channel < 3; ++channel) out[channel * channel_step] = pixel[channel];
    }
  }
}

}  // namespace

std::vector<View> make_views(const Model& model, const Image& image, const Request& request) {
  if (request.least_side < 1) fail(Kind::usage, "least_side must be at least 1, not ", request.least_side, ".");
  check_image(image, request.least_side);
  std::vector<View> views;
  for (const int scale : request.scales.empty() ? std::vector{model.test_scale} : request.scales) {
    if (scale < model.min_side || scale > max_scale) {
      fail(Kind::usage, "Scales must be from ", model.min_side, " (the model's minimum side) to ", max_scale, ", not ",
           scale, ".");
    }
    const int short_side = std::min(image.width, image.height);
    const int width = scale * image.width / short_side, height = scale * image.height / short_side;
    if (std::int64_t{width} * height > max_view_pixels) {
      fail(Kind::image, "At scale ", scale, " this image would be ", width, "x", height, ", over the limit of ",
           max_view_pixels, " pixels. Crop it, or use a smaller scale.");
    }
    const bool dense = request.method == Method::dense;
    const int crop = model.min_side;
    const Box box =
        dense ? Box{0, 0, width, height} : Box{half_to_even(width - crop), half_to_even(height - crop), crop, crop};
    const auto picture = std::make_shared<const Picture>(resize(image, width, height, box));
    views.push_back({picture, box.width, box.height, false});
    if (dense && request.flip) views.push_back({picture, box.width, box.height, true});
  }
  return views;
}

void pack(const std::vector<View>& batch, std::uint8_t* out) {
  const std::size_t values = input_values(batch) / batch.size();
  for (std::size_t i = 0; i < batch.size(); ++i) copy_view(batch[i], out + i * values, 3, 1);
}

void pack(const std::vector<View>& batch, float* out) {
  const std::size_t values = input_values(batch) / batch.size();
  for (std::size_t i = 0; i < batch.size(); ++i) copy_view(batch[i], out + i * values, 1, values / 3);
}

}  // namespace vggdeploy::detail
