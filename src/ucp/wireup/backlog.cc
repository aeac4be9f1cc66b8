#include "ucp/wireup/backlog.h"

#include "ucp/core/worker.h"

namespace weft::ucp {

Backlog::Backlog(Endpoint& endpoint) : endpoint_(endpoint) {}

std::byte* Backlog::reserve(std::size_t length) noexcept
{
    if (closed_ || message_count_ == early_messages || byte_count_ + length > early_bytes) {
        return nullptr;
    }
    try {
        const Service::Lock held = endpoint_.worker.context().service.lock();
        kept_.reserve(early_messages);
        reserved_.resize(length);
        return reserved_.data();
    } catch (const std::bad_alloc&) {
        return nullptr; // The message can wait for the real link.
    }
}

Status Backlog::commit(uct::MessageId id, std::size_t length, uct::Hint /*hint*/) noexcept
{
    const Service::Lock held = endpoint_.worker.context().service.lock();
    reserved_.resize(length);
    kept_.push_back({id, std::exchange(reserved_, {})});
    ++message_count_;
    byte_count_ += length;
    endpoint_.life.has_early_messages = true;
    if (successor_ != nullptr) {
        send_kept();
    }
    return UCS_OK;
}

void Backlog::hand_over_to(uct::Link& link)
{
    successor_ = &link;
    send_kept();
}

/// A fresh link refuses only if it is already broken, which it reports once it is started.
void Backlog::send_kept()
{
    for (const Kept& message : kept_) {
        if (std::byte* room = successor_->reserve(message.bytes.size())) {
            copy_bytes(room, message.bytes);
            const auto hint = &message == &kept_.back() ? uct::Hint::now : uct::Hint::part;
            static_cast<void>(successor_->commit(message.id, message.bytes.size(), hint));
        }
    }
    kept_.clear();
}

} // namespace weft::ucp
