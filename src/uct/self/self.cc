// The transport within one worker.
#include "uct/api/transport.h"
#include "uct/base/memory_domain.h"
#include "uct/base/ring_link.h"

#include <algorithm>

namespace weft::uct::self {
namespace {

class SelfMover final : public Mover {
public:
    SelfMover(MemoryDomain& memory, const RingLink& link) : memory_(memory), link_(link) {}

    MoverInfo describe() const override { return {"memcpy", true, true, true, true, {}}; }

    RemoteMapping import_key(const Key& key) override { return memory_.mapping_of(key); }

    Status put(Transfer& transfer, Hint /*hint*/) override { return copy(transfer, may_write); }
    Status get(Transfer& transfer, Hint /*hint*/) override { return copy(transfer, may_read); }

private:
    Status copy(const Transfer& transfer, Rights need)
    {
        if (!link_.is_peer_open()) {
            return link_.is_closed() ? UCS_ERR_NOT_CONNECTED : UCS_ERR_CONNECTION_RESET;
        }
        for (const auto& [local, remote, length] : transfer.segments) {
            const MemoryDomain::Pin pin = memory_.pin(transfer.region, remote, length, need);
            if (transfer.region != RegionName{} && pin.status() != UCS_OK) {
                return pin.status();
            }
            const bool is_put = need == may_write;
            std::copy_n(pointer_to(is_put ? local : remote), length,
                        pointer_to(is_put ? remote : local));
        }
        return UCS_OK;
    }

    MemoryDomain& memory_;
    const RingLink& link_;
};

/// Messages wait in a ring for the next progress call, so that no send runs a receiver's callback.
class SelfLink final : public RingLink, public Hook<SelfLink> {
public:
    struct Shared {
        Mapping rings = Mapping::of_zeros(sizeof(RingPair));
        bool closed = false;
    };

    SelfLink(std::shared_ptr<Shared> shared, unsigned side, List<SelfLink>& started,
             MemoryDomain& memory, const EventFd* wakeup)
        : RingLink(*shared->rings.as<RingPair>(), side, wakeup != nullptr),
          shared_(std::move(shared)), started_(started), mover_(memory, *this), wakeup_(wakeup)
    {}

    ~SelfLink() override
    {
        close();
        unlink();
    }

    LinkInfo describe() const override { return {"self", "memory", max_bulk, true, true}; }
    bool is_peer_open() const override { return !shared_->closed; }
    Mover* mover() override { return &mover_; }

    void start(Sink& sink) override
    {
        open_rings(sink);
        started_.push_back(*this);
        if (wakeup_ != nullptr) {
            wakeup_->signal(); // A worker that is already asleep has not armed this link.
        }
    }

    void close() override
    {
        close_rings();
        if (!std::exchange(shared_->closed, true) && wakeup_ != nullptr) {
            wake_peer();
        }
    }

    unsigned poll()
    {
        if (is_abandoned() && !has_message()) [[unlikely]] {
            fail(UCS_ERR_CONNECTION_RESET);
            return 1;
        }
        return poll_rings();
    }

    bool arm()
    {
        arm_rings();
        return !has_ring_work() && !is_abandoned();
    }

private:
    bool is_abandoned() const { return shared_->closed && !is_closed(); }
    void wake_peer() override { wakeup_->signal(); }

    std::shared_ptr<Shared> shared_;
    List<SelfLink>& started_;
    SelfMover mover_;
    const EventFd* wakeup_;
};

class SelfTransport final : public Transport {
public:
    unsigned progress() override
    {
        unsigned count = 0;
        for (SelfLink& link : links) {
            count += link.poll();
        }
        return count;
    }

    bool arm() override
    {
        bool idle = true;
        for (SelfLink& link : links) {
            idle = link.arm() && idle;
        }
        return idle;
    }

    List<SelfLink> links; ///< Those that have been started.
};

class SelfConnector final : public Connector {
public:
    SelfConnector(List<SelfLink>& links, MemoryDomain& memory, const Host& host)
        : links_(links), memory_(memory), wakeup_(host.wakeup)
    {}

    std::vector<Destination> reaches(Bytes /*address*/, bool /*nearby*/) const override
    {
        throw Error(UCS_ERR_UNREACHABLE, "it reaches only its own worker");
    }

    LinkPair connect_to_self() override
    {
        const auto shared = std::make_shared<SelfLink::Shared>();
        return {std::make_unique<SelfLink>(shared, 0, links_, memory_, wakeup_),
                std::make_unique<SelfLink>(shared, 1, links_, memory_, wakeup_)};
    }

private:
    List<SelfLink>& links_;
    MemoryDomain& memory_;
    const EventFd* wakeup_;
};

class SelfDriver final : public Driver {
public:
    explicit SelfDriver(const Environment& environment) : memory_(environment.memory)
    {
        resources_ = {{"self", "memory", "within one worker"}};
    }

    OpenTransport open(const Host& host) override
    {
        auto transport = std::make_unique<SelfTransport>();
        auto connector = std::make_unique<SelfConnector>(transport->links, memory_, host);
        return {.transport = std::move(transport), .connector = std::move(connector)};
    }

private:
    MemoryDomain& memory_;
};

} // namespace

extern constinit const Component component{"self", 1, nullptr, open_driver<SelfDriver>};

} // namespace weft::uct::self
