#include "scripted.h"

namespace weft::test {

class ScriptedEnd::Link final : public uct::Link {
public:
    explicit Link(ScriptedEnd& end) : end_(end) { end.has_link_ = true; }
    ~Link() override
    {
        end_.close();
        end_.has_link_ = false;
    }

    /// It borrows the name of a transport, since traffic is counted by that.
    uct::LinkInfo describe() const override { return {"self", "script", 1500, false, true}; }
    void start(uct::Sink& sink) override { end_.sink_ = &sink; }

    std::byte* reserve(std::size_t length) noexcept override
    {
        if (!has_room()) {
            return nullptr;
        }
        end_.reserved_.resize(length);
        return end_.reserved_.data();
    }

    Status commit(uct::MessageId id, std::size_t length, uct::Hint hint) noexcept override
    {
        end_.reserved_.resize(length);
        return end_.hold({id, end_.reserved_, 0}, hint);
    }

    Status send_bulk(uct::MessageId id, Bytes header, Bytes payload, uct::Hint hint) override
    {
        Message message{id, {header.begin(), header.end()}, header.size()};
        append(message.bytes, payload);
        return has_room() ? end_.hold(std::move(message), hint) : UCS_ERR_NO_RESOURCE;
    }

    Status flush(uct::Completion& completion) override
    {
        if (end_.held_.empty()) {
            return UCS_OK;
        }
        end_.flushes_.push_back(completion);
        return UCS_INPROGRESS;
    }

    void close() override { end_.close(); }
    bool is_peer_open() const override { return !end_.is_closed_ && !end_.peer_->is_closed_; }
    uct::Mover* mover() override { return end_.reach_ != Reach::nothing ? &end_ : nullptr; }

private:
    bool has_room()
    {
        end_.is_blocked_ = end_.is_blocked_ || end_.room_ == 0;
        return end_.room_ != 0 && !end_.is_closed_;
    }

    ScriptedEnd& end_;
};

void ScriptedEnd::join(ScriptedEnd& a, ScriptedEnd& b)
{
    a.peer_ = &b;
    b.peer_ = &a;
}

std::unique_ptr<uct::Link> ScriptedEnd::make_link()
{
    room_ = random_() % 4;
    return std::make_unique<Link>(*this);
}

void ScriptedEnd::list_steps(std::vector<Step>& steps)
{
    if (sink_ == nullptr || is_closed_) {
        return;
    }
    if (is_blocked_) {
        steps.emplace_back([this] {
            room_ = 1 + random_() % 3;
            is_blocked_ = false;
            sink_->on_writable();
        });
    }
    if (!held_.empty()) {
        steps.emplace_back([this] { depart(); });
    }
    if (!inbox_.empty()) {
        steps.emplace_back([this] { deliver(); });
    } else if (peer_->is_closed_) {
        steps.emplace_back([this] { break_link(); });
    }
    if (!jobs_.empty()) {
        steps.emplace_back([this] { finish_job(); });
    }
}

Status ScriptedEnd::hold(Message message, uct::Hint hint)
{
    --room_;
    if (held_.empty() && (hint == uct::Hint::now || random_() % 2 == 0)) {
        peer_->inbox_.push_back(std::move(message));
        return UCS_OK;
    }
    held_.push_back(std::move(message));
    return UCS_INPROGRESS;
}

void ScriptedEnd::depart()
{
    for (Message& message : std::exchange(held_, {})) {
        peer_->inbox_.push_back(std::move(message));
    }
    flushes_.drain([this](uct::Completion& one) { is_closed_ ? void() : one.done(one, UCS_OK); });
}

/// Pieces of payloads may pass each other, as they would on two lanes.
void ScriptedEnd::deliver()
{
    const uct::MessageId data = ucp::id_of(ucp::Message::data);
    if (inbox_.size() > 1 && inbox_[0].id == data && inbox_[1].id == data && random_() % 2 == 0) {
        std::swap(inbox_[0], inbox_[1]);
        ++reordered;
    }
    const Message message = std::move(inbox_.front());
    inbox_.pop_front();
    if (message.bulk_header == 0 || random_() % 2 == 0) {
        return sink_->on_message(message.id, message.bytes);
    }
    const Bytes payload = Bytes(message.bytes).subspan(message.bulk_header);
    uct::Bulk bulk{message.id, Bytes(message.bytes).first(message.bulk_header), 0, payload.size()};
    while (bulk.offset != bulk.length && !is_closed_) {
        const MutableBytes room = sink_->on_bulk(bulk);
        const std::size_t length = std::min<std::size_t>(room.size(), random_() % 1000);
        copy_bytes(room.data(), payload.subspan(bulk.offset, length));
        sink_->on_landed(bulk, length);
        bulk.offset += length;
    }
}

void ScriptedEnd::finish_job()
{
    const auto chosen = jobs_.begin() + static_cast<std::ptrdiff_t>(random_() % jobs_.size());
    const Job job = std::exchange(*chosen, {});
    jobs_.erase(chosen);
    const Status status = peer_->is_closed_ ? UCS_ERR_CONNECTION_RESET
                          : copies_fail     ? UCS_ERR_IO_ERROR
                                            : UCS_OK;
    for (const uct::Segment& segment : job.transfer->segments) {
        status == UCS_OK ? job.move(segment) : void();
    }
    job.transfer->done(*job.transfer, status);
}

void ScriptedEnd::close()
{
    is_closed_ = true;
    held_.clear();
    jobs_.clear();
    flushes_.drain([](uct::Completion& /*forgotten*/) {});
}

void ScriptedEnd::break_link()
{
    if (!is_closed_ && sink_ != nullptr) {
        close();
        sink_->on_error(UCS_ERR_CONNECTION_RESET);
    }
}

bool ScriptedEnd::is_clean() const
{
    return !has_link_ && flushes_.empty() && jobs_.empty() && registration_.use_count() == 1;
}

bool ScriptedEnd::expose(ucp::Copy& /*copy*/, ucp::Descriptor& /*for_peer*/)
{
    return true;
}

bool ScriptedEnd::prepare(ucp::Copy& /*copy*/, ucp::RemoteMemory& /*remote*/)
{
    return random_() % 8 != 0;
}

Status ScriptedEnd::start(ucp::Copy& copy, ucp::RemoteMemory& /*remote*/)
{
    copy.done = [](uct::Completion& self, Status status) {
        static_cast<ucp::Copy&>(self).op.on_complete(status);
    };
    return copy.direction == ucp::Direction::put ? put(copy, copy.op.hint)
                                                 : get(copy, copy.op.hint);
}

uct::MoverInfo ScriptedEnd::describe() const
{
    const bool can_get = reach_ != Reach::put_only;
    uct::MoverInfo info{"script", can_get, true, false, false, {can_get ? "" : "the script", ""}};
    info.adapter.is_used = info.adapter.caches = reach_ == Reach::adapter;
    return info;
}

uct::RemoteMapping ScriptedEnd::import_key(const uct::Key& /*key*/)
{
    uct::RemoteMapping mapping;
    mapping.is_registered = mapping.takes_atomics = reach_ == Reach::adapter;
    return mapping;
}

uct::MemRegRef ScriptedEnd::register_local(const uct::Extent& /*extent*/, std::uint32_t /*rights*/)
{
    if (random_() % 8 == 0) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT, "the script refuses");
    }
    registration_->remote.adapters = 1;
    return registration_;
}

Status ScriptedEnd::put(uct::Transfer& transfer, uct::Hint /*hint*/)
{
    jobs_.push_back({&transfer, [](const uct::Segment& one) {
                         copy_bytes(pointer_to(one.remote), {pointer_to(one.local), one.length});
                     }});
    return UCS_INPROGRESS;
}

Status ScriptedEnd::get(uct::Transfer& transfer, uct::Hint /*hint*/)
{
    jobs_.push_back({&transfer, [](const uct::Segment& one) {
                         copy_bytes(pointer_to(one.local), {pointer_to(one.remote), one.length});
                     }});
    return UCS_INPROGRESS;
}

Status ScriptedEnd::atomic(uct::Transfer& transfer, const uct::Atomic& operation,
                           uct::Hint /*hint*/)
{
    jobs_.push_back({&transfer, [added = operation.operand](const uct::Segment& word) {
                         const auto old = load<std::uint64_t>(pointer_to(word.remote));
                         store(pointer_to(word.remote), old + added);
                         if (word.local != 0) {
                             store(pointer_to(word.local), old);
                         }
                     }});
    return UCS_INPROGRESS;
}

} // namespace weft::test
