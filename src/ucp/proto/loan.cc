#include "ucp/proto/loan.h"

#include "ucp/proto/data.h"
#include "ucp/proto/reply.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// Below this, two copies cost less than the answer.
constexpr std::size_t min_loan = 32 * kib;
constexpr std::size_t max_lenders = 64;

const Endpoint::Loans::Lender* find_lender(const Endpoint& endpoint, std::uint64_t generation)
{
    for (const Endpoint::Loans::Lender& lender : endpoint.loans.lenders) {
        if (lender.generation == generation) {
            return &lender;
        }
    }
    return nullptr;
}

/// A sender that has closed may have reused the fragment while it was being read.
void give_back(Endpoint& endpoint, std::uint64_t ticket, Request* receiver)
{
    if (receiver != nullptr && !endpoint.link->is_peer_open()) {
        receiver->verdict = UCS_ERR_CONNECTION_RESET;
    }
    reply_first(endpoint, Message::loan_return, bytes_of(LoanReturn{ticket}));
}

void on_uploaded(uct::Completion& completion, Status /*status*/)
{
    Request& errand = Request::of(completion);
    Endpoint& endpoint = *errand.endpoint;
    const Status status = guarded([&] {
        give_back(endpoint, errand.tie.peer_id,
                  endpoint.worker.request_ids.find(errand.returning_for));
    });
    errand.finish(UCS_OK);
    if (status != UCS_OK) {
        endpoint.fail(status);
    }
}

/// The errand is told before the receiver is, since it asks first.
void upload_in_place(Endpoint& endpoint, Request& receiver, const Loan& loan, Bytes bytes)
{
    Buffer& buffer = receiver.buffer;
    uct::gpu::CopyStream& lane = buffer.station().h2d;
    Request& errand = make_incidental(endpoint);
    errand.tie.peer_id = loan.ticket;
    errand.returning_for = loan.receiver;
    errand.tie.done = on_uploaded;
    buffer.use(lane);
    buffer.for_runs(bytes.size(), [&](Bytes run) {
        buffer.await(lane.add({address_of(run.data()), address_of(bytes.data()), run.size()}));
        bytes = bytes.subspan(run.size());
    });
    lane.notify(errand.tie);
}

} // namespace

bool open_lender(Endpoint& endpoint, const uct::Key& area)
{
    if (find_lender(endpoint, area.name.generation) != nullptr) {
        return true;
    }
    if (endpoint.mover == nullptr || area.file_offset == 0 ||
        endpoint.loans.lenders.size() == max_lenders) {
        return false;
    }
    uct::RemoteMapping window = endpoint.mover->import_key(area);
    if (window.base == nullptr || window.owner == nullptr) {
        return false;
    }
    endpoint.loans.lenders.push_back(
        {area.name.generation, {window.base, area.length}, std::move(window.owner)});
    return true;
}

Lending try_lend(Request& request, const uct::gpu::Slice& slice)
{
    Endpoint& endpoint = *request.endpoint;
    Endpoint::Loans& loans = endpoint.loans;
    uct::gpu::StagingContext& station = request.buffer.station();
    if (slice.bytes.size() < min_loan || !station.can_share(slice)) {
        const bool is_returning = slice.bytes.size() >= min_loan && !loans.lent.empty();
        return is_returning ? Lending::must_wait : Lending::not_possible;
    }
    const uct::Key& area = station.download_area();
    const Loan loan{request.tie.peer_id, loans.last_ticket + 1, area.name.generation,
                    address_of(slice.bytes.data()) - area.address, slice.bytes.size()};
    loans.lent.push_back({loan.ticket, slice.fragment, &request});
    if (!try_send(endpoint, Message::loan, bytes_of(loan))) {
        loans.lent.pop_back();
        return Lending::must_wait;
    }
    ++loans.last_ticket;
    ++slice.fragment->remote_refs;
    ++request.tie.loans;
    return Lending::done;
}

bool on_loan(Endpoint& endpoint, const Loan& loan)
{
    const Endpoint::Loans::Lender* lender = find_lender(endpoint, loan.area);
    Request* receiver = receiver_of(endpoint, loan.receiver, loan.length);
    if (lender == nullptr || receiver == nullptr || loan.offset > lender->bytes.size() ||
        loan.length > lender->bytes.size() - loan.offset) {
        return false;
    }
    const Bytes bytes = lender->bytes.subspan(loan.offset, loan.length);
    if (receiver->verdict == UCS_OK && receiver->buffer.is_on_device() &&
        receiver->buffer.station().pin_peer_area(lender->bytes, lender->owner)) {
        upload_in_place(endpoint, *receiver, loan, bytes);
    } else {
        unpack_unless_failed(*receiver, bytes);
        give_back(endpoint, loan.ticket, receiver);
    }
    count_received(*receiver, loan.length);
    return true;
}

bool on_loan_returned(Endpoint& endpoint, const LoanReturn& returned)
{
    auto& lent = endpoint.loans.lent;
    const auto loan = std::find_if(lent.begin(), lent.end(),
                                   [&](const auto& one) { return one.ticket == returned.ticket; });
    if (loan == lent.end()) {
        return false;
    }
    Request& request = *loan->request;
    --loan->fragment->remote_refs;
    lent.erase(loan);
    if (--request.tie.loans == 0 && request.buffer.left() == 0) {
        request.finish(UCS_OK);
    }
    endpoint.resume();
    return true;
}

void cancel_loans(Endpoint& endpoint)
{
    for (const auto& loan : std::exchange(endpoint.loans.lent, {})) {
        --loan.fragment->remote_refs;
    }
}

} // namespace weft::ucp
