#include "uct/ib/rc/send_queue.h"

#include "uct/ib/rc/transport.h"

namespace weft::uct::ib {
namespace {

/// A completion is asked for after this many requests, or buffers and payloads of this size.
constexpr std::uint32_t max_unsignalled = 32;
constexpr std::size_t max_unsignalled_bytes = 32 * kib;

bool is_atomic(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

bool fetches(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

bool is_after(std::uint32_t one, std::uint32_t other)
{
    return static_cast<std::int32_t>(one - other) > 0;
}

/// The peer has turned one request down, and so has carried out none after it. A local fault is no
/// such proof: a read meets it only when the answer comes.
bool is_refusal(ibv_wc_status status)
{
    return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR ||
           status == IBV_WC_REM_OP_ERR;
}

} // namespace

SendQueue::SendQueue(RcTransport& transport, RcConnection& connection, const Path& path,
                     SharedRecvQueue* srq)
    : transport_(transport), connection_(connection), rail_(transport.rail(path.local.adapter)),
      srq_(srq), path_(path), pair_(make_pair()), serial_(rail_.add_queue(*this))
{}

SendQueue::~SendQueue()
{
    abandon(UCS_ERR_CANCELED);
}

QueuePair SendQueue::make_pair() const
{
    QueuePair::Shape shape{rail_.completions(), depth};
    if (srq_ != nullptr) {
        shape.receives = srq_->completions();
        shape.buffers = srq_->queue();
    }
    return transport_.registry().with_room(
        [&] { return QueuePair(rail_.adapter(), path_, shape); });
}

void SendQueue::start()
{
    if (is_abandoned_ || std::exchange(is_ready_, true)) {
        return;
    }
    if (srq_ != nullptr) {
        ++departed_;
        connection_.on_departure();
    }
    post();
}

std::size_t SendQueue::room() const
{
    return is_ready_ ? std::min<std::size_t>(depth - (posted_ - confirmed_), rail_.budget) : 0;
}

[[gnu::always_inline]] inline void SendQueue::assign_sequence(ibv_send_wr& request,
                                                              bool wants_completion)
{
    --rail_.budget;
    request.wr_id = std::uint64_t{serial_} << 32 | ++posted_;
    if (wants_completion || posted_ - signalled_ >= max_unsignalled ||
        unsignalled_bytes_ >= max_unsignalled_bytes || rail_.is_tight()) {
        request.send_flags |= IBV_SEND_SIGNALED;
        transport_.count_awaited(signalled_ == confirmed_ ? 1 : 0);
        signalled_ = posted_;
        unsignalled_bytes_ = 0;
    }
}

[[gnu::always_inline]] inline bool SendQueue::post_chain(ibv_send_wr& first)
{
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(pair_.get(), &first, &refused) != 0) [[unlikely]] {
        connection_.fail(UCS_ERR_IO_ERROR, "the adapter refused a work request");
        return false;
    }
    return true;
}

bool SendQueue::try_send(std::uint32_t word, Bytes data)
{
    if (!held_.empty() || room() == 0) {
        return false;
    }
    ibv_sge local{address_of(data.data()), static_cast<std::uint32_t>(data.size()), 0};
    ibv_send_wr request; // NOLINT: a send uses only what is set here
    request.next = nullptr;
    request.sg_list = &local;
    request.num_sge = data.empty() ? 0 : 1;
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.send_flags = IBV_SEND_INLINE;
    request.imm_data = word;
    assign_sequence(request, false);
    departed_ += post_chain(request) ? 1 : 0;
    return true;
}

void SendQueue::hold(const Work::Request& request)
{
    Work& work = transport_.new_work();
    work.request = request;
    if (request.mode == Work::Mode::inlined && request.job == nullptr) {
        copy_bytes(work.copy.data(), {pointer_to(request.local.addr), request.local.length});
        work.request.local.addr = address_of(work.copy.data());
    }
    if (is_abandoned_) {
        return retire(work, UCS_ERR_CANCELED);
    }
    held_.push_back(work);
    ++held_count_;
    transport_.add_unsent(*this);
}

/// False if it must wait for a buffer.
bool SendQueue::prepare(Work& work)
{
    Work::Request& request = work.request;
    if (request.mode != Work::Mode::bounced || request.buffer != nullptr) {
        return true;
    }
    request.buffer = rail_.take_buffer();
    if (request.buffer != nullptr && !fetches(request.opcode)) {
        copy_bytes(request.buffer->data, {pointer_to(request.local.addr), request.local.length});
    }
    return request.buffer != nullptr;
}

void SendQueue::describe(Work& work, ibv_send_wr& request)
{
    const Work::Request& wanted = work.request;
    *request.sg_list = wanted.local;
    if (wanted.buffer != nullptr) {
        *request.sg_list = {address_of(wanted.buffer->data), wanted.local.length,
                            wanted.buffer->key};
    }
    request.num_sge = wanted.local.length != 0 ? 1 : 0;
    request.opcode = wanted.opcode;
    request.send_flags = wanted.mode == Work::Mode::inlined ? IBV_SEND_INLINE : 0;
    if (is_atomic(wanted.opcode)) {
        request.wr.atomic = {wanted.remote, wanted.operand, wanted.swap, wanted.word};
    } else if (wanted.job != nullptr) {
        request.wr.rdma = {wanted.remote, wanted.word};
    } else {
        request.imm_data = wanted.word;
    }
    unsignalled_bytes_ += wanted.buffer != nullptr ? Buffer::size : wanted.local.length;
}

void SendQueue::post()
{
    const auto can_go_on = [this](std::size_t taken) {
        return !held_.empty() && room() > taken && prepare(held_.front());
    };
    while (can_go_on(0)) {
        std::array<ibv_send_wr, max_chain> chain{};
        std::array<ibv_sge, max_chain> sges{};
        std::size_t count = 0;
        for (bool is_last = false; !is_last; ++count) {
            Work& work = *held_.pop_front();
            is_last = count + 1 == max_chain || !can_go_on(1);
            chain[count].sg_list = &sges[count];
            chain[count].next = is_last ? nullptr : &chain[count + 1];
            describe(work, chain[count]);
            assign_sequence(chain[count], is_last && (srq_ == nullptr || connection_.is_closing()));
            work.sequence = posted_;
            in_flight_.push_back(work);
        }
        held_count_ -= count;
        if (post_chain(chain.front()) && srq_ != nullptr) {
            departed_ += count;
            connection_.on_departure();
        }
    }
}

void SendQueue::ping()
{
    if (held_.empty() && room() != 0 && (signalled_ != posted_ || signalled_ == confirmed_)) {
        ibv_send_wr request{};
        request.opcode = IBV_WR_RDMA_WRITE;
        assign_sequence(request, true);
        post_chain(request);
    }
}

bool SendQueue::has_delivered()
{
    to_deliver_ = to_deliver_.value_or(posted_);
    if (!is_after(*to_deliver_, confirmed_)) {
        return true;
    }
    ping();
    return false;
}

void SendQueue::retire(Work& work, Status status)
{
    const Work::Request& request = work.request;
    if (request.buffer != nullptr) {
        if (status == UCS_OK && fetches(request.opcode) && request.local.addr != 0) {
            copy_bytes(pointer_to(request.local.addr),
                       {request.buffer->data, request.local.length});
        }
        rail_.give_back(*request.buffer);
    }
    if (request.job != nullptr) {
        connection_.finish_piece(*request.job, status);
    }
    transport_.recycle(work);
}

void SendQueue::confirm(std::uint32_t sequence)
{
    const bool was_awaited = signalled_ != confirmed_;
    rail_.budget += sequence - confirmed_;
    confirmed_ = sequence;
    signalled_ = is_after(sequence, signalled_) ? sequence : signalled_;
    transport_.count_awaited(was_awaited && signalled_ == confirmed_ ? -1 : 0);
    while (!in_flight_.empty() && !is_after(in_flight_.front().sequence, sequence)) {
        retire(*in_flight_.pop_front(), UCS_OK);
    }
}

void SendQueue::on_completion(std::uint32_t sequence, ibv_wc_status status)
{
    if (status == IBV_WC_SUCCESS) {
        confirm(sequence);
        post();
        return connection_.on_acknowledged();
    }
    if (srq_ != nullptr || !is_refusal(status)) {
        return connection_.on_broken(path_, status);
    }
    confirm(sequence - 1);
    if (Work* culprit = in_flight_.pop_front()) {
        retire(*culprit, UCS_ERR_INVALID_ADDR);
    }
    connection_.repair(*this);
}

/// A refusal stops both ends of a queue pair, and nothing after it has been carried out. The
/// rest of a job that has failed is dropped, or each piece would cost another pair.
void SendQueue::renew()
{
    pair_ = make_pair();
    rail_.remove_queue(std::exchange(serial_, rail_.add_queue(*this)));
    is_ready_ = false;
    created_ = Clock::now();
    while (Work* work = held_.pop_front()) {
        in_flight_.push_back(*work);
    }
    held_count_ = 0;
    while (Work* work = in_flight_.pop_front()) {
        if (const Status status = work->request.job->status; status != UCS_OK) {
            retire(*work, status);
        } else {
            held_.push_back(*work);
            ++held_count_;
        }
    }
    confirm(posted_);
    transport_.add_unsent(*this);
}

void SendQueue::abandon(Status status)
{
    if (std::exchange(is_abandoned_, true)) {
        return;
    }
    is_ready_ = false;
    // Destroying a pair that receives would lose the buffers of its unpolled completions.
    srq_ != nullptr ? pair_.move_to_error() : pair_.destroy();
    rail_.remove_queue(serial_);
    for (List<Work>* list : {&in_flight_, &held_}) {
        while (Work* work = list->pop_front()) {
            retire(*work, status);
        }
    }
    held_count_ = 0;
    confirm(posted_);
    unlink();
}

} // namespace weft::uct::ib
