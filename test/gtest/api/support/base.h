// What every test of the public API stands on: the fixture, checks, and waits with deadlines.
//
// The suite also runs on OpenUCX, which shows whether a test is right. Preload that library's
// libucp.so.0 and libucs.so.0; tests of what only Weft promises then skip themselves.
#pragma once

#include "../../rdma.h"

#include <ucp/api/ucp.h>

#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

void PrintTo(ucs_status_t status, std::ostream* out);

#define EXPECT_OK(status) EXPECT_EQ((status), UCS_OK)
#define ASSERT_OK(status) ASSERT_EQ((status), UCS_OK)
#define EXPECT_ERROR(status) EXPECT_LT((status), UCS_OK)

#define SKIP_ON_OPENUCX(reason)                                                                    \
    if (::weft::test::on_openucx())                                                                \
    GTEST_SKIP() << "OpenUCX " reason

#define INSTANTIATE_OVER(suite, values)                                                            \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(values), testing::PrintToStringParamName())

namespace weft::test {

constexpr size_t kib = 1024;
constexpr size_t mib = 1024 * kib;
constexpr std::chrono::seconds deadline{20};

/// The line of the test that called a helper.
struct Caller {
    explicit Caller(const char* file = __builtin_FILE(), int line = __builtin_LINE())
        : file(file), line(line)
    {}
    const char* file;
    int line;
};

/// Ends the test by throwing, which also works from helpers and constructors.
[[noreturn]] void give_up(const std::string& why, Caller caller = Caller());
void must(ucs_status_t status, Caller caller = Caller());
/// Returns the result of a system call that succeeded.
int must_syscall(long result, Caller caller = Caller());

bool on_openucx();
/// The address of a function of the loaded libucp, which must have it.
void* library_function(const char* name);

using Condition = std::function<bool()>;

/// The workers that waits on the calling thread progress.
std::vector<ucp_worker_h>& driven_workers();
/// Progresses the driven workers until `condition` holds. Returns false at the deadline.
bool eventually(const Condition& condition);
void wait_until(const Condition& condition, Caller caller = Caller());
/// Progresses until nothing has happened for a moment. It precedes a check that something did not.
void settle();

std::string printed(const std::function<void(FILE*)>& print);
std::vector<std::string> lines_of(const std::string& text);
testing::AssertionResult contains(const std::string& text, const std::string& part);

/// A structure as a C caller leaves it on the stack: whatever is not assigned is rubbish.
template <typename T>
T uninitialised()
{
    T value;
    memset(&value, 0xdb, sizeof(value));
    return value;
}

struct Transport {
    const char* label;   ///< In the names of tests.
    const char* tls;     ///< The value of UCX_TLS.
    const char* counted; ///< In Weft's counters.

    bool operator==(const Transport& other) const { return std::string_view(tls) == other.tls; }
    friend std::ostream& operator<<(std::ostream& out, const Transport& t)
    {
        return out << t.label;
    }
};

inline constexpr Transport self{"self", "self", "self"};
inline constexpr Transport shm{"shm", "sm", "shm"};
inline constexpr Transport shm_without_cma{"posix", "posix", "shm"};
inline constexpr Transport tcp{"tcp", "tcp", "tcp"};
inline constexpr Transport rc{"rc", "rc", "rc"};
inline const auto all_transports = usual_or_rdma<Transport>({self, shm, tcp}, {rc});
inline const auto remote_transports = usual_or_rdma<Transport>({shm, tcp}, {rc});

/// Gives blocking calls, which cannot be interrupted, a deadline too: SIGALRM ends the program.
class ApiTest : public testing::Test {
protected:
    void SetUp() override;
    void TearDown() override;
};

template <typename Param>
class ApiTestWith : public ApiTest, public testing::WithParamInterface<Param> {};

using TransportTest = ApiTestWith<Transport>;

} // namespace weft::test
