// The fixture of every GPU test, the paths that Weft promises, and peers in other processes.
#pragma once

#include "area.h"
#include "gtest/api/support/counters.h"
#include "gtest/api/support/process.h"

namespace weft::test {

constexpr size_t fragment = 64 * kib;
constexpr size_t several_fragments = 3 * fragment + 3395;
inline constexpr std::array eager_and_not{small, several_fragments};

/// Afterwards each driver must have the thread as it found it, and no offence to report.
class GpuTest : public ApiTest {
protected:
    void TearDown() override;
    ~GpuTest() override;
};

template <typename Param>
class GpuTestWith : public GpuTest, public testing::WithParamInterface<Param> {};

class GpuIpc : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        if (!gpu().ipc)
            GTEST_SKIP() << "this vendor has no IPC transport";
    }
};

/// Progresses the workers for that long, to give something that must not happen its chance.
void progress_for(
    std::chrono::milliseconds time, const Condition& unless = [] { return false; });

/// A transport with all GPU back ends, small fragments and the library's own threshold.
Options with_gpus(const Transport& transport, Settings settings = {});

/// What the counters should say of an operation. Fragments are taken to be on one GPU.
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
                 const Kind& remote, size_t size = several_fragments);

/// Passes a tag message from `pair.a` to `pair.b`, and checks all but its path.
void expect_passes(Pair& pair, const Area& from, const Area& to, size_t size);

/// Eager and rendezvous messages each way between two areas.
void expect_both_ways(Pair& pair, const Area& one, const Area& other);

/// A message with device memory at one end or both, on which a test makes the driver fail.
struct Doomed {
    Kind from;
    Kind to;
    size_t size;
};
inline constexpr std::array doomed_messages{Doomed{plain, host, small}, Doomed{host, plain, small},
                                            Doomed{plain, host, mib}, Doomed{host, plain, mib},
                                            Doomed{plain, plain, mib}};
void expect_failure(const Transport& link, const Doomed& message, const Placement& placement,
                    const std::function<void()>& sabotage);

/// What ucp_mem_map logs when it fails, as it must.
std::string refusal_to_map(const Node& node, const ucp_mem_map_params_t& params);

/// What was written to stdout and stderr.
std::string output_of(const std::function<void()>& body);

/// Runs `body` in a new process, since no driver survives a fork. That process runs the same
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

/// The first side sends from `area`, and the second receives into its own.
void pass(const Side& side, const Area& area, size_t size, uint64_t seed);

/// Gives each side a key to the other's area, and the address of a payload in it.
struct Access {
    Access(const Side& side, Area& own, size_t size);

    RemoteKey key;
    Remote remote;
};

/// The first side puts to the second's area and gets from it, and checks the paths.
void put_and_get(const Side& side, const Transport& link, Area& own, const Kind& remote,
                 uint64_t seed);

/// With `call` failing on both sides, a message from `kind` to `kind` is staged instead.
void expect_fall_back(const char* call, const Kind& kind);

/// Runs `body` in this process and in a new one.
void on_both_sides(const Transport& transport, const Options& options,
                   const std::function<void(Side&)>& body);

} // namespace weft::test
