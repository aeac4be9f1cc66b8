// Runs the real ucx_perftest, and a copy with faults injected, as a user would.
#include "tools/perf/catalog.h"
#include "tools/perf/socket.h"

#include <gtest/gtest.h>

#include <sys/socket.h>
#include <sys/wait.h>

#include <cstdio>
#include <fstream>
#include <sstream>

namespace weft::perf {
namespace {

const std::string perftest = " timeout -s KILL 60 " PERFTEST " ";
const std::string faulty = " timeout -s KILL 60 " PERFTEST_WITH_FAULTS " ";

/// A shell command, with stdout and stderr together.
class Command {
public:
    explicit Command(const std::string& text) : pipe_(popen(("exec 2>&1; " + text).c_str(), "r")) {}
    ~Command() { finish(); }

    std::string read_line()
    {
        char line[4096];
        if (!std::fgets(line, sizeof line, pipe_))
            return "";
        output += line;
        return line;
    }

    /// Returns the exit status.
    int finish()
    {
        while (pipe_ && !read_line().empty()) {
        }
        if (pipe_)
            status_ = pclose(std::exchange(pipe_, nullptr));
        return WIFEXITED(status_) ? WEXITSTATUS(status_) : -1;
    }

    std::string output;

private:
    std::FILE* pipe_;
    int status_ = 0;
};

void expect_end(Command& command, int status, const std::string& part)
{
    EXPECT_EQ(command.finish(), status) << command.output;
    EXPECT_NE(command.output.find(part), std::string::npos) << command.output;
}

std::string expect_run(const std::string& text, int status, const std::string& part)
{
    SCOPED_TRACE(text);
    Command command(text);
    expect_end(command, status, part);
    return command.output;
}

void expect_pass(const std::string& text)
{
    expect_run(text, 0, "Final:");
}

using Rows = std::vector<std::vector<std::string>>;

/// The rows of a run with -v -f, after the heading.
Rows csv_of(const std::string& text)
{
    const std::string output = expect_run(text + " -v -f", 0, "overall_mr");
    std::istringstream lines(output.substr(output.find('\n', output.find("overall_mr")) + 1));
    Rows rows;
    for (std::string line; std::getline(lines, line);) {
        std::istringstream cells(line);
        rows.emplace_back();
        for (std::string cell; std::getline(cells, cell, ',');)
            rows.back().push_back(cell);
    }
    return rows;
}

std::string column(const Rows& rows, std::size_t index)
{
    std::string text;
    for (const auto& row : rows)
        text += row.at(index) + " ";
    return text;
}

/// A server on a port of its own choice.
struct Server : Command {
    explicit Server(const std::string& program) : Command(program + " -p 0")
    {
        EXPECT_EQ(std::sscanf(read_line().c_str(), "Listening on port %hu", &port), 1) << output;
    }

    std::string address(const std::string& host = "localhost") const
    {
        return host + " -p " + std::to_string(port);
    }

    std::uint16_t port = 0;
};

class EachTest : public testing::TestWithParam<const perf::Test*> {
protected:
    static const perf::Test& test() { return *GetParam(); }

    static std::string on(const std::string& transport, const std::string& program)
    {
        const std::string name = std::string(" -t ") + test().name + " ";
        if (test().api == Api::ucp)
            return "UCX_TLS=" + transport + program + name;
        return program + name + "-x " + transport + " ";
    }

    /// Sizes on both sides of the usual changes of protocol.
    static std::string sizes() { return test().atomic() ? "--sweep 4:8" : "--sweep 1:300001:67"; }
};

TEST_P(EachTest, ValidatesOverSharedMemoryAndTcp)
{
    for (const std::string transport : {"shm", "tcp"}) {
        const Rows rows = csv_of(on(transport, perftest) + "--pair -V -n 70 " + sizes());
        EXPECT_EQ(column(rows, 1), test().atomic() ? "70 70 " : "70 70 70 70 ");
    }
}

TEST_P(EachTest, RunsUnvalidatedAndInALoopback)
{
    expect_pass(on("shm", perftest) + "--pair -n 300");
    expect_pass(on("self", perftest) + "-l -V -n 300");
}

TEST_P(EachTest, FindsOneCorruptOperation)
{
    const std::string run = on("shm", faulty) + "--pair -V -w 10 -n 90";
    expect_pass(run);
    const std::string output = expect_run("PERFTEST_FAULT=corrupt:78 " + run, 1, " 77 has 0x");
    EXPECT_NE(output.find("validation failed"), std::string::npos);
    EXPECT_EQ(output.find("Final:"), std::string::npos);
}

std::vector<const perf::Test*> every_test()
{
    std::vector<const perf::Test*> tests;
    for (const perf::Test& test : all_tests())
        tests.push_back(&test);
    return tests;
}

INSTANTIATE_TEST_SUITE_P(Perftest, EachTest, testing::ValuesIn(every_test()),
                         [](const auto& info) { return info.param->name; });

TEST(Perftest, EveryOptionKeepsThePayloadRight)
{
    for (const char* options : {
             "-t tag_bw -C -O 5",
             "-t tag_lat -U -e",
             "-t tag_sync_bw -U -s 100k -z -B",
             "-t tag_bw -D iov -s 16,0,48,8k:3 -i 9000",
             "-t tag_lat -D contig,iov -s 40k:3",
             "-t tag_lat -I -E sleep",
             "-t tag_bw -T 2 -M multi",
             "-t ucp_put_bw -T 2 -M serialized",
             "-t stream_bw -r recv_data -s 30001 -O 4",
             "-t stream_lat -r recv_data -D iov -s 3,5",
             "-t ucp_am_bw -H 100 -y",
             "-t ucp_am_lat -H 8 -s 0",
             "-t ucp_am_bw -D iov -s 300k:2 -E sleep",
             "-t ucp_get -O 16 -z -E sleep",
             "-t ucp_put_bw -D iov -s 100,28 -i 256",
             "-t ucp_cswap -O 8 -s 4",
         })
        expect_pass(perftest + "--pair -V -n 100 " + options);
}

TEST(Perftest, BareTransportsSendWithoutCopying)
{
    for (const char* test : {"am_lat", "am_bw", "put_bw", "get_bw"})
        for (const char* path : {" --pair -x shm", " --pair -x tcp -d lo", " -l -x self"})
            csv_of(perftest + "-D zcopy -V -n 70 --sweep 0:1M:1000 -t " + test + path);
    expect_run(perftest + "-l -x self -t am_bw -D bcopy -s 1M", 1, "use -D zcopy");
    expect_run(perftest + "--pair -x tcp -t put_bw -o", 1, "leave out -o");
}

TEST(Perftest, MappedMemoryNeedsNoProgressAtTheTarget)
{
    for (const char* test : {"ucp_put_lat", "ucp_put_bw", "ucp_get", "ucp_fadd"})
        expect_pass("UCX_TLS=shm" + perftest + "--pair -V -o -n 100 -t " + test);
}

TEST(Perftest, FindsCorruptionOnEveryWayOfReceiving)
{
    const std::string run = faulty + "--pair -V -w 0 -n 9000 ";
    for (const char* options : {"-t tag_bw -U", "-t tag_bw -s 1M", "-t tag_bw -D iov -s 8,16 -i 64",
                                "-t ucp_am_bw -s 1M", "-t stream_bw -r recv_data", "-t tag_bw -T 2",
                                "-t ucp_add -s 4", "-t am_bw -x tcp -s 1M", "-t get_bw -x tcp"})
        expect_run("PERFTEST_FAULT=corrupt:5" + run + options, 1, "validation failed");
    expect_run("PERFTEST_FAULT=corrupt:9000" + run + "-t ucp_put_bw", 1, "message 8999 has");
    expect_run("PERFTEST_FAULT=corrupt:-5" + run + "-t tag_lat", 1, "message 4 has");
    expect_run("PERFTEST_FAULT=header:5" + run + "-t ucp_am_bw -H 8", 1, "header of message 4");
}

TEST(Perftest, FindsALostOperation)
{
    const std::string run = "PERFTEST_FAULT=drop:50" + faulty + "--pair -n 100 ";
    for (const char* test : {"tag_bw", "ucp_put_bw", "ucp_get", "ucp_add"})
        expect_run(run + "-V -t " + test, 1, " 49 has 0x");
    expect_run(run + "--timeout 1 -t tag_lat", 1, "nothing has moved for 1 s");
}

TEST(Perftest, EndsWhenThePeerDiesOrFreezes)
{
    const std::string run = faulty + "--pair -t ucp_put_lat ";
    expect_run("PERFTEST_FAULT=kill:-50" + run, 1, "ucx_perftest: ");
    expect_run("PERFTEST_FAULT=stop:-50" + run + "--timeout 1", 1, "nothing has moved");
}

TEST(Perftest, ServerEndsWhenItsClientDies)
{
    Server server(perftest);
    Command("PERFTEST_FAULT=kill:50" + faulty + server.address() + " -t ucp_put_bw").finish();
    expect_end(server, 1, "the client went away");
}

TEST(Perftest, ServerRunsWhatTheClientAsks)
{
    Server server(perftest);
    expect_pass(perftest + server.address() + " -t tag_bw -s 4k -O 7 -n 100");
    expect_end(server, 0, "| Message size: 4096 ");
    expect_end(server, 0, "| Window size:  7 ");
}

TEST(Perftest, BothEndsReportTheFailureOfOne)
{
    Server server(perftest);
    expect_run("PERFTEST_FAULT=corrupt:5" + faulty + server.address() + " -t tag_bw -V", 1,
               "the server failed: validation failed: message 4");
    expect_end(server, 1, "validation failed: message 4");
}

TEST(Perftest, MeetsOverIpv6)
{
    std::string first_address;
    if (!(std::ifstream("/proc/net/if_inet6") >> first_address))
        GTEST_SKIP() << "this host has no IPv6";
    Server server(perftest + "-6");
    expect_pass(perftest + server.address("::1") + " -6 -t tag_lat -n 10");
    expect_end(server, 0, "Accepted connection from [::1]");
}

TEST(Perftest, ServerTurnsAwayAStranger)
{
    Server server(perftest);
    const Fd socket = connect_to({"localhost"}, server.port, false);
    const std::string request = "GET / HTTP/1.0\r\n\r\n";
    ASSERT_GT(send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL), 0);
    expect_end(server, 1, "the client speaks another protocol");
}

TEST(Perftest, SaysWhenAPortIsTakenOrSilent)
{
    const Listener mute(0, false);
    const std::string port = " -p " + std::to_string(mute.port());
    expect_run(perftest + port, 1, "choose another port with -p");
    expect_run(perftest + "127.0.0.1 -t tag_lat --timeout 0.3" + port, 1, "does not answer");
}

TEST(Perftest, SweepsAndScalesItsIterations)
{
    const Rows rows = csv_of(perftest + "-l -t ucp_put_bw --sweep 1M:5M");
    EXPECT_EQ(column(rows, 0), "1048576 2097152 4194304 5242880 ");
    EXPECT_EQ(column(rows, 1), "256 128 64 51 ");
}

TEST(Perftest, RunsABatchOverOneConnection)
{
    const Rows rows = csv_of(R"(printf 'a -t tag_bw -n 10\nb -t ucp_get -n 20\n' |)" + perftest +
                             "--pair -b /dev/stdin");
    EXPECT_EQ(column(rows, 0), "a b ");
    EXPECT_EQ(column(rows, 1), "10 20 ");
}

TEST(Perftest, NamesThePathThatCarriedTheData)
{
    expect_run("UCX_TLS=tcp" + perftest + "--pair -t tag_lat -n 10 -X", 0, "eager over tcp");
}

TEST(Perftest, FailsClearlyOnWhatTheHostLacks)
{
    expect_run(perftest + "--pair -t tag_lat -m host,gaudi", 1, "gaudi memory");
    expect_run(perftest + "--pair -t tag_lat -c 0,1023", 1, "cannot run on CPU");
    expect_run(perftest + "--pair -t am_lat -x pigeon", 1, "pigeon");
    expect_run(perftest + "--pair -t ucp_am_lat -H 1M", 1, "lower -H");
    expect_run(perftest + "-l -t tag_lat -n 10 > /dev/full", 1, "cannot write the results");
    expect_run("PMI_SIZE=3" + perftest + "-t tag_lat", 1, "use -n 2");
}

TEST(Perftest, HelpsAndKeepsQuietWhenAsked)
{
    expect_run(perftest + "-h", 0, "--sweep MIN:MAX[:FACTOR]");
    EXPECT_EQ(expect_run(perftest + "-q -l -t nonsense", 1, ""), "");
}

} // namespace
} // namespace weft::perf
