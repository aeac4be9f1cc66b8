#include "ucs/memory/type_names.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <array>

namespace weft {
namespace {

constexpr std::array names{"host", "cuda",    "cuda-managed", "rocm",       "rocm-managed",
                           "rdma", "ze-host", "ze-device",    "ze-managed", "gaudi"};

} // namespace

const char* name_of(ucs_memory_type_t type)
{
    return static_cast<std::size_t>(type) < names.size() ? names[type] : "unknown";
}

ucs_memory_type_t parse_memory_type(std::string_view name)
{
    for (std::size_t type = 0; type < names.size(); ++type) {
        if (equals_ignoring_case(name, names[type])) {
            return static_cast<ucs_memory_type_t>(type);
        }
    }
    const std::vector<std::string> all(names.begin(), names.end());
    throw Error(UCS_ERR_INVALID_PARAM, "'" + std::string(name) +
                                           "' is not a memory type; expected one of " +
                                           join(all, ", "));
}

} // namespace weft
