#pragma once

#include <cstddef>
#include <cstdint>

namespace fastio {

// CRC-32C (Castagnoli), the same on every CPU. `previous` is the checksum of the bytes before.
uint32_t crc32c(const void* data, size_t bytes, uint32_t previous = 0);

}  // namespace fastio
