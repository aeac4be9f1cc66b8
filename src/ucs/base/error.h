// How failures travel: a status on the data path, an exception while setting things up.
#pragma once

#include <ucs/type/status.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace weft {

using Status = ucs_status_t;

/// Why a path is not taken, and what would enable it. Its texts are static, or an Error's.
struct RejectReason {
    std::string_view cause;
    std::string_view remedy;

    /// "cause; remedy", or the cause alone.
    std::string text() const
    {
        return std::string(cause) + (remedy.empty() ? "" : "; ") + std::string(remedy);
    }
    RejectReason or_remedy(std::string_view usual) const
    {
        return {cause, remedy.empty() ? usual : remedy};
    }

    explicit operator bool() const { return !cause.empty(); }
    bool operator==(const RejectReason&) const = default;
};

/// A failure whose text names the thing, the cause and, if there is one, the remedy.
/// It is logged and turned into its status at the C API, which no exception crosses.
class Error : public std::runtime_error {
public:
    Error(Status status, std::string_view cause, std::string_view remedy = {})
        : std::runtime_error(RejectReason{cause, remedy}.text()), status_(status),
          cause_length_(cause.size()), remedy_length_(remedy.size())
    {}

    Status status() const { return status_; }
    /// The two parts of what(), valid while this object lives.
    RejectReason reason() const
    {
        const std::string_view text = what();
        return {text.substr(0, cause_length_), text.substr(text.size() - remedy_length_)};
    }

private:
    Status status_;
    std::size_t cause_length_;
    std::size_t remedy_length_;
};

} // namespace weft
