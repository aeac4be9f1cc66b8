// <weft/ext.h>, looked up at run time so that the program also loads on OpenUCX.
#pragma once

#include "node.h"

#include <weft/ext.h>

#define WEFT_FUNCTION(name)                                                                        \
    reinterpret_cast<decltype(&(name))>(::weft::test::library_function(#name))

namespace weft::test {

/// Reports what a worker has carried since this was made. On OpenUCX it checks nothing.
class Meter {
public:
    explicit Meter(const Node& node);

    /// Whether the worker started this traffic and no other.
    testing::AssertionResult started(const Transport& transport, const std::string& protocol,
                                     uint64_t bytes, uint64_t operations = 1) const;
    /// Whether it handled this traffic for peers, and no other.
    testing::AssertionResult handled(const Transport& transport, const std::string& protocol,
                                     uint64_t bytes, uint64_t operations = 1) const;
    /// How many operations it started with protocols whose names begin with `prefix`.
    uint64_t count(const std::string& prefix) const;

private:
    using Counters = std::map<std::string, weft_counter_t>;

    Counters read() const;
    Counters growth() const;

    ucp_worker_h worker_;
    Counters before_;
};

} // namespace weft::test
