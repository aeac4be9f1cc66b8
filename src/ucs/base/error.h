// How failures travel: a status on the data path, an exception while setting things up.
#pragma once

#include <ucs/type/status.h>

#include <stdexcept>
#include <string>

namespace weft {

using Status = ucs_status_t;

/// A failure whose text names the thing, the cause and, if there is one, the remedy.
/// It is logged and turned into its status at the C API, which no exception crosses.
class Error : public std::runtime_error {
public:
    Error(Status status, const std::string& text) : std::runtime_error(text), status_(status) {}

    Status status() const { return status_; }

private:
    Status status_;
};

} // namespace weft
