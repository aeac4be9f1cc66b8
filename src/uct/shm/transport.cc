#include "uct/shm/transport.h"

#include "ucs/os/hash.h"
#include "ucs/os/spin.h"
#include "uct/base/settings.h"
#include "uct/shm/shm.h"

namespace weft::uct::shm {
namespace {

/// Polling this many links costs less than telling the busy from the idle.
constexpr std::size_t few_links = 8;

/// A call glances at one more idle link for each so many that have found nothing, which is about
/// as many as a round trip takes.
constexpr std::size_t calls_per_glance = 64;
constexpr std::size_t max_glances = 32;

/// Taking a link's pages again costs about 0.2 ms, which 200 links may then spend in 1% of the
/// time.
constexpr std::chrono::seconds trim_period{4};

/// The transport's part of an address.
struct Names {
    std::uint64_t socket;
    std::uint64_t door; ///< The worker's uid, to which its acceptor answers in the lobby.
};

constexpr StringSetting directory_setting{
    "SHM_SOCKET_DIR", "",
    "A directory through which processes in different network namespaces of one host find each "
    "other, so that they use shared memory. Both must name it, each by its own path.",
    SocketDir::check_directory};
constexpr std::array<const Setting*, 1> setting_list{&directory_setting};
constexpr SettingTable setting_table{"Shared memory", setting_list};

std::unique_ptr<SocketDir> open_lobby(const Environment& environment)
{
    const std::string directory = environment.config.get(directory_setting);
    return directory.empty() ? nullptr
                             : std::make_unique<SocketDir>(environment.service, directory);
}

class ShmDriver final : public Driver {
public:
    explicit ShmDriver(const Environment& environment)
        : environment_(environment), lobby_(open_lobby(environment)),
          depot_(environment.service, environment.memory),
          allows_copy_(is_allowed(environment.config.get(settings::transports), "cma")),
          resources_{{"shm", "memory",
                      allows_copy_ ? "rings, mapped memory, cross-process copy where permitted"
                                   : "rings, mapped memory"}}
    {}

    const std::vector<Resource>& resources() const override { return resources_; }

    std::unique_ptr<Transport> open(const Host& host) override
    {
        return std::make_unique<ShmTransport>(environment_, host, depot_.address(), allows_copy_);
    }

private:
    Environment environment_;
    std::unique_ptr<SocketDir> lobby_;
    FileDepot depot_;
    bool allows_copy_;
    std::vector<Resource> resources_;
};

} // namespace

constinit const Component component{"shm", 2, &setting_table, open_driver<ShmDriver>};

ShmTransport::ShmTransport(const Environment& environment, const Host& host,
                           const DepotAddress& depot, bool allows_copy)
    : environment_(environment), bell_(host.bell), uid_(host.uid),
      name_(random_word()), introduction_{depot, allows_copy ? probe_address() : 0,
                                          host.bell != nullptr ? 1U : 0U},
      listener_(listen_on(SocketAddress::abstract(name_))),
      ticker_(environment.service, [this] { return work_unattended(); })
{
    if (host.bell != nullptr) {
        sockets_.emplace();
    }
}

ByteVector ShmTransport::address() const
{
    ByteVector address;
    append(address, bytes_of(Names{name_, uid_}));
    return address;
}

std::vector<Destination> ShmTransport::reaches(Bytes address, bool nearby) const
{
    SocketAddress route;
    if (Names names{}; take(address, names)) {
        route = nearby ? SocketAddress::abstract(names.socket) : SocketDir::find_door(names.door);
    }
    if (route.empty()) {
        throw Error(UCS_ERR_UNREACHABLE, "the peer is on another host, or in another network "
                                         "namespace with no UCX_SHM_SOCKET_DIR in common");
    }
    return {{route}};
}

ConnParams ShmTransport::offer() const
{
    ConnParams terms;
    std::memcpy(terms.words.data(), &introduction_, sizeof introduction_);
    return terms;
}

std::unique_ptr<Link> ShmTransport::answer(Fd socket, const ConnParams& offer, ConnParams& reply)
{
    reply = this->offer();
    reply.attached = create_shared_file("weft-link");
    grow_shared_file(reply.attached, sizeof(SharedState));
    return std::make_unique<ShmLink>(*this, std::move(socket),
                                     Mapping::of_file(reply.attached, 0, sizeof(SharedState)), 0,
                                     load<Introduction>(offer.words.data()));
}

std::unique_ptr<Link> ShmTransport::connect(Fd socket, const ConnParams& reply)
{
    if (!reply.attached) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT, "cannot receive the peer's shared memory; raise the "
                                           "descriptor limit with 'ulimit -n'");
    }
    return std::make_unique<ShmLink>(*this, std::move(socket),
                                     Mapping::of_file(reply.attached, 0, sizeof(SharedState)), 1,
                                     load<Introduction>(reply.words.data()));
}

unsigned ShmTransport::progress()
{
    unsigned count = 0;
    for (std::size_t i = 0; i < busy_; ++i) {
        count += poll(*polled_[i].link);
    }
    return is_crowded_ ? add_idle_links(count) : count;
}

inline unsigned ShmTransport::poll(ShmLink& link)
{
    const unsigned count = link.poll();
    if (count != 0) {
        promote(link);
    }
    return count;
}

[[gnu::noinline]] unsigned ShmTransport::add_idle_links(unsigned count)
{
    quiet_calls_ = count != 0 ? 0 : quiet_calls_ + 1;
    has_skipped_ = count != 0 && !has_skipped_;
    if (has_skipped_) { // The application may be waiting to answer.
        return count;
    }
    if (clock_.has_ticked()) [[unlikely]] {
        return count + poll_idle_links();
    }
    return count + glance_at(std::min(1 + quiet_calls_ / calls_per_glance, max_glances));
}

inline unsigned ShmTransport::glance_at(std::size_t links)
{
    const std::size_t first = next_idle_ < polled_.size() ? std::max(next_idle_, busy_) : busy_;
    const std::size_t end = next_idle_ = std::min(first + links, polled_.size());
    for (std::size_t i = first; i < end; ++i) {
        const Polled& idle = polled_[i];
        if (idle.word->load(std::memory_order_relaxed) != idle.seen) [[unlikely]] {
            ShmLink& link = *idle.link;
            next_idle_ = i + 1;
            promote(link);
            return link.poll();
        }
    }
    return 0;
}

[[gnu::noinline]] unsigned ShmTransport::poll_idle_links()
{
    demote_quiet_links();
    trim_links();
    unsigned count = 0;
    for (std::size_t i = busy_; i < polled_.size(); ++i) {
        count += poll(*polled_[i].link);
    }
    return count;
}

void ShmTransport::promote(ShmLink& link)
{
    link.was_busy = true;
    if (link.position >= busy_) [[unlikely]] {
        swap_positions(link.position, busy_++);
    }
}

void ShmTransport::demote_quiet_links()
{
    for (std::size_t i = busy_; i-- > 0;) {
        ShmLink& link = *polled_[i].link;
        // The word is read first, so that no message can come unseen between the two.
        polled_[i] = {&link, &link.next_word(), link.next_word().load(std::memory_order_acquire)};
        if (!std::exchange(link.was_busy, false) && !link.is_expecting() && !link.has_work()) {
            swap_positions(i, --busy_);
        }
    }
}

void ShmTransport::trim_links()
{
    if (const Clock::time_point now = Clock::now(); now >= next_trim_) {
        next_trim_ = now + trim_period;
        for (const Polled& polled : polled_) {
            polled.link->trim();
        }
    }
}

void ShmTransport::swap_positions(std::size_t one, std::size_t other)
{
    std::swap(polled_[one], polled_[other]);
    polled_[one].link->position = one;
    polled_[other].link->position = other;
}

bool ShmTransport::arm()
{
    std::array<epoll_event, 64> events{};
    for (const epoll_event& event : sockets_->wait(events, 0)) {
        reinterpret_cast<ShmLink*>(pointer_to(event.data.u64))->take_wake_ups();
    }
    for (const Polled& polled : polled_) {
        polled.link->arm_rings();
    }
    full_fence();
    bool idle = true;
    for (const Polled& polled : polled_) {
        if (polled.link->has_work()) {
            promote(*polled.link); // This swaps it only with one that has been seen.
            idle = false;
        }
    }
    return idle;
}

void ShmTransport::revoke(Bytes /*region*/)
{
    const std::lock_guard held(mutex_);
    for (ShmLink& link : all_) {
        link.copy().wait_for_own_copy();
    }
}

bool ShmTransport::is_written_by_peer(RegionName region)
{
    const std::lock_guard held(mutex_);
    for (ShmLink& link : all_) {
        if (link.copy().is_written_by_peer(region)) {
            return true;
        }
    }
    return false;
}

bool ShmTransport::work_unattended()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return true;
    }
    bool work_is_left = false;
    for (ShmLink& link : all_) {
        work_is_left = link.copy().work_unattended(bell_) || work_is_left;
    }
    return work_is_left;
}

void ShmTransport::enlist(ShmLink& link)
{
    const std::lock_guard held(mutex_);
    all_.push_back(link);
}

void ShmTransport::dismiss(ShmLink& link, bool was_polled)
{
    if (was_polled) {
        promote(link);
        swap_positions(link.position, --busy_);
        swap_positions(link.position, polled_.size() - 1);
        polled_.pop_back();
        is_crowded_ = polled_.size() > few_links;
        busy_ = is_crowded_ ? busy_ : polled_.size();
    }
    const std::lock_guard held(mutex_);
    List<ShmLink>::erase(link);
}

void ShmTransport::begin_polling(ShmLink& link, int socket)
{
    if (sockets_) {
        sockets_->add(socket, EPOLLIN, address_of(&link));
        bell_->ring(); // A worker that is already asleep has not armed this link.
    }
    link.position = polled_.size();
    polled_.push_back({&link});
    is_crowded_ = polled_.size() > few_links;
    promote(link);
}

void ShmTransport::ignore_socket(int socket) const
{
    if (sockets_) {
        sockets_->remove(socket);
    }
}

} // namespace weft::uct::shm
