// Staging without the processors' copies. Where the receiver can map the sender's pinned fragments,
// the sender lends them instead of sending their bytes, and the receiver's device reads them there.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// For the receiver of an offer: whether it can borrow from the area that this key describes.
bool open_lender(Endpoint& endpoint, const uct::Key& area);

enum class Lending { done, must_wait, not_possible };

/// Lends the request's first staged slice. The request may finish only once `tie.loans` is 0.
Lending try_lend(Request& request, const uct::gpu::Slice& slice);

bool on_loan(Endpoint& endpoint, const Loan& loan);
bool on_loan_returned(Endpoint& endpoint, const LoanReturn& returned);

/// For an endpoint that has failed.
void cancel_loans(Endpoint& endpoint);

} // namespace weft::ucp
