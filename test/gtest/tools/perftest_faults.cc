// Linked into a second ucx_perftest with -Wl,--wrap, between the tool and the library.
//
// PERFTEST_FAULT=KIND:N strikes the Nth operation of the client, or of the server with a minus
// sign. KIND is "corrupt" (one wrong bit), "header" (the same in an active message's header),
// "drop" (the operation is reported complete and never done), "kill" or "stop" (the process gets
// that signal).
#include "tools/perf/driver.h"

#include <ucp/api/ucp.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>
#include <unistd.h>

namespace {

using namespace weft::perf;

const pid_t first_process = getpid(); // With --pair, the client.

struct Fault {
    std::string kind;
    long position = 0;
};

Fault read_fault()
{
    const char* setting = std::getenv("PERFTEST_FAULT");
    const std::string text = setting ? setting : "none:0";
    return {text.substr(0, text.find(':')), std::stol(text.substr(text.find(':') + 1))};
}

/// Counts an operation, and returns the kind of fault that it is to suffer, if any.
std::string next_fault()
{
    static const Fault fault = read_fault();
    static std::atomic<long> count = 0;
    if (++count != (getpid() == first_process ? fault.position : -fault.position))
        return "";
    if (fault.kind == "kill" || fault.kind == "stop")
        raise(fault.kind == "kill" ? SIGKILL : SIGSTOP);
    return fault.kind;
}

void flip_middle(const void* data, std::size_t length)
{
    static_cast<char*>(const_cast<void*>(data))[length / 2] ^= 0x10;
}

/// Applies `fault` to the data of an operation, and returns whether to go on with it.
bool survives(const std::string& fault, const void* data, std::size_t count,
              const ucp_request_param_t* param)
{
    const bool typed = (param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE) != 0;
    if (fault == "corrupt" && typed && param->datatype == ucp_dt_make_iov()) {
        const ucp_dt_iov_t& last = static_cast<const ucp_dt_iov_t*>(data)[count - 1];
        flip_middle(last.buffer, last.length);
    } else if (fault == "corrupt") {
        flip_middle(data, count);
    }
    return fault != "drop";
}

/// A bare transport is called through virtual functions, which the linker cannot wrap. So this
/// stands between the test loop and its driver instead.
class CorruptingDriver : public Driver {
public:
    CorruptingDriver(Lane& lane, std::unique_ptr<Driver> real)
        : Driver(lane), real_(std::move(real))
    {}

    void send(Seq seq) override
    {
        const bool corrupt = next_fault() == "corrupt";
        const bool fetches = lane_.params.test->fetches();
        if (corrupt && !fetches)
            flip_middle(lane_.source.address(seq), lane_.size);
        real_->send(seq);
        if (corrupt && fetches) {
            drain();
            flip_middle(lane_.source.address(seq), lane_.size);
        }
    }

    void expect(Seq seq) override { real_->expect(seq); }
    void await(Seq seq) override { real_->await(seq); }
    void drain() override { real_->drain(); }
    void flush() override { real_->flush(); }
    bool progress() override { return real_->progress(); }
    void close() override { real_->close(); }
    std::string paths() const override { return real_->paths(); }

private:
    std::unique_ptr<Driver> real_;
};

struct CorruptingLibrary : Library {
    std::unique_ptr<Driver> connect(Lane& lane) override
    {
        return std::make_unique<CorruptingDriver>(lane, real->connect(lane));
    }

    std::unique_ptr<Library> real;
};

} // namespace

#define OPEN_TRANSPORT "_ZN4weft4perf14open_transportERKNS0_6ParamsE"
decltype(open_transport) real_open_transport asm("__real_" OPEN_TRANSPORT);
decltype(open_transport) wrap_open_transport asm("__wrap_" OPEN_TRANSPORT);

std::unique_ptr<Library> wrap_open_transport(const Params& params)
{
    auto library = std::make_unique<CorruptingLibrary>();
    library->real = real_open_transport(params);
    return library;
}

#define WRAP(function, ...)                                                                        \
    extern "C" decltype(function) __real_##function;                                               \
    extern "C" void* __wrap_##function(ucp_ep_h ep, __VA_ARGS__, const ucp_request_param_t* param)

#define CALL_UNLESS_DROPPED(fault, function, ...)                                                  \
    (survives(fault, data, count, param) ? __real_##function(ep, __VA_ARGS__, param) : nullptr)

WRAP(ucp_tag_send_nbx, const void* data, size_t count, ucp_tag_t tag)
{
    return CALL_UNLESS_DROPPED(next_fault(), ucp_tag_send_nbx, data, count, tag);
}

WRAP(ucp_tag_send_sync_nbx, const void* data, size_t count, ucp_tag_t tag)
{
    return CALL_UNLESS_DROPPED(next_fault(), ucp_tag_send_sync_nbx, data, count, tag);
}

WRAP(ucp_stream_send_nbx, const void* data, size_t count)
{
    return CALL_UNLESS_DROPPED(next_fault(), ucp_stream_send_nbx, data, count);
}

WRAP(ucp_am_send_nbx, unsigned id, const void* header, size_t header_size, const void* data,
     size_t count)
{
    const std::string fault = next_fault();
    if (fault == "header")
        flip_middle(header, header_size);
    return CALL_UNLESS_DROPPED(fault, ucp_am_send_nbx, id, header, header_size, data, count);
}

WRAP(ucp_put_nbx, const void* data, size_t count, uint64_t remote, ucp_rkey_h key)
{
    return CALL_UNLESS_DROPPED(next_fault(), ucp_put_nbx, data, count, remote, key);
}

WRAP(ucp_atomic_op_nbx, ucp_atomic_op_t opcode, const void* data, size_t count, uint64_t remote,
     ucp_rkey_h key)
{
    return CALL_UNLESS_DROPPED(next_fault(), ucp_atomic_op_nbx, opcode, data, count, remote, key);
}

/// A get would overwrite a flipped bit, so a corrupt one leaves out its last byte instead.
WRAP(ucp_get_nbx, void* data, size_t count, uint64_t remote, ucp_rkey_h key)
{
    const std::string fault = next_fault();
    if (fault == "drop")
        return nullptr;
    return __real_ucp_get_nbx(ep, data, count - (fault == "corrupt" ? 1 : 0), remote, key, param);
}
