#pragma once

#include <locale>
#include <sstream>
#include <string>

#include <vggdeploy/vggdeploy.hpp>

namespace vggdeploy::detail {

using Kind = Error::Kind;

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());  // the host's locale may group digits
  (text << ... << parts);
  return text.str();
}

// The message names the value received, what is allowed and the remedy.
template <typename... Parts>
[[noreturn]] void fail(Kind kind, const Parts&... parts) {
  throw Error(kind, join(parts...));
}

}  // namespace vggdeploy::detail
