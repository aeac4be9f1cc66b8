// The parts of ucx_perftest that need no peer.
#include "tools/perf/affinity.h"
#include "tools/perf/payload.h"
#include "tools/perf/report.h"

#include <gtest/gtest.h>

#include <unistd.h>

#include <fstream>
#include <iterator>
#include <sstream>

namespace weft::perf {
namespace {

using Sizes = std::vector<std::size_t>;

Options options_of(const std::string& line)
{
    std::istringstream words(line);
    return Options({std::istream_iterator<std::string>(words), {}});
}

Params params_of(const std::string& line)
{
    return plan_jobs(options_of(line)).at(0).params;
}

void expect_refusal(const std::string& line, const std::string& part)
{
    try {
        plan_jobs(options_of(line));
        ADD_FAILURE() << "accepted: " << line;
    } catch (const std::runtime_error& error) {
        EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
    }
}

struct BatchFile {
    BatchFile(const std::string& name, const std::string& text)
        : path(testing::TempDir() + std::to_string(getpid()) + name)
    {
        std::ofstream(path) << text;
    }
    ~BatchFile() { std::remove(path.c_str()); }

    std::string path;
};

TEST(PerftestOptions, TakesTheHostAnywhereAndSwitchesTogether)
{
    const Options options = options_of("-t tag_bw node7 -fv -p4000 -c 3,1");
    EXPECT_EQ(options.host, "node7");
    EXPECT_TRUE(options.final_only && options.csv);
    EXPECT_EQ(options.port, 4000);
    EXPECT_EQ(options.cpus, (Cpus{3, 1}));
}

TEST(PerftestOptions, ReadsSizes)
{
    EXPECT_EQ(params_of("-t tag_bw -s 16,2k:3,1MiB,3G").pieces,
              (Sizes{16, 2048, 2048, 2048, 1 << 20, 3UL << 30}));
    EXPECT_EQ(options_of("--sweep 0:9").sweep->sizes(), (Sizes{0, 1, 2, 4, 8, 9}));
    EXPECT_EQ(options_of("--sweep 8:27:1.5").sweep->sizes(), (Sizes{8, 12, 18, 27}));
}

TEST(PerftestOptions, RefusesBadInputAndSaysWhy)
{
    const std::pair<const char*, const char*> cases[] = {
        {"-l", "no test was named"},
        {"-t tag", "expected one of tag_lat, tag_bw"},
        {"-t", "-t needs a value"},
        {"--sweep", "--sweep needs a value"},
        {"-Z", "unknown option -Z"},
        {"--nonsense", "unknown option --nonsense"},
        {"-s 8x", "bad value '8x' for -s"},
        {"-s -1", "bad value '-1' for -s"},
        {"-s 17179869184G", "for -s"},
        {"-s 8,,8", "for -s"},
        {"-n 0", "from 1 to"},
        {"-p 65536", "to 65535"},
        {"-R nan", "from 0 to 100"},
        {"-m host,host,host", "at most 2 parts"},
        {"-m vram", "one of host, cuda,"},
        {"--sweep 8", "MIN:MAX"},
        {"--sweep 64:8", "from 64 to"},
        {"--sweep 8:64:1", "from 1.01 to"},
        {"-T 2:4", "device-side API"},
        {"-a cuda", "-a is not supported"},
        {"--daemon-local 127.0.0.1", "offload daemon"},
        {"-l node", "give only one"},
        {"one two", "both 'one' and 'two'"},
        {"-t ucp_fadd -s 16", "4 or 8 bytes"},
        {"-t ucp_put_lat -s 0", "empty message"},
        {"-t tag_bw -D iov -s 16,16 -i 8", "overlap"},
        {"-t tag_bw -x tcp", "UCX_TLS"},
        {"-t am_bw", "name one with -x"},
        {"-t tag_bw -b /nonexistent", "cannot read the batch file /nonexistent"},
    };
    for (const auto& [line, part] : cases)
        expect_refusal(line, part);
}

TEST(PerftestOptions, BatchFilesMultiplyAndOverrideTheCommandLine)
{
    const BatchFile tests("tests", "# comment\r\n\r\nsend -t tag_bw # why\r\nread -t ucp_get -n 5");
    const BatchFile sizes("sizes", "small -s 4\nlarge -s 1M\n");
    const auto jobs = plan_jobs(options_of("-n 9 -b " + tests.path + " -b " + sizes.path));
    ASSERT_EQ(jobs.size(), 4U);
    EXPECT_EQ(jobs[1].names, (std::vector<std::string>{"send", "large"}));
    EXPECT_EQ(jobs[1].params.size(), 1U << 20);
    EXPECT_EQ(jobs[1].params.iterations(), 9U);
    EXPECT_EQ(jobs[2].params.iterations(), 5U);
}

TEST(PerftestOptions, BatchErrorsNameTheLine)
{
    expect_refusal("-b " + BatchFile("b", "a -t tag_bw\nb -s big\n").path, "b:2: bad value 'big'");
    expect_refusal("-b " + BatchFile("b", "a -p 1\n").path, "applies to the whole run");
    expect_refusal("-b " + BatchFile("b", "-t tag_bw\n").path, "starts with a name");
    expect_refusal("-b " + BatchFile("b", "# nothing\n").path, "has no test");
}

TEST(PerftestOptions, TheServerDecodesWhatTheClientMeant)
{
    const Params params = Params::decode(
        params_of("-t ucp_am_bw -s 1,2 -m host,cuda -D iov,contig -V -H 5").encode());
    EXPECT_STREQ(params.test->name, "ucp_am_bw");
    EXPECT_EQ(params.pieces, (Sizes{1, 2}));
    EXPECT_EQ(params.recv.memory, UCS_MEMORY_TYPE_CUDA);
    EXPECT_EQ(params.send.layout, Layout::iov);
    EXPECT_TRUE(params.validate);
    EXPECT_EQ(params.am_header, 5U);
}

TEST(PerftestOptions, ValidationShrinksTheWindowOnlyToBoundItsMemory)
{
    EXPECT_EQ(params_of("-t tag_bw -V -s 1M").window(), 32U);
    EXPECT_EQ(params_of("-t tag_bw -V -s 1G").window(), 1U);
    EXPECT_EQ(params_of("-t tag_bw -s 1G").window(), 32U);
}

TEST(PerftestAffinity, GivesEachEndItsOwnProcessorsIfThereAreEnough)
{
    EXPECT_EQ(share_of({4, 5, 6, 7, 8}, 2, true), (Cpus{4, 5}));
    EXPECT_EQ(share_of({4, 5, 6, 7, 8}, 2, false), (Cpus{6, 7}));
    EXPECT_EQ(share_of({4, 5, 6}, 2, false), (Cpus{4, 5, 6}));
}

TEST(PerftestPattern, NoByteIsZeroOrRepeatsThePreviousIteration)
{
    Pattern previous(0);
    Pattern current(0);
    for (Seq seq = 1; seq < 200; ++seq) {
        const Bytes before = previous.bytes(seq - 1, 101);
        const Bytes now = current.bytes(seq, 101);
        for (std::size_t i = 0; i < now.size(); ++i)
            ASSERT_TRUE(now[i] != std::byte{0} && now[i] != before[i]) << seq << " " << i;
    }
    EXPECT_NE(Pattern(0).word(7, 8), Pattern(1).word(7, 8));
}

TEST(PerftestBuffer, ScattersAMessageOverItsPieces)
{
    Buffer buffer(Geometry::of_target(params_of("-t tag_bw -D iov -s 2,3,1 -i 4")));
    std::string memory(buffer.geometry().total(), '?');
    buffer.attach(memory.data());
    buffer.write(0, std::as_bytes(std::span("abc", 3)));
    buffer.write(0, std::as_bytes(std::span("def", 3)), 3);
    EXPECT_EQ(memory.substr(0, 10), std::string("ab\0\0cde\0f\0", 10));
    EXPECT_EQ(std::string(reinterpret_cast<const char*>(buffer.read(0).data()), 6), "abcdef");
    EXPECT_EQ(buffer.last_byte(0), std::byte{'f'});
}

TEST(PerftestMeter, PercentilesAreWithinHalfAPercent)
{
    for (const Ticks unit : {1UL, 1000UL, UINT64_MAX / 1000}) {
        Histogram histogram;
        for (Ticks i = 1; i <= 1000; ++i)
            histogram.add(i * unit);
        for (const double rank : {0.1, 50.0, 99.0, 100.0})
            EXPECT_NEAR(histogram.percentile(rank) / (rank * 10 * unit), 1, 0.005);
    }
}

/// Counts iterations of `each` ticks, starting at `now`.
Meter metered(Meter meter, Ticks now, Ticks each, int iterations)
{
    meter.start(now);
    for (int i = 0; i < iterations; ++i) {
        now += each;
        meter.count([&] { return now; });
    }
    meter.stop(now);
    return meter;
}

TEST(PerftestMeter, LatencyIsHalfARoundTrip)
{
    for (const unsigned stride : {1, 16}) {
        const Figures figures = metered({{1e6, 1 << 20, 2, stride, 50}, {}}, 5, 10, 100).figures();
        EXPECT_EQ(figures.iterations, 100U);
        EXPECT_DOUBLE_EQ(figures.percentile_us, 5);
        EXPECT_DOUBLE_EQ(figures.overall.latency_us, 5);
        EXPECT_DOUBLE_EQ(figures.overall.messages_per_second, 200000);
        EXPECT_DOUBLE_EQ(figures.overall.megabytes_per_second, 200000);
    }
}

TEST(PerftestMeter, ReportsEachSecond)
{
    Sizes seen;
    metered({{100, 8, 1, 1, 50}, [&](const Figures& now) { seen.push_back(now.iterations); }}, 0,
            10, 25);
    EXPECT_EQ(seen, (Sizes{10, 20}));
}

TEST(PerftestMeter, ThreadsAddUpOnlyWhileTheyOverlap)
{
    const Meter fresh({1000, 8, 1, 1, 50}, {});
    const auto rate_with_delay = [&](Ticks delay) {
        const Meter meters[] = {metered(fresh, 0, 10, 100), metered(fresh, delay, 10, 100)};
        return Meter::combine(meters).overall.messages_per_second;
    };
    EXPECT_DOUBLE_EQ(rate_with_delay(0), 200);
    EXPECT_DOUBLE_EQ(rate_with_delay(1000), 100);
}

std::string report_of(const std::string& line)
{
    const Options options = options_of(line);
    const Job job = plan_jobs(options).at(0);
    const Figures figures{2000, 0.03, {0.25, 1234.5, 4e6}, {0.5, 617.25, 2e6}};
    char text[4096] = {};
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(fmemopen(text, sizeof text, "w"),
                                                              std::fclose);
    const auto report = make_report(options, out.get());
    report->begin(job);
    report->interim(job, 0, figures);
    report->finish(job, {figures, "eager over shm"});
    return text;
}

TEST(PerftestReport, TableHasTheUsualColumns)
{
    EXPECT_EQ("\n" + report_of("-t tag_lat"), R"(
+--------------+--------------+------------------------------+---------------------+-----------------------+
|              |              |        latency (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |
+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+
|    Stage     | # iterations | 50.0%ile | average | overall |  average |  overall |  average  |  overall  |
+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+
[thread 0]              2000      0.030     0.250     0.500     1234.50     617.25     4000000     2000000
Final:                  2000      0.030     0.250     0.500     1234.50     617.25     4000000     2000000
)");
    const std::string sweep = report_of("-t tag_bw -N --sweep 64:64");
    EXPECT_EQ(sweep.substr(sweep.rfind("+\n") + 2),
              "64                     2,000      0.030     0.250     0.500    1,234.50     617.25"
              "   4,000,000   2,000,000\n");
}

TEST(PerftestReport, CsvHasTheUsualColumns)
{
    EXPECT_EQ(report_of("-t tag_bw -v -X -R 99.9 --sweep 64:64"),
              "size,iterations,99.9_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,"
              "overall_mr,paths\n"
              "64,2000,0.030,0.250,0.500,1234.50,617.25,4000000,2000000,eager over shm\n");
}

} // namespace
} // namespace weft::perf
