#include "agent/staging.h"

#include "agent/stores.h"
#include "ucs/base/bytes.h"

#include <algorithm>

namespace weft::agent::detail {
namespace {

constexpr std::size_t chunk_size = 4 << 20;
constexpr std::size_t chunks_under_way = 4;
constexpr std::size_t max_spares = 8;
constexpr std::size_t alignment = 4096; ///< As Backend::check() promises.

/// A segment, or part of one, and its place in a buffer.
struct Piece {
    weft_segment_t segment;
    const Slice* slice;
    std::size_t place;
};

struct Layout {
    std::vector<Piece> pieces;
    std::size_t size = 0;

    void add(const weft_segment_t& segment, const Slice& slice)
    {
        pieces.push_back({segment, &slice, size});
        size += round_up(segment.length, alignment);
    }
};

std::vector<Layout> cut_into_chunks(const Plan& plan)
{
    std::vector<Layout> chunks;
    for (const Slice& slice : plan.slices) {
        for (weft_segment_t rest : plan.segments_of(slice)) {
            while (rest.length != 0) {
                if (chunks.empty() || chunks.back().size == chunk_size) {
                    chunks.emplace_back();
                }
                const std::size_t part = std::min(rest.length, chunk_size - chunks.back().size);
                chunks.back().add({rest.local, rest.remote, part}, slice);
                rest = {static_cast<std::byte*>(rest.local) + part, rest.remote + part,
                        rest.length - part};
            }
        }
    }
    return chunks;
}

/// For writes that replace a store, which therefore has to be in host memory whole. Nothing there
/// needs aligning, and small stores share a chunk.
std::vector<Layout> cut_between_stores(const Plan& plan)
{
    std::map<const Store*, std::vector<const Slice*>> by_store;
    for (const Slice& slice : plan.slices) {
        by_store[slice.remote->store].push_back(&slice);
    }
    std::vector<Layout> chunks;
    for (const auto& [store, slices] : by_store) {
        if (chunks.empty() || chunks.back().size >= chunk_size / 2) {
            chunks.emplace_back();
        }
        for (const Slice* slice : slices) {
            for (const weft_segment_t& segment : plan.segments_of(*slice)) {
                chunks.back().add(segment, *slice);
            }
        }
    }
    return chunks;
}

} // namespace

/// Registered host memory, which no list can name.
class Staging::Buffer : NonMovable {
public:
    Buffer(const Context& context, std::size_t size)
        : pages(size), memory_(context, Kind::dram, pages.data(), size, false)
    {
        record->key = memory_.packed_key();
    }
    ~Buffer() { record->is_gone = true; }

    const Pages pages;
    const std::shared_ptr<RegionRecord> record = std::make_shared<RegionRecord>();

private:
    MappedMemory memory_;
};

/// One staged transfer. It runs only in one worker's deferred tasks, so it needs no lock.
class Staging::Pipeline final : public Operation, public std::enable_shared_from_this<Pipeline> {
public:
    Pipeline(Staging& staging, Worker& worker, std::shared_ptr<Backend> backend,
             std::shared_ptr<const Plan> plan, Done done)
        : staging_(staging), worker_(worker), backend_(std::move(backend)), plan_(std::move(plan)),
          done_(std::move(done)),
          layouts_(plan_->op == Op::write && backend_->traits().replaces_stores
                       ? cut_between_stores(*plan_)
                       : cut_into_chunks(*plan_))
    {}

    void cancel() noexcept override
    {
        worker_.defer([weak = weak_from_this()] {
            if (const auto self = weak.lock(); self && self->done_) {
                self->fail(cancellation());
                self->advance();
            }
        });
    }

    void advance()
    {
        while (!error_ && next_ < layouts_.size() && chunks_.size() < chunks_under_way) {
            start_step(chunks_.insert(chunks_.end(), Chunk{layouts_[next_++]}));
        }
        if (chunks_.empty() && done_) {
            backend_.reset();
            std::exchange(done_, {})(error_);
        }
    }

private:
    struct Chunk {
        const Layout& layout;
        bool is_second_step = false;
        std::shared_ptr<Buffer> buffer = {};
        std::vector<Access> accesses = {};
        std::shared_ptr<Operation> step = {};
    };
    using Position = std::list<Chunk>::iterator;

    void fail(const Error& error)
    {
        error_ = error_ ? error_ : error;
        for (const Chunk& chunk : chunks_) {
            if (chunk.step) {
                chunk.step->cancel();
            }
        }
    }

    void start_step(Position chunk)
    {
        Done done = [self = shared_from_this(), chunk](const std::optional<Error>& error) {
            self->worker_.defer([self, chunk, error] { self->end_step(chunk, error); });
        };
        try {
            if (!chunk->buffer) {
                chunk->buffer = staging_.take(chunk->layout.size);
            }
            const bool is_copy = chunk->is_second_step == (plan_->op == Op::read);
            chunk->step =
                is_copy ? worker_.start(plan_copy(*chunk), {}, done)
                        : start_on(backend_, plan_->op, list_accesses(*chunk), done, versions_);
        } catch (const std::exception&) {
            done(current_error());
        }
    }

    void end_step(Position chunk, const std::optional<Error>& error)
    {
        chunk->step.reset();
        if (error) {
            fail(*error);
        }
        if (!error_ && !std::exchange(chunk->is_second_step, true)) {
            return start_step(chunk);
        }
        staging_.give_back(std::move(chunk->buffer));
        ++plan_->peer->regions_gone; // Frees the key of a buffer that was not kept.
        worker_.ask_for_sweep();
        chunks_.erase(chunk);
        advance();
    }

    std::shared_ptr<const Plan> plan_copy(const Chunk& chunk) const
    {
        const auto copy =
            std::make_shared<Plan>(Plan{plan_->op, Kind::vram, Kind::dram, plan_->peer});
        PlanBuilder builder(*copy);
        const auto host = reinterpret_cast<std::uintptr_t>(chunk.buffer->pages.data());
        const RegionRecord* local = nullptr;
        for (const Piece& piece : chunk.layout.pieces) {
            if (std::exchange(local, piece.slice->local) != piece.slice->local) {
                builder.use({plan_, local}, chunk.buffer->record);
            }
            builder.add(reinterpret_cast<std::uintptr_t>(piece.segment.local), host + piece.place,
                        piece.segment.length);
        }
        builder.finish();
        return copy;
    }

    static std::span<const Access> list_accesses(Chunk& chunk)
    {
        for (const Piece& piece : chunk.layout.pieces) {
            chunk.accesses.push_back({chunk.buffer->pages.data() + piece.place,
                                      piece.slice->remote->store, piece.segment.remote,
                                      piece.segment.length});
        }
        return chunk.accesses;
    }

    Staging& staging_;
    Worker& worker_;
    std::shared_ptr<Backend> backend_;
    const std::shared_ptr<const Plan> plan_;
    Done done_;
    const std::vector<Layout> layouts_;
    const Versions versions_ = std::make_shared<Versions::element_type>();
    std::size_t next_ = 0;
    std::list<Chunk> chunks_;
    std::optional<Error> error_;
};

std::shared_ptr<Operation> Staging::start(Worker& worker, std::shared_ptr<Backend> backend,
                                          std::shared_ptr<const Plan> plan, Done done)
{
    auto pipeline = std::make_shared<Pipeline>(*this, worker, std::move(backend), std::move(plan),
                                               std::move(done));
    worker.defer([pipeline] { pipeline->advance(); });
    return pipeline;
}

std::shared_ptr<Staging::Buffer> Staging::take(std::size_t size)
{
    const std::lock_guard held(mutex_);
    if (size > chunk_size || spares_.empty()) {
        return std::make_shared<Buffer>(context_, std::max(size, chunk_size));
    }
    std::shared_ptr<Buffer> spare = std::move(spares_.back());
    spares_.pop_back();
    return spare;
}

void Staging::give_back(std::shared_ptr<Buffer> buffer)
{
    const std::lock_guard held(mutex_);
    if (buffer && buffer->pages.size() == chunk_size && spares_.size() < max_spares) {
        spares_.push_back(std::move(buffer));
    }
}

void Staging::close()
{
    const std::lock_guard held(mutex_);
    spares_.clear();
    context_.reset();
}

} // namespace weft::agent::detail
