#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <vggdeploy/vggdeploy.hpp>

// A decoded JPEG, PNG or BMP file, as it is stored: EXIF orientation and transparency are not applied.
struct Photo {
  explicit Photo(const std::string& path);

  std::shared_ptr<std::uint8_t> pixels;
  vggdeploy::Image image;
};
