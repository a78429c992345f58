#pragma once

#include <stdexcept>

namespace fastio {

// A clip cannot be used. The message is the cause alone; Python adds the file's name.
struct ClipError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace fastio
