#include "resize.hpp"

#include <algorithm>

#include "errors.hpp"

// Static, so that it can't clash with the application's own stb.
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
// Its assertions include rounding tolerances, and must not end the host's process.
#define STBIR_ASSERT(condition) static_cast<void>(0)
#if __has_include(<stb_image_resize2.h>)
#include <stb_image_resize2.h>
#else
#include <stb_image_resize.h>
#endif

namespace vggdeploy::detail {
namespace {

// stb counts bytes in an int, and places samples in single precision.
constexpr int max_side = 16384;

std::size_t pixel_bytes(Order order) { return order == Order::rgb || order == Order::bgr ? 3 : 4; }

Picture opaque_copy(const Image& image) {
  Picture picture(image.width, image.height);
  const std::size_t step = pixel_bytes(image.order), row_bytes = step * image.width;
  const std::size_t stride = image.stride ? image.stride : row_bytes;
  const int red = image.order == Order::rgb || image.order == Order::rgbx ? 0 : 2;
  std::uint8_t* out = picture.bytes.data();
  for (int row = 0; row < image.height; ++row) {
    const std::uint8_t* const first = image.pixels + row * stride;
    for (const std::uint8_t* in = first; in != first + row_bytes; in += step, out += Picture::channels) {
      out[0] = in[red], out[1] = in[1], out[2] = in[2 - red], out[3] = 255;
    }
  }
  return picture;
}

// At a border Pillow drops the taps that fall outside and rescales the rest, which none of stb's edge modes does.
// An opaque image on a clear surround gets just that, because stb divides each colour by the resized alpha.
// Flattening lets the compiler see the channel count in the older stb's loops, which saves a fifth of their time.
[[gnu::flatten]] bool resample(const Picture& from, Picture& to) {
#ifdef STBIR_INCLUDE_STB_IMAGE_RESIZE2_H
  return stbir_resize(from.bytes.data(), from.width, from.height, 0, to.bytes.data(), to.width, to.height, 0,
                      STBIR_RGBA, STBIR_TYPE_UINT8, STBIR_EDGE_ZERO, STBIR_FILTER_TRIANGLE);
#else
  return stbir_resize_uint8_generic(from.bytes.data(), from.width, from.height, 0, to.bytes.data(), to.width, to.height,
                                    0, Picture::channels, 3, 0, STBIR_EDGE_ZERO, STBIR_FILTER_TRIANGLE,
                                    STBIR_COLORSPACE_LINEAR, nullptr);
#endif
}

}  // namespace

void check_image(const Image& image, int least_side) {
  if (!image.pixels) fail(Kind::image, "The image's pixels are null. Check that it was decoded or captured.");
  if (std::min(image.width, image.height) < least_side || std::max(image.width, image.height) > max_side) {
    fail(Kind::image, "Got an image ", image.width, " wide and ", image.height, " high, but each side must be from ",
         least_side, " (Request::least_side) to ", max_side, " pixels.");
  }
  if (const auto row_bytes = pixel_bytes(image.order) * image.width;
      image.stride != 0 &&
      (image.stride < row_bytes || image.stride > PTRDIFF_MAX / static_cast<std::size_t>(max_side))) {
    fail(Kind::image, "Got a stride of ", static_cast<std::ptrdiff_t>(image.stride), " for rows of ", row_bytes,
         " bytes. Give the bytes from one row down to the next, or 0 for rows with no padding.");
  }
}

Picture resize(const Image& image, int width, int height) {
  Picture source = opaque_copy(image);
  if (width == image.width && height == image.height) return source;
  Picture resized(width, height);
  if (!resample(source, resized)) throw std::bad_alloc();  // the arguments are sound, which leaves only memory
  return resized;
}

}  // namespace vggdeploy::detail
