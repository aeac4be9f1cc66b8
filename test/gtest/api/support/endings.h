// Checks on how connections end.
#pragma once

#include "node.h"
#include "process.h"

#include <set>

namespace weft::test {

/// NIXL takes only these statuses to mean that a peer has gone.
inline bool is_disconnect(ucs_status_t status)
{
    return std::set{UCS_ERR_NOT_CONNECTED, UCS_ERR_CONNECTION_RESET, UCS_ERR_ENDPOINT_TIMEOUT,
                    UCS_ERR_CANCELED}
        .contains(status);
}

inline void expect_one_disconnect(const Failures& failures)
{
    wait_until([&] { return failures.count > 0; });
    settle();
    EXPECT_EQ(failures.count, 1);
    EXPECT_PRED1(is_disconnect, failures.status);
}

/// Repeats `cycle`, which must leave no descriptor open beyond those of its first runs.
inline void expect_flat_descriptors(const std::function<void()>& cycle)
{
    cycle();
    settle();
    const size_t baseline = open_descriptors();
    for (int round = 0; round < 40; ++round)
        cycle();
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= baseline; }))
        << open_descriptors() << " descriptors, from " << baseline;
}

} // namespace weft::test
