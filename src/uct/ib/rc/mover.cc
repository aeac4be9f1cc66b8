#include "uct/ib/rc/mover.h"

#include "ucs/os/log.h"
#include "uct/ib/rc/transport.h"

namespace weft::uct::ib {
namespace {

/// Up to these lengths a copy costs less than a look in the cache, or than a registration.
constexpr std::size_t max_copied = 2 * kib;
constexpr std::size_t max_copied_without_cache = 128 * kib;

constexpr std::size_t bounce_piece = 8 * kib;
constexpr std::size_t min_stripe = 16 * kib;
/// Rails take pieces in turn, and a lost packet costs its whole request again on some devices.
constexpr std::size_t max_piece = mib;

} // namespace

RcMover::RcMover(RcTransport& transport, RcConnection& connection)
    : transport_(transport), connection_(connection)
{
    for (const Path& path : connection.paths()) {
        adapters_ |= 1U << path.local.adapter;
    }
}

MoverInfo RcMover::describe() const
{
    const Adapter& adapter = connection_.messages().rail().adapter();
    const AdapterInfo info{true, transport_.registry().caches(), adapter.takes_dmabuf(),
                           adapter.has_global_atomics()};
    return {"rdma", true, true, false, false, {}, info};
}

/// Any transfer can go by the first rail alone, so only its adapter's key matters.
RemoteMapping RcMover::import_key(const Key& key)
{
    const Adapter& own = connection_.messages().rail().adapter();
    const unsigned adapter = connection_.paths().front().remote.adapter;
    return {.is_registered = has_bit(key.adapters.adapters, adapter),
            .takes_atomics = has_bit(key.adapters.atomics, adapter) &&
                             own.limits().atomic_cap != IBV_ATOMIC_NONE};
}

MemRegRef RcMover::register_local(const Extent& extent, std::uint32_t rights)
{
    const Adapter& adapter = connection_.messages().rail().adapter();
    if (extent.device_id != 0 && !adapter.takes_dmabuf()) {
        throw Error(UCS_ERR_UNSUPPORTED, adapter.name() + " does not take DMA-BUF");
    }
    MemRegRef mem_reg = transport_.registry().find_exposed(extent, rights, last_exposure_);
    return mem_reg ? mem_reg : transport_.registry().register_cached(adapters_, extent, rights);
}

/// Null if the segment is to be copied. The kernel refuses to pin some good memory, such as a
/// mapped file.
MemRegRef RcMover::mem_reg_for(const Segment& segment, ibv_wr_opcode opcode)
{
    AdapterRegistry& registry = transport_.registry();
    const Extent extent{{pointer_to(segment.local), segment.length}};
    const std::uint32_t rights = opcode == IBV_WR_RDMA_READ ? may_write_locally : 0U;
    if (segment.length <= QueuePair::max_inline) {
        return nullptr;
    }
    if (MemRegRef mem_reg = registry.find_exposed(extent, rights, last_exposure_);
        mem_reg || segment.length <= (registry.caches() ? max_copied : max_copied_without_cache)) {
        return mem_reg;
    }
    try {
        return registry.register_cached(adapters_, extent, rights);
    } catch (const Error& error) {
        const bool is_news =
            error.status() == UCS_ERR_EXCEEDS_LIMIT && log::first_mention("rdma copies");
        (is_news ? log::warn : log::diag)("a transfer is copied: %s", error.what());
        return nullptr;
    }
}

Job& RcMover::open_job(Transfer& transfer)
{
    Job& job = free_.empty() ? jobs_.emplace_back() : *free_.pop_front();
    job.transfer = &transfer;
    job.status = UCS_OK;
    return job;
}

void RcMover::close_job(Job& job)
{
    job.mem_regs.clear();
    free_.push_front(job);
}

Status RcMover::move(Transfer& transfer, bool is_put, Hint hint)
{
    const ibv_wr_opcode opcode = is_put ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    if (transfer.keys == nullptr ||
        !has_bit(transfer.keys->adapters, connection_.paths().front().remote.adapter)) {
        return UCS_ERR_INVALID_ADDR;
    }
    Job& job = open_job(transfer);
    try {
        for (const Segment& segment : transfer.segments) {
            job.mem_regs.push_back(transfer.mem_reg ? transfer.mem_reg
                                                    : mem_reg_for(segment, opcode));
        }
    } catch (const std::bad_alloc&) {
        close_job(job);
        return UCS_ERR_NO_MEMORY;
    }
    return submit(job, hint, [&] {
        last_reached_ = {};
        for (std::size_t i = 0; i < transfer.segments.size(); ++i) {
            split(job, transfer.segments[i], job.mem_regs[i].get(), opcode);
        }
        if (is_put) {
            confirm_spare_rails(job);
        }
    });
}

Status RcMover::atomic(Transfer& transfer, const Atomic& operation, Hint hint)
{
    const Segment& word = transfer.segments.front();
    Job& job = open_job(transfer);
    return submit(job, hint, [&] {
        hold(0,
             {.opcode = operation.swaps ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD,
              .mode = Work::Mode::bounced,
              .local = {word.local, sizeof(std::uint64_t), 0},
              .word = transfer.keys->keys[connection_.paths().front().remote.adapter],
              .remote = transfer.keys->iova_of(word.remote),
              .operand = operation.operand,
              .swap = operation.swap,
              .job = &job});
    });
}

/// The job counts one piece more while it is being split, so that it cannot finish meanwhile.
template <class Split>
Status RcMover::submit(Job& job, Hint hint, Split split_it)
{
    const bool holds = burst_.should_hold(transport_.burst(), hint, 1);
    const RcTransport::Lock held(transport_);
    job.unfinished = 1;
    job.status = is_closed_                   ? UCS_ERR_NOT_CONNECTED
                 : connection_.is_peer_open() ? UCS_OK
                                              : UCS_ERR_CONNECTION_RESET;
    try {
        if (job.status == UCS_OK) {
            split_it();
        }
    } catch (const Error& error) {
        log::error("%s", error.what());
        job.status = error.status();
    } catch (const std::bad_alloc&) {
        job.status = UCS_ERR_NO_MEMORY;
    }
    for (SendQueue*& queue : touched_) {
        if (queue != nullptr && (!holds || queue->held_count() >= SendQueue::max_chain)) {
            queue->post();
        }
        queue = nullptr;
    }
    if (--job.unfinished != 0) {
        return UCS_INPROGRESS;
    }
    close_job(job);
    return job.status;
}

void RcMover::hold(std::size_t rail, const Work::Request& request)
{
    touched_[rail] = &connection_.rma_queue(rail);
    transport_.reserve_work();
    ++request.job->unfinished;
    touched_[rail]->hold(request);
}

std::size_t RcMover::usable_rails(const AdapterKeys& keys, const MemReg* mem_reg,
                                  RailList& rails) const
{
    const Paths& paths = connection_.paths();
    rails[0] = 0;
    std::size_t count = 1;
    for (std::size_t i = 1; i < std::min(paths.size(), transport_.options().rails); ++i) {
        if (has_bit(keys.adapters, paths[i].remote.adapter) &&
            (mem_reg == nullptr || has_bit(mem_reg->remote.adapters, paths[i].local.adapter))) {
            rails[count++] = static_cast<std::uint8_t>(i);
        }
    }
    return count;
}

/// Short segments all take the first rail, so the others are opened only for what gains from them.
void RcMover::split(Job& job, Segment segment, const MemReg* mem_reg, ibv_wr_opcode opcode)
{
    const AdapterKeys& keys = *job.transfer->keys;
    segment.remote = keys.iova_of(segment.remote);
    segment.local = mem_reg != nullptr ? mem_reg->remote.iova_of(segment.local) : segment.local;
    RailList rails{};
    const std::size_t count = segment.length >= min_stripe ? usable_rails(keys, mem_reg, rails) : 1;
    const std::size_t stripe =
        mem_reg == nullptr
            ? bounce_piece
            : std::clamp(round_up(segment.length / count, 4 * kib), min_stripe, max_piece);
    while (segment.length != 0) {
        const std::size_t rail = count > 1 ? rails[turn_++ % count] : 0;
        const auto& [local, remote] = connection_.paths()[rail];
        const auto length = static_cast<std::uint32_t>(
            std::min<std::size_t>({segment.length, stripe, local.max_message, remote.max_message}));
        const bool is_inline = mem_reg == nullptr && opcode == IBV_WR_RDMA_WRITE &&
                               length <= connection_.rma_queue(rail).pair().inline_limit();
        hold(rail, {.opcode = opcode,
                    .mode = mem_reg != nullptr ? Work::Mode::registered
                            : is_inline        ? Work::Mode::inlined
                                               : Work::Mode::bounced,
                    .local = {segment.local, length,
                              mem_reg != nullptr ? mem_reg->local[local.adapter] : 0},
                    .word = keys.keys[remote.adapter],
                    .remote = segment.remote,
                    .job = &job});
        segment = {segment.local + length, segment.remote + length, segment.length - length};
        last_reached_[rail] = segment.remote - 1;
    }
}

/// An adapter acknowledges a write before the bytes have crossed its bus. A later message takes the
/// first rail, and could overtake a write on another. A read on that rail cannot.
void RcMover::confirm_spare_rails(Job& job)
{
    for (std::size_t rail = 1; rail < max_rails; ++rail) {
        if (const std::optional<std::uint64_t> last = last_reached_[rail]) {
            hold(rail, {.opcode = IBV_WR_RDMA_READ,
                        .mode = Work::Mode::bounced,
                        .local = {0, 1, 0},
                        .word = job.transfer->keys->keys[connection_.paths()[rail].remote.adapter],
                        .remote = *last,
                        .job = &job});
        }
    }
}

void RcMover::collect()
{
    while (Job* job = connection_.finished.pop_front()) {
        finished_.push_back(*job);
    }
}

unsigned RcMover::report()
{
    unsigned count = 0;
    for (; !finished_.empty(); ++count) {
        Job& job = *finished_.pop_front();
        Transfer& transfer = *job.transfer;
        const Status status = job.status;
        close_job(job);
        transfer.done(transfer, status);
    }
    return count;
}

void RcMover::close()
{
    is_closed_ = true;
    while (Job* job = finished_.pop_front()) {
        close_job(*job);
    }
}

} // namespace weft::uct::ib
