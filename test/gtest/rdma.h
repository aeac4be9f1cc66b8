// The suites that every transport passes run on rc in a run of their own, which has the devices.
// test/rdma/on-double.sh and test/rdma/in-guest.sh make such runs.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>
#include <vector>

namespace weft::test {

/// WEFT_TEST_RDMA is "double", "devices" or unset.
inline bool on_rdma(std::string_view kind = {})
{
    const char* value = getenv("WEFT_TEST_RDMA");
    return value != nullptr && (kind.empty() || kind == value);
}

template <class T>
std::vector<T> usual_or_rdma(const std::vector<T>& usual, const std::vector<T>& rdma)
{
    return on_rdma() ? rdma : usual;
}

/// Ends the test, even from a helper or a constructor.
[[noreturn]] inline void skip_test(const char* reason)
{
    [&] { GTEST_SKIP() << reason; }();
    throw testing::AssertionException({testing::TestPartResult::kSkip, "", 0, reason});
}

inline void need_second_process()
{
    if (on_rdma("double"))
        skip_test("the stand-in adapters join only the workers of one process");
}

} // namespace weft::test
