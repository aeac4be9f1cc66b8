#include "ucp/copy/delegated.h"

#include "ucp/copy/copy_request.h"

#include <algorithm>

namespace weft::ucp {
namespace {

using namespace std::chrono_literals;
using uct::gpu::DeviceFragments;

/// As for an import that has failed here.
constexpr auto pause_after_refusal = 10s;
/// How long a peer waits for fragments that other peers hold, before it turns to the host.
constexpr auto max_wait_for_room = 20ms;
constexpr std::size_t max_pieces_under_way = 1024;

DeviceFragments& fragments_of(const SessionOp& op)
{
    return op.session.worker.devices.fragments_for(op.request.buffer.location());
}

/// Where a segment lies in a fragment, after `used` bytes. Devices copy fastest when source and
/// destination are aligned alike.
std::size_t place_in_fragment(const uct::Segment& segment, std::size_t used)
{
    return used + (segment.local - used) % 16;
}

} // namespace

/// A place in a list of segments.
struct DelegatedEngine::Cursor {
    std::size_t cut_piece(std::size_t size, std::vector<uct::Segment>& segments);

    std::span<const uct::Segment> rest;
    std::size_t offset = 0;
};

/// Moves past one piece's segments, and returns how much of a fragment of `size` they take.
std::size_t DelegatedEngine::Cursor::cut_piece(std::size_t size,
                                               std::vector<uct::Segment>& segments)
{
    std::size_t used = 0;
    while (!rest.empty() && segments.size() < CopyRequest::max_segments) {
        const auto [local, remote, length] = rest.front();
        uct::Segment next{local + offset, remote + offset, length - offset};
        const std::size_t place = place_in_fragment(next, used);
        if (place >= size) {
            break;
        }
        next.length = std::min(next.length, size - place);
        segments.push_back(next);
        used = place + next.length;
        offset += next.length;
        if (offset == length) {
            rest = rest.subspan(1);
            offset = 0;
        }
    }
    return used;
}

/// As a uct::Completion it waits for its local copy.
struct DelegatedEngine::Piece : uct::Completion, NonMovable {
    explicit Piece(Delegation& of_whole) : whole(of_whole) {}
    ~Piece();

    /// Shows `visit` each segment, and the address that the peer copies it to or from.
    template <class Visitor>
    void for_segments(Visitor visit) const
    {
        std::size_t used = 0;
        for (const uct::Segment& segment : segments) {
            const std::size_t place = place_in_fragment(segment, used);
            visit(segment, room.address() != 0 ? room.address() + place : segment.local);
            used = place + segment.length;
        }
    }

    Delegation& whole;
    std::list<Piece>::iterator entry;
    std::vector<uct::Segment> segments;
    bool continues = false;   ///< Its first segment is the rest of an earlier piece's last.
    std::uint64_t ticket = 0; ///< While the peer has to answer.
    DeviceFragments::Room room;
};

/// The copies that have pieces still to begin, in order. There is one for each GPU context's
/// fragments, and one for the copies that need none.
struct DelegatedEngine::Line {
    std::optional<DeviceFragments::Share> share;
    List<Delegation> waiting;
    std::size_t pieces = 0; ///< Under way.
    std::optional<Clock::time_point> starved_since;
};

struct DelegatedEngine::Delegation final : CopyRecord, Hook<Delegation> {
    Delegation(DelegatedEngine& of_engine, Copy& of_copy, Line& in_line)
        : engine(of_engine), copy(of_copy), line(in_line), cursor{copy.segments}
    {}
    ~Delegation() override
    {
        unlink();
        pieces.clear();
        if (line.share && line.waiting.empty()) {
            line.share->set_wanting(false);
        }
    }

    /// It is gone after this, and so may its operation be.
    void end(Status status)
    {
        Copy& ended = copy;
        ended.unlink();
        ended.delegation.reset();
        ended.done(ended, status);
    }

    DelegatedEngine& engine;
    Copy& copy;
    Line& line;
    Cursor cursor;
    uct::AllocationName buffer_name{}; ///< Unless it uses fragments.
    uct::RegionName grant{};
    Status result = UCS_OK;
    std::list<Piece> pieces;
};

struct DelegatedEngine::State {
    explicit State(Session& of_session)
        : session(of_session),
          timer(session.worker.context().service, [this] { session.worker.interrupt(); })
    {}

    Session& session;
    std::list<Line> lines;
    IdTable<Piece> asked;
    Clock::time_point refuses_until;
    Service::Timer timer;
};

DelegatedEngine::Piece::~Piece()
{
    unlink();
    --whole.line.pieces;
    if (ticket != 0) {
        whole.engine.state_->asked.erase(ticket);
    }
}

DelegatedEngine::DelegatedEngine(Grants& grants, CopyEngine& gpu_ipc)
    : grants_(grants), gpu_ipc_(gpu_ipc)
{}

DelegatedEngine::~DelegatedEngine() = default;

PeerCopy DelegatedEngine::offer(const SessionOp& op, const RemoteMemory& remote) const
{
    const LaneInfo& lane = op.session.config().lane();
    if (remote.key.gpu == 0 || !lane.local || !lane.ipc_reaches(op.request.buffer.memory_type()) ||
        !op.session.has(Feature::copy) || (state_ && Clock::now() < state_->refuses_until)) {
        return PeerCopy::none;
    }
    if (is_shareable(op)) {
        return PeerCopy::direct;
    }
    return fragments_of(op).gpu() == remote.key.gpu ? PeerCopy::on_one_gpu : PeerCopy::between_gpus;
}

bool DelegatedEngine::expose(Copy& copy, Descriptor& for_peer)
{
    const LaneInfo& lane = copy.op.session.config().lane();
    if (lane.local && lane.ipc_reaches(copy.op.request.buffer.memory_type())) {
        for_peer.key.gpu = fragments_of(copy.op).gpu();
    }
    return for_peer.key.gpu != 0;
}

bool DelegatedEngine::prepare(Copy& copy, RemoteMemory& remote)
{
    copy.region = remote.guard;
    if (is_shareable(copy.op) || fragments_of(copy.op).open()) {
        return true;
    }
    copy.op.session.config().remark("there are no fragments on the device",
                                    fragments_of(copy.op).failure());
    return false;
}

DelegatedEngine::Line& DelegatedEngine::line_for(const Copy& copy)
{
    state_ = state_ ? std::move(state_) : std::make_unique<State>(copy.op.session);
    DeviceFragments* pool = is_shareable(copy.op) ? nullptr : &fragments_of(copy.op);
    for (Line& line : state_->lines) {
        if ((line.share ? &line.share->pool : nullptr) == pool) {
            return line;
        }
    }
    Line& line = state_->lines.emplace_back();
    if (pool != nullptr) {
        line.share.emplace(*pool);
    }
    return line;
}

Status DelegatedEngine::start(Copy& copy, RemoteMemory& /*remote*/)
{
    copy.done = [](uct::Completion& self, Status status) {
        static_cast<Copy&>(self).op.on_complete(status);
    };
    auto made = std::make_unique<Delegation>(*this, copy, line_for(copy));
    Delegation& whole = *made;
    if (Descriptor own; !whole.line.share && gpu_ipc_.expose(copy, own)) {
        whole.buffer_name = own.key.allocation;
    }
    whole.grant = grants_.cover(copy, Grants::lasting);
    copy.delegation = std::move(made);
    whole.line.waiting.push_back(whole);
    fill(whole.line);
    return UCS_INPROGRESS;
}

/// Begins as many pieces as there is room for. It ends no operation.
void DelegatedEngine::fill(Line& line)
{
    Session& session = state_->session;
    const Status status = guarded([&] {
        while (session.status() == UCS_OK && !line.waiting.empty() &&
               line.pieces < max_pieces_under_way && add_piece(line.waiting.front())) {
            line.starved_since.reset();
        }
    });
    if (status != UCS_OK) {
        return session.fail(status);
    }
    if (line.share) {
        line.share->set_wanting(!line.waiting.empty());
    }
    if (line.waiting.empty()) {
        line.starved_since.reset();
    } else if (line.pieces == 0) { // So the end of no piece here will bring another try.
        line.starved_since = line.starved_since.value_or(Clock::now());
        wake_after(1ms);
    }
}

bool DelegatedEngine::add_piece(Delegation& whole)
{
    Line& line = whole.line;
    Piece& piece = whole.pieces.emplace_back(whole);
    ++line.pieces;
    piece.entry = std::prev(whole.pieces.end());
    piece.continues = whole.cursor.offset != 0;
    Cursor after = whole.cursor;
    const std::size_t length =
        after.cut_piece(line.share ? line.share->pool.fragment_size() : SIZE_MAX, piece.segments);
    if (line.share && !line.share->pool.reserve(*line.share, length, piece.room)) {
        whole.pieces.pop_back();
        return false;
    }
    whole.cursor = after;
    if (after.rest.empty()) {
        whole.unlink();
    }
    const bool is_local_first = line.share && whole.copy.direction == Direction::put;
    is_local_first ? copy_locally(piece) : ask(piece);
    return true;
}

void DelegatedEngine::ask(Piece& piece)
{
    const Delegation& whole = piece.whole;
    const Copy& copy = whole.copy;
    piece.ticket = state_->asked.add(piece);
    CopyRequest asked = request_for(copy, piece.ticket, piece.segments.size());
    asked.begun -= piece.continues ? 1 : 0;
    asked.uses_fragments = whole.line.share ? 1 : 0;
    std::vector<uct::Segment> segments;
    segments.reserve(piece.segments.size());
    piece.for_segments([&](const uct::Segment& segment, std::uint64_t here) {
        segments.push_back({here, segment.remote, segment.length});
    });
    ByteVector message =
        pack_request(asked, segments,
                     whole.line.share ? piece.room.allocation() : whole.buffer_name, whole.grant);
    if (Session& session = state_->session;
        !session.try_send(Message::copy, message, copy.op.hint)) {
        QueuedMessage::post(session, Message::copy, std::move(message));
    }
}

void DelegatedEngine::copy_locally(Piece& piece)
{
    const bool is_put = piece.whole.copy.direction == Direction::put;
    Buffer& buffer = piece.whole.copy.op.request.buffer;
    uct::gpu::CopyStream& stream = buffer.staging().d2d;
    piece.for_segments([&](const uct::Segment& segment, std::uint64_t in_room) {
        buffer.add_copies(stream, [&] {
            return stream.add(uct::Copy{is_put ? in_room : segment.local,
                                        is_put ? segment.local : in_room, segment.length});
        });
    });
    piece.done = [](uct::Completion& self, Status /*status*/) {
        auto& copied = static_cast<Piece&>(self);
        copied.whole.engine.on_copied_locally(copied);
    };
    stream.notify(piece, buffer.mark());
}

void DelegatedEngine::on_copied_locally(Piece& piece)
{
    const Delegation& whole = piece.whole;
    if (state_->session.status() != UCS_OK) {
        return;
    }
    const Status status =
        whole.result != UCS_OK ? whole.result : whole.copy.op.request.buffer.device_status();
    if (status != UCS_OK || whole.copy.direction == Direction::get) {
        end_piece(piece, status);
    } else if (const Status failure = guarded([&] { ask(piece); })) {
        state_->session.fail(failure);
    }
}

bool DelegatedEngine::on_done(const CopyDone& done)
{
    Piece* piece = state_ ? state_->asked.find(done.ticket) : nullptr;
    if (piece == nullptr) {
        return false;
    }
    state_->asked.erase(std::exchange(piece->ticket, 0));
    const Delegation& whole = piece->whole;
    if (done.status == UCS_OK && whole.line.share && whole.copy.direction == Direction::get) {
        copy_locally(*piece);
    } else if (done.status == UCS_OK || done.status == UCS_ERR_INVALID_ADDR) {
        end_piece(*piece, static_cast<Status>(done.status));
    } else {
        state_->refuses_until = Clock::now() + pause_after_refusal;
        state_->session.config().remark(
            "the peer could not copy to or from this side's device memory",
            "set UCX_LOG_LEVEL=diag there to see why");
        end_piece(*piece, UCS_ERR_UNREACHABLE);
    }
    return true;
}

void DelegatedEngine::end_piece(Piece& piece, Status status)
{
    Delegation& whole = piece.whole;
    whole.pieces.erase(piece.entry);
    if (status != UCS_OK && whole.result == UCS_OK) {
        whole.result = status;
        whole.unlink();
    }
    fill(whole.line);
    if (whole.pieces.empty() && !whole.is_linked()) {
        whole.end(whole.result);
    }
}

void DelegatedEngine::wake_after(Clock::duration delay)
{
    state_->session.worker.park(state_->session);
    state_->timer.start(delay);
}

void DelegatedEngine::check_waits_now()
{
    const Session& session = state_->session;
    for (Line& line : state_->lines) {
        if (!line.starved_since || session.status() != UCS_OK) {
            continue;
        }
        fill(line);
        while (session.status() == UCS_OK && !line.waiting.empty() && line.starved_since &&
               Clock::now() - *line.starved_since > max_wait_for_room) {
            guarded([&] {
                session.config().remark("there are no fragments on the device",
                                        "transfers with other peers hold them all");
            });
            line.waiting.front().end(UCS_ERR_NO_MEMORY);
        }
        if (line.waiting.empty()) {
            line.starved_since.reset();
        }
    }
}

} // namespace weft::ucp
