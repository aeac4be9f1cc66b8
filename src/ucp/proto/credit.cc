#include "ucp/proto/credit.h"

#include "ucp/core/worker.h"
#include "ucp/proto/reply.h"

#include <algorithm>

namespace weft::ucp {
namespace {

constexpr std::size_t max_window = 8 * mib;

} // namespace

Funds check_credit(Request& request, std::size_t charge)
{
    Endpoint& endpoint = *request.endpoint;
    Credit& credit = endpoint.credit;
    if (charge <= credit.available) {
        return Funds::enough;
    }
    if (credit.is_refused || request.has(Request::uncredited)) {
        return Funds::refused;
    }
    if (!endpoint.is_connecting() && !std::exchange(credit.has_asked, true)) {
        reply(endpoint, Message::ask_credit, AskCredit{charge});
    }
    return Funds::awaited;
}

bool on_grant(Endpoint& endpoint, const GrantCredit& grant)
{
    Credit& credit = endpoint.credit;
    credit.available += grant.amount;
    credit.has_asked = credit.has_asked && grant.kind == GrantCredit::unasked;
    credit.is_refused = grant.kind == GrantCredit::refusal;
    if (credit.is_refused && !endpoint.pending.empty()) {
        endpoint.pending.front().set(
            Request::uncredited); // The next grant may be too small for it.
    }
    endpoint.resume();
    return true;
}

bool Budget::admit(Endpoint& endpoint, std::size_t charge)
{
    Credit& credit = endpoint.credit;
    if (charge > credit.allowance) {
        return false;
    }
    set_allowance(credit, credit.allowance - charge);
    if (credit.allowance < credit.window / 2) {
        store(charge); // It may be about to be.
        const std::size_t amount = top_up(credit);
        stored_ -= charge;
        if (amount != 0) {
            reply(endpoint, Message::grant_credit, GrantCredit{amount, GrantCredit::unasked});
        }
    }
    return true;
}

/// Windows are held even by peers that fall idle, so together they get only half of the budget.
std::size_t Budget::top_up(Credit& credit)
{
    const std::size_t wide =
        std::max(std::min({4 * credit.window, max_window, limit_ / 8}), Credit::initial);
    const std::size_t window =
        has_room_for(wide) && promised_ + wide <= limit_ / 2 ? wide : Credit::initial;
    if (window <= credit.allowance || !has_room_for(window)) {
        return 0;
    }
    const std::size_t amount = window - credit.allowance;
    credit.window = window;
    set_allowance(credit, window);
    return amount;
}

bool Budget::on_ask(Endpoint& endpoint, const AskCredit& ask)
{
    Credit& credit = endpoint.credit;
    const std::size_t lacking = ask.needed - std::min<std::size_t>(ask.needed, credit.allowance);
    if (lacking != 0 && !has_room_for(lacking)) {
        reply(endpoint, Message::grant_credit, GrantCredit{0, GrantCredit::refusal});
        starved_.include(endpoint);
        feed_the_starved();
        return true;
    }
    set_allowance(credit, credit.allowance + lacking);
    reply(endpoint, Message::grant_credit,
          GrantCredit{lacking + top_up(credit), GrantCredit::answer});
    return true;
}

void Budget::release(std::size_t bytes)
{
    stored_ -= bytes;
    if (!starved_.empty()) [[unlikely]] {
        guarded([this] { feed_the_starved(); });
    }
}

/// Any grant, even an empty one, lets a refused peer ask again.
void Budget::feed_the_starved()
{
    while (!starved_.empty() && has_room_for(limit_ / 4)) {
        Endpoint& endpoint = *starved_.pop_front();
        reply(endpoint, Message::grant_credit,
              GrantCredit{top_up(endpoint.credit), GrantCredit::unasked});
    }
}

void Budget::forget(Endpoint& endpoint)
{
    set_allowance(endpoint.credit, 0);
    List<Endpoint, Starved>::erase(endpoint);
}

} // namespace weft::ucp
