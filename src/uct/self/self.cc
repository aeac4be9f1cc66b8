// The transport within one worker.
#include "ucs/os/string_move.h"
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
            copy_many_bytes(pointer_to(is_put ? remote : local),
                            {pointer_to(is_put ? local : remote), length});
        }
        return UCS_OK;
    }

    MemoryDomain& memory_;
    const RingLink& link_;
};

class SelfLink;

/// What the links of one worker share with their transport.
struct Links {
    List<SelfLink> started;
    /// A worker that never sleeps arms its rings all the same, and polls them only once this is
    /// set.
    bool is_due = true;
    const EventFd* wakeup = nullptr;

    void wake()
    {
        is_due = true;
        if (wakeup != nullptr) {
            wakeup->signal();
        }
    }
};

/// Messages wait in a ring for the next progress call, so that no send runs a receiver's callback.
class SelfLink final : public RingLink, public Hook<SelfLink> {
public:
    struct Shared {
        Mapping rings = Mapping::of_zeros(sizeof(RingPair));
        bool closed = false;
    };

    SelfLink(std::shared_ptr<Shared> shared, unsigned side, Links& links, MemoryDomain& memory)
        : RingLink(*shared->rings.as<RingPair>(), side, true), shared_(std::move(shared)),
          links_(links), mover_(memory, *this)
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
        links_.started.push_back(*this);
        links_.wake(); // A worker that is already asleep has not armed this link.
    }

    void close() override
    {
        close_rings();
        if (!std::exchange(shared_->closed, true)) {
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
    void wake_peer() override { links_.wake(); }

    std::shared_ptr<Shared> shared_;
    Links& links_;
    SelfMover mover_;
};

class SelfTransport final : public Transport {
public:
    unsigned progress() override { return links.is_due ? poll() : 0; }

    bool arm() override
    {
        bool idle = true;
        for (SelfLink& link : links.started) {
            idle = link.arm() && idle;
        }
        return idle;
    }

    Links links;

private:
    [[gnu::noinline]] unsigned poll()
    {
        unsigned count = 0;
        for (SelfLink& link : links.started) {
            count += link.poll();
        }
        links.is_due = count != 0 || links.wakeup != nullptr || !arm();
        return count;
    }
};

class SelfConnector final : public Connector {
public:
    SelfConnector(Links& links, MemoryDomain& memory) : links_(links), memory_(memory) {}

    std::vector<Destination> reaches(Bytes /*address*/, bool /*nearby*/) const override
    {
        throw Error(UCS_ERR_UNREACHABLE, "it reaches only its own worker");
    }

    LinkPair connect_to_self() override
    {
        const auto shared = std::make_shared<SelfLink::Shared>();
        return {std::make_unique<SelfLink>(shared, 0, links_, memory_),
                std::make_unique<SelfLink>(shared, 1, links_, memory_)};
    }

private:
    Links& links_;
    MemoryDomain& memory_;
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
        transport->links.wakeup = host.wakeup;
        auto connector = std::make_unique<SelfConnector>(transport->links, memory_);
        return {.transport = std::move(transport), .connector = std::move(connector)};
    }

private:
    MemoryDomain& memory_;
};

} // namespace

extern constinit const Component component{"self", 1, nullptr, open_driver<SelfDriver>};

} // namespace weft::uct::self
