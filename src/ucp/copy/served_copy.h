// Copies that this side's GPU does because the peer has asked: see delegated.h and handovers.h.
#pragma once

#include "ucp/copy/engine.h"

namespace weft::ucp {

/// `rest` is what followed the request. False if the message is malformed.
bool serve_copy(Session& session, CopyEngine& gpu_ipc, const CopyRequest& asked, Bytes rest);

} // namespace weft::ucp
