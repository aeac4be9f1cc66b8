#include "ucp/session/credit.h"

#include "ucp/session/session.h"

#include <algorithm>

namespace weft::ucp {
namespace {

constexpr std::size_t max_window = 8 * mib;

} // namespace

CreditCheck check_credit(Session& session, std::size_t charge)
{
    Credit& credit = session.credit;
    if (charge <= credit.available) {
        return CreditCheck::enough;
    }
    if (credit.is_refused) {
        return CreditCheck::refused;
    }
    if (!std::exchange(credit.has_asked, true)) {
        session.reply(Message::ask_credit, bytes_of(AskCredit{charge}));
    }
    return CreditCheck::awaited;
}

bool on_grant(Session& session, const GrantCredit& grant)
{
    Credit& credit = session.credit;
    credit.available += grant.amount;
    credit.has_asked = credit.has_asked && grant.kind == GrantCredit::unasked;
    credit.is_refused = grant.kind == GrantCredit::refusal;
    session.resume();
    return true;
}

bool UnexpectedBudget::admit(Session& session, std::size_t charge)
{
    Credit& credit = session.credit;
    if (charge > credit.allowance) {
        return false;
    }
    set_allowance(credit, credit.allowance - charge);
    if (credit.allowance < credit.window / 2) {
        store(charge); // The payload may be about to be kept.
        const std::size_t amount = top_up(credit);
        stored_ -= charge;
        if (amount != 0) {
            session.reply(Message::grant_credit,
                          bytes_of(GrantCredit{amount, GrantCredit::unasked}));
        }
    }
    return true;
}

/// Windows are held even by peers that fall idle, so together they get only half of the budget.
std::size_t UnexpectedBudget::top_up(Credit& credit)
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

bool UnexpectedBudget::on_ask(Session& session, const AskCredit& ask)
{
    Credit& credit = session.credit;
    const std::size_t lacking = ask.needed - std::min<std::size_t>(ask.needed, credit.allowance);
    if (lacking != 0 && !has_room_for(lacking)) {
        session.reply(Message::grant_credit, bytes_of(GrantCredit{0, GrantCredit::refusal}));
        starved_.include(session);
        grant_to_starved();
        return true;
    }
    set_allowance(credit, credit.allowance + lacking);
    session.reply(Message::grant_credit,
                  bytes_of(GrantCredit{lacking + top_up(credit), GrantCredit::answer}));
    return true;
}

void UnexpectedBudget::release(std::size_t bytes)
{
    stored_ -= bytes;
    if (!starved_.empty()) [[unlikely]] {
        guarded([this] { grant_to_starved(); });
    }
}

/// Any grant, even an empty one, lets a refused peer ask again.
void UnexpectedBudget::grant_to_starved()
{
    while (!starved_.empty() && has_room_for(limit_ / 4)) {
        Session& session = *starved_.pop_front();
        session.reply(Message::grant_credit,
                      bytes_of(GrantCredit{top_up(session.credit), GrantCredit::unasked}));
    }
}

void UnexpectedBudget::forget(Session& session)
{
    set_allowance(session.credit, 0);
    List<Session, Starved>::erase(session);
}

} // namespace weft::ucp
