#include "photo.hpp"

#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_LINEAR
#if defined(__aarch64__)
#define STBI_NEON
#endif
#include <stb_image.h>

Photo::Photo(const std::string& path) {
  int stored_channels = 0;
  // Four bytes a pixel, because stb converts colours with SIMD only for those.
  pixels.reset(stbi_load(path.c_str(), &image.width, &image.height, &stored_channels, 4), stbi_image_free);
  if (!pixels) {
    const char* const reason = stbi_failure_reason();
    throw vggdeploy::Error(vggdeploy::Error::Kind::image,
                           std::string("Not a whole JPEG, PNG or BMP file (") + (reason ? reason : "no reason") + ").");
  }
  image.pixels = pixels.get();
  image.order = vggdeploy::Order::rgbx;
}
