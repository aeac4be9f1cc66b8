// What precedes each message in the byte stream.
#pragma once

#include "uct/api/link.h"

namespace weft::uct::tcp {

constexpr std::size_t max_bulk = 16 * mib;

struct Frame {
    std::uint32_t length; ///< Of the message, or of a bulk message's header and payload together.
    MessageId id;
    std::uint8_t is_bulk;
    std::uint16_t header_length;

    bool is_sane() const
    {
        return is_bulk == 0 ? length <= max_message
                            : header_length <= max_bulk_header && header_length <= length &&
                                  length - header_length <= max_bulk;
    }
};

} // namespace weft::uct::tcp
