// Who may become a peer: secrets, names, and callers that have gone.
#include "support.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <latch>

namespace weft::test::agents {
namespace {

namespace fs = std::filesystem;
using agent::Admission;

agent::Options with_secret(const std::string& secret)
{
    return {.ucx = {{"LISTENER_SECRET", secret}}};
}

class Secrets : public ApiTest {
protected:
    void write_secret_file(const std::string& contents, mode_t mode = 0600) const
    {
        fs::create_directories(file.parent_path());
        std::ofstream(file) << contents;
        must_syscall(chmod(file.c_str(), mode));
    }

    TemporaryFolder home;
    const fs::path file = home.path / ".config/weft/secret";
    const Variable home_variable{"HOME", home.path.c_str()};
    const Variable no_configuration_folder{"XDG_CONFIG_HOME", nullptr};
    Agent server{"server"};
};

TEST_F(Secrets, AreMadeOnFirstUseAndKeepOutAnotherUser)
{
    Agent own("own");
    Agent stranger("stranger");
    introduce(own, stranger);
    EXPECT_TRUE(fs::is_empty(home.path));

    const uint16_t port = server.listen("127.0.0.1");
    EXPECT_EQ(fs::status(file).permissions(), fs::perms(0600));
    EXPECT_EQ(fs::status(file.parent_path()).permissions(), fs::perms(0700));
    EXPECT_EQ(std::distance(fs::directory_iterator(file.parent_path()), {}), 1);
    EXPECT_EQ(own.connect("127.0.0.1", port), "server");

    const TemporaryFolder elsewhere;
    const Variable moved("XDG_CONFIG_HOME", elsewhere.path.c_str());
    EXPECT_REFUSED(stranger.connect("127.0.0.1", port, agent::forever), denied,
                   (elsewhere.path / "weft/secret").string());
    EXPECT_REFUSED(stranger.connect("127.0.0.1", port, agent::forever, Admission::open_to_all),
                   denied, "open to all");
    EXPECT_EQ(server.peers(), std::vector<std::string>{"own"});
}

#ifdef WEFT_HAVE_OPENSSL

TEST_F(Secrets, AreTheKeyWhenOneAgentEncrypts)
{
    agent::Options options = over(tcp);
    options.ucx["TCP_ENCRYPT"] = "y";
    Agent careful("careful", options);
    EXPECT_REFUSED(careful.listen("127.0.0.1", 0, Admission::open_to_all), invalid_argument,
                   "listen");
    Agent caller("caller", over(tcp));
    EXPECT_EQ(caller.connect("127.0.0.1", careful.listen("127.0.0.1")), "careful");
    caller.notify("careful", "hello");
    EXPECT_EQ(messages(careful), std::vector<std::string>{"hello"});
    EXPECT_TRUE(contains(caller.explain("careful"), "  encrypted with TLS 1.3"));
}

#endif

TEST_F(Secrets, FromAnySettingComeBeforeTheFile)
{
    Agent locked("locked", with_secret("open sesame"));
    const uint16_t port = locked.listen("127.0.0.1");
    {
        const Variable variable("UCX_LISTENER_SECRET", "open sesame");
        EXPECT_EQ(Agent("variable").connect("127.0.0.1", port), "locked");
        EXPECT_REFUSED(
            Agent("wrong", with_secret("other")).connect("127.0.0.1", port, agent::forever), denied,
            "which is UCX_LISTENER_SECRET");
    }
    std::ofstream(home.path / "ucx.conf") << "UCX_LISTENER_SECRET=open sesame\n";
    EXPECT_EQ(Agent("file").connect("127.0.0.1", port), "locked");
    EXPECT_FALSE(fs::exists(file));
}

TEST_F(Secrets, AreLeftOutOnlyWhereBothSidesAskForIt)
{
    Agent caller("caller", with_secret("its own"));
    const uint16_t port = server.listen("127.0.0.1", 0, Admission::open_to_all);
    EXPECT_REFUSED(caller.connect("127.0.0.1", port, agent::forever), denied, "secret");
    EXPECT_EQ(caller.connect("127.0.0.1", port, deadline, Admission::open_to_all), "server");
    EXPECT_FALSE(fs::exists(file));
    EXPECT_REFUSED(caller.connect("127.0.0.1", server.listen("127.0.0.1"), agent::forever,
                                  Admission::open_to_all),
                   denied, "secret");
}

TEST_F(Secrets, AreReadAsEditorsSaveThem)
{
    Agent locked("locked", with_secret("open sesame"));
    const uint16_t port = locked.listen("127.0.0.1");
    for (const char* saved :
         {"open sesame", "open sesame\n", "open sesame \r\n\r\n", "\xef\xbb\xbfopen sesame\n"}) {
        write_secret_file(saved);
        EXPECT_EQ(server.connect("127.0.0.1", port), "locked") << saved;
    }
}

TEST_F(Secrets, InABadFileAreRefusedWithTheCause)
{
    const auto listen = [&] { server.listen("127.0.0.1"); };
    write_secret_file("open sesame\n", 0640);
    EXPECT_REFUSED(listen(), denied, "has mode 640");
    write_secret_file(" \n");
    EXPECT_REFUSED(listen(), invalid_argument, file.string() + " is empty");
    write_secret_file("open\nsesame\n");
    EXPECT_REFUSED(listen(), invalid_argument, "not one line");
    write_secret_file({"\xff\xfeo\0p\0", 6});
    EXPECT_REFUSED(listen(), invalid_argument, "UTF-8");
    write_secret_file("s\xe9same\n");
    EXPECT_REFUSED(listen(), invalid_argument, "is not UTF-8 text");
    write_secret_file(std::string(4097, 'x'));
    EXPECT_REFUSED(listen(), invalid_argument, "longer than 4096");
    fs::remove(file);
    must_syscall(mkfifo(file.c_str(), 0600));
    EXPECT_REFUSED(listen(), invalid_argument, "not a regular file");
}

TEST_F(Secrets, WithNoPlaceForTheFileAreAnErrorWithARemedy)
{
    for (const char* nowhere : {static_cast<const char*>(nullptr), "", "relative"}) {
        const Variable no_home("HOME", nowhere);
        EXPECT_REFUSED(server.listen("127.0.0.1"), not_found, "set UCX_LISTENER_SECRET");
    }
    const Variable read_only("HOME", "/proc/self"); // Not even root can write there.
    EXPECT_REFUSED(server.listen("127.0.0.1"), not_found,
                   "cannot make the folder /proc/self/.conf");
}

TEST_F(Secrets, MadeBySeveralAtOnceAreTheSame)
{
    std::array racers{Agent("0"), Agent("1"), Agent("2"), Agent("3")};
    for (int round = 0; round < 5; ++round) {
        fs::remove_all(home.path / ".config");
        std::latch start(racers.size());
        std::vector<std::future<uint16_t>> ports;
        ports.reserve(racers.size());
        for (Agent& racer : racers)
            ports.push_back(std::async(std::launch::async, [&] {
                start.arrive_and_wait();
                return racer.listen("127.0.0.1");
            }));
        for (auto& port : ports)
            EXPECT_NO_THROW(server.connect("127.0.0.1", port.get()));
    }
}

TEST_F(Secrets, UnderAMistypedNameAreNotRepeated)
{
    try {
        const Agent mistyped("a", {.ucx = {{"LISTENER_SECRT", "sesame"}}});
        FAIL() << "nothing was thrown";
    } catch (const agent::Error& error) {
        EXPECT_TRUE(contains(error.what(), "LISTENER_SECRT"));
        EXPECT_FALSE(contains(error.what(), "sesame"));
    }
}

class Names : public TransportTest {
protected:
    Agent named(const std::string& name, bool progress_thread = true) const
    {
        return Agent(name, over(GetParam(), progress_thread));
    }
};
INSTANTIATE_OVER(Names, remote_transports);

TEST_P(Names, StayWithALiveAgent)
{
    Agent server = named("server");
    Agent first = named("decode");
    Agent second = named("decode");
    const uint16_t port = server.listen("127.0.0.1");
    first.connect("127.0.0.1", port);
    const std::string taken = "already has a live peer named 'decode'";
    EXPECT_REFUSED(second.connect("127.0.0.1", port, agent::forever), denied, taken);
    EXPECT_REFUSED(server.add_peer(second.metadata()), denied, taken);
    EXPECT_TRUE(second.peers().empty());
    EXPECT_REFUSED(server.connect("127.0.0.1", second.listen("127.0.0.1")), denied, taken);
    server.notify("decode", "for the first");
    EXPECT_EQ(messages(first)[0], "for the first");

    server.remove_peer("decode");
    second.connect("127.0.0.1", port);
    server.notify("decode", "for the second");
    EXPECT_EQ(messages(second)[0], "for the second");
}

TEST_P(Names, OfAStoppedCallerAreKeptUntilItDies)
{
    Child first([&](const Channel& parent) {
        Agent decode = named("decode");
        decode.connect("127.0.0.1", std::stoi(parent.receive()));
        parent.send();
        parent.receive();
    });
    Agent server = named("server");
    Agent second = named("decode");
    const uint16_t port = server.listen("127.0.0.1");
    first.send(std::to_string(port));
    first.receive();
    stop(first);
    wait_until([&] {
        return static_cast<bool>(throws([&] { second.connect("127.0.0.1", port, 100ms); },
                                        Errc::timed_out,
                                        "neither answers nor is known to have gone"));
    });
    auto restarted = std::async(std::launch::async, [&] { second.connect("127.0.0.1", port); });
    first.kill();
    restarted.get();
    server.notify("decode", "welcome back");
    EXPECT_EQ(messages(second)[0], "welcome back");
}

TEST_P(Names, GoAtOnceToAnAgentThatRestarts)
{
    Agent server = named("server");
    const uint16_t port = server.listen("127.0.0.1");
    for (int life = 0; life < 10; ++life) {
        Agent decode = named("decode");
        decode.connect("127.0.0.1", port);
        server.notify("decode", std::to_string(life));
        EXPECT_EQ(messages(decode)[0], std::to_string(life));
    }
}

TEST_P(Names, OfCallersThatHaveGoneAreForgotten)
{
    Agent server = named("server");
    Agent staying = named("staying");
    const uint16_t port = server.listen("127.0.0.1");
    const auto visit = [&](const std::string& name) {
        Agent client = named(name);
        client.connect("127.0.0.1", port);
        client.notify("server", name);
        staying.connect("127.0.0.1", port);
    };
    const auto only_one_stays = [&] {
        return server.peers() == std::vector<std::string>{"staying"};
    };
    visit("warm");
    wait_until(only_one_stays);
    settle_all_threads();
    const size_t before = open_descriptors();
    for (int i = 0; i < 20; ++i)
        visit(std::to_string(i));
    EXPECT_EQ(messages(server, 21).size(), 21U);
    wait_until(only_one_stays);
    wait_until([&] { return open_descriptors() <= before; });
}

/// A server that removes each caller on its last message cannot know which of them is quicker.
TEST(Callers, CanBeRemovedAfterTheyHaveGone)
{
    Agent server("server", over(tcp));
    Agent client("client", over(tcp));
    client.notify(client.connect("127.0.0.1", server.listen("127.0.0.1")), "bye");
    client.close();
    wait_until([&] { return server.peers().empty(); });
    EXPECT_NO_THROW(server.remove_peer(server.notifications().at(0).sender));
}

TEST(Callers, StayPeersThroughAResetUntilTheyGo)
{
    Agent server("server", over(tcp));
    Agent client("client", over(tcp));
    const uint16_t port = server.listen("127.0.0.1");
    client.connect("127.0.0.1", port);
    for (int round = 0; round < 3; ++round) {
        reset_connections();
        server.notify("client", "still there");
        messages(client);
        client.notify("server", "yes");
        messages(server);
    }
    client.close();
    wait_until([&] { return server.peers().empty(); });
}

} // namespace
} // namespace weft::test::agents
