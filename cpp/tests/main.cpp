#include <iostream>

#include "harness.hpp"

int main() {
  int failures = 0;
  for (const auto& [name, test] : all_tests()) {
    try {
      test();
      std::cout << "ok      " << name << std::endl;
    } catch (const std::exception& error) {
      std::cout << "FAILED  " << name << ", " << error.what() << std::endl;
      ++failures;
    }
  }
  return failures > 0 || all_tests().empty();
}
