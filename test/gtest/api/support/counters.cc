#include "counters.h"

namespace weft::test {
namespace {

std::string route(const std::string& protocol, const char* transport)
{
    return protocol + " over " + transport;
}

std::string traffic(const std::string& route, uint64_t operations, uint64_t bytes)
{
    if (operations == 0 && bytes == 0)
        return "";
    return "[" + route + ": " + std::to_string(operations) + " operations, " +
           std::to_string(bytes) + " bytes]";
}

testing::AssertionResult same_traffic(const std::string& counted, const std::string& expected)
{
    if (on_openucx() || counted == expected)
        return testing::AssertionSuccess();
    return testing::AssertionFailure() << "counted " << counted << ", not " << expected;
}

} // namespace

Meter::Meter(const Node& node) : worker_(node.worker()), before_(read()) {}

Meter::Counters Meter::read() const
{
    if (on_openucx())
        return {};
    static const auto worker_counters = WEFT_FUNCTION(weft_worker_counters);
    std::vector<weft_counter_t> list(worker_counters(worker_, nullptr, 0));
    worker_counters(worker_, list.data(), list.size());
    Counters counters;
    for (const weft_counter_t& counter : list)
        counters[route(counter.protocol, counter.transport)] = counter;
    return counters;
}

Meter::Counters Meter::growth() const
{
    Counters counters = read();
    for (const auto& [name, before] : before_) {
        weft_counter_t& counter = counters.at(name);
        counter.operations -= before.operations;
        counter.bytes -= before.bytes;
        counter.incoming_operations -= before.incoming_operations;
        counter.incoming_bytes -= before.incoming_bytes;
    }
    return counters;
}

testing::AssertionResult Meter::started(const Transport& transport, const std::string& protocol,
                                        uint64_t bytes, uint64_t operations) const
{
    std::string counted;
    for (const auto& [name, counter] : growth())
        counted += traffic(name, counter.operations, counter.bytes);
    return same_traffic(counted, traffic(route(protocol, transport.counted), operations, bytes));
}

testing::AssertionResult Meter::handled(const Transport& transport, const std::string& protocol,
                                        uint64_t bytes, uint64_t operations) const
{
    std::string counted;
    for (const auto& [name, counter] : growth())
        counted += traffic(name, counter.incoming_operations, counter.incoming_bytes);
    return same_traffic(counted, traffic(route(protocol, transport.counted), operations, bytes));
}

uint64_t Meter::count(const std::string& prefix) const
{
    uint64_t total = 0;
    for (const auto& [name, counter] : growth())
        total += name.starts_with(prefix) ? counter.operations : 0;
    return total;
}

} // namespace weft::test
