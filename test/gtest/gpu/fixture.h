// The fixture of every GPU test, the paths that Weft promises, and peers in other processes.
#pragma once

#include "area.h"
#include "gtest/api/support/counters.h"
#include "gtest/api/support/process.h"

namespace weft::test {

constexpr size_t fragment = 64 * kib;
constexpr size_t several_fragments = 3 * fragment + 3395;
inline constexpr std::array eager_and_not{small, several_fragments};
inline constexpr Transport cuda_ipc{"cuda_ipc", "cuda_ipc", "cuda_ipc"};

/// Afterwards the thread must have no context, and the stand-in no offence to report.
class GpuTest : public ApiTest {
protected:
    void TearDown() override;
    ~GpuTest() override;
};

template <typename Param>
class GpuTestWith : public GpuTest, public testing::WithParamInterface<Param> {};

/// A transport with both CUDA back ends, small fragments and the library's own threshold.
Options with_cuda(const Transport& transport, Settings settings = {});

/// What the counters should say of an operation.
struct Path {
    testing::AssertionResult started(const Meter& meter, size_t size, size_t count = 1) const
    {
        return meter.started(transport, protocol, size * count, count);
    }

    Transport transport;
    std::string protocol;
};

Path message_path(const Transport& link, const Kind& from, const Kind& to, size_t size);
/// `operation` is "put" or "get".
Path access_path(const Transport& link, const std::string& operation, const Kind& local,
                 const Kind& remote);

/// Passes a tag message from `pair.a` to `pair.b`, and checks all but its path.
void expect_passes(Pair& pair, const Area& from, const Area& to, size_t size);

/// What was written to stdout and stderr.
std::string output_of(const std::function<void()>& body);

/// Runs `body` in a new process, since CUDA does not survive a fork. That process runs the same
/// test from its start, so call this before anything that it should not do too.
Child spawn(const std::function<void(const Channel&)>& body);
void expect_in_new_process(const std::function<void()>& body);

/// One of two connected processes.
class Side {
public:
    Side(bool is_first, const Channel& channel, const Transport& transport, const Options& options);

    /// Gives the other side a message, and returns the one that it gives.
    std::string swap(const std::string& message) const;
    void meet() const { swap("here"); }

    const bool is_first;
    const Channel& channel;
    Failures failures;
    Node node;
    ucp_ep_h ep;
};

/// Runs `body` in this process and in a new one.
void on_both_sides(const Transport& transport, const Options& options,
                   const std::function<void(Side&)>& body);

} // namespace weft::test
