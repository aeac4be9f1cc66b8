#include "ucp/rma/target.h"

#include "ucp/mem/memory_ops.h"

namespace weft::ucp {
namespace {

using Pin = uct::MemoryDomain::Pin;

Pin pin(const Session& session, uct::RegionName region, std::uint64_t address, std::size_t length,
        std::uint32_t rights)
{
    return session.worker.context().memory->pin(region, address, length, rights);
}

void open_region(const Session& session, const Pin& held, Buffer& buffer, std::uint64_t address,
                 std::size_t length)
{
    new (&buffer) Buffer;
    buffer.open({pointer_to(address), length});
    if (held.is_on_device()) {
        Devices& devices = session.worker.devices;
        buffer.set_location(devices, devices.locate(pointer_to(address), length));
    }
}

/// The answer to a get. The region is checked at each step, since it may be unmapped while the link
/// is full. An unmap also takes back whatever the link still refers to, so nothing awaits
/// departure.
class GetReply final : public SessionOp {
public:
    GetReply(Request& owner, Session& with, const GetRequest& get)
        : SessionOp(owner, with), get_(get)
    {}

    Pin pin_region() const
    {
        return pin(session, get_.region, get_.address, get_.length, uct::may_read);
    }

    bool advance() override
    {
        const Pin held = pin_region();
        const Fin refusal{get_.reply.receiver, held.status(), 0, 0, request.buffer.left()};
        if (held.status() == UCS_OK ? !data_.send_data(get_.reply)
                                    : !session.try_send(Message::fin, bytes_of(refusal))) {
            return false;
        }
        request.finish(UCS_OK);
        return true;
    }

    bool prefetch() override
    {
        const Pin held = request.buffer.is_on_device() ? pin_region() : Pin();
        return held.status() == UCS_OK && data_.prefetch();
    }

private:
    const GetRequest get_;
    DataSender data_{*this};
};

} // namespace

/// The initiator of a write waits for no answer, so it hears of a refusal at its next flush.
bool RmaTarget::admits_write(const Pin& held)
{
    refusal_ = held.status() != UCS_OK ? held.status() : refusal_;
    return held.status() == UCS_OK;
}

/// Nobody here waits for a peer's put to a device, so its copy is submitted soon, and is checked at
/// the next flush.
void RmaTarget::note_put(const PutHeader& header, const Buffer& target, std::size_t length)
{
    session_.traffic().count_incoming(header.is_staged != 0 ? Protocol::put_staged
                                                            : Protocol::put_link,
                                      length, header.is_first & 1);
    if (target.is_on_device()) {
        has_unfinished_uploads_ = true;
        target.submit_uploads_soon();
    }
}

bool RmaTarget::on_put(const PutHeader& header, Bytes payload)
{
    const Pin held = pin(session_, header.region, header.address, payload.size(), uct::may_write);
    if (!admits_write(held)) {
        return true;
    }
    Buffer target;
    open_region(session_, held, target, header.address, payload.size());
    if (!target.is_on_device()) {
        store_in_order(pointer_to(header.address), payload);
    } else if (const Status status = target.unpack(payload); status != UCS_OK) {
        refusal_ = status;
    }
    note_put(header, target, payload.size());
    return true;
}

MutableBytes RmaTarget::place_put(const uct::Bulk& bulk)
{
    Bytes bytes = bulk.header;
    PutHeader header{};
    if (!take(bytes, header)) {
        return {};
    }
    Pin held = pin(session_, header.region, header.address, bulk.length, uct::may_write);
    if (!admits_write(held)) {
        return {};
    }
    if (bulk.offset == 0 || std::exchange(has_placed_, false)) {
        open_region(session_, held, landing_, header.address, bulk.length);
        landing_.seek(bulk.offset);
    }
    const MutableBytes room = landing_.landing(landing_.left());
    landing_pin_ = std::move(held);
    return room;
}

bool RmaTarget::on_put_landed(const uct::Bulk& bulk, std::size_t length)
{
    const Pin held = std::exchange(landing_pin_, {});
    if (held.status() == UCS_OK && length != 0) {
        landing_.landed(length);
        if (landing_.left() == 0) {
            note_put(load<PutHeader>(bulk.header.data()), landing_, bulk.length);
        }
    }
    return bulk.header.size() == sizeof(PutHeader);
}

/// Programs poll the end of a put to host memory, so that waits for its turn unless the whole put
/// lands in one piece.
uct::Placement RmaTarget::place_put_ahead(const uct::Bulk& bulk, Placements& placements) const
{
    if (bulk.header.size() != sizeof(PutHeader)) {
        return {};
    }
    const auto header = load<PutHeader>(bulk.header.data());
    const Pin held = pin(session_, header.region, header.address, bulk.length, uct::may_write);
    const bool keeps_end =
        !held.is_on_device() && (bulk.length > uct::max_unsplit || (header.is_first & 1) == 0);
    const std::size_t end = bulk.length - (keeps_end ? std::min(cache_line, bulk.length) : 0);
    if (held.status() != UCS_OK || bulk.offset >= end) {
        return {};
    }
    Buffer target;
    open_region(session_, held, target, header.address + bulk.offset, end - bulk.offset);
    uct::Placement placement = placements.reserve(target, target.length());
    placement.region = held.is_on_device() ? uct::RegionName{} : header.region;
    return placement;
}

void RmaTarget::on_put_placed(const uct::Bulk& bulk, std::size_t length, Placements& placements)
{
    const auto header = load<PutHeader>(bulk.header.data());
    const Pin held = session_.worker.context().memory->pin(header.region);
    has_placed_ = true;
    if (!admits_write(held)) {
        return placements.commit(nullptr);
    }
    Buffer target;
    open_region(session_, held, target, header.address + bulk.offset, length);
    placements.commit(&target);
    if (bulk.offset + length == bulk.length) {
        note_put(header, target, bulk.length);
    }
}

bool RmaTarget::on_get(const GetRequest& get)
{
    auto& reply = make_for_peer(session_.worker).become<GetReply>(session_, get);
    open_region(session_, reply.pin_region(), reply.request.buffer, get.address, get.length);
    session_.traffic().count_incoming(
        get.is_staged != 0 ? Protocol::get_staged : Protocol::get_link, get.length);
    session_.submit_reply(reply);
    return true;
}

bool RmaTarget::on_atomic(const AtomicRequest& atomic)
{
    const std::size_t size = atomic.operation.size;
    if (!is_valid(atomic.operation, atomic.address)) {
        return false;
    }
    struct {
        DataHeader header;
        std::array<std::byte, 8> old;
    } answer{{atomic.initiator, 0}, {}};
    const bool fetches = atomic.initiator != 0;
    const Pin held = pin(session_, atomic.region, atomic.address, size,
                         uct::may_write | (fetches ? uct::may_read : 0U));
    if (held.is_on_device()) {
        return false;
    }
    if (fetches ? held.status() == UCS_OK : admits_write(held)) {
        execute(atomic.operation, pointer_to(atomic.address), answer.old.data());
        session_.traffic().count_incoming(Protocol::atomic_link, size);
    }
    if (fetches && held.status() == UCS_OK) {
        session_.reply(Message::data, bytes_of(answer).first(sizeof answer.header + size));
    } else if (fetches) {
        session_.reply(Message::fin, bytes_of(Fin{atomic.initiator, held.status(), 0, 0, size}));
    }
    return true;
}

bool RmaTarget::on_flush(const FlushRequest& flush)
{
    if (std::exchange(has_unfinished_uploads_, false)) {
        const Status status = session_.worker.devices.synchronize_uploads();
        refusal_ = status != UCS_OK ? status : refusal_;
    }
    session_.reply(Message::fin, bytes_of(Fin{flush.initiator, std::exchange(refusal_, UCS_OK)}));
    return true;
}

} // namespace weft::ucp
