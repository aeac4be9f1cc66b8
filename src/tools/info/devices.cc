#include "tools/info/devices.h"

#include "tools/info/siblings.h"
#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "uct/bare.h"
#include "uct/gpu/back_ends.h"

#include <cstdio>

namespace weft::info {
namespace {

void print_entry(const uct::Catalog::Entry& entry)
{
    if (!entry.driver) {
        std::printf("#\n#      Transport: %s\n#    Unavailable: %s\n", entry.component->name,
                    entry.absence->what());
        return;
    }
    for (const auto& [transport, device, detail, takes_dmabuf] : entry.driver->resources()) {
        std::printf("#\n#      Transport: %s\n#         Device: %s\n#        Details: %s\n",
                    transport.c_str(), device.c_str(), detail.c_str());
    }
    for (const auto& [transport, device, reason, takes_dmabuf] : entry.driver->absences()) {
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
/// Returns whether the vendor is available.
bool print_vendor(const uct::gpu::BackEnds& gpus, const uct::gpu::Vendor& vendor)
{
    std::printf("#\n#      Transport: %s\n", names_of(vendor).c_str());
    try {
        gpus.require(vendor.device_type);
        for (const std::string& line : vendor.describe()) {
            std::printf("#         Device: %s\n", line.c_str());
        }
        gpus.check_dmabuf_support(vendor);
        const auto trial = gpus.allocate(vendor.device_type, 2 * mib);
        const uct::gpu::Location& location = trial->location();
        const char* unshareable = gpus.why_unshareable(location.allocation);
        const uct::gpu::DmaBuf exported =
            gpus.export_dmabuf(location, {pointer_to(location.allocation.base), 2 * mib});
        std::printf("#            IPC: %s\n#        DMA-BUF: %s\n",
                    unshareable != nullptr ? unshareable : "offered",
                    exported.fd ? "works" : exported.refusal->what());
        return true;
    } catch (const Error& error) {
        std::printf("#    Unavailable: %s\n", error.what());
        return false;
    }
}

void be_target(const Line& line)
{
    const uct::Bare worker("shm", "");
    const ByteVector address = worker.address();
    line.send({reinterpret_cast<const char*>(address.data()), address.size()});
    line.receive();
}

/// Answers with a letter for the get, one for the put, and a line each for the limit's cause and
/// remedy.
std::string be_initiator(const Line& line)
{
    uct::Bare worker("shm", "");
    const std::string address = line.receive();
    const uct::MoverInfo info =
        worker.connect(bytes_at(address.data(), address.size()))->mover()->describe();
    line.part();
    return format("%c%c", info.can_get ? 'y' : 'n', info.can_put ? 'y' : 'n') +
           std::string(info.limit.cause) + '\n' + std::string(info.limit.remedy);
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

Availability print_transports()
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
    std::uint64_t absent_types = 0;
    for (const uct::gpu::Vendor& vendor : uct::gpu::vendors()) {
        absent_types |= print_vendor(gpus, vendor) ? 0 : vendor.types;
    }
    return {!catalog.resources().empty(), absent_types};
}

CopyProbe probe_copy()
{
    const std::string answer = ask_siblings(be_initiator, be_target);
    const std::size_t gap = answer.find('\n');
    return {answer.at(0) == 'y', answer.at(1) == 'y', answer.substr(2, gap - 2),
            answer.substr(gap + 1)};
}

void print_copy_probe()
{
    const CopyProbe probe = probe_copy();
    std::printf("#\n# Cross-process copy between sibling processes\n");
    std::printf("#            get: %s\n", probe.can_get ? "works" : "unavailable");
    std::printf("#            put: %s\n", probe.can_put ? "works" : "unavailable");
    if (!probe.can_get || !probe.can_put) {
        std::printf("#         Reason: %s\n",
                    RejectReason{probe.cause, probe.remedy}.text().c_str());
    }
}

} // namespace weft::info
