// What an agent tells its peers, as bytes.
#pragma once

#include "agent/region_record.h"

namespace weft::agent::detail {

/// Its name, its addresses and its memory. Storage is of no use to another process.
std::string encode_metadata(const Peer& agent);

/// Throws if the bytes are damaged, or are of another version.
std::shared_ptr<Peer> decode_metadata(std::string_view bytes);

} // namespace weft::agent::detail
