#include "module.h"

#include <dlfcn.h>
#include <sys/socket.h>

#include <filesystem>

namespace weft::test {
namespace {

/// The module is beside an installed libucp, and elsewhere in a build tree.
uct::Device& open_device()
{
    static constexpr uct::DeviceServices services{uct::DeviceServices::current_version,
                                                  [](ucs_log_level_t level, const char* text) {
                                                      if (level <= UCS_LOG_LEVEL_WARN)
                                                          fprintf(stderr, "%s\n", text);
                                                  }};
    Dl_info libucp{};
    dladdr(library_function("weft_version"), &libucp);
    const auto directory = std::filesystem::path(libucp.dli_fname).parent_path();
    for (const char* path : {"weft/libweft_cuda.so", "../weft/.libs/libweft_cuda.so"}) {
        if (void* module = dlopen((directory / path).c_str(), RTLD_NOW)) {
            uct::Device* device = nullptr;
            succeed(reinterpret_cast<uct::DeviceEntry>(dlsym(module, uct::device_entry_name))(
                services, device));
            return *device;
        }
    }
    give_up("found no libweft_cuda.so near " + directory.string());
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

Queue open_queue(const uct::Place& place)
{
    uct::DeviceQueue* queue = nullptr;
    succeed(device().open_queue(place, queue));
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

void copy_in(const uct::Place& place, const std::vector<Copy>& copies)
{
    const Queue queue = open_queue(place);
    succeed(queue->submit(copies));
    await(queue, 1);
}

void lend(const Channel& peer, const Allocation& allocation, size_t expected_parts)
{
    const uint64_t offset = (allocation.length - shared_size) / 2;
    upload(allocation.base + offset, Buffer(shared_size, 1));
    Export exported(allocation);
    EXPECT_EQ(exported.count, expected_parts);
    peer.send(std::to_string(exported.count));
    for (size_t i = 0; i < exported.count; ++i)
        Envelope(exported.parts[i]).send(peer, exported.descriptors[i]);
    peer.send(std::to_string(offset));
    peer.receive();
    Buffer found(shared_size);
    download(allocation.base + offset, found.bytes());
    EXPECT_TRUE(holds(found, 2));
}

void borrow(const Channel& owner)
{
    const Area local(plain, shared_size);
    const uct::Place place = classify(local).place;
    uct::Imported imported{};
    {
        Export received;
        received.count = std::stoul(owner.receive());
        for (size_t i = 0; i < received.count; ++i)
            received.descriptors[i] = Envelope(received.parts[i]).receive(owner);
        succeed(received.import_to(place, imported));
    }
    const uint64_t theirs = imported.base + std::stoull(owner.receive());
    local.blanked(shared_size);
    copy_in(place, {{local.address(shared_size), theirs, shared_size}});
    EXPECT_TRUE(local.has(shared_size, 1));
    local.filled(shared_size, 2);
    copy_in(place, {{theirs, local.address(shared_size), shared_size}});
    device().close_import(place, imported);
    EXPECT_EQ(current_context(), nullptr);
    owner.send();
}

} // namespace weft::test
