#include "tools/info/devices.h"

#include "ucs/base/log.h"
#include "ucs/base/text.h"
#include "uct/base/bare.h"
#include "uct/gpu/back_ends.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

namespace weft::info {
namespace {

void print_entry(const uct::Catalog::Entry& entry)
{
    if (!entry.driver) {
        std::printf("#\n#      Transport: %s\n#    Unavailable: %s\n", entry.component->name,
                    entry.absence.c_str());
        return;
    }
    for (const auto& [transport, device, detail] : entry.driver->resources()) {
        std::printf("#\n#      Transport: %s\n#         Device: %s\n#        Details: %s\n",
                    transport.c_str(), device.c_str(), detail.c_str());
    }
    for (const auto& [transport, device, reason] : entry.driver->absences()) {
        std::printf("#\n#      Transport: %s\n#         Device: %s\n#    Unavailable: %s\n",
                    transport.c_str(), device.c_str(), reason.c_str());
    }
}

std::string names_of(const uct::gpu::Vendor& vendor)
{
    return vendor.has_ipc() ? format("%s, %s", vendor.copy_name, vendor.ipc_name)
                            : vendor.copy_name;
}

/// Sharing and DMA-BUF are tried on a real allocation, since attributes promise too much.
void print_vendor(const uct::gpu::BackEnds& gpus, const uct::gpu::Vendor& vendor)
{
    std::printf("#\n#      Transport: %s\n", names_of(vendor).c_str());
    try {
        gpus.require(vendor.device_type);
        std::array<char, 4096> devices{};
        uct::gpu::check(vendor.load().describe(devices));
        for (const std::string_view line : split(devices.data(), '\n')) {
            std::printf("#         Device: %s\n", std::string(line).c_str());
        }
        gpus.check_dmabuf_support(vendor);
        const auto trial = gpus.allocate(vendor.device_type, 2 * mib);
        const uct::gpu::Location& location = trial->location();
        const char* unshareable = gpus.why_unshareable(location.allocation);
        const uct::gpu::DmaBuf exported =
            gpus.export_dmabuf(location, {pointer_to(location.allocation.base), 2 * mib});
        std::printf("#            IPC: %s\n#        DMA-BUF: %s\n",
                    unshareable != nullptr ? unshareable : "offered",
                    exported.fd ? "works" : exported.refusal.c_str());
    } catch (const Error& error) {
        std::printf("#    Unavailable: %s\n", error.what());
    }
}

/// One end of a socket pair that keeps messages apart. A wait ends when the other end closes.
class Line {
public:
    explicit Line(int socket) : socket_(socket) {}

    void send(Bytes message) const { uct::send_record(socket_.get(), message); }

    ByteVector receive() const
    {
        ByteVector message(uct::max_address);
        const ssize_t length = recv(socket_.get(), message.data(), message.size(), 0);
        message.resize(length > 0 ? static_cast<std::size_t>(length) : 0);
        return message;
    }

    void close() { socket_ = {}; }

private:
    Fd socket_;
};

void be_target(const Line& line)
{
    const uct::Bare worker("shm", "");
    line.send(worker.address());
    line.receive();
}

void be_initiator(const Line& line)
{
    uct::Bare worker("shm", "");
    const uct::MoverInfo info = worker.connect(line.receive())->mover()->describe();
    std::printf("#\n# Cross-process copy between sibling processes\n");
    std::printf("#            get: %s\n", info.can_get ? "works" : "unavailable");
    std::printf("#            put: %s\n", info.can_put ? "works" : "unavailable");
    if (!info.can_get || !info.can_put) {
        std::printf("#         Reason: %s\n", info.limit);
    }
}

pid_t spawn(void (*role)(const Line&), const Line& own, Line& other)
{
    const pid_t child = fork();
    if (child < 0) {
        throw_errno("start a process");
    }
    if (child > 0) {
        return child;
    }
    other.close();
    try {
        role(own);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "ucx_info: %s\n", error.what());
        _exit(1);
    }
    _exit(std::fflush(stdout) == 0 ? 0 : 1);
}

bool succeeds(pid_t child)
{
    int status = 0;
    return waitpid(child, &status, 0) != child || status == 0; // SIGCHLD may be ignored.
}

} // namespace

std::string built_transports()
{
    std::vector<std::string> names;
    for (const uct::Component* component : uct::components()) {
        names.emplace_back(component->name);
    }
    for (const uct::gpu::Vendor& vendor : uct::gpu::vendors()) {
        names.push_back(names_of(vendor));
    }
    return join(names, ", ");
}

bool print_transports()
{
    std::vector<const SettingTable*> tables = uct::setting_tables();
    tables.push_back(&log::settings);
    const Config config = Config::read_part(tables);
    Service service;
    uct::MemoryDomain memory;
    const uct::Catalog catalog({config, service, memory});
    for (const uct::Catalog::Entry& entry : catalog.entries()) {
        print_entry(entry);
    }
    const uct::gpu::BackEnds gpus({config, service, memory});
    for (const uct::gpu::Vendor& vendor : uct::gpu::vendors()) {
        print_vendor(gpus, vendor);
    }
    return !catalog.resources().empty();
}

void print_copy_probe()
{
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
        throw_errno("open a socket");
    }
    Line one(ends[0]);
    Line other(ends[1]);
    std::fflush(stdout);
    const pid_t target = spawn(be_target, one, other);
    const pid_t initiator = spawn(be_initiator, other, one);
    one.close();
    other.close();
    const bool has_answered = succeeds(initiator);
    if (!succeeds(target) || !has_answered) {
        throw Error(UCS_ERR_IO_ERROR, "the probe of the cross-process copy did not finish");
    }
}

} // namespace weft::info
