// Stands in for tls.cc in a build without OpenSSL's headers.
#include "ucs/os/tls.h"

namespace weft {
namespace {

[[noreturn]] void refuse()
{
    throw Error(UCS_ERR_UNSUPPORTED, "cannot encrypt: this build has no TLS",
                "install libssl-dev 3.0 or newer, and build Weft again");
}

} // namespace

std::string TlsSession::require_library()
{
    refuse();
}

std::unique_ptr<TlsSession> TlsSession::start(int /*socket*/, const Secret& /*key*/,
                                              bool /*is_caller*/, std::uint64_t /*key_life*/)
{
    refuse();
}

} // namespace weft
