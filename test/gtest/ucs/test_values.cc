// Text in and out: status texts, the text helpers, log lines and the syntax of each kind of value.
#include "log_capture.h"

#include "ucs/base/error.h"
#include "ucs/base/status.h"
#include "ucs/base/text.h"
#include "ucs/config/machine.h"
#include "ucs/config/setting.h"

#include <gtest/gtest.h>

#include <cerrno>
#include <climits>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

void expect_rejects(const Setting& setting, std::initializer_list<const char*> values)
{
    for (const char* value : values) {
        EXPECT_THROW(setting.check(value), Error) << "'" << value << "'";
    }
}

TEST(StatusText, IsWhatClientsMatch)
{
    EXPECT_STREQ(status_text(UCS_OK), "Success");
    EXPECT_STREQ(status_text(UCS_ERR_UNREACHABLE), "Destination is unreachable");
    EXPECT_STREQ(status_text(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout");
    EXPECT_STREQ(status_text(UCS_ERR_MESSAGE_TRUNCATED), "Message truncated");
    EXPECT_STREQ(status_text(UCS_ERR_LAST), "Unknown error -100");
}

TEST(Text, Formats)
{
    EXPECT_EQ(format("%s=%d", "a", 7), "a=7");
    EXPECT_EQ(format("%5000s", "x").size(), 5000U);
    EXPECT_EQ(errno_text(ENOENT), "No such file or directory");
    EXPECT_EQ(size_text(0), "0 B");
    EXPECT_EQ(size_text(100), "100 B");
    EXPECT_EQ(size_text(1536), "1.5 KiB");
    EXPECT_EQ(size_text(size_t{64} << 20), "64 MiB");
    EXPECT_EQ(size_text(SIZE_MAX), "16.0 EiB");
}

TEST(Text, TakesApart)
{
    EXPECT_EQ(trim(" \t\u00a0a b\r\n"), "a b");
    EXPECT_EQ(unquote(" ' a ' "), "a");
    EXPECT_EQ(unquote("\u201ca\u201d"), "a");
    EXPECT_EQ(unquote("'a','b'"), "'a','b'");
    EXPECT_EQ(unquote("'"), "'");
    EXPECT_EQ(split(" a,, b ,", ','), (std::vector<std::string_view>{"a", "b"}));
    EXPECT_EQ(join(std::vector<std::string>{"", "a", "b"}, "; "), "; a; b");
}

TEST(Text, ParsesNumbersWithUnits)
{
    EXPECT_EQ(parse_integer<uint16_t>("65535"), 65535);
    EXPECT_EQ(parse_quantity("-0.5k", count_units), -512);
    EXPECT_EQ(parse_amount("1.5 MiB", size_units), 3U << 19);
    EXPECT_EQ(parse_amount("2K", count_units, 2048, 2048), 2048U);
    for (const char* text : {"", "65536", "-1", "1x", "1K"}) {
        EXPECT_FALSE(parse_integer<uint16_t>(text)) << text;
    }
    for (const char* text : {"", "K", "0", "-1", "1.024", "5K", "1KB", "inf", "nan", "1e308G"}) {
        EXPECT_FALSE(parse_amount(text, count_units, 1, 4096)) << text;
    }
}

TEST(Text, EditDistanceCountsASwapAsOne)
{
    EXPECT_EQ(edit_distance("TLS", "TSL"), 1U);
    EXPECT_EQ(edit_distance("kitten", "sitting"), 3U);
    EXPECT_EQ(edit_distance("", "abc"), 3U);
}

TEST(Text, PrintableKeepsCharactersAndDropsControls)
{
    EXPECT_EQ(printable("a \u00b5\u00b5 \u20ac \U0001f600"), "a \u00b5\u00b5 \u20ac \U0001f600");
    EXPECT_EQ(printable("\033[2J\n\x7f\u009b\uffff"), "?[2J????");
    // Overlong, a surrogate, beyond Unicode, and cut short.
    EXPECT_EQ(printable("\xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82"), "?? ??? ???? ??");
}

TEST(Log, LineHasTimeHostProcessAndLevel)
{
    LogCapture capture;
    const time_t before = time(nullptr);
    log::warn("%d\napples", 3);
    const std::string line = capture.take();
    char host[HOST_NAME_MAX + 1];
    ASSERT_EQ(gethostname(host, sizeof(host)), 0);
    EXPECT_GE(std::stoll(line.substr(1)), before);
    EXPECT_EQ(line.substr(line.find(']')),
              format("] [%s:%d] WEFT WARN  3 apples\n", host, getpid()));
}

TEST(Log, EachFunctionObeysTheLevel)
{
    for (int level = UCS_LOG_LEVEL_FATAL; level <= UCS_LOG_LEVEL_TRACE; ++level) {
        LogCapture capture(static_cast<ucs_log_level_t>(level));
        for (const auto function :
             {log::error, log::warn, log::diag, log::info, log::debug, log::trace}) {
            function("level %d", level);
        }
        EXPECT_EQ(split(capture.take(), '\n').size(), static_cast<size_t>(level));
    }
}

TEST(Log, MarksWhereALongMessageIsCut)
{
    LogCapture capture;
    log::error("%9000s", "x");
    const std::string line = capture.take();
    EXPECT_EQ(line.size(), size_t{PIPE_BUF});
    EXPECT_TRUE(line.ends_with(" ...\n"));
}

TEST(Log, FailedWriteKeepsErrno)
{
    const LogCapture restore;
    log::redirect(-1);
    errno = ENOSPC;
    log::error("lost");
    EXPECT_EQ(errno, ENOSPC);
}

TEST(Values, BoolAndTernary)
{
    constexpr BoolSetting flag{"FLAG", "n", ""};
    constexpr TernarySetting mode{"MODE", "try", ""};
    for (const char* yes : {"y", "YES", "On", "true", "1"}) {
        EXPECT_TRUE(flag.parse(yes)) << yes;
        EXPECT_EQ(mode.parse(yes), Ternary::yes) << yes;
    }
    for (const char* no : {"N", "no", "off", "False", "0"}) {
        EXPECT_FALSE(flag.parse(no)) << no;
        EXPECT_EQ(mode.parse(no), Ternary::no) << no;
    }
    EXPECT_EQ(mode.parse("Try"), Ternary::attempt);
    expect_rejects(flag, {"", "try", "2", "y|n"});
    expect_rejects(mode, {"", "maybe"});
}

TEST(Values, Number)
{
    constexpr NumberSetting rails{"RAILS", "2", "", 1, 16};
    EXPECT_EQ(rails.parse("1"), 1U);
    EXPECT_EQ(rails.parse("0X10"), 16U);
    expect_rejects(rails, {"", "0", "17", "-1", "2.5", "2k", "inf", "auto", "0x"});
    EXPECT_EQ(rails.syntax(), "a whole number from 1 to 16");

    constexpr NumberSetting capped{"CAPPED", "auto", "", 0, 9, Allow::inf};
    EXPECT_EQ(capped.parse("INF"), 9U);
    EXPECT_EQ(capped.parse("auto"), number_auto);

    constexpr NumberSetting any{"ANY", "0", ""};
    EXPECT_EQ(any.parse("18446744073709551615"), UINT64_MAX);
    expect_rejects(any, {"18446744073709551616"});
}

TEST(Values, Size)
{
    constexpr SizeSetting size{"SIZE", "8K", ""};
    for (const char* text : {"8192", "8k", "8KB", "8 KiB", "8192b", "8.0K"}) {
        EXPECT_EQ(size.parse(text), 8192U) << text;
        EXPECT_EQ(size.canonical(text), "8K") << text;
    }
    EXPECT_EQ(size.parse("1.5M"), 3U << 19);
    EXPECT_EQ(size.parse("5g"), size_t{5} << 30);
    EXPECT_EQ(size.parse("Inf"), size_inf);
    EXPECT_EQ(size.parse("-1"), size_inf);
    EXPECT_EQ(size.parse("AUTO"), size_auto);
    EXPECT_EQ(size.canonical("8256"), "8256");
    expect_rejects(size, {"", "k", "8x", "-8k", "1.024", "8,192", "nan", "infk", "99999999T"});

    constexpr SizeSetting plain{"PLAIN", "8K", "", Allow::none};
    expect_rejects(plain, {"inf", "auto", "-1"});
    EXPECT_EQ(plain.syntax().find("inf"), std::string::npos);
}

TEST(Values, ScopedSize)
{
    constexpr ScopedSizeSetting size{"SIZE", "intra:4K,inter:auto", ""};
    EXPECT_EQ(size.parse("1k"), (ScopedSize{1024, 1024}));
    EXPECT_EQ(size.parse("Inter : inf, INTRA:2"), (ScopedSize{2, size_inf}));
    EXPECT_EQ(size.parse("inter:1,2"), (ScopedSize{2, 1}));
    EXPECT_EQ(size.parse("inter:1"), (ScopedSize{4096, 1}));
    EXPECT_EQ(size.canonical("intra:1024"), "intra:1K,inter:auto");
    expect_rejects(size, {"", ",", "8,192", "intra", "intra8k", ":8k", "far:1", "intra:1,intra:2"});
}

TEST(Values, Time)
{
    constexpr TimeSetting time{"TIME", "1s", ""};
    EXPECT_EQ(time.parse("2"), 2s);
    EXPECT_EQ(time.parse("2m"), 2min);
    EXPECT_EQ(time.parse("1.5 MS"), 1500us);
    EXPECT_EQ(time.parse("20000000.00us"), 20s);
    EXPECT_EQ(time.parse("1.65e-6"), 1650ns);
    EXPECT_EQ(time.parse("inf"), std::chrono::nanoseconds::max());
    EXPECT_EQ(time.parse("auto"), time_auto);
    EXPECT_EQ(time.canonical("0.25"), "250ms");
    expect_rejects(time, {"", "s", "-2s", "3 days", "1e30"});
}

TEST(Values, Enum)
{
    constexpr EnumSetting info{"INFO", "n", "", "n|y|used"};
    EXPECT_EQ(info.parse("USED"), 2U);
    EXPECT_EQ(info.parse("yes"), 1U);
    EXPECT_EQ(info.canonical("off"), "n");
    EXPECT_EQ(info.syntax(), "one of n, y, used");
    expect_rejects(info, {"", "use", "2"});
}

TEST(Values, List)
{
    EXPECT_TRUE(ListSetting::parse("ALL").allows("anything"));
    EXPECT_FALSE(ListSetting::parse("").allows("tcp"));
    EXPECT_TRUE(ListSetting::parse("sm, TCP").allows("tcp"));
    EXPECT_FALSE(ListSetting::parse("sm,tcp").allows("self"));
    EXPECT_FALSE(ListSetting::parse("^sm,tcp").allows("TCP"));
    EXPECT_TRUE(ListSetting::parse("^sm,tcp").allows("self"));

    constexpr ListSetting list{"LIST", "all", ""};
    EXPECT_EQ(list.canonical("^ 'a', ^b,"), "^a,b");
    EXPECT_EQ(list.canonical("mlx5_[9-11]:1,lo"), "mlx5_9:1,mlx5_10:1,mlx5_11:1,lo");
    expect_rejects(list, {"a,^b", "all,a", "^all", "a[2-1]", "a[1-2", "a[0-x]", "a[0-99999999]"});
}

std::string cpu_of(const char* cpuinfo, const char* soc_id = "")
{
    const Machine machine = Machine::describe(cpuinfo, soc_id, "");
    return machine.cpu_vendor + "/" + machine.cpu_model;
}

TEST(Machine, NamesProcessors)
{
    EXPECT_EQ(
        cpu_of("vendor_id\t: AuthenticAMD\ncpu family\t: 26\nmodel name\t: x\nmodel\t\t: 2\n"),
        "AMD/Turin");
    EXPECT_EQ(cpu_of("vendor_id : GenuineIntel\ncpu family : 6\nmodel : 207\n"), "Intel/unknown");
    const char* neoverse = "CPU implementer\t: 0x41\nCPU part\t: 0xd4f\n";
    EXPECT_EQ(cpu_of(neoverse, "jep106:036b:0241\n"), "Nvidia/Grace");
    EXPECT_EQ(cpu_of(neoverse), "Generic ARM/unknown");
    EXPECT_EQ(cpu_of(""), "unknown/unknown");
}

TEST(Machine, MatchesPatterns)
{
    const Machine machine{"AMD", "Milan", "Big Box 9"};
    EXPECT_EQ(machine.matches("cpu vendor", "amd"), true);
    EXPECT_EQ(machine.matches("CPU model", "Turin"), false);
    EXPECT_EQ(machine.matches("Product name", "Big*"), true);
    EXPECT_EQ(machine.matches("Colour", "*"), std::nullopt);
}

} // namespace
} // namespace weft::test
