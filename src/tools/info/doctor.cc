#include "tools/info/doctor.h"

#include "tools/info/devices.h"
#include "ucp/base/settings.h"
#include "ucs/base/text.h"
#include "ucs/config/text_file.h"
#include "ucs/memory/type_names.h"
#include "ucs/memory/unmap_watcher.h"
#include "uct/base/memory_domain.h"
#include "uct/base/names.h"
#include "uct/base/settings.h"
#include "uct/catalog.h"
#include "uct/gpu/back_ends.h"

#include <glob.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace weft::info {
namespace {

/// A note costs nothing here and now. A problem makes something slow, or fail.
enum class Level { ok, note, problem };

struct Finding {
    Level level;
    std::string subject;
    std::string text;
    std::string remedy = {};
    bool is_of_dmabuf = false;
};

using Findings = std::vector<Finding>;

/// `usual` is the remedy if the reason has none of its own.
Finding finding_of(Level level, std::string subject, RejectReason reason, std::string_view usual)
{
    const auto [cause, remedy] = reason.or_remedy(usual);
    return {level, std::move(subject), std::string(cause), std::string(remedy)};
}

Level problem_if(bool matters)
{
    return matters ? Level::problem : Level::note;
}

/// Empty if it cannot be read.
std::string first_line(const std::string& path)
{
    const std::string text = read_text_file(path.c_str(), kib).text;
    return std::string(trim(std::string_view(text).substr(0, text.find('\n'))));
}

std::vector<std::string> paths_like(const char* pattern)
{
    glob_t found{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
    glob(pattern, 0, nullptr, &found);
    return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

/// What a context would find.
struct Machine {
    const Config config = ucp::read_config(nullptr, nullptr);
    Service service;
    uct::MemoryDomain memory;
    const uct::gpu::BackEnds gpus{{config, service, memory}};
};

/// A capability in a container's own user namespace does not lift the limit.
bool may_lock_any_amount()
{
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective >> CAP_IPC_LOCK & 1) != 0 &&
           first_line("/proc/self/uid_map").ends_with(" 4294967295");
}

Finding check_locked_memory(bool has_rdma)
{
    const char* subject = "locked memory";
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY || may_lock_any_amount()) {
        return {Level::ok, subject, "unlimited"};
    }
    return {problem_if(has_rdma), subject,
            "the limit is " + size_text(limit.rlim_cur) + ", and RDMA can register no more",
            limit.rlim_max == RLIM_INFINITY
                ? "run 'ulimit -l unlimited' before the job"
                : "set memlock to unlimited in /etc/security/limits.conf, or use "
                  "LimitMEMLOCK=infinity in a service, or 'docker run --ulimit memlock=-1'"};
}

Finding check_descriptors()
{
    constexpr rlim_t usual = 1024;
    constexpr rlim_t ample = 4096;
    const char* subject = "descriptors";
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const std::string text = "the limit is " + std::to_string(limit.rlim_cur);
    if (limit.rlim_cur >= ample) {
        return {Level::ok, subject, text};
    }
    return {problem_if(limit.rlim_cur < usual), subject, text + ", and each peer takes one",
            limit.rlim_max >= ample
                ? "run 'ulimit -n " + std::to_string(limit.rlim_max) + "' before the job"
                : "raise nofile in /etc/security/limits.conf, or use 'docker run --ulimit "
                  "nofile=65536'"};
}

Finding check_copy()
{
    const char* subject = "cross-process copy";
    if (!uct::is_allowed(ucp::read_config(nullptr, nullptr).get(uct::settings::transports),
                         "cma")) {
        return {Level::problem, subject, "UCX_TLS leaves out cma", "name sm or cma in it"};
    }
    try {
        const CopyProbe probe = probe_copy();
        if (probe.can_get && probe.can_put) {
            const bool is_limited = first_line("/proc/sys/kernel/yama/ptrace_scope") == "1";
            return {Level::ok, subject,
                    is_limited ? "works between the processes of one job, which under "
                                 "kernel.yama.ptrace_scope=1 let that job trace them"
                               : "works between sibling processes"};
        }
        Finding finding{Level::problem, subject, probe.cause, probe.remedy};
        finding.text += ", so puts, gets and long messages wait for both sides";
        return finding;
    } catch (const Error& error) {
        return {Level::problem, subject, format("it cannot be tried: %s", error.what()),
                "mend the other findings first"};
    }
}

Finding check_userfaultfd(bool has_rdma)
{
    const RejectReason failure = UnmapWatcher::instance().why_not();
    if (!failure) {
        return {Level::ok, "userfaultfd", "works, so RDMA registrations can be cached"};
    }
    Finding finding = finding_of(problem_if(has_rdma), "userfaultfd", failure,
                                 "it needs Linux 5.11, and a seccomp profile that allows it");
    finding.text += ", so RDMA registers a buffer each time that it is used";
    return finding;
}

Finding check_absence(const uct::Catalog::Entry& entry, bool has_adapters)
{
    const std::string subject = format("transport %s", entry.component->name);
    const std::string_view name = entry.component->name;
    if (entry.is_left_out) {
        return {problem_if(name == "shm" || (name == "rc" && has_adapters)), subject,
                entry.absence->what(), std::string(uct::Catalog::left_out.remedy)};
    }
    if (entry.absence->reason() == uct::settings::rules_out_rdma) {
        return finding_of(Level::note, subject, entry.absence->reason(), {});
    }
    if (name != "rc") {
        return finding_of(Level::problem, subject, entry.absence->reason(),
                          "check UCX_NET_DEVICES against 'ip address'");
    }
    return {problem_if(has_adapters), subject, entry.absence->what(),
            has_adapters
                ? "install libibverbs1 and ibverbs-providers, check UCX_NET_DEVICES, and in "
                  "a container pass in /dev/infiniband"
                : "if this machine has an RDMA adapter, load its driver and ib_uverbs"};
}

void check_transport(const uct::Catalog::Entry& entry, bool has_adapters, Findings& findings)
{
    if (!entry.driver) {
        return findings.push_back(check_absence(entry, has_adapters));
    }
    std::vector<std::string> devices;
    for (const auto& [transport, device, detail, takes_dmabuf] : entry.driver->resources()) {
        devices.push_back(entry.driver->registry() != nullptr
                              ? format("%s (%s)", device.c_str(), detail.c_str())
                              : device);
    }
    findings.push_back(
        {Level::ok, format("transport %s", entry.component->name), join(devices, ", ")});
}

/// The transport passes over a port that is down without a word, if it has another.
void check_ports(bool has_rdma, Findings& findings)
{
    for (const std::string& path : paths_like("/sys/class/infiniband/*/ports/*")) {
        const std::vector<std::string_view> parts = split(path, '/');
        const std::string subject =
            "RDMA port " + std::string(parts[3]) + ":" + std::string(parts[5]);
        const std::string state = first_line(path + "/state"); // Such as "4: ACTIVE".
        if (state.ends_with(" ACTIVE")) {
            findings.push_back({Level::ok, subject, "active, at " + first_line(path + "/rate")});
            continue;
        }
        findings.push_back(
            {problem_if(!has_rdma), subject, "its state is " + state.substr(state.find(' ') + 1),
             state.ends_with(" INIT") ? "start a subnet manager, such as opensm, on the fabric"
                                      : "check its cable, and for RoCE bring its interface up"});
    }
}

Finding check_ipc(const uct::gpu::BackEnds& gpus, const uct::gpu::Location& trial)
{
    const std::string subject = format("%s IPC", trial.vendor->name);
    const char* why = gpus.why_unshareable(trial.allocation);
    if (why == nullptr) {
        return {Level::ok, subject, "device memory can be offered to local peers"};
    }
    if (!trial.vendor->has_ipc()) {
        return {Level::note, subject, "Weft has none, so local transfers are staged",
                "reach local peers over rc, which takes device memory by DMA-BUF"};
    }
    return {Level::problem, subject, why,
            format("add %s to UCX_TLS, or unset that", trial.vendor->ipc_name)};
}

Finding check_dmabuf(const uct::gpu::BackEnds& gpus, const uct::gpu::Location& trial, bool has_rdma)
{
    const std::string subject = format("%s DMA-BUF", trial.vendor->name);
    const uct::gpu::DmaBuf exported =
        gpus.export_dmabuf(trial, {pointer_to(trial.allocation.base), 2 * mib});
    if (exported.fd) {
        return {Level::ok, subject, "device memory can be exported to an adapter"};
    }
    return finding_of(problem_if(has_rdma), subject, exported.refusal->reason(),
                      "it needs Linux 5.12, and a GPU and a kernel driver that offer it");
}

/// A kernel module alone may be there only to drive a screen.
bool has_compute_node(const uct::gpu::Vendor& vendor)
{
    return vendor.has_node() && std::string_view(vendor.nodes[0]).starts_with("/dev/");
}

/// Sharing and DMA-BUF are tried on a real allocation. Returns whether there is a GPU that works.
bool check_vendor(const uct::gpu::BackEnds& gpus, const uct::gpu::Vendor& vendor, bool has_rdma,
                  Findings& findings)
{
    const std::string subject = format("%s driver", vendor.name);
    try {
        const auto trial = gpus.allocate(vendor.device_type, 2 * mib);
        findings.push_back({Level::ok, subject, join(vendor.describe(), "; ")});
        findings.push_back(check_ipc(gpus, trial->location()));
        findings.emplace_back(check_dmabuf(gpus, trial->location(), has_rdma)).is_of_dmabuf = true;
        return true;
    } catch (const Error& error) {
        findings.push_back(finding_of(problem_if(has_compute_node(vendor)), subject, error.reason(),
                                      "if this machine has such a GPU, install its driver"));
        return false;
    }
}

void check_unbuilt_vendors(Findings& findings)
{
    for (const auto& [name, node] : {std::pair("cuda", "/dev/nvidiactl"), {"rocm", "/dev/kfd"}}) {
        const bool is_built =
            std::ranges::any_of(uct::gpu::vendors(), [wanted = name](const auto& vendor) {
                return equals_ignoring_case(vendor.name, wanted);
            });
        if (!is_built && access(node, F_OK) == 0) {
            findings.push_back({Level::problem, format("%s driver", name),
                                format("%s exists, but this build has no module for it", node),
                                format("configure Weft with --with-%s", name)});
        }
    }
}

void check_adapters_for_gpus(const uct::Catalog& catalog, Findings& findings)
{
    for (const auto& [transport, device, detail, takes_dmabuf] : catalog.resources()) {
        if (!takes_dmabuf.value_or(true)) {
            findings.push_back(
                {Level::problem, "DMA-BUF on " + device,
                 "the adapter does not take it, so GPU memory is staged",
                 "it needs Linux 5.12, and an adapter whose driver has it, such as mlx5"});
        }
    }
}

void check_overrides(const Config& config, Findings& findings)
{
    const ucp::Overrides overrides = ucp::Settings(config).nearby;
    if (overrides.rendezvous_scheme || overrides.rendezvous_threshold || overrides.segment) {
        findings.push_back({Level::note, "settings",
                            "UCX_RNDV_SCHEME, UCX_RNDV_THRESH or UCX_SEG_SIZE overrides the choice "
                            "of protocols",
                            "unset them, unless a measurement on Weft asked for them"});
    }
}

Finding check_encryption(const Config& config, bool has_rdma)
{
    using uct::settings::Encryption;
    const char* subject = "encryption";
    const Encryption wanted = uct::settings::encryption_of(config);
    if (wanted == Encryption::none) {
        return {Level::note, subject, "traffic between hosts is in the clear, unless the peer asks",
                "on a network that others can reach, set UCX_TCP_ENCRYPT=y"};
    }
    const std::string text = "TCP is encrypted with TLS 1.3 from " + TlsSession::require_library();
    if (has_rdma) {
        return {Level::note, subject, text + ", but RDMA carries its payloads in the clear",
                "set UCX_TCP_ENCRYPT=y unless the fabric is trusted"};
    }
    if (!ucp::Settings(config).has_listener_secret) {
        return {Level::note, subject, text + ", and ucp_listener_create will fail with no secret",
                "if the program listens, give both sides one UCX_LISTENER_SECRET"};
    }
    return {Level::ok, subject, text};
}

Finding check_threads(const Config& config)
{
    return {Level::ok, "threads",
            "for long copies: " + ThreadPool().describe(config.get(uct::settings::copy_threads))};
}

Findings examine()
{
    Finding copy = check_copy(); // It forks, and so comes before any thread.
    Machine machine;
    const uct::Catalog catalog({machine.config, machine.service, machine.memory});
    const bool has_rdma = catalog.registry() != nullptr;
    const bool has_adapters = has_rdma || !paths_like("/sys/class/infiniband/*").empty();
    Findings findings{check_locked_memory(has_adapters), check_descriptors(), std::move(copy),
                      check_userfaultfd(has_adapters)};
    for (const uct::Catalog::Entry& entry : catalog.entries()) {
        check_transport(entry, has_adapters, findings);
    }
#ifndef WEFT_HAVE_VERBS
    findings.push_back({problem_if(has_adapters), "transport rc", "this build does not include it",
                        "install libibverbs-dev and librdmacm-dev, and build Weft again"});
#endif
    check_ports(has_rdma, findings);
    findings.push_back(check_encryption(machine.config, has_rdma));
    findings.push_back(check_threads(machine.config));
    bool has_gpu = false;
    for (const uct::gpu::Vendor& vendor : uct::gpu::vendors()) {
        has_gpu = check_vendor(machine.gpus, vendor, has_rdma, findings) || has_gpu;
    }
    check_unbuilt_vendors(findings);
    if (has_gpu) {
        check_adapters_for_gpus(catalog, findings);
    }
    check_overrides(machine.config, findings);
    return findings;
}

} // namespace

bool print_findings()
{
    constexpr std::array labels{"ok", "note", "PROBLEM"};
    unsigned problems = 0;
    for (const auto& [level, subject, text, remedy, is_of_dmabuf] : examine()) {
        std::printf("%-8s %s: %s\n", labels[static_cast<std::size_t>(level)], subject.c_str(),
                    text.c_str());
        if (level != Level::ok) {
            std::printf("%-8s   remedy: %s\n", "", remedy.c_str());
        }
        problems += level == Level::problem ? 1 : 0;
    }
    std::printf("\n%u problem%s found.\n", problems, problems == 1 ? "" : "s");
    return problems == 0;
}

std::string doubts_about(ucs_memory_type_t type, bool needs_dmabuf)
{
    Machine machine; // NOLINT(misc-const-correctness): its service is lent
    Findings findings;
    const bool works =
        check_vendor(machine.gpus, uct::gpu::vendor_of(type), needs_dmabuf, findings);
    std::string lines;
    for (const auto& [level, subject, text, remedy, is_of_dmabuf] : findings) {
        if (!works || (level == Level::problem && is_of_dmabuf)) {
            lines += format("  but a trial with %s memory failed: %s\n    remedy: %s\n",
                            name_of(type), text.c_str(), remedy.c_str());
        }
    }
    return lines;
}

} // namespace weft::info
