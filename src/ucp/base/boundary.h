// The C API's edge, which no exception crosses.
#pragma once

#include "ucs/base/error.h"

#include <ucp/api/ucp.h>

#include <cstdio>
#include <type_traits>

// The handles of the API point to these bases of the real classes.
struct ucp_context {};
struct ucp_worker {};
struct ucp_ep {};
struct ucp_listener {};
struct ucp_conn_request {};
struct ucp_mem {};
struct ucp_rkey {};
struct ucp_recv_desc {};

namespace weft::ucp {

/// Logs the exception being handled, and returns its status.
[[gnu::cold]] Status report_exception() noexcept;

inline ucs_status_ptr_t as_pointer(Status status)
{
    return UCS_STATUS_PTR(status);
}

/// Runs the body of an API function. One that returns nothing succeeds unless it throws.
template <class Body>
[[gnu::always_inline]] inline auto guarded(Body&& body) noexcept
{
    using Result = decltype(body());
    try {
        if constexpr (std::is_void_v<Result>) {
            body();
            return UCS_OK;
        } else {
            return body();
        }
    } catch (const std::exception&) {
        if constexpr (std::is_pointer_v<Result>) {
            return as_pointer(report_exception());
        } else {
            return report_exception();
        }
    }
}

[[noreturn, gnu::cold]] void refuse(Status status, const char* text);

/// For what the caller must get right.
inline void require(bool condition, const char* complaint)
{
    if (!condition) [[unlikely]] {
        refuse(UCS_ERR_INVALID_PARAM, complaint);
    }
}

template <class Params>
bool has(const Params& params, std::uint64_t field)
{
    if constexpr (std::is_same_v<Params, ucp_request_param_t>) {
        return (params.op_attr_mask & field) != 0;
    } else {
        return (params.field_mask & field) != 0;
    }
}

/// Reads a field only if the mask names it: the rest may be uninitialised.
template <class Params, class T>
T value_or(const Params& params, std::uint64_t field, const T& value,
           std::type_identity_t<T> otherwise = {})
{
    return has(params, field) ? value : otherwise;
}

/// Writes a field of a query's result only if the mask names it: the caller may lack the rest.
template <class Attributes, class T>
void fill(const Attributes& attr, std::uint64_t field, T& place, std::type_identity_t<T> value)
{
    if (has(attr, field)) {
        place = value;
    }
}

inline std::uint32_t flags_of(const ucp_request_param_t& params)
{
    return value_or(params, UCP_OP_ATTR_FIELD_FLAGS, params.flags);
}

/// What the application calls a context, a worker or an endpoint.
class Name {
public:
    /// The default is the owner's address.
    void set(const char* given, const void* owner);

    const char* text() const { return text_; }
    void copy_to(char (&out)[UCP_ENTITY_NAME_MAX]) const;

private:
    char text_[UCP_ENTITY_NAME_MAX] = {};
};

} // namespace weft::ucp
