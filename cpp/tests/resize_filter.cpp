// For comparing with Pillow: reads "WIDTH HEIGHT NEW_WIDTH NEW_HEIGHT\n" and RGB pixels, any number of times, and
// writes each resized, with four bytes a pixel.
#include <cstdio>

#include "resize.hpp"

int main() {
  for (int width, height, new_width, new_height;
       std::scanf("%d %d %d %d%*c", &width, &height, &new_width, &new_height) == 4;) {
    std::vector<std::uint8_t> pixels(std::size_t{3} * width * height);
    if (std::fread(pixels.data(), 1, pixels.size(), stdin) != pixels.size()) return 1;
    const auto resized = vggdeploy::detail::resize({pixels.data(), width, height}, new_width, new_height);
    std::fwrite(resized.bytes.data(), 1, resized.bytes.size(), stdout);
  }
}
