// ROCm 5.2, whose managed memory differs from the host's only in `isManaged`.
#include "doubles/rocm/release.h"

const weft::rocm_double::Release weft::rocm_double::release{.version = 50'221'153,
                                                            .unknown_type = std::nullopt,
                                                            .host_type = 0,
                                                            .device_type = 1,
                                                            .managed_type = 0,
                                                            .lazy_peer_access = 0,
                                                            .has_mappings = false};
