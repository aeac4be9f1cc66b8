// A TCP link's byte stream, cut anywhere, against a plain reading of the same bytes.
#include "fuzz.h"

#include "ucs/os/socket.h"
#include "uct/tcp/inbox.h"

namespace weft::fuzz {
namespace {

using uct::tcp::Frame;
using uct::tcp::Inbox;
using Messages = std::vector<std::pair<uct::MessageId, ByteVector>>;

struct Recorder final : uct::Sink {
    void on_message(uct::MessageId id, Bytes data) noexcept override
    {
        messages.emplace_back(id, ByteVector(data.begin(), data.end()));
    }

    MutableBytes on_bulk(const uct::Bulk& bulk) noexcept override
    {
        expect(bulk.offset < bulk.length && bulk.offset == payload.size(),
               "payloads land in order");
        room = ByteVector(std::min(bulk.length - bulk.offset, max_room));
        return room;
    }

    void on_landed(const uct::Bulk& bulk, std::size_t length) noexcept override
    {
        append(payload, Bytes(room).first(length));
        if (payload.size() == bulk.length) {
            on_message(bulk.id, bulk.header);
            append(messages.back().second, std::exchange(payload, {}));
        }
    }

    void on_writable() noexcept override {}
    void on_error(Status /*status*/) noexcept override {}

    std::size_t max_room = 0;
    ByteVector room;
    ByteVector payload;
    Messages messages;
};

/// False if it ends at a frame that cannot be.
bool read_plainly(Bytes stream, Messages& messages)
{
    for (Frame frame{}; take(stream, frame); stream = stream.subspan(frame.length)) {
        if (!frame.is_sane() || frame.length > stream.size()) {
            return frame.is_sane();
        }
        if (frame.kind == uct::tcp::Frame::control) {
            return false;
        }
        messages.emplace_back(frame.id, ByteVector(stream.data(), stream.data() + frame.length));
    }
    return true;
}

struct Owner final : Inbox::Owner {
    void on_read() override {}
    bool on_control(uct::MessageId /*id*/, Bytes /*data*/) override { return false; }
};

bool read_in_pieces(Bytes stream, std::size_t piece, Recorder& recorder)
{
    static ByteVector buffer(Inbox::buffer_size);
    std::array<int, 2> ends{};
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there are sockets");
    const Fd writer(ends[0]);
    const Socket reader{Fd(ends[1])};
    BlockPool pool;
    Owner owner;
    Inbox inbox(pool, buffer.data(), owner);
    inbox.open(recorder);
    Status status = UCS_ERR_NO_PROGRESS;
    for (; !stream.empty() && status == UCS_ERR_NO_PROGRESS; piece += piece / 2 + 1) {
        const ssize_t sent = send(writer.get(), stream.data(), std::min(piece, stream.size()), 0);
        stream = stream.subspan(static_cast<std::size_t>(sent));
        do {
            status = inbox.read(reader);
        } while (status == UCS_OK);
    }
    return status == UCS_ERR_NO_PROGRESS;
}

} // namespace

/// The bytes come twice, with enough between to finish a payload that is read straight into place.
void fuzz(Bytes input)
{
    Recorder recorder;
    recorder.max_room = 1 + draw<std::uint8_t>(input) * std::size_t{200};
    const std::size_t piece = 1 + draw<std::uint8_t>(input);
    const std::size_t gap = recorder.max_room > 1 && draw_flag(input) ? 40 * kib : 0;
    ByteVector stream(input.begin(), input.end());
    stream.resize(stream.size() + gap, std::byte{0xa5});
    append(stream, input);
    Messages expected;
    const bool is_sound = read_plainly(stream, expected);
    expect(read_in_pieces(stream, piece, recorder) == is_sound, "exactly the bad frames end it");
    expect(recorder.messages == expected, "the cuts make no difference");
}

} // namespace weft::fuzz
