// The names that UCX_TLS takes. They are OpenUCX's, which has more transports than Weft needs.
#pragma once

#include "ucs/config/setting.h"

namespace weft::uct {

/// Throws if the list has a name that is not a transport or an alias.
void check_transport_names(std::string_view list);

/// Whether `wanted` lets in a component ("self", "shm", "tcp") or a part that goes with them
/// ("cma", "cuda_copy", "cuda_ipc").
bool is_allowed(const NameList& wanted, std::string_view name);

} // namespace weft::uct
