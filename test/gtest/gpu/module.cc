#include "module.h"

#include <dlfcn.h>
#include <sys/socket.h>

#include <filesystem>

namespace weft::test {
namespace {

/// The module is beside an installed libucp, and elsewhere in a build tree.
uct::Device& open_device()
{
    static std::atomic<unsigned long long> libraries; // So that the module looks each time.
    static constexpr uct::DeviceServices services{uct::DeviceServices::current_version,
                                                  [](ucs_log_level_t level, const char* text) {
                                                      if (level <= UCS_LOG_LEVEL_WARN)
                                                          fprintf(stderr, "%s\n", text);
                                                  },
                                                  [] { return ++libraries; }};
    Dl_info libucp{};
    dladdr(library_function("weft_version"), &libucp);
    const auto directory = std::filesystem::path(libucp.dli_fname).parent_path();
    const std::string file = "libweft_" + gpu().name + ".so";
    for (const char* folder : {"weft", "../weft/.libs"}) {
        if (void* module = dlopen((directory / folder / file).c_str(), RTLD_NOW)) {
            uct::Device* device = nullptr;
            succeed(reinterpret_cast<uct::DeviceEntry>(dlsym(module, uct::device_entry_name))(
                services, device));
            return *device;
        }
    }
    give_up("found no " + file + " near " + directory.string());
}

/// One part, and its descriptor if it has one, as a message on a Unix socket.
struct Envelope {
    explicit Envelope(uct::SharedPart& part) : payload{&part, sizeof(part)}
    {
        message.msg_iov = &payload;
        message.msg_iovlen = 1;
        message.msg_control = control.data();
        message.msg_controllen = control.size();
    }

    void send(const Channel& channel, int descriptor)
    {
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof(int));
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &descriptor, sizeof(int));
        if (descriptor < 0)
            message.msg_controllen = 0;
        must_syscall(sendmsg(channel.descriptor(), &message, 0));
    }

    int receive(const Channel& channel)
    {
        int descriptor = -1;
        must_syscall(recvmsg(channel.descriptor(), &message, 0));
        if (const cmsghdr* header = CMSG_FIRSTHDR(&message))
            memcpy(&descriptor, CMSG_DATA(header), sizeof(int));
        return descriptor;
    }

    iovec payload;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{};
};

constexpr size_t shared_size = 100'001;

} // namespace

void succeed(const Result& result, Caller caller)
{
    if (result.status != UCS_OK)
        give_up(result.reason, caller);
}

testing::AssertionResult fails(const Result& result, const std::string& reason)
{
    if (result.status >= UCS_OK || *result.reason == '\0')
        return testing::AssertionFailure() << "it did not fail with a reason";
    return contains(result.reason, reason);
}

uct::Device& device()
{
    static uct::Device& only = open_device();
    return only;
}

Allocation classify(uint64_t address, size_t length, Caller caller)
{
    Allocation allocation{};
    succeed(device().classify(address, length, allocation), caller);
    return allocation;
}

Allocation classify(const Area& area, Caller caller)
{
    return classify(area.base(), area.size(), caller);
}

Queue open_queue(const uct::GpuContext& context)
{
    uct::DeviceQueue* queue = nullptr;
    device().prepare(&context);
    succeed(device().open_queue(context, queue));
    return {queue, [](uct::DeviceQueue* opened) { opened->destroy(); }};
}

void await(const Queue& queue, uint64_t submitted)
{
    uint64_t finished = 0;
    wait_until([&] {
        succeed(queue->poll(finished));
        return finished >= submitted;
    });
    EXPECT_EQ(finished, submitted);
}

void copy_in(const uct::GpuContext& context, const std::vector<Copy>& copies)
{
    const Queue queue = open_queue(context);
    succeed(queue->submit(copies));
    await(queue, 1);
}

DmaBuf::DmaBuf(const Area& area, size_t payload, bool is_vouched_for)
    : length(payload), result(device().export_dmabuf(classify(area), area.address(payload), payload,
                                                     is_vouched_for, descriptor, offset))
{}

DmaBuf::~DmaBuf()
{
    if (result.status == UCS_OK)
        close(descriptor);
}

Buffer DmaBuf::contents() const
{
    succeed(result);
    Buffer found(length);
    must_syscall(pread(descriptor, found.data(), length, lseek(descriptor, 0, SEEK_CUR) + offset));
    return found;
}

void expect_list_is_copied(const uct::GpuContext& context, const Area& from, const Area& to)
{
    constexpr std::array<size_t, 9> lengths{1, 2, 15, 16, 17, 31, 255, 2049, 4096};
    constexpr size_t size = mib;
    Buffer source(size, 7);
    Buffer expected(size);
    from.storing(source);
    to.blanked(size);
    std::vector<Copy> copies;
    for (size_t i = 0, slot = 0; i < 600; ++i) {
        const size_t length = i == 300 ? 200'001 : lengths[i % lengths.size()];
        const size_t read = slot + i % 16;
        const size_t written = slot + i / 16 % 16;
        copies.push_back({to.address(size) + written, from.address(size) + read, length});
        memcpy(expected.data() + written, source.data() + read, length);
        slot += round_up(length, 16) + 32;
    }
    copy_in(context, copies);
    EXPECT_EQ(memcmp(to.contents(size).data(), expected.data(), size), 0)
        << from.kind << " to " << to.kind;
}

void exercise(const Placement& placement)
{
    const uint64_t before = gpu().thread_state();
    const Area area(plain, small, placement);
    const Allocation allocation = classify(area);
    {
        const Allocated allocated(small);
        const auto exported = gpu().ipc ? std::make_unique<Export>(allocation) : nullptr;
        const Pinned landing(allocation.context, small);
        area.filled(small, 5);
        landing.blanked(small);
        copy_in(allocation.context, {{landing.address(small), area.address(small), small}});
        EXPECT_TRUE(landing.has(small, 5));
        EXPECT_EQ(gpu().thread_state(), before);
    }
    EXPECT_EQ(gpu().thread_state(), before);
}

void lend(const Channel& peer, const Allocation& allocation)
{
    const uint64_t offset = (allocation.length - shared_size) / 2;
    gpu().upload(allocation.base + offset, Buffer(shared_size, 1));
    Export exported(allocation);
    peer.send();
    Envelope(exported.part).send(peer, exported.descriptor);
    peer.send(std::to_string(offset));
    peer.receive();
    Buffer found(shared_size);
    gpu().download(allocation.base + offset, found.bytes());
    EXPECT_TRUE(holds(found, 2));
}

void borrow(const Channel& owner)
{
    const Area local(plain, shared_size);
    const uct::GpuContext context = classify(local).context;
    uct::Imported imported{};
    {
        Export received;
        owner.receive();
        received.descriptor = Envelope(received.part).receive(owner);
        succeed(received.import_to(context, imported));
    }
    const uint64_t theirs = imported.base + std::stoull(owner.receive());
    local.blanked(shared_size);
    copy_in(context, {{local.address(shared_size), theirs, shared_size}});
    EXPECT_TRUE(local.has(shared_size, 1));
    local.filled(shared_size, 2);
    copy_in(context, {{theirs, local.address(shared_size), shared_size}});
    device().close_import(context, imported);
    EXPECT_EQ(gpu().thread_state(), 0U);
    owner.send();
}

} // namespace weft::test
