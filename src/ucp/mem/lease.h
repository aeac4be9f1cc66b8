// Registering the application's memory with adapters, whatever kind it is.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::ucp {

struct Request;

/// Registers the next `length` bytes of an attached request's contiguous buffer, until the request
/// finishes. If it cannot, the reason is recorded and the transfer must go another way.
[[nodiscard]] bool lease_buffer(Request& request, std::size_t length, std::uint32_t rights);

} // namespace weft::ucp
