#include "ucp/am/am.h"

#include "ucs/os/log.h"

namespace weft::ucp {
namespace {

/// `attributes` says whether the handler may keep `data`, and whether that is only a descriptor.
Status call(const AmHandler& handler, const Session* source, AmWord word, Bytes header,
            const std::byte* data, std::size_t length, std::uint64_t attributes)
{
    ucp_ep_h reply_ep =
        word.wants_reply != 0 && source != nullptr ? Peer::of(*source).reply_ep() : nullptr;
    void* payload = const_cast<std::byte*>(data);
    if (handler.legacy_function != nullptr) {
        return handler.legacy_function(handler.argument, payload, length, reply_ep,
                                       attributes != 0 ? UCP_CB_PARAM_FLAG_DATA : 0);
    }
    const ucp_am_recv_param_t params{
        attributes | (reply_ep != nullptr ? UCP_AM_RECV_ATTR_FIELD_REPLY_EP : 0), reply_ep};
    return handler.function(handler.argument, header.empty() ? nullptr : header.data(),
                            header.size(), payload, length, &params);
}

} // namespace

void AmHandlers::run(const AmHandler& handler, RecvDesc& desc)
{
    const bool is_rts = desc.state == RecvDesc::State::rts;
    desc.hand_over(held_);
    desc.is_in_handler = true;
    const Status status =
        call(handler, desc.source(), load<AmWord>(&desc.word), desc.header(), desc.data,
             desc.length, is_rts ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA);
    desc.is_in_handler = false;
    if (desc.is_unwanted) {
        desc.destroy();
    } else if (status != UCS_INPROGRESS) {
        desc.discard(status);
    }
}

void AmHandlers::on_message(Session& session, const Arrival& arrival)
{
    const auto word = load<AmWord>(&arrival.word);
    const AmHandler handler = get(word.id);
    if (arrival.form == Form::eager && handler.exists() &&
        (handler.flags & UCP_AM_FLAG_PERSISTENT_DATA) == 0 &&
        (address_of(arrival.body.data()) & (alignment_ - 1)) == 0) {
        if (call(handler, &session, word, arrival.header, arrival.body.data(), arrival.length, 0) ==
            UCS_INPROGRESS) {
            log::error("the handler of active message %u kept data that it was not offered; "
                       "set it with UCP_AM_FLAG_PERSISTENT_DATA",
                       word.id);
        }
    } else if (RecvDesc& desc = RecvDesc::keep(session, arrival, this, alignment_);
               arrival.form != Form::first) {
        on_arrived(desc);
    }
}

void AmHandlers::on_arrived(RecvDesc& desc)
{
    const unsigned id = load<AmWord>(&desc.word).id;
    const AmHandler handler = get(id);
    if (desc.state == RecvDesc::State::failed) {
        desc.destroy();
    } else if (!handler.exists()) {
        log::warn("dropped an active message, since id %u has no handler", id);
        desc.discard(UCS_ERR_INVALID_PARAM);
    } else if (desc.state == RecvDesc::State::rts && handler.legacy_function != nullptr) {
        desc.hand_over(held_); // So that it is not lost if there is no memory for its payload.
        desc.fetch_payload(alignment_);
    } else {
        run(handler, desc);
    }
}

} // namespace weft::ucp
