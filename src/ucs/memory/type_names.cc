#include "ucs/memory/type_names.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

namespace weft {

const char* name_of(ucs_memory_type_t type)
{
    return static_cast<std::size_t>(type) < memory_type_names.size() ? memory_type_names[type]
                                                                     : "unknown";
}

ucs_memory_type_t parse_memory_type(std::string_view name)
{
    for (std::size_t type = 0; type < memory_type_names.size(); ++type) {
        if (equals_ignoring_case(name, memory_type_names[type])) {
            return static_cast<ucs_memory_type_t>(type);
        }
    }
    const std::vector<std::string> all(memory_type_names.begin(), memory_type_names.end());
    throw Error(UCS_ERR_INVALID_PARAM, "'" + std::string(name) +
                                           "' is not a memory type; expected one of " +
                                           join(all, ", "));
}

} // namespace weft
