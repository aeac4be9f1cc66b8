// The shared-memory transport's settings, and how its links are made.
#include "ucs/os/hash.h"
#include "uct/base/settings.h"
#include "uct/shm/ptracer.h"
#include "uct/shm/transport.h"

namespace weft::uct::shm {
namespace {

/// The transport's part of an address.
struct Names {
    std::uint64_t socket;
    std::uint64_t uid; ///< The worker's, which is its name in the SocketDir.
};

constexpr StringSetting directory_setting{
    "SHM_SOCKET_DIR", "",
    "A directory through which processes in different network namespaces of one host find each "
    "other, so that they use shared memory. Both must name it, each by its own path.",
    SocketDir::check_directory};
constexpr BoolSetting ptracer_setting{
    "SHM_PTRACER", "y",
    "Where kernel.yama.ptrace_scope is 1, keep the cross-process copy by letting the nearest "
    "ancestor that this process shares with its peers, and that one's descendants, trace it. Only "
    "an ancestor within the job is named."};
constexpr std::array<const Setting*, 2> setting_list{&directory_setting, &ptracer_setting};
constexpr SettingTable setting_table{"Shared memory", setting_list};

std::unique_ptr<SocketDir> open_socket_dir(const Environment& environment)
{
    const std::string directory = environment.config.get(directory_setting);
    return directory.empty() ? nullptr
                             : std::make_unique<SocketDir>(environment.service, directory);
}

class ShmConnector final : public Connector {
public:
    ShmConnector(ShmTransport& transport, const Host& host, const FileServer& file_server,
                 const Ptracer& ptracer)
        : transport_(transport), ptracer_(ptracer), names_{random_word(), host.uid},
          params_{file_server, transport.allows_copy() ? probe_address() : 0,
                  host.wakeup != nullptr ? 1U : 0U},
          listener_(listen_on(SocketAddress::abstract(names_.socket)))
    {}

    std::vector<int> listeners() const override { return {listener_.get()}; }

    ByteVector address() const override
    {
        ByteVector address;
        append(address, bytes_of(names_));
        return address;
    }

    std::vector<Destination> reaches(Bytes address, bool nearby) const override
    {
        SocketAddress route;
        if (Names names{}; take(address, names)) {
            route = nearby ? SocketAddress::abstract(names.socket) : SocketDir::find(names.uid);
        }
        if (route.empty()) {
            throw Error(UCS_ERR_UNREACHABLE, "the peer is on another host, or in another network "
                                             "namespace with no UCX_SHM_SOCKET_DIR in common");
        }
        return {{route}};
    }

    bool needs_probe() const override { return ptracer_.needs_trial(); }

    std::unique_ptr<PathProbe> start_probe(const Socket& socket, bool is_caller,
                                           const PathProbe::Done& done) override
    {
        return ptracer_.start_trial(socket, is_caller, done);
    }

    ConnParams offer() const override
    {
        ConnParams params;
        std::memcpy(params.words.data(), &params_, sizeof params_);
        return params;
    }

    std::unique_ptr<Link> answer(Socket socket, const ConnParams& offer, ConnParams& reply) override
    {
        reply = this->offer();
        reply.attached = create_shared_file("weft-link");
        grow_shared_file(reply.attached, sizeof(SharedState));
        Mapping segment = Mapping::of_file(reply.attached, 0, sizeof(SharedState));
        segment.as<SharedState>()->rings.stagger(random_word());
        return std::make_unique<ShmLink>(transport_, std::move(socket), std::move(segment), 0,
                                         load<ShmParams>(offer.words.data()));
    }

    std::unique_ptr<Link> connect(Socket socket, const ConnParams& reply) override
    {
        if (!reply.attached) {
            throw Error(UCS_ERR_EXCEEDS_LIMIT, "cannot receive the peer's shared memory",
                        "raise the descriptor limit with 'ulimit -n'");
        }
        return std::make_unique<ShmLink>(transport_, std::move(socket),
                                         Mapping::of_file(reply.attached, 0, sizeof(SharedState)),
                                         1, load<ShmParams>(reply.words.data()));
    }

private:
    ShmTransport& transport_;
    const Ptracer& ptracer_;
    Names names_;
    ShmParams params_;
    Fd listener_;
};

class ShmDriver final : public Driver {
public:
    explicit ShmDriver(const Environment& environment)
        : environment_(environment), socket_dir_(open_socket_dir(environment)),
          file_server_(environment.service, file_handler(environment.memory, password_)),
          allows_copy_(is_allowed(environment.config.get(settings::transports), "cma")),
          ptracer_(environment.service, allows_copy_, environment.config.get(ptracer_setting))
    {
        resources_ = {{"shm", "memory",
                       allows_copy_ ? "rings, mapped memory, cross-process copy where permitted"
                                    : "rings, mapped memory"}};
    }

    OpenTransport open(const Host& host) override
    {
        auto transport = std::make_unique<ShmTransport>(environment_, host, allows_copy_);
        auto connector = std::make_unique<ShmConnector>(
            *transport, host, FileServer{file_server_.name(), password_}, ptracer_);
        return {.transport = std::move(transport), .connector = std::move(connector)};
    }

private:
    Environment environment_;
    std::unique_ptr<SocketDir> socket_dir_;
    std::uint64_t password_ = random_word();
    FdServer file_server_;
    bool allows_copy_;
    Ptracer ptracer_;
};

} // namespace

extern constinit const Component component{"shm", 2, &setting_table, open_driver<ShmDriver>};

} // namespace weft::uct::shm
