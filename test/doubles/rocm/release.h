// What differs between the releases of ROCm. The folders 5 and 6 each define `release`.
#pragma once

#include <optional>

namespace weft::rocm_double {

struct Release {
    int version;
    // The first member of hipPointerAttribute_t, for each kind of memory.
    std::optional<int> unknown_type; ///< Without one, asking about such an address is an error.
    int host_type;
    int device_type;
    int managed_type;
    unsigned lazy_peer_access; ///< The only flag of hipIpcOpenMemHandle.
    bool has_mappings;         ///< Whether its calls for virtual memory work.
};

extern const Release release;

} // namespace weft::rocm_double
