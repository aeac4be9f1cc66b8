// The devices: their description as text, and the calls that list, open and query them.
#include "fabric.h"

#include <endian.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace weft::verbs_double {
namespace {

constexpr std::uint64_t link_local_prefix = 0xfe80ULL << 48;

/// Stands in for sysfs, until the process that made it exits.
struct Sysfs {
    Sysfs()
    {
        if (mkdtemp(root.data()) == nullptr) {
            throw std::runtime_error("verbs double: cannot make " + root);
        }
    }

    ~Sysfs()
    {
        if (std::error_code ignored; getpid() == owner) {
            std::filesystem::remove_all(root, ignored);
        }
    }

    std::string root = std::filesystem::temp_directory_path() / "verbs-double.XXXXXX";
    pid_t owner = getpid();
};

void set_numa_node(Device& device, const std::string& node)
{
    static const Sysfs sysfs;
    const std::string path = sysfs.root + "/node" + node;
    std::filesystem::create_directories(path + "/device");
    std::ofstream(path + "/device/numa_node") << std::stoi(node) << '\n';
    std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "%s", path.c_str());
}

std::uint64_t guid_of(std::uint16_t lid)
{
    return 0x0200'00ff'fe00'0000ULL + lid;
}

/// A RoCE table is as an adapter's: version 1 and then 2, of a link-local and an IPv4 address.
void add_port(Device& device, unsigned index, bool active)
{
    const auto number = static_cast<std::uint8_t>(device.ports.size() + 1);
    const auto lid = static_cast<std::uint16_t>(index * 8 + number);
    Port& port = device.ports.emplace_back(Port{&device, number, active, lid, {}});
    const auto add_gid = [&](std::uint64_t prefix, std::uint64_t rest, ibv_gid_type type) {
        ibv_gid_entry entry{{}, static_cast<std::uint32_t>(port.gids.size()), number, type, 0};
        entry.gid.global = {htobe64(prefix), htobe64(rest)};
        port.gids.push_back(entry);
    };
    if (!device.roce) {
        add_gid(link_local_prefix + device.subnet, guid_of(lid), IBV_GID_TYPE_IB);
        return;
    }
    const std::uint64_t ipv4 = 0xffff'c612'0000ULL + (device.subnet << 8) + lid;
    for (const auto& [prefix, rest] : {std::pair{link_local_prefix, guid_of(lid)}, {0, ipv4}}) {
        add_gid(prefix, rest, IBV_GID_TYPE_ROCE_V1);
        add_gid(prefix, rest, IBV_GID_TYPE_ROCE_V2);
    }
}

/// Takes a device's words one by one, so that those left over are known to be wrong.
class Words {
public:
    explicit Words(const std::string& text)
    {
        std::istringstream stream(text);
        for (std::string word; std::getline(stream, word, ',');) {
            const std::size_t equals = std::min(word.find('='), word.size());
            left_[word.substr(0, equals)] = word.substr(std::min(equals + 1, word.size()));
        }
    }

    bool flag(const char* name) { return left_.erase(name) != 0; }

    std::string text(const char* name, const std::string& otherwise)
    {
        const auto word = left_.extract(name);
        return word ? word.mapped() : otherwise;
    }

    unsigned number(const char* name, unsigned otherwise)
    {
        return std::stoul(text(name, std::to_string(otherwise)), nullptr, 0);
    }

    void finish() const
    {
        if (!left_.empty()) {
            throw std::invalid_argument("verbs double: '" + left_.begin()->first +
                                        "' describes no device; see test/doubles/verbs/README.md");
        }
    }

private:
    std::map<std::string, std::string> left_;
};

void describe(Device& device, unsigned index, Words words)
{
    const std::map<std::string, ibv_atomic_cap> atomics{
        {"none", IBV_ATOMIC_NONE}, {"hca", IBV_ATOMIC_HCA}, {"glob", IBV_ATOMIC_GLOB}};
    const std::string name = words.text("name", "double_" + std::to_string(index));
    std::snprintf(device.name, sizeof device.name, "%s", name.c_str());
    std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "/nonexistent/%s", device.name);
    device.node_type = IBV_NODE_CA;
    device.transport_type = IBV_TRANSPORT_IB;
    device.roce = !words.flag("ib") && words.flag("roce");
    device.mlx5 = words.flag("mlx5");
    device.dmabuf = words.number("dmabuf", 1) != 0;
    device.atomics = atomics.at(words.text("atomics", "hca"));
    device.mtu = static_cast<ibv_mtu>(std::bit_width(words.number("mtu", 4096) / 256));
    device.max_message = words.number("max_msg", device.max_message);
    device.max_inline = words.number("max_inline", device.max_inline);
    device.width = words.flag("narrow") ? 1 : device.width;
    device.subnet = words.number("subnet", 0);
    device.dead_gids = words.number("dead_gids", 0);
    if (const std::string node = words.text("numa", ""); !node.empty()) {
        set_numa_node(device, node);
    }
    const bool active = !words.flag("down");
    for (unsigned left = words.number("ports", 1); left != 0; --left) {
        add_port(device, index, active);
    }
    words.finish();
}

Device& device_of(ibv_context* context)
{
    return *known<Context>(context).adapter;
}

} // namespace

std::vector<Device*> parse_devices(const std::string& text)
{
    // Devices are never freed, so that what a failed test left open stays harmless.
    static auto& all = *new std::deque<Device>;
    std::vector<Device*> devices;
    std::istringstream stream(text);
    for (std::string words; std::getline(stream, words, ';');) {
        describe(all.emplace_back(), devices.size(), Words(words));
        devices.push_back(&all.back());
    }
    return devices;
}

} // namespace weft::verbs_double

using namespace weft::verbs_double;

ibv_device** ibv_get_device_list(int* num_devices)
{
    return produce([&] {
        const std::vector<Device*>& devices = fabric().devices;
        auto** list = new ibv_device*[devices.size() + 1]();
        std::copy(devices.begin(), devices.end(), list);
        if (num_devices != nullptr) {
            *num_devices = static_cast<int>(devices.size());
        }
        return list;
    });
}

void ibv_free_device_list(ibv_device** list)
{
    delete[] list;
}

const char* ibv_get_device_name(ibv_device* device)
{
    return device->name;
}

ibv_context* ibv_open_device(ibv_device* device)
{
    return produce([&] {
        auto& context = create<Context, ibv_context>(*static_cast<Device*>(device), {});
        context.device = device;
        context.cmd_fd = context.async_fd = -1;
        context.num_comp_vectors = 1;
        context.ops.post_send = post_send;
        context.ops.post_srq_recv = post_srq_recv;
        context.ops.poll_cq = poll_cq;
        context.ops.req_notify_cq = req_notify_cq;
        return &context;
    });
}

int ibv_close_device(ibv_context* context)
{
    return call([&] { destroy(context); }) == 0 ? 0 : -1;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr)
{
    return call([&] {
        const Device& device = device_of(context);
        ibv_device_attr& out = *device_attr = {};
        out.node_guid = out.sys_image_guid = htobe64(guid_of(device.ports.at(0).lid));
        out.vendor_id = device.mlx5 ? 0x02c9 : 0xffffff;
        out.max_mr_size = UINT64_MAX;
        out.max_qp = out.max_cq = out.max_mr = out.max_pd = out.max_srq = 1 << 17;
        out.max_qp_wr = out.max_srq_wr = max_depth;
        out.max_cqe = 32 * max_depth;
        out.max_sge = out.max_sge_rd = out.max_srq_sge = max_sge;
        out.max_qp_rd_atom = out.max_qp_init_rd_atom = max_rd_atomic;
        out.atomic_cap = device.atomics;
        out.max_pkeys = 1;
        out.phys_port_cnt = device.ports.size();
    });
}

#undef ibv_query_port
int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr)
{
    return call([&] {
        const Device& device = device_of(context);
        require(port_num >= 1 && port_num <= device.ports.size());
        const Port& port = device.ports[port_num - 1];
        ibv_port_attr out{};
        out.state = port.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
        out.phys_state = port.active ? 5 : 3;
        out.max_mtu = IBV_MTU_4096;
        out.active_mtu = device.mtu;
        out.gid_tbl_len = 8;
        out.pkey_tbl_len = 1;
        out.max_msg_sz = device.max_message;
        out.lid = device.roce ? 0 : port.lid;
        out.active_width = device.width;
        out.active_speed = 32; // 25 Gb/s on each lane.
        out.link_layer = device.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
        out.flags = device.roce ? IBV_QPF_GRH_REQUIRED : 0;
        // The exported function knows only the fields of the first release.
        std::memcpy(port_attr, &out, offsetof(ibv_port_attr, port_cap_flags2));
    });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             std::uint32_t flags, size_t entry_size)
{
    std::size_t count = 0;
    const int error = call([&] {
        require(flags == 0 && entry_size == sizeof *entries);
        for (const Port& port : device_of(context).ports) {
            require(count + port.gids.size() <= max_entries);
            std::copy(port.gids.begin(), port.gids.end(), entries + count);
            count += port.gids.size();
        }
    });
    return error == 0 ? static_cast<ssize_t>(count) : -error;
}
