// The tests that -t can name.
#pragma once

#include <span>

namespace weft::perf {

enum class Api { ucp, transport };

enum class Operation { tag, tag_sync, stream, am, put, get, add, fadd, swap, cswap };

enum class Shape {
    ping_pong, ///< Each message is answered before the next is sent.
    streaming, ///< The client keeps a window of operations in flight.
};

struct Test {
    const char* name;
    Api api;
    Operation operation;
    Shape shape;
    unsigned default_window;
    const char* description;

    bool ping_pong() const { return shape == Shape::ping_pong; }
    bool atomic() const { return operation >= Operation::add; }
    bool one_sided() const { return operation >= Operation::put; }
    bool fetches() const { return operation == Operation::get || operation > Operation::add; }
};

std::span<const Test> all_tests();

} // namespace weft::perf
