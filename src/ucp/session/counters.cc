#include "ucp/session/counters.h"

#include "ucp/mem/context.h"
#include "ucs/base/text.h"
#include "ucs/os/fork.h"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <mutex>

namespace weft::ucp {
namespace {

struct Process {
    ProcessMutex mutex;
    List<Counters> living;
    std::vector<Traffic> departed = std::vector<Traffic>(transport_names().size());
    pid_t reporter = 0; ///< A forked child reports only if it makes a context of its own.
};

/// Never destroyed, since workers may outlive static destructors.
Process& process()
{
    static Process& the_one = *new Process;
    return the_one;
}

void absorb_all(std::vector<Traffic>& total, const std::vector<Traffic>& part)
{
    for (std::size_t i = 0; i < total.size(); ++i) {
        total[i].absorb(part[i]);
    }
}

std::vector<weft_counter_t> flatten(const std::vector<Traffic>& by_transport)
{
    std::vector<weft_counter_t> counters;
    for (std::size_t i = 0; i < by_transport.size(); ++i) {
        by_transport[i].append_to(counters, transport_names()[i]);
    }
    return counters;
}

} // namespace

void Traffic::absorb(const Traffic& other)
{
    for (std::size_t i = 0; i < rows_.size(); ++i) {
        const auto& [outgoing, incoming] = other.rows_[i];
        add(rows_[i].outgoing, outgoing.operations, outgoing.bytes);
        add(rows_[i].incoming, incoming.operations, incoming.bytes);
    }
}

void Traffic::append_to(std::vector<weft_counter_t>& counters, const char* transport) const
{
    for (std::size_t i = 0; i < rows_.size(); ++i) {
        const auto& [outgoing, incoming] = rows_[i];
        if (outgoing.operations != 0 || incoming.operations != 0) {
            counters.push_back({transport, name_of(static_cast<Protocol>(i)), outgoing.operations,
                                outgoing.bytes, incoming.operations, incoming.bytes});
        }
    }
}

Counters::Counters() : by_transport_(transport_names().size())
{
    const std::lock_guard held(process().mutex);
    process().living.push_back(*this);
}

Counters::~Counters()
{
    const std::lock_guard held(process().mutex);
    absorb_all(process().departed, by_transport_);
    unlink();
}

Traffic& Counters::of(const char* transport)
{
    if (std::exchange(last_name_, transport) != transport) {
        const std::vector<const char*>& names = transport_names();
        last_ = std::find(names.begin(), names.end(), std::string_view(transport)) - names.begin();
    }
    return by_transport_[last_];
}

std::vector<weft_counter_t> Counters::read() const
{
    return flatten(by_transport_);
}

std::vector<weft_counter_t> Counters::read_process()
{
    std::vector<Traffic> total(transport_names().size());
    const std::lock_guard held(process().mutex);
    absorb_all(total, process().departed);
    for (const Counters& worker : process().living) {
        absorb_all(total, worker.by_transport_);
    }
    return flatten(total);
}

void Counters::print(const std::vector<weft_counter_t>& counters, FILE* stream, const char* prefix)
{
    std::string text = counters.empty() ? format("%sno traffic\n", prefix) : "";
    for (const weft_counter_t& one : counters) {
        text += format("%s%-8s %-14s out %9" PRIu64 " ops %13" PRIu64 " bytes  in %9" PRIu64
                       " ops %13" PRIu64 " bytes\n",
                       prefix, one.transport, one.protocol, one.operations, one.bytes,
                       one.incoming_operations, one.incoming_bytes);
    }
    std::fputs(text.c_str(), stream); // At once, so that the ranks of a job do not interleave.
    std::fflush(stream);
}

void Counters::report_at_exit()
{
    const std::lock_guard held(process().mutex);
    if (std::exchange(process().reporter, getpid()) == 0) {
        std::atexit([] {
            if (process().reporter == getpid()) {
                guarded([] {
                    print(read_process(), stderr, format("weft: pid %d ", getpid()).c_str());
                });
            }
        });
    }
}

std::size_t copy_out(const std::vector<weft_counter_t>& all, weft_counter_t* out,
                     std::size_t capacity)
{
    std::copy_n(all.begin(), std::min(all.size(), capacity), out);
    return all.size();
}

} // namespace weft::ucp

size_t weft_process_counters(weft_counter_t* counters, size_t capacity)
{
    using namespace weft::ucp;
    std::size_t count = 0;
    guarded([&] { count = copy_out(Counters::read_process(), counters, capacity); });
    return count;
}
