// Each side of the handshake, against a stranger on a Unix socket of this process's own.
#include "fuzz.h"

#include "uct/cm/acceptor.h"
#include "uct/cm/dial.h"

namespace weft::fuzz {
namespace {

using namespace uct;

constexpr Secret secret{1, 2};

/// Its lock is never released, so every handler runs on this thread, and at a known moment.
struct Stage {
    void run()
    {
        for (int i = 0; i < 3; ++i) {
            service.assist();
        }
    }

    void say(const Fd& socket, Bytes words, std::size_t cut)
    {
        cut = std::min(cut, words.size());
        for (const Bytes piece : {words.first(cut), words.subspan(cut)}) {
            send_with_fd(socket.get(), piece, -1);
            run();
        }
    }

    Service service;
    Service::Lock held = service.lock();
    SocketAddress address = SocketAddress::abstract(random_word());
    Fd listener = listen_on(address);
};

template <Record T>
T hear(const Fd& socket)
{
    T record{};
    recv(socket.get(), &record, sizeof record, MSG_DONTWAIT);
    return record;
}

void call_on_acceptor(Stage& stage, Bytes input, bool proves, std::size_t cut)
{
    std::optional<ConnRequest> request;
    const Acceptor acceptor(stage.service, stage.listener.get(), 1, secret,
                            [&](ConnRequest one) { request = std::move(one); });
    const Fd socket = open_socket(AF_UNIX);
    expect(connect(socket.get(), stage.address.get(), stage.address.size()) == 0, "it listens");
    stage.run();
    auto hello = draw<Hello>(input);
    const std::size_t length = hello.address_length + hello.extension_length;
    const Bytes tail = input.first(std::min(input.size(), length));
    if (proves) {
        hello.proof = proof_of(hello, tail, hear<Greeting>(socket).challenge, secret);
    }
    ByteVector words;
    append(words, bytes_of(hello));
    append(words, input);
    stage.say(socket, words, cut);
    expect(request.has_value() ==
               (proves && hello.magic == wire_magic && length == tail.size() &&
                hello.address_length <= max_address && hello.extension_length <= max_extension),
           "exactly the whole and proved hellos make a request");
}

struct Witness final : Connector {
    std::vector<Destination> reaches(Bytes /*address*/, bool /*nearby*/) const override
    {
        return {};
    }

    std::unique_ptr<Link> connect(Socket /*socket*/, const ConnParams& /*reply*/) override
    {
        has_connected = true;
        return {};
    }

    bool has_connected = false;
};

void answer_dial(Stage& stage, Bytes input, bool proves, std::size_t cut)
{
    const OpenTransport via{nullptr, nullptr, std::make_unique<Witness>()};
    const auto greeting = draw<Greeting>(input);
    auto reply = draw<ConnReply>(input);
    const Bytes extension =
        input.first(std::min<std::size_t>(input.size(), reply.extension_length));
    {
        const Dial dial(stage.service, {{{&via, {stage.address}}}, 0, secret, {}, {}, time_inf},
                        [](const Dial::Outcome&) {});
        const Fd socket = accept_on(stage.listener.get());
        stage.say(socket, bytes_of(greeting), cut);
        if (proves) {
            reply.proof = proof_of(reply, extension, hear<Hello>(socket).challenge, secret);
        }
        stage.say(socket, bytes_of(reply), cut);
        stage.say(socket, extension, cut);
    }
    while (accept_on(stage.listener.get())) { // It may have been told to dial again.
    }
    expect(static_cast<Witness&>(*via.connector).has_connected ==
               (proves && greeting.magic == wire_magic && greeting.version == wire_version &&
                reply.answer == Answer::accepted && reply.extension_length == extension.size() &&
                extension.size() <= max_extension),
           "exactly the proved acceptances make a link");
}

} // namespace

void fuzz(Bytes input)
{
    static Stage& stage = *new Stage;
    const auto play = draw_flag(input) ? call_on_acceptor : answer_dial;
    const bool proves = draw_flag(input);
    const std::size_t cut = draw<std::uint8_t>(input);
    play(stage, input, proves, cut);
}

} // namespace weft::fuzz
