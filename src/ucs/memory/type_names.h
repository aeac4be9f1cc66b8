// The names of the memory types, as settings, tools and messages spell them.
#pragma once

#include <ucs/memory/memory_type.h>

#include <array>
#include <string_view>

namespace weft {

/// In the order of the enumeration.
inline constexpr std::array memory_type_names{"host",         "cuda", "cuda-managed", "rocm",
                                              "rocm-managed", "rdma", "ze-host",      "ze-device",
                                              "ze-managed",   "gaudi"};
static_assert(memory_type_names.size() == UCS_MEMORY_TYPE_LAST);

const char* name_of(ucs_memory_type_t type);

/// Throws, listing the names, if it is none of them.
ucs_memory_type_t parse_memory_type(std::string_view name);

} // namespace weft
