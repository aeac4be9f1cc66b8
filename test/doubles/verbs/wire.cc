// Work requests: posting them, and carrying them out later.
#include "fabric.h"

#include "ucs/os/signals.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <thread>

namespace weft::verbs_double {
namespace {

using namespace std::chrono_literals;
using Pieces = std::vector<std::span<std::byte>>;
/// Nothing while the request must be tried again.
using Outcome = std::optional<ibv_wc_status>;

enum class Kind { send, write, read, atomic };

Kind kind_of(ibv_wr_opcode opcode)
{
    switch (opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
        return Kind::send;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return Kind::write;
    case IBV_WR_RDMA_READ:
        return Kind::read;
    default:
        insist(opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP,
               "the stand-in does not have this operation");
        return Kind::atomic;
    }
}

bool has_immediate(const Work& work)
{
    return work.request.opcode == IBV_WR_SEND_WITH_IMM ||
           work.request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool has_flag(const Work& work, unsigned flag)
{
    return (work.request.send_flags & flag) != 0;
}

bool fetches(const Work& work)
{
    return kind_of(work.request.opcode) >= Kind::read;
}

/// Ends a request with `status`, and its queue pair with it.
struct Fault {
    ibv_wc_status status;
};

void ensure(bool condition, ibv_wc_status otherwise)
{
    if (!condition) {
        throw Fault{otherwise};
    }
}

/// The memory that keys stand for, or nothing. A remote `access` takes them as rkeys.
std::optional<Pieces> resolve(const ibv_pd* pd, std::span<const ibv_sge> list, unsigned access)
{
    Pieces pieces;
    for (const ibv_sge& piece : list) {
        if (piece.length == 0) {
            continue;
        }
        const auto found = fabric().keys.find(piece.lkey);
        const Region* region = found != fabric().keys.end() ? found->second : nullptr;
        if (region == nullptr || region->pd != pd || (region->access & access) != access ||
            piece.lkey != (access > IBV_ACCESS_LOCAL_WRITE ? region->rkey : region->lkey)) {
            return std::nullopt;
        }
        const std::uint64_t offset = piece.addr - region->iova;
        if (offset > region->length || piece.length > region->length - offset) {
            return std::nullopt;
        }
        pieces.emplace_back(region->bytes + offset, piece.length);
        region->adapter->counters.dmabuf_bytes += region->dmabuf.empty() ? 0 : piece.length;
    }
    return pieces;
}

void copy(const Pair& receiver, Pieces to, const Pair& sender, const Pieces& from)
{
    auto next = to.begin();
    for (std::span<std::byte> source : from) {
        sender.adapter->counters.bytes_sent += source.size();
        receiver.adapter->counters.bytes_received += source.size();
        while (!source.empty()) {
            const std::size_t length = std::min(source.size(), next->size());
            std::memmove(next->data(), source.data(), length);
            source = source.subspan(length);
            *next = next->subspan(length);
            next += next->empty() ? 1 : 0;
        }
    }
}

std::uint64_t length_of(std::span<const ibv_sge> list)
{
    std::uint64_t length = 0;
    for (const ibv_sge& piece : list) {
        length += piece.length;
    }
    return length;
}

/// Of a failed completion only the ID, the status and the queue pair mean anything.
ibv_wc completion_of(const Pair& pair, std::uint64_t id, ibv_wc_status status, ibv_wc_opcode opcode,
                     std::uint64_t length)
{
    ibv_wc wc{};
    wc.wr_id = id;
    wc.status = status;
    wc.qp_num = pair.qp_num;
    wc.opcode = status == IBV_WC_SUCCESS ? opcode : IBV_WC_BIND_MW;
    wc.byte_len = status == IBV_WC_SUCCESS ? length : UINT32_MAX;
    return wc;
}

const Port& port_of(const Pair& pair)
{
    return pair.adapter->ports[pair.attributes.port_num - 1];
}

bool is_ipv4(const ibv_gid& gid)
{
    return gid.global.subnet_prefix == 0;
}

/// Whether packets that `from` sends arrive at `to`.
bool leads_to(const Pair& from, const Pair& to)
{
    const Port& here = port_of(from);
    const Port& there = port_of(to);
    const ibv_ah_attr& path = from.attributes.ah_attr;
    if (from.attributes.dest_qp_num != to.qp_num || !here.active || !there.active ||
        from.adapter->roce != to.adapter->roce || from.adapter->subnet != to.adapter->subnet ||
        fabric().cuts.contains({&here, &there}) || (!to.adapter->roce && path.dlid != there.lid)) {
        return false;
    }
    if (path.is_global == 0) {
        return true;
    }
    const ibv_gid_entry& source = here.gids[path.grh.sgid_index];
    const ibv_gid_entry& target = there.gids[to.attributes.ah_attr.grh.sgid_index];
    return (from.adapter->dead_gids >> source.gid_index & 1) == 0 &&
           source.gid_type == target.gid_type && is_ipv4(source.gid) == is_ipv4(target.gid) &&
           std::ranges::equal(target.gid.raw, path.grh.dgid.raw) &&
           (path.grh.hop_limit != 0 || !from.adapter->roce);
}

bool answers(const Pair& peer, const Pair& pair)
{
    return (peer.state == IBV_QPS_RTR || peer.state == IBV_QPS_RTS) && leads_to(pair, peer) &&
           leads_to(peer, pair) && pair.attributes.sq_psn == peer.attributes.rq_psn;
}

/// A peer that is not ready yet has the pair's whole timeout. Other losses end sooner.
Outcome lose(const Pair& pair, Work& work, bool peer_may_come)
{
    const auto now = std::chrono::steady_clock::now();
    const ibv_qp_attr& set = pair.attributes;
    const std::chrono::nanoseconds timeout((4096LL << set.timeout) * (set.retry_cnt + 1));
    work.first_lost = work.first_lost.value_or(now);
    const auto waited = now - *work.first_lost;
    ensure(set.timeout == 0 || (waited < timeout && (peer_may_come || waited < 10ms)),
           IBV_WC_RETRY_EXC_ERR);
    return std::nullopt;
}

Outcome stall(const Pair& pair, Work& work)
{
    pair.adapter->counters.stalls += work.stalls++ == 0 ? 1 : 0;
    ensure(pair.attributes.rnr_retry == 7 || work.stalls <= pair.attributes.rnr_retry,
           IBV_WC_RNR_RETRY_EXC_ERR);
    return std::nullopt;
}

/// A request that has reached its peer, whose queue pair fails too if it is at fault.
struct Delivery {
    Pair& pair;
    Pair& peer;
    const Work& work;
    const Pieces& local;

    Pieces remote(std::uint64_t address, std::uint32_t key, unsigned access) const
    {
        const ibv_sge range{address, static_cast<std::uint32_t>(work.length), key};
        const std::optional<Pieces> pieces = resolve(peer.pd, {&range, 1}, access);
        ensure(pieces && (peer.attributes.qp_access_flags & access) != 0, IBV_WC_REM_ACCESS_ERR);
        return *pieces;
    }

    Pieces remote(unsigned access) const
    {
        return remote(work.request.wr.rdma.remote_addr, work.request.wr.rdma.rkey, access);
    }

    void finish_receive(ibv_wc_status status, ibv_wc_opcode opcode) const
    {
        auto& receives = *static_cast<Receives*>(peer.srq);
        ibv_wc wc = completion_of(peer, receives.buffers.front().id, status, opcode, work.length);
        if (has_immediate(work)) {
            wc.wc_flags = IBV_WC_WITH_IMM;
            wc.imm_data = work.request.imm_data;
        }
        receives.buffers.pop_front();
        static_cast<Queue*>(peer.recv_cq)
            ->add({wc, receives.taken, 1}, has_flag(work, IBV_SEND_SOLICITED));
    }

    void send() const
    {
        const auto& list = static_cast<Receives*>(peer.srq)->buffers.front().pieces;
        const std::optional<Pieces> room = resolve(peer.srq->pd, list, IBV_ACCESS_LOCAL_WRITE);
        if (!room || length_of(list) < work.length) {
            finish_receive(room ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR, IBV_WC_RECV);
            throw Fault{room ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR};
        }
        copy(peer, *room, pair, local);
        finish_receive(IBV_WC_SUCCESS, IBV_WC_RECV);
        ++pair.adapter->counters.sends;
    }

    void write() const
    {
        copy(peer, remote(IBV_ACCESS_REMOTE_WRITE), pair, local);
        if (has_immediate(work)) {
            finish_receive(IBV_WC_SUCCESS, IBV_WC_RECV_RDMA_WITH_IMM);
        }
        ++pair.adapter->counters.writes;
    }

    void read() const
    {
        copy(pair, local, peer, remote(IBV_ACCESS_REMOTE_READ));
        ++pair.adapter->counters.reads;
    }

    void atomic() const
    {
        const auto& terms = work.request.wr.atomic;
        ensure(terms.remote_addr % 8 == 0 && peer.adapter->atomics != IBV_ATOMIC_NONE,
               IBV_WC_REM_INV_REQ_ERR);
        const Pieces target = remote(terms.remote_addr, terms.rkey, IBV_ACCESS_REMOTE_ATOMIC);
        const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target[0].data()));
        std::uint64_t old = terms.compare_add;
        if (work.request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            old = word.fetch_add(terms.compare_add);
        } else {
            word.compare_exchange_strong(old, terms.swap);
        }
        copy(pair, local, peer, {std::as_writable_bytes(std::span(&old, 1))});
        ++pair.adapter->counters.atomics;
    }

    void run() const
    {
        const ibv_qp_attr& ours = pair.attributes;
        const ibv_qp_attr& theirs = peer.attributes;
        ensure(ours.path_mtu == theirs.path_mtu ||
                   work.length <= 128U << std::min(ours.path_mtu, theirs.path_mtu),
               IBV_WC_REM_INV_REQ_ERR);
        ensure(!fetches(work) ||
                   (ours.max_rd_atomic != 0 && ours.max_rd_atomic <= theirs.max_dest_rd_atomic),
               IBV_WC_REM_INV_REQ_ERR);
        constexpr void (Delivery::*by_kind[])()
            const = {&Delivery::send, &Delivery::write, &Delivery::read, &Delivery::atomic};
        (this->*by_kind[static_cast<int>(kind_of(work.request.opcode))])();
    }
};

Pieces local_pieces(const Pair& pair, Work& work)
{
    if (has_flag(work, IBV_SEND_INLINE)) {
        return {work.inlined};
    }
    const auto pieces = resolve(pair.pd, work.pieces, fetches(work) ? IBV_ACCESS_LOCAL_WRITE : 0);
    ensure(pieces.has_value(), IBV_WC_LOC_PROT_ERR);
    return *pieces;
}

Outcome carry_out(Pair& pair, Work& work)
{
    ensure(pair.state == IBV_QPS_RTS, IBV_WC_WR_FLUSH_ERR);
    const Kind kind = kind_of(work.request.opcode);
    ensure(work.length <= pair.adapter->max_message && (kind != Kind::atomic || work.length == 8),
           IBV_WC_LOC_LEN_ERR);
    const auto found = fabric().pairs.find(pair.attributes.dest_qp_num);
    Pair* peer = found != fabric().pairs.end() ? found->second : nullptr;
    if (peer == nullptr || !answers(*peer, pair)) {
        return lose(pair, work, peer != nullptr && peer->state < IBV_QPS_RTR);
    }
    if ((kind == Kind::send || has_immediate(work)) &&
        (peer->srq == nullptr || static_cast<Receives*>(peer->srq)->buffers.empty())) {
        return stall(pair, work);
    }
    const Pieces local = local_pieces(pair, work);
    try {
        Delivery{pair, *peer, work, local}.run();
    } catch (const Fault&) {
        peer->state = IBV_QPS_ERR;
        throw;
    }
    return IBV_WC_SUCCESS;
}

void complete(Pair& pair, const Work& work, ibv_wc_status status)
{
    ++pair.unreported;
    if (status == IBV_WC_SUCCESS && !has_flag(work, IBV_SEND_SIGNALED)) {
        return;
    }
    const bool adds = work.request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const ibv_wc_opcode by_kind[] = {IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
                                     adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP};
    const ibv_wc wc = completion_of(pair, work.request.wr_id, status,
                                    by_kind[static_cast<int>(kind_of(work.request.opcode))],
                                    fetches(work) ? work.length : UINT32_MAX);
    static_cast<Queue*>(pair.send_cq)->add({wc, pair.taken, pair.unreported}, false);
    pair.unreported = 0;
}

void advance(Pair& pair)
{
    while (!pair.work.empty() && pair.work.front().due <= fabric().turn) {
        Outcome outcome;
        try {
            outcome = carry_out(pair, pair.work.front());
        } catch (const Fault& fault) {
            outcome = fault.status;
            pair.state = IBV_QPS_ERR;
        }
        if (!outcome) {
            return;
        }
        complete(pair, pair.work.front(), *outcome);
        pair.work.pop_front();
    }
}

/// Works for those who sleep instead of polling, and ends when there has long been nothing to do.
void work_in_background()
{
    for (unsigned idle = 0;;) {
        std::this_thread::sleep_for(100us);
        const std::lock_guard held(fabric().lock);
        idle = fabric().busy.empty() ? idle + 1 : 0;
        if (idle == 50) {
            fabric().has_thread = false;
            return;
        }
        take_turn();
    }
}

/// mlx5 would have the processor copy a short response out of the completion.
void check_scatter(const Pair& pair, const Work& work)
{
    if (!pair.scatters_to_cqe || !fetches(work) || !has_flag(work, IBV_SEND_SIGNALED) ||
        work.length == 0 || work.length > 64) {
        return;
    }
    for (const ibv_sge& piece : work.pieces) {
        const auto found = fabric().keys.find(piece.lkey);
        insist(found == fabric().keys.end() || found->second->dmabuf.empty(),
               "scatter to CQE would have the processor write device memory");
    }
}

void copy_inline(const Pair& pair, Work& work)
{
    insist(!fetches(work) && work.length <= pair.limits.max_inline_data,
           "a request cannot be inline, or is too long for that");
    for (const ibv_sge& piece : work.pieces) {
        const auto* bytes = reinterpret_cast<const std::byte*>(piece.addr);
        work.inlined.insert(work.inlined.end(), bytes, bytes + piece.length);
    }
    ++pair.adapter->counters.inlined;
}

void post(Pair& pair, const ibv_send_wr& request)
{
    static std::minstd_rand random;
    insist(pair.state == IBV_QPS_RTS || pair.state == IBV_QPS_ERR, "a queue pair is not ready");
    insist(*pair.taken < pair.limits.max_send_wr, "a send queue overflowed", ENOMEM);
    insist(static_cast<unsigned>(request.num_sge) <= pair.limits.max_send_sge,
           "a request has too many pieces");
    insist(kind_of(request.opcode) != Kind::atomic || pair.adapter->atomics != IBV_ATOMIC_NONE,
           "the device has no atomics");
    Work work;
    work.request = request;
    work.request.send_flags |= pair.signals_all ? IBV_SEND_SIGNALED : 0;
    work.pieces.assign(request.sg_list, request.sg_list + request.num_sge);
    work.length = length_of(work.pieces);
    work.due = fabric().turn + 2 + random() % 3;
    check_scatter(pair, work);
    if (has_flag(work, IBV_SEND_INLINE)) {
        copy_inline(pair, work);
    }
    ++pair.adapter->counters.requests;
    pair.adapter->counters.signalled += has_flag(work, IBV_SEND_SIGNALED) ? 1 : 0;
    ++*pair.taken;
    pair.work.push_back(std::move(work));
    fabric().busy.insert(pair.qp_num);
    if (!fabric().has_thread) {
        const SignalsBlocked blocked;
        std::thread(work_in_background).detach();
        fabric().has_thread = true;
    }
}

} // namespace

void take_turn()
{
    Fabric& all = fabric();
    if (all.held) {
        return;
    }
    ++all.turn;
    std::erase_if(all.busy, [&](std::uint32_t number) {
        Pair& pair = *all.pairs.at(number);
        advance(pair);
        return pair.work.empty();
    });
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused)
{
    const auto post_all = [&] {
        auto& pair = known<Pair>(qp);
        ++pair.adapter->counters.post_calls;
        for (; request != nullptr; request = request->next) {
            post(pair, *request);
        }
    };
    const int error = call(post_all, "ibv_post_send");
    if (error != 0) {
        *refused = request;
    }
    return error;
}

} // namespace weft::verbs_double
