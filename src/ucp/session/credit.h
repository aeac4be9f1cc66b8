// Flow control for payloads that may arrive before their receive.
//
// A sender spends credit on each such payload, and its receiver grants more while it has room.
// A sender that runs out asks. If it is refused, it sends by rendezvous instead, so
// envelopes still flow and any message can be matched while the payloads wait at the sender.
#pragma once

#include "ucp/base/wire.h"

#include <algorithm>

namespace weft::ucp {

class Session;
struct Starved; ///< The kind of list for sessions whose peers were refused.

/// What a payload costs. Short ones fit in the room that each envelope has anyway, and an active
/// message is handled as it arrives.
constexpr std::size_t charge_for(Channel channel, std::size_t length)
{
    return channel != Channel::am && length > 128 ? length : 0;
}

struct Credit {
    /// Each peer starts with this much, which it may use before it has asked.
    static constexpr std::size_t initial = 64 * kib;

    // As a sender.
    std::size_t available = initial;
    bool has_asked = false;
    bool is_refused = false;

    // As a receiver.
    std::size_t allowance = initial; ///< What the peer may still send.
    std::size_t window = initial;    ///< What the last grant raised the allowance to.

    /// Whether it can be admitted with no new grant.
    bool has_slack_for(std::size_t charge) const { return charge + window / 2 <= allowance; }
};

enum class CreditCheck { enough, awaited, refused };

/// Whether the send at the head of its session's queue may send `charge`. Asks if need be.
CreditCheck check_credit(Session& session, std::size_t charge);
bool on_grant(Session& session, const GrantCredit& grant);

/// One worker's room for unexpected payloads.
class UnexpectedBudget : NonMovable {
public:
    /// A quarter is held back for the credit that peers start with, and for rounding.
    explicit UnexpectedBudget(std::size_t limit) : limit_(limit - limit / 4) {}

    /// Accounts for a payload that has arrived. False if the peer had no credit for it.
    [[nodiscard]] bool admit(Session& session, std::size_t charge);
    /// In place of admit, for a payload that Credit::has_slack_for.
    void spend(Credit& credit, std::size_t charge)
    {
        set_allowance(credit, credit.allowance - charge);
    }
    bool on_ask(Session& session, const AskCredit& ask);
    void forget(Session& session);

    bool has_room_for(std::size_t bytes) const
    {
        return bytes <= limit_ && stored_ + promised_ + bytes <= limit_;
    }

    void store(std::size_t bytes) { stored_ += bytes; }
    void release(std::size_t bytes);

private:
    void set_allowance(Credit& credit, std::size_t allowance)
    {
        promised_ +=
            std::max(allowance, Credit::initial) - std::max(credit.allowance, Credit::initial);
        credit.allowance = allowance;
    }

    std::size_t top_up(Credit& credit);
    void grant_to_starved();

    std::size_t limit_;
    std::size_t stored_ = 0;
    std::size_t promised_ = 0; ///< The allowances, beyond the initial ones.
    List<Session, Starved> starved_;
};

} // namespace weft::ucp
