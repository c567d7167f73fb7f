// Enough of a test framework that ctest needs nothing that the library does not.
#pragma once

#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>

#include <vggdeploy/vggdeploy.hpp>

using Kind = vggdeploy::Error::Kind;

inline std::map<std::string, void (*)()>& all_tests() {
  static std::map<std::string, void (*)()> tests;
  return tests;
}

inline void expect(bool holds, const std::string& claim, int line) {
  if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + claim);
}

inline void expect_error(const std::function<void()>& work, Kind kind, const std::string& words, int line) {
  try {
    work();
  } catch (const vggdeploy::Error& error) {
    const std::string message = error.what();
    return expect(error.kind() == kind && message.find(words) != std::string::npos, "another error: " + message, line);
  }
  expect(false, "no error, where one was to say: " + words, line);
}

// In the working folder, which ctest puts in the build tree.
inline std::filesystem::path write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

#define TEST(name)                                                             \
  static void name();                                                          \
  static const bool name##_is_known = all_tests().emplace(#name, name).second; \
  static void name()
#define CHECK(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define CHECK_NEAR(found, expected) \
  expect(std::abs((found) - (expected)) < 1e-4, #found " is " + std::to_string(found), __LINE__)
#define CHECK_ERROR(kind, words, ...) expect_error([&] { __VA_ARGS__; }, Kind::kind, words, __LINE__)
