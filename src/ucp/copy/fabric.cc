#include "ucp/copy/fabric.h"

#include "ucp/copy/copy_request.h"
#include "ucp/copy/served_copy.h"
#include "ucs/base/text.h"
#include "ucs/containers/id_table.h"
#include "ucs/os/log.h"
#include "uct/gpu/fabric_exports.h"
#include "uct/gpu/fabric_imports.h"

#include <algorithm>

namespace weft::ucp {
namespace {

using uct::gpu::AddressRange;
using Witness = uct::gpu::FabricExports::Witness;

/// As for an import that has failed within a host.
constexpr std::chrono::seconds pause_after_failure{10};
/// Enough for a list that touches every 2 MiB of a GPU. It ends a peer's endless changes.
constexpr unsigned max_asks = 512;

AddressRange span_of(std::span<const uct::Segment> segments, std::uint64_t uct::Segment::*side)
{
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;
    for (const uct::Segment& segment : segments) {
        start = std::min(start, segment.*side);
        end = std::max(end, segment.*side + segment.length);
    }
    return {start, end - start};
}

/// An allocation is never empty, so its witness is like no region's.
Witness witness_of(const Buffer& buffer)
{
    const uct::Allocation allocation = buffer.location().allocation;
    return {allocation.base, allocation.id, allocation.length};
}

Witness witness_of(uct::RegionName region)
{
    return {region.index, region.generation, 0};
}

} // namespace

/// As a CopyEngine it does the reads for the peer's puts.
class FabricEngine::Channel final : public CopyEngine, NonMovable {
public:
    Channel(Session& session, CopyEngine& gpu_ipc);

    bool is_paused() const { return !failure.empty() && Clock::now() < paused_until_; }
    Status begin(Copy& copy);
    bool on_message(Message message, Bytes data);
    bool on_done(const CopyDone& done);
    void report_freed();

    bool expose(Copy& /*copy*/, Descriptor& /*for_peer*/) override { return false; }
    bool prepare(Copy& copy, RemoteMemory& /*remote*/) override { return open(copy); }
    Status start(Copy& copy, RemoteMemory& remote) override;
    Traffic& traffic(const Copy& copy) const override { return gpu_ipc_.traffic(copy); }

    bool is_proved = false;
    std::string failure; ///< The last.

private:
    /// A copy that this side has begun.
    struct Errand final : CopyRecord {
        Errand(Channel& on_channel, Copy& of_copy)
            : channel(on_channel), copy(of_copy), ticket(channel.errands_.add(*this))
        {}
        ~Errand() override { channel.errands_.erase(ticket); }

        Channel& channel;
        Copy& copy;
        const std::uint64_t ticket;
        std::size_t unanswered = 0;
        Status result = UCS_OK;
        unsigned asks = 0;
        std::optional<std::uint64_t> read_at; ///< The imports' version, once it has been read.
    };

    template <class Head>
    void send(Message message, const Head& head, Bytes rest = {});
    void note_failure(std::string reason);
    void refuse(const Error& error);
    template <class Step>
    void advance(Errand& errand, Step step);

    Status fetch(Errand& errand);
    void ask(Errand& errand, std::span<const AddressRange> wanted);
    bool open(const Copy& copy);
    void read(Copy& copy);

    Status offer(Errand& errand);
    bool on_ask(const FabricAsk& asked, Bytes rest);
    Status lend(AddressRange span, std::span<const AddressRange> wanted, const Witness& witness);

    Session& session_;
    CopyEngine& gpu_ipc_;
    Clock::time_point paused_until_;
    IdTable<Errand> errands_;
    uct::gpu::FabricImports imports_;
    uct::gpu::FabricExports exports_;
};

/// The queue keeps the order of all this engine's messages.
template <class Head>
void FabricEngine::Channel::send(Message message, const Head& head, Bytes rest)
{
    ByteVector bytes;
    bytes.reserve(sizeof head + rest.size());
    append(bytes, bytes_of(head));
    append(bytes, rest);
    try {
        QueuedMessage::post(session_, message, std::move(bytes));
    } catch (const std::exception&) { // The two sides' records would differ from here on.
        session_.fail(report_exception());
    }
}

FabricEngine::Channel::Channel(Session& session, CopyEngine& gpu_ipc)
    : session_(session), gpu_ipc_(gpu_ipc), imports_(session.worker.context().gpus.releaser),
      exports_(session.worker.context().service,
               {.on_exported =
                    [this](std::uint64_t base, const uct::SharedPart& part) {
                        send(Message::fabric_handle, FabricPart{base}, bytes_of(part));
                    },
                .on_dropped =
                    [this](std::uint64_t base) { send(Message::fabric_freed, FabricPart{base}); },
                .on_freed = [this] { session_.worker.interrupt(); }})
{
    session.worker.park(session);
}

void FabricEngine::Channel::report_freed()
{
    session_.worker.park(session_);
    if (const Status status = guarded([&] { exports_.drop_freed(); })) {
        session_.fail(status);
    }
}

void FabricEngine::Channel::note_failure(std::string reason)
{
    constexpr const char* subject = "NVLink to a peer on another host has failed";
    is_proved = false;
    paused_until_ = Clock::now() + pause_after_failure;
    failure = std::move(reason);
    session_.config().remark(subject, failure);
    if (session_.worker.context().gpus.expects_fabric() && log::first_mention(subject)) {
        log::warn("%s, so its device memory is staged: %s", subject, failure.c_str());
    }
}

void FabricEngine::Channel::refuse(const Error& error)
{
    const std::string_view text = std::string_view(error.what()).substr(0, FabricRefusal::max_text);
    send(Message::fabric_refusal, FabricRefusal{}, std::as_bytes(std::span(text)));
    note_failure(error.what());
}

/// Ends the errand, and perhaps its operation, unless `step` returns UCS_INPROGRESS.
template <class Step>
void FabricEngine::Channel::advance(Errand& errand, Step step)
{
    Status status = UCS_INPROGRESS;
    if (const Status shortage = guarded([&] { status = step(); })) {
        session_.fail(shortage);
    } else if (status != UCS_INPROGRESS) {
        Copy& copy = errand.copy;
        copy.delegation.reset();
        copy.op.on_complete(status);
    }
}

Status FabricEngine::Channel::begin(Copy& copy)
{
    copy.delegation = std::make_unique<Errand>(*this, copy);
    auto& errand = static_cast<Errand&>(*copy.delegation);
    const Status status = copy.direction == Direction::get ? fetch(errand) : offer(errand);
    if (status != UCS_INPROGRESS) {
        copy.delegation.reset();
    }
    return status;
}

/// A handle may be of freed memory, whose import would fail. So the owner is asked before one.
Status FabricEngine::Channel::fetch(Errand& errand)
{
    Copy& copy = errand.copy;
    errand.read_at.reset();
    if (errand.asks >= max_asks || is_paused()) {
        return UCS_ERR_UNREACHABLE;
    }
    if (!imports_.is_open(copy.segments, copy.op.request.buffer.staging().gpu_context())) {
        const auto missing = imports_.missing_for(copy.segments, FabricAsk::max_ranges);
        if (!missing.empty() || errand.asks == 0) {
            ask(errand, missing);
            return UCS_INPROGRESS;
        }
        if (!open(copy)) {
            return UCS_ERR_UNREACHABLE;
        }
    }
    errand.read_at = imports_.version();
    copy.done = [](uct::Completion& self, Status /*status*/) {
        auto& read = static_cast<Errand&>(*static_cast<Copy&>(self).delegation);
        read.channel.advance(read, [&] {
            if (const Status status = read.copy.op.request.buffer.device_status()) {
                return status;
            }
            read.channel.is_proved = true;
            read.channel.ask(read, {});
            return UCS_INPROGRESS;
        });
    };
    read(copy);
    return UCS_INPROGRESS;
}

void FabricEngine::Channel::ask(Errand& errand, std::span<const AddressRange> wanted)
{
    const Copy& copy = errand.copy;
    const AddressRange span = span_of(copy.segments, &uct::Segment::remote);
    ++errand.asks;
    ++errand.unanswered;
    send(Message::fabric_ask,
         FabricAsk{errand.ticket, copy.sender, copy.region, span.address, span.length,
                   errand.read_at ? 1U : 0U},
         std::as_bytes(wanted));
}

bool FabricEngine::Channel::open(const Copy& copy)
{
    const Buffer& buffer = copy.op.request.buffer;
    const uct::gpu::BackEnds& gpus = session_.worker.context().gpus;
    if (is_paused() || (gpus.fabric_types() >> device_type_of(buffer.memory_type()) & 1) == 0) {
        return false;
    }
    try {
        imports_.open(copy.segments, buffer.location().vendor->load(),
                      buffer.staging().gpu_context());
        return true;
    } catch (const Error& error) {
        refuse(error);
        return false;
    }
}

void FabricEngine::Channel::read(Copy& copy)
{
    Buffer& buffer = copy.op.request.buffer;
    uct::gpu::CopyStream& stream = buffer.staging().d2d;
    buffer.add_copies(stream, [&] {
        return imports_.read(copy.segments, buffer.staging().gpu_context(), stream,
                             buffer.location().allocation.base);
    });
    stream.notify(copy, buffer.mark());
    if (copy.op.hint == uct::Hint::now) {
        stream.submit();
    }
}

Status FabricEngine::Channel::start(Copy& copy, RemoteMemory& /*remote*/)
{
    is_proved = true;
    copy.done = [](uct::Completion& self, Status /*status*/) {
        SessionOp& op = static_cast<Copy&>(self).op;
        op.on_complete(op.request.buffer.device_status());
    };
    read(copy);
    return UCS_INPROGRESS;
}

Status FabricEngine::Channel::offer(Errand& errand)
{
    const Copy& copy = errand.copy;
    const Buffer& buffer = copy.op.request.buffer;
    std::vector<AddressRange> ranges;
    ranges.reserve(copy.segments.size());
    for (const uct::Segment& segment : copy.segments) {
        ranges.push_back({segment.local, segment.length});
    }
    if (const Status status =
            lend(span_of(copy.segments, &uct::Segment::local), ranges, witness_of(buffer))) {
        return status;
    }
    for (auto rest = copy.segments; !rest.empty(); ++errand.unanswered) {
        const std::size_t count = std::min(rest.size(), CopyRequest::max_segments);
        send(Message::fabric_put, request_for(copy, errand.ticket, count),
             std::as_bytes(rest.first(count)));
        rest = rest.subspan(count);
    }
    return UCS_INPROGRESS;
}

/// Brings the peer's handles for the span up to date, and adds those of the ranges within it.
Status FabricEngine::Channel::lend(AddressRange span, std::span<const AddressRange> wanted,
                                   const Witness& witness)
{
    try {
        exports_.check(span, witness);
        for (const AddressRange& range : wanted) {
            exports_.cover(range, witness);
        }
        return UCS_OK;
    } catch (const Error& error) {
        refuse(error);
        return UCS_ERR_UNREACHABLE;
    }
}

/// The pin keeps the memory from being freed and reused before it is exported.
bool FabricEngine::Channel::on_ask(const FabricAsk& asked, Bytes rest)
{
    const AddressRange span{asked.address, asked.length};
    std::vector<AddressRange> wanted(rest.size() / sizeof(AddressRange));
    for (AddressRange& range : wanted) {
        if (!take(rest, range) || !span.holds(range)) {
            return false;
        }
    }
    if (!rest.empty() || wanted.size() > FabricAsk::max_ranges) {
        return false;
    }
    Status status = UCS_OK;
    if (asked.sender != 0) {
        SessionOp* lender = session_.find(asked.sender);
        if (lender == nullptr || !lender->lends_buffer() ||
            !lender->request.buffer.has_fabric_handle()) {
            return false;
        }
        Buffer& lent = lender->request.buffer;
        if (!AddressRange{address_of(lent.run().data()), lent.run().size()}.holds(span)) {
            return false;
        }
        status = lend(span, wanted, witness_of(lent));
    } else {
        const auto held = session_.worker.context().memory->pin(asked.region, span.address,
                                                                span.length, uct::may_read);
        status =
            held.status() != UCS_OK ? held.status() : lend(span, wanted, witness_of(asked.region));
    }
    is_proved = is_proved || asked.has_read != 0;
    send(Message::copy_done, CopyDone{asked.ticket, status});
    return true;
}

bool FabricEngine::Channel::on_message(Message message, Bytes data)
{
    if (FabricPart part{}; message == Message::fabric_handle) {
        uct::SharedPart shared{};
        return take(data, part) && take(data, shared) && data.empty() &&
               imports_.add(part.base, shared);
    }
    if (FabricPart part{}; message == Message::fabric_freed) {
        return take(data, part) && data.empty() && imports_.drop(part.base);
    }
    if (FabricAsk asked{}; message == Message::fabric_ask) {
        return take(data, asked) && on_ask(asked, data);
    }
    if (CopyRequest asked{}; message == Message::fabric_put) {
        return take(data, asked) && asked.is_put != 0 && serve_copy(session_, *this, asked, data);
    }
    if (FabricRefusal head{}; !take(data, head) || data.size() > FabricRefusal::max_text) {
        return false;
    }
    const std::string_view text(reinterpret_cast<const char*>(data.data()), data.size());
    note_failure("the peer says: " + printable(text));
    return true;
}

bool FabricEngine::Channel::on_done(const CopyDone& done)
{
    Errand* errand = errands_.find(done.ticket);
    if (errand == nullptr || errand->unanswered == 0) {
        return false;
    }
    if (done.status == UCS_ERR_INVALID_ADDR) {
        errand->result = UCS_ERR_INVALID_ADDR;
    } else if (done.status != UCS_OK) {
        errand->result = errand->result != UCS_OK ? errand->result : UCS_ERR_UNREACHABLE;
        if (!is_paused()) {
            note_failure("the peer could not read this side's device memory; set "
                         "UCX_LOG_LEVEL=diag there to see why");
        }
    }
    if (--errand->unanswered != 0) {
        return true;
    }
    advance(*errand, [&] {
        if (errand->result != UCS_OK) {
            return errand->result;
        }
        if (errand->copy.direction == Direction::put) {
            is_proved = true;
            return UCS_OK;
        }
        // The owner has told of each part that it has freed, ahead of its answer.
        return errand->read_at && imports_.is_unchanged(errand->copy.segments, *errand->read_at)
                   ? UCS_OK
                   : fetch(*errand);
    });
    return true;
}

FabricEngine::FabricEngine(CopyEngine& gpu_ipc) : gpu_ipc_(gpu_ipc) {}

FabricEngine::~FabricEngine() = default;

bool FabricEngine::suits_buffers(const SessionOp& op, const RemoteMemory& remote,
                                 Direction direction)
{
    const Buffer& buffer = op.request.buffer;
    if (!op.session.config().lane().fabric_reaches(buffer.memory_type())) {
        return false;
    }
    return direction == Direction::get ? (remote.key.fabric & uct::Key::has_fabric_handle) != 0
                                       : (remote.key.fabric & uct::Key::takes_fabric_puts) != 0 &&
                                             buffer.has_fabric_handle();
}

bool FabricEngine::is_paused() const
{
    return channel_ && channel_->is_paused();
}

bool FabricEngine::is_proved() const
{
    return channel_ && channel_->is_proved && !channel_->is_paused();
}

bool FabricEngine::has_failed() const
{
    return channel_ && !channel_->failure.empty();
}

std::string FabricEngine::finding() const
{
    if (is_proved()) {
        return "an import has worked; a source that is not fabric memory is still staged";
    }
    return has_failed()
               ? "it has failed: " + channel_->failure
               : "no import has been tried; the first transfer from fabric memory will try one";
}

FabricEngine::Channel& FabricEngine::channel_of(Session& session)
{
    channel_ = channel_ ? std::move(channel_) : std::make_unique<Channel>(session, gpu_ipc_);
    return *channel_;
}

bool FabricEngine::expose(Copy& copy, Descriptor& for_peer)
{
    const Buffer& buffer = copy.op.request.buffer;
    if (copy.op.session.config().lane().fabric_reaches(buffer.memory_type()) &&
        buffer.has_fabric_handle()) {
        for_peer.key.fabric = uct::Key::has_fabric_handle;
    }
    return for_peer.key.fabric != 0;
}

bool FabricEngine::prepare(Copy& copy, RemoteMemory& remote)
{
    copy.region = remote.guard;
    return true;
}

Status FabricEngine::start(Copy& copy, RemoteMemory& /*remote*/)
{
    return channel_of(copy.op.session).begin(copy);
}

bool FabricEngine::on_message(Session& session, Message message, Bytes data)
{
    return session.worker.context().gpus.fabric_types() != 0 &&
           channel_of(session).on_message(message, data);
}

bool FabricEngine::on_done(const CopyDone& done)
{
    return channel_ && channel_->on_done(done);
}

void FabricEngine::report_freed()
{
    if (channel_) {
        channel_->report_freed();
    }
}

void FabricEngine::close()
{
    channel_.reset();
}

} // namespace weft::ucp
