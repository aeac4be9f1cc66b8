#include "uct/cm/handshake.h"

namespace weft::uct {

ByteVector masked(Bytes address, std::uint64_t challenge, const Secret& secret)
{
    ByteVector result(address.begin(), address.end());
    std::uint64_t pad = 0;
    for (std::uint64_t i = 0; i < result.size(); ++i) {
        pad = i % 8 == 0 ? keyed_hash(secret, bytes_of(std::array{challenge, i})) : pad >> 8;
        result[i] ^= static_cast<std::byte>(pad);
    }
    return result;
}

bool RecordReader::has(const Socket& socket, std::size_t length)
{
    const std::size_t present = bytes_.size();
    if (present >= length) {
        return true;
    }
    bytes_.resize(length);
    const MutableBytes room = MutableBytes(bytes_).subspan(present);
    const ssize_t got =
        socket.tls ? socket.receive(room) : receive_with_fd(socket.get(), room, attached_);
    bytes_.resize(present + (got > 0 ? static_cast<std::size_t>(got) : 0));
    if (got == 0) {
        throw Error(UCS_ERR_CONNECTION_RESET, "the other side closed the connection");
    }
    if (got < 0 && !would_block()) {
        throw_errno("connect");
    }
    return bytes_.size() == length;
}

void send_record(const Socket& socket, Bytes record)
{
    if (!socket.send_whole(record)) {
        throw_errno("send the handshake");
    }
}

} // namespace weft::uct
