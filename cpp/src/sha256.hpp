#pragma once

#include <string>
#include <string_view>

namespace vggdeploy::detail {

// In lower-case hexadecimal. It finds damage and guards no secret, which is not worth OpenSSL on every board.
std::string sha256(std::string_view bytes);

}  // namespace vggdeploy::detail
