#include "uct/ib/rc/link.h"

#include "uct/ib/rc/transport.h"

namespace weft::uct::ib {
namespace {

constexpr std::size_t max_bulk = 8 * kib;
static_assert(max_bulk + max_bulk_header <= Buffer::size);

/// Holding a message costs its sender a request, which pays only in a long burst.
constexpr unsigned prompt_messages = 4;

} // namespace

RcLink::RcLink(RcTransport& transport, RcConnection& connection)
    : transport_(transport), connection_(connection), queue_(connection.messages()),
      inline_limit_(queue_.pair().inline_limit()), mover_(transport, connection)
{
    connection.link = this;
}

RcLink::~RcLink()
{
    close();
    const RcTransport::Lock held(transport_);
    connection_.link = nullptr;
    transport_.note_ending();
}

LinkInfo RcLink::describe() const
{
    return {"rc", queue_.rail().adapter().port_name(connection_.paths().front().local.port),
            max_bulk, false, connection_.is_local()};
}

void RcLink::start(Sink& sink)
{
    sink_ = &sink;
    const RcTransport::Lock held(transport_);
    connection_.is_started = true;
    transport_.schedule_report(connection_);
}

std::byte* RcLink::reserve(std::size_t length) noexcept
{
    if (credit_ <= 0) [[unlikely]] {
        is_blocked_ = !is_closed_;
        return nullptr;
    }
    return reserved_ = length <= inline_limit_ ? short_.data() : reserve_buffers(length);
}

/// It takes all the buffers that the length needs, or none.
std::byte* RcLink::reserve_buffers(std::size_t length) noexcept
{
    const RcTransport::Lock held(transport_);
    release_buffers();
    for (std::size_t room = 0; room < length; room += Buffer::size) {
        Buffer* buffer = queue_.rail().take_buffer();
        if (buffer == nullptr) {
            release_buffers();
            is_blocked_ = connection_.awaits_buffers = true;
            transport_.start_ticker();
            return nullptr;
        }
        buffers_.push_back(*buffer);
    }
    try {
        long_.resize(length > Buffer::size ? length : 0);
        return long_.empty() ? buffers_.front().data : long_.data();
    } catch (const std::bad_alloc&) {
        connection_.fail(UCS_ERR_NO_MEMORY);
        return nullptr;
    }
}

void RcLink::release_buffers()
{
    while (Buffer* buffer = buffers_.pop_front()) {
        queue_.rail().give_back(*buffer);
    }
}

inline std::uint32_t RcLink::imm_for(MessageId id, Immediate::Kind kind)
{
    const Immediate fields{id, kind, static_cast<std::uint16_t>(std::exchange(credit_owed_, 0))};
    credit_ -= kind != Immediate::credit_only ? 1 : 0;
    ++committed_;
    return load<std::uint32_t>(&fields);
}

Status RcLink::commit(MessageId id, std::size_t length, Hint hint) noexcept
{
    const bool holds = burst_.should_hold(transport_.burst(), hint, prompt_messages);
    const std::uint32_t imm =
        imm_for(id, length <= Buffer::size ? Immediate::last : Immediate::part);
    const RcTransport::Lock held(transport_);
    if (reserved_ != short_.data() || holds || !queue_.try_send(imm, {reserved_, length})) {
        return enqueue(imm, id, {reserved_, length}, holds);
    }
    has_all_left_ = queue_.departed() == committed_;
    return has_all_left_ ? UCS_OK : UCS_INPROGRESS;
}

/// Under the lock. `imm` is that of the first part.
Status RcLink::enqueue(std::uint32_t imm, MessageId id, Bytes data, bool holds) noexcept
{
    try {
        for (bool is_last = false; !is_last;) {
            const Bytes part = data.first(std::min(data.size(), Buffer::size));
            const bool is_inline = part.size() <= inline_limit_;
            transport_.reserve_work();
            Buffer* buffer = is_inline ? nullptr : buffers_.pop_front();
            if (buffer != nullptr && buffer->data != part.data()) {
                copy_bytes(buffer->data, part);
            }
            queue_.hold(
                {.opcode = IBV_WR_SEND_WITH_IMM,
                 .mode = is_inline ? Work::Mode::inlined : Work::Mode::registered,
                 .local = {address_of(part.data()), static_cast<std::uint32_t>(part.size()), 0},
                 .word = imm,
                 .buffer = buffer});
            data = data.subspan(part.size());
            is_last = data.empty();
            imm = is_last ? 0
                          : imm_for(id, data.size() <= Buffer::size ? Immediate::last
                                                                    : Immediate::part);
        }
    } catch (const std::bad_alloc&) {
        connection_.fail(UCS_ERR_NO_MEMORY);
    }
    release_buffers();
    long_ = ByteVector();
    if (!holds || queue_.held_count() >= SendQueue::max_chain) {
        queue_.post();
    }
    has_all_left_ = queue_.departed() == committed_;
    return has_all_left_ ? UCS_OK : UCS_INPROGRESS;
}

Status RcLink::send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint)
{
    std::byte* room = reserve(header.size() + payload.size());
    if (room == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    copy_bytes(copy_bytes(room, header), payload);
    return commit(id, header.size() + payload.size(), hint);
}

Status RcLink::flush(Completion& completion)
{
    if (has_all_left_) {
        return UCS_OK;
    }
    const RcTransport::Lock held(transport_);
    has_all_left_ = queue_.departed() == committed_;
    if (!has_all_left_ && !is_closed_) {
        completion.mark = committed_;
        completions_.push_back(completion);
        connection_.awaits_departure = true;
    }
    return has_all_left_ ? UCS_OK : UCS_INPROGRESS;
}

bool RcLink::takes_at_once(std::size_t length)
{
    const RcTransport::Lock held(transport_);
    queue_.post();
    return queue_.departed() == committed_ && queue_.room() > length / Buffer::size;
}

bool RcLink::has_delivered()
{
    const RcTransport::Lock held(transport_);
    const bool is_done = connection_.has_delivered();
    if (is_done) {
        queue_.restart_delivery_check();
    }
    return is_done;
}

void RcLink::deliver(std::uint32_t imm, Bytes data)
{
    if (is_closed_) {
        return;
    }
    const auto fields = load<Immediate>(&imm);
    credit_ = std::min(credit_ + fields.credit, window);
    credit_owed_ += fields.kind != Immediate::credit_only ? 1 : 0;
    if (fields.kind == Immediate::last && assembly_.empty()) {
        sink_->on_message(fields.id, data);
    } else if (fields.kind != Immediate::credit_only) {
        assemble(fields, data);
    }
    if (credit_owed_ >= window / 2 && !is_closed_) [[unlikely]] {
        return_credit();
    }
    if (is_blocked_ && fields.credit != 0 && credit_ > 0) [[unlikely]] {
        is_blocked_ = false;
        sink_->on_writable();
    }
}

void RcLink::assemble(Immediate fields, Bytes data)
{
    if (assembly_.size() + data.size() > max_message) {
        return fail(UCS_ERR_IO_ERROR, "the peer sent too long a message");
    }
    try {
        append(assembly_, data);
    } catch (const std::bad_alloc&) {
        return fail(UCS_ERR_NO_MEMORY);
    }
    if (fields.kind == Immediate::last) {
        sink_->on_message(fields.id, std::exchange(assembly_, {}));
    }
}

void RcLink::return_credit()
{
    const std::uint32_t imm = imm_for(0, Immediate::credit_only);
    const RcTransport::Lock held(transport_);
    static_cast<void>(enqueue(imm, 0, {}, false));
}

/// For a fault that must keep later messages from being delivered.
void RcLink::fail(Status status, const char* reason)
{
    {
        const RcTransport::Lock held(transport_);
        connection_.fail(status, reason);
    }
    close();
    sink_->on_error(status);
}

unsigned RcLink::report()
{
    std::vector<RcConnection::Arrival> early;
    std::uint64_t departed = 0;
    Status failure = UCS_OK;
    bool has_buffers = false;
    {
        const RcTransport::Lock held(transport_);
        early.swap(connection_.early);
        departed = queue_.departed();
        connection_.awaits_departure = departed != committed_;
        has_buffers = !connection_.awaits_buffers;
        mover_.collect();
        failure = transport_.has_drained(connection_) ? connection_.failure() : UCS_OK;
    }
    unsigned count = 0;
    for (; !completions_.empty() && completions_.front().mark <= departed; ++count) {
        Completion& completion = *completions_.pop_front();
        completion.done(completion, UCS_OK);
    }
    for (const RcConnection::Arrival& arrival : early) {
        deliver(arrival.imm, arrival.data);
    }
    count += early.size() + mover_.report();
    if (is_blocked_ && credit_ > 0 && has_buffers) {
        is_blocked_ = false;
        sink_->on_writable();
        ++count;
    }
    if (failure != UCS_OK && !is_closed_) {
        fail(failure);
        ++count;
    }
    return count;
}

void RcLink::close()
{
    if (std::exchange(is_closed_, true)) {
        return;
    }
    credit_ = 0;
    is_blocked_ = false;
    completions_.drain([](Completion& /*completion*/) {});
    {
        const RcTransport::Lock held(transport_);
        release_buffers();
        connection_.close();
        mover_.collect();
    }
    mover_.close();
}

} // namespace weft::uct::ib
