// What each transport and protocol has carried.
#pragma once

#include "ucp/select/protocol.h"
#include "ucs/base/non_movable.h"
#include "ucs/containers/list.h"

#include <weft/ext.h>

#include <atomic>
#include <vector>

namespace weft::ucp {

/// One thread at a time counts, and any thread may read.
class Traffic {
public:
    [[gnu::always_inline]] void count_outgoing(Protocol protocol, std::size_t bytes,
                                               std::size_t operations = 1)
    {
        add(row(protocol).outgoing, operations, bytes);
    }
    [[gnu::always_inline]] void count_incoming(Protocol protocol, std::size_t bytes,
                                               std::size_t operations = 1)
    {
        add(row(protocol).incoming, operations, bytes);
    }

    void absorb(const Traffic& other);
    void append_to(std::vector<weft_counter_t>& counters, const char* transport) const;

private:
    struct Tally {
        std::atomic<std::uint64_t> operations = 0;
        std::atomic<std::uint64_t> bytes = 0;
    };
    struct Row {
        Tally outgoing;
        Tally incoming;
    };

    [[gnu::always_inline]] static void add(Tally& tally, std::uint64_t operations,
                                           std::uint64_t bytes)
    {
        constexpr auto relaxed = std::memory_order_relaxed;
        tally.operations.store(tally.operations.load(relaxed) + operations, relaxed);
        tally.bytes.store(tally.bytes.load(relaxed) + bytes, relaxed);
    }

    Row& row(Protocol protocol) { return rows_[static_cast<std::size_t>(protocol)]; }

    std::array<Row, protocol_count> rows_;
};

/// One worker's. They count towards the process's during its life and after.
class Counters : public Hook<Counters>, NonMovable {
public:
    Counters();
    ~Counters();

    Traffic& of(const char* transport); ///< By a name that is static.

    /// Those that are not zero.
    std::vector<weft_counter_t> read() const;
    static std::vector<weft_counter_t> read_process();

    static void print(const std::vector<weft_counter_t>& counters, FILE* stream,
                      const char* prefix);
    static void report_at_exit();

private:
    std::vector<Traffic> by_transport_;
    const char* last_name_ = nullptr;
    std::size_t last_ = 0;
};

/// Copies as many as fit, and returns how many there are.
std::size_t copy_out(const std::vector<weft_counter_t>& all, weft_counter_t* out,
                     std::size_t capacity);

} // namespace weft::ucp
