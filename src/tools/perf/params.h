// Everything that defines one run of one test. The client sends it to the server.
#pragma once

#include "tools/perf/arguments.h"
#include "tools/perf/catalog.h"
#include "ucs/memory/type_names.h"

#include <ucs/type/thread_mode.h>

#include <optional>

namespace weft::perf {

constexpr unsigned max_threads = 256;
constexpr std::uint64_t max_message_size = std::uint64_t{1} << 40;

/// The last three are ways to send on a bare transport.
enum class Layout { contig, iov, short_message, bcopy, zcopy };

/// The buffer at one end of a transfer.
struct BufferKind {
    ucs_memory_type_t memory = UCS_MEMORY_TYPE_HOST;
    Layout layout = Layout::contig;
};

class Params {
public:
    const Test* test = nullptr;
    std::vector<std::size_t> pieces{8};
    std::size_t stride = 0;
    BufferKind send; ///< In a one-sided test, the initiator's buffer.
    BufferKind recv; ///< In a one-sided test, the target's.
    std::optional<std::uint64_t> given_iterations;
    std::optional<std::uint64_t> given_warmup;
    std::size_t given_window = 0;
    unsigned threads = 1;
    ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;
    std::size_t am_header = 0;
    std::string transport;
    std::string device;
    bool validate = false;
    bool passive_target = false;
    bool wildcard = false;
    bool unexpected = false;
    bool stream_recv_data = false;
    bool am_copy = false;
    bool pass_memh = false;
    bool map_nonblock = false;
    bool error_handling = false;
    bool wakeup = false;
    bool sleep = false;

    /// Applies an option, or throws if it is not one that describes a test.
    void set(const Argument& argument);
    /// Throws if the options do not go together.
    void check() const;

    std::size_t size() const;
    std::uint64_t iterations() const { return given_iterations.value_or(1000000); }
    std::uint64_t warmup() const;
    /// How many operations may be in flight.
    std::size_t window() const;
    /// How many messages a buffer holds, a power of two. To be validated, each message in flight
    /// needs a place of its own; otherwise they all share one.
    std::size_t slots() const;

    /// The wire form is the options as they were given, so the server checks them as the client
    /// did, and the two ends need agree on no layout.
    const std::string& encode() const { return encoded_; }
    static Params decode(const std::string& encoded);

private:
    bool set_switch(int key);
    void set_value(const Argument& argument);
    std::size_t wanted_window() const;

    std::string encoded_;
};

const char* layout_name(Layout layout);

} // namespace weft::perf
