// The stand-in for a link that is still being connected.
#pragma once

#include "ucp/core/counters.h"
#include "ucs/sys/service.h"
#include "uct/api/link.h"

namespace weft::ucp {

struct Endpoint;

/// Keeps copies of as many small messages as a fresh link is sure to take, so that they can be
/// reported complete. Whichever thread finishes the handshake hands them over.
class Backlog final : public uct::Link {
public:
    static constexpr std::size_t max_payload = 8 * kib;

    explicit Backlog(Endpoint& endpoint);

    /// Under the service's lock. Later messages follow at once, until the endpoint takes the link.
    void hand_over_to(uct::Link& link);

    uct::LinkInfo describe() const override { return {"", "", 0, false, false}; }
    void start(uct::Sink& /*sink*/) override {}
    std::byte* reserve(std::size_t length) noexcept override;
    Status commit(uct::MessageId id, std::size_t length, uct::Hint hint) noexcept override;
    Status send_bulk(uct::MessageId, Bytes, Bytes, uct::Hint) override
    {
        return UCS_ERR_NO_RESOURCE;
    }
    Status flush(uct::Completion& /*completion*/) override { return UCS_OK; }
    void close() override { closed_ = true; }
    bool is_peer_open() const override { return !closed_; }

    Traffic traffic;

private:
    struct Kept {
        uct::MessageId id;
        ByteVector bytes;
    };

    void send_kept();

    Endpoint& endpoint_;
    ByteVector reserved_;
    std::size_t message_count_ = 0;
    std::size_t byte_count_ = 0;
    bool closed_ = false;

    // Guarded by the service's lock.
    std::vector<Kept> kept_;
    uct::Link* successor_ = nullptr;
};

} // namespace weft::ucp
