// The names of the memory types, as settings, tools and messages spell them.
#pragma once

#include <ucs/memory/memory_type.h>

#include <string_view>

namespace weft {

const char* name_of(ucs_memory_type_t type);

/// Throws, listing the names, if it is none of them.
ucs_memory_type_t parse_memory_type(std::string_view name);

} // namespace weft
