#include "uct/tcp/arrivals.h"

#include "uct/tcp/inbox.h"

namespace weft::uct::tcp {
namespace {

constexpr std::size_t max_held = 4 * mib;
constexpr std::size_t max_bounced = 8 * mib;
constexpr std::size_t bounce_size = 256 * kib;

} // namespace

template <class Action>
void Arrivals::unless_short_of_memory(Action action)
{
    try {
        if (sink_ != nullptr) {
            action();
        }
    } catch (const std::bad_alloc&) {
        failure_ = UCS_ERR_NO_MEMORY;
        sink_ = nullptr;
    }
}

bool Arrivals::is_full() const
{
    return awaits_payload() && held_bytes_ + queue_.size() * sizeof(Arrival) > max_held;
}

void Arrivals::hold(MessageId id, Bytes start, std::size_t length)
{
    BlockPool::Block body = blocks_.get(length);
    copy_bytes(body.get(), start);
    const std::size_t size = BlockPool::size_of(body);
    queue_.push_back({.id = id, .length = length, .placed = start.size(), .body = std::move(body)});
    held_bytes_ += size;
}

void Arrivals::on_message(MessageId id, Bytes data) noexcept
{
    unless_short_of_memory(
        [&] { queue_.empty() ? sink_->on_message(id, data) : hold(id, data, data.size()); });
}

MutableBytes Arrivals::on_bulk(const Bulk& bulk) noexcept
{
    MutableBytes room{&spill_, 1};
    unless_short_of_memory([&] {
        if (!queue_.empty() && !holds_bulk_) {
            hold(bulk.id, bulk.header, bulk.header.size() + bulk.length);
            holds_bulk_ = true;
        }
        room = holds_bulk_ ? MutableBytes(queue_.back().body.get(), queue_.back().length)
                                 .subspan(queue_.back().placed)
                           : sink_->on_bulk(bulk);
    });
    return room;
}

void Arrivals::on_landed(const Bulk& bulk, std::size_t length) noexcept
{
    if (sink_ != nullptr && !holds_bulk_) {
        sink_->on_landed(bulk, length);
    } else if (sink_ != nullptr) {
        queue_.back().placed += length;
        holds_bulk_ = bulk.offset + length != bulk.length;
    }
}

bool Arrivals::on_striped(const Striped& striped, Bytes header) noexcept
{
    if (striped.length == 0 || striped.length > max_bulk || header.size() > max_bulk_header) {
        return false;
    }
    unless_short_of_memory([&] {
        queue_.push_back({static_cast<MessageId>(striped.id), true, striped.follows_fence != 0,
                          static_cast<std::uint8_t>(header.size()), striped.length});
        copy_bytes(queue_.back().header.data(), header);
    });
    return true;
}

void Arrivals::find_places()
{
    for (; sink_ != nullptr && next_to_place_ != queue_.size(); ++next_to_place_) {
        Arrival& arrival = queue_[next_to_place_];
        if (arrival.follows_fence && next_to_place_ != 0) {
            return;
        }
        while (arrival.is_striped && arrival.placed != arrival.length) {
            Placement placement = sink_->place(arrival.bulk_at(arrival.placed));
            BlockPool::Block bounce;
            if (placement.bytes.empty()) {
                if (bounced_bytes_ >= max_bounced || (placement.is_short && !parts_.empty())) {
                    return;
                }
                const std::size_t length = std::min(arrival.length - arrival.placed, bounce_size);
                bounce = blocks_.get(length);
                placement = {{bounce.get(), length}};
                bounced_bytes_ += length;
            }
            parts_.push_back({placement.bytes.size(), std::move(bounce)});
            reader_.expect(placement);
            arrival.placed += placement.bytes.size();
        }
    }
}

void Arrivals::deliver_part(Arrival& arrival, const Part& part)
{
    if (!part.bounce) {
        sink_->on_placed(arrival.bulk_at(arrival.delivered), part.length);
        arrival.delivered += part.length;
        return;
    }
    bounced_bytes_ -= part.length;
    for (Bytes rest(part.bounce.get(), part.length); sink_ != nullptr && !rest.empty();) {
        Bulk bulk = arrival.bulk_at(arrival.delivered);
        bulk.end = bulk.offset + rest.size();
        const MutableBytes room = sink_->on_bulk(bulk);
        if (sink_ != nullptr) {
            const std::size_t length = std::min(room.size(), rest.size());
            copy_bytes(room.data(), rest.first(length));
            sink_->on_landed(bulk, length);
            rest = rest.subspan(length);
            arrival.delivered += length;
        }
    }
}

bool Arrivals::deliver_next()
{
    Arrival& arrival = queue_.front();
    if (!arrival.is_striped) {
        if (arrival.placed != arrival.length) {
            return false;
        }
        sink_->on_message(arrival.id, {arrival.body.get(), arrival.length});
        held_bytes_ -= BlockPool::size_of(arrival.body);
    } else {
        if (parts_.empty() || delivered_ + parts_.front().length > reader_.landed()) {
            return false;
        }
        delivered_ += parts_.front().length; // The sink may answer, which must tell of this.
        deliver_part(arrival, parts_.front());
        parts_.pop_front();
        if (arrival.delivered != arrival.length) {
            return true;
        }
    }
    queue_.pop_front();
    next_to_place_ -= next_to_place_ != 0 ? 1 : 0;
    return true;
}

/// Places come first, so that the threads have work while the sink is being told.
unsigned Arrivals::deliver() noexcept
{
    const auto place_and_start = [this] {
        unless_short_of_memory([this] {
            find_places();
            reader_.start();
        });
    };
    place_and_start();
    unsigned count = 0;
    for (; sink_ != nullptr && !queue_.empty() && deliver_next(); ++count) {
    }
    place_and_start();
    return count;
}

} // namespace weft::uct::tcp
