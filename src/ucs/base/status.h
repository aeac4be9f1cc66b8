// The short texts of status codes. This file and its source depend on nothing else in Weft.
#pragma once

#include <ucs/type/status.h>

namespace weft {

/// What ucs_status_string returns. Clients match these texts, so they never change.
/// The text of a code that has no name lasts until this thread's next such call.
const char* status_text(ucs_status_t status) noexcept;

} // namespace weft
