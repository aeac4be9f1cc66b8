#include "tools/perf/catalog.h"

namespace weft::perf {

std::span<const Test> all_tests()
{
    using enum Api;
    using enum Operation;
    using enum Shape;
    static constexpr Test tests[] = {
        {"tag_lat", ucp, tag, ping_pong, 1, "tagged message latency"},
        {"tag_bw", ucp, tag, streaming, 32, "tagged message bandwidth"},
        {"tag_sync_lat", ucp, tag_sync, ping_pong, 1, "synchronous tagged message latency"},
        {"tag_sync_bw", ucp, tag_sync, streaming, 32, "synchronous tagged message bandwidth"},
        {"ucp_am_lat", ucp, am, ping_pong, 1, "active message latency"},
        {"ucp_am_bw", ucp, am, streaming, 32, "active message bandwidth"},
        {"stream_lat", ucp, stream, ping_pong, 1, "stream latency"},
        {"stream_bw", ucp, stream, streaming, 1, "stream bandwidth"},
        {"ucp_put_lat", ucp, put, ping_pong, 1, "put latency"},
        {"ucp_put_bw", ucp, put, streaming, 32, "put bandwidth"},
        {"ucp_get", ucp, get, streaming, 1, "get latency, or bandwidth with -O"},
        {"ucp_add", ucp, add, streaming, 1, "atomic add rate"},
        {"ucp_fadd", ucp, fadd, streaming, 1, "atomic fetch-and-add latency"},
        {"ucp_swap", ucp, swap, streaming, 1, "atomic swap latency"},
        {"ucp_cswap", ucp, cswap, streaming, 1, "atomic compare-and-swap latency"},
        {"am_lat", transport, am, ping_pong, 1, "message latency"},
        {"am_bw", transport, am, streaming, 32, "message bandwidth"},
        {"put_bw", transport, put, streaming, 32, "put bandwidth"},
        {"get_bw", transport, get, streaming, 32, "get bandwidth"},
    };
    return tests;
}

} // namespace weft::perf
