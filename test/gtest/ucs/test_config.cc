// Where settings come from, what is said about bad ones, and how they are printed.
#include "log_capture.h"

#include "ucs/base/text.h"
#include "ucs/config/config.h"
#include "ucs/config/machine.h"
#include "ucs/config/sources.h"
#include "ucs/config/text_file.h"

#include <gtest/gtest.h>

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace weft::test {
namespace {

namespace fs = std::filesystem;

void refuse_pigeons(std::string_view value)
{
    if (value == "pigeon") {
        throw Error(UCS_ERR_NO_DEVICE, "there is no such transport");
    }
}

constexpr ListSetting tls{"TLS", "all", "Transports to use.", refuse_pigeons};
constexpr SizeSetting seg_size{"SEG_SIZE", "8k", "Size of a fragment.", Allow::none};
constexpr StringSetting ports{"TCP_PORT_RANGE", "0", "Ports to listen on."};
constexpr const Setting* example_settings[] = {&tls, &seg_size, &ports};
constexpr SettingTable example{"Example", example_settings};
constexpr const SettingTable* tables[] = {&example};

constexpr StringSetting secret{"LISTENER_SECRET", "", "Never shown."};
constexpr const Setting* secret_settings[] = {&secret};
constexpr SettingTable secret_table{"Secret", secret_settings};
constexpr const SettingTable* tables_with_secret[] = {&example, &secret_table};

testing::AssertionResult contains(const std::string& text, const std::string& part)
{
    return testing::AssertionResult(text.find(part) != std::string::npos) << "in: " << text;
}

std::string error_of(const std::function<void()>& action, Status expected = UCS_ERR_INVALID_PARAM)
{
    try {
        action();
    } catch (const Error& error) {
        EXPECT_EQ(error.status(), expected);
        return error.what();
    }
    return "no error";
}

std::string printed(const Config& config, unsigned flags = UCS_CONFIG_PRINT_CONFIG)
{
    char buffer[4096] = {};
    FILE* stream = fmemopen(buffer, sizeof(buffer), "w");
    config.print(stream, "Title", static_cast<ucs_config_print_flags_t>(flags));
    std::fclose(stream);
    return buffer;
}

/// Gives each test an empty directory to work in, an empty environment and a log of its own.
class ConfigTest : public testing::Test {
protected:
    void SetUp() override
    {
        environ = variables_.data();
        std::string directory = testing::TempDir() + "weft-config-XXXXXX";
        ASSERT_NE(mkdtemp(directory.data()), nullptr);
        scratch_ = directory;
        fs::current_path(scratch_);
    }

    void TearDown() override
    {
        environ = old_environment_;
        fs::current_path(old_directory_);
        fs::remove_all(scratch_);
    }

    /// `variable` is a literal NAME=value.
    void set(const char* variable)
    {
        variables_.insert(variables_.end() - 1, const_cast<char*>(variable));
        environ = variables_.data();
    }

    void unset_all()
    {
        variables_ = {nullptr};
        environ = variables_.data();
    }

    /// The action fails with a message that has `part`, and neither that nor the log says "hunter".
    testing::AssertionResult fails_discreetly(const std::function<void()>& action,
                                              const std::string& part)
    {
        const std::string error = error_of(action);
        const std::string said = to_upper(error + log_.take());
        return contains(said, "HUNTER") ? testing::AssertionFailure() << said
                                        : contains(error, part);
    }

    static void write(const fs::path& path, const std::string& text)
    {
        fs::create_directories(fs::absolute(path).parent_path());
        std::ofstream(path) << text;
    }

    static size_t read_seg_size(const char* prefix = "")
    {
        return Config::read(tables, prefix, "named.conf").get(seg_size);
    }

    LogCapture log_;

private:
    char** old_environment_ = environ;
    std::vector<char*> variables_{nullptr};
    fs::path old_directory_ = fs::current_path();
    fs::path scratch_;
};

TEST_F(ConfigTest, EachSourceOverridesTheOneBefore)
{
    set("HOME=home");
    set("UCX_CONFIG_DIR=dir");
    EXPECT_EQ(read_seg_size(), 8192U);
    size_t size = 0;
    for (const char* file : {"home/ucx.conf", "dir/ucx.conf", "ucx.conf", "named.conf"}) {
        write(file, format("UCX_SEG_SIZE=%zu", ++size));
        EXPECT_EQ(read_seg_size(), size) << file;
    }
    for (const char* variable :
         {"ucx_seg_size=5", "UCX_SEG_SIZE=6", "UCX_MPI_SEG_SIZE=7", "MPI_UCX_SEG_SIZE=8"}) {
        set(variable);
        EXPECT_EQ(read_seg_size("MPI"), ++size) << variable;
    }
    EXPECT_EQ(read_seg_size(), 6U);
    EXPECT_EQ(read_seg_size("OSHMEM"), 6U);
    EXPECT_EQ(Config::defaults(tables).get(seg_size), 8192U);
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, OrderOfTheEnvironmentDoesNotMatter)
{
    set("MPI_UCX_SEG_SIZE=1");
    set("UCX_SEG_SIZE=2");
    set("ucx_seg_size=3");
    set("_UCX_SEG_SIZE=4");
    EXPECT_EQ(read_seg_size("mpi"), 1U);
    EXPECT_EQ(read_seg_size(), 2U);
}

TEST_F(ConfigTest, PrefixDoesNotSwallowATransportsName)
{
    set("UCX_TCP_PORT_RANGE=7");
    EXPECT_EQ(Config::read(tables, "TCP").get(ports), "7");
}

TEST_F(ConfigTest, InstalledFileIsFoundRelativeToTheCode)
{
    const fs::path expected = fs::canonical("/proc/self/exe").parent_path() / "../etc/ucx/ucx.conf";
    EXPECT_EQ(usual_config_files({}).at(1), expected.string());
}

TEST_F(ConfigTest, ModifyChangesOneCopy)
{
    set("UCX_SEG_SIZE= '1k' ");
    const Config original = Config::read(tables);
    Config copy = original;
    copy.modify(" ucx_seg_size", "\"2K\"\r\n");
    EXPECT_EQ(copy.get(seg_size), 2048U);
    EXPECT_EQ(original.get(seg_size), 1024U);
    EXPECT_TRUE(copy.is_set(seg_size));
    EXPECT_FALSE(copy.is_set(tls));
}

TEST_F(ConfigTest, HowAFileWasTypedMakesNoDifference)
{
    using namespace std::string_literals;
    for (const std::string& text : {
             "\xef\xbb\xbfUCX_SEG_SIZE=1k\r\n"s,
             "# comment\r; another\rUCX_SEG_SIZE=1k\r"s,
             "\n\t ucx_Seg_Size = \"1 KB\"  # it's small\n"s,
             "export UCX_SEG_SIZE='1k' ; comment"s,
             "UCX_SEG_SIZE: 1024"s,
             "UCX_SEG_SIZE=bad\nUCX_SEG_SIZE=1k\nOTHER_UCX_SEG_SIZE=2k"s,
             "# 5 \u00b5s \U0001f600\nUCX_SEG_SIZE=1k"s,
         }) {
        write("ucx.conf", text);
        EXPECT_EQ(read_seg_size(), 1024U) << text;
    }
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, FileThatIsNotUtf8IsRefusedAsSuch)
{
    using namespace std::string_literals;
    for (const auto& [text, line] : {std::pair{"\xff\xfeU\0C\0X\0"s, 1},
                                     {"U\0C\0X\0"s, 1},
                                     {"UCX_SEG_SIZE=1\n# 5 \xb5s\n"s, 2},
                                     {"\n\n# \xed\xa0\x80"s, 3},
                                     {"# \xe2\x82"s, 1}}) {
        write("ucx.conf", text);
        EXPECT_EQ(error_of([] { read_seg_size(); }, UCS_ERR_IO_ERROR),
                  format("cannot read the settings in ./ucx.conf: line %d is not UTF-8 text; save "
                         "the file as UTF-8",
                         line));
    }
}

TEST_F(ConfigTest, FilesAndValuesHaveLimits)
{
    const auto refusal = [](const std::string& text) {
        write("ucx.conf", text);
        return error_of([] { read_seg_size(); });
    };
    EXPECT_TRUE(contains(refusal("\nUCX_" + std::string(1000000, 'A') + "=1"),
                         "ucx.conf:2: apart from comments, a ucx.conf has at most 4096 lines of at "
                         "most 4096 bytes"));
    std::string lines = "# " + std::string(10000, 'a') + "\n";
    for (int i = 0; i < 4096; ++i) {
        lines += "UCX_SEG_SIZE=1\n";
    }
    EXPECT_EQ(refusal(lines), "no error");
    EXPECT_TRUE(contains(refusal(lines + "UCX_SEG_SIZE=1"), "ucx.conf:4098: apart from comments"));
    EXPECT_TRUE(contains(refusal("UCX_TLS=a[0-1023],b[0-1023],c[0-1023],d[0-1023],e"),
                         "at most 4096 names"));

    Config config = Config::defaults(tables);
    const std::string error = error_of([&] { config.modify("TLS", std::string(4097, 'a')); });
    EXPECT_TRUE(
        contains(error, "a...' for UCX_TLS (from ucp_config_modify): expected at most 4096"));
    EXPECT_LT(error.size() + error_of([&] { config.modify(std::string(1000000, 'A'), ""); }).size(),
              500U);

    fs::remove("ucx.conf");
    fs::create_symlink("/dev/zero", "ucx.conf");
    EXPECT_TRUE(contains(error_of([] { read_seg_size(); }, UCS_ERR_IO_ERROR), "limit is 1 MiB"));
}

TEST_F(ConfigTest, PipeThatNobodyNamedIsNotWaitedFor)
{
    ASSERT_EQ(mkfifo("ucx.conf", 0600), 0);
    EXPECT_EQ(read_seg_size(), 8192U);
    EXPECT_TRUE(contains(log_.take(), "cannot read the settings in ./ucx.conf: it is a pipe"));
}

TEST_F(ConfigTest, WarningsHaveALimit)
{
    std::string text;
    for (int i = 0; i < 100; ++i) {
        text += format("UCX_FLOOD_%d=1\nflood\n", i);
    }
    write("flood/ucx.conf", text);
    set("UCX_CONFIG_DIR=flood");
    read_seg_size();
    const std::string warnings = log_.take();
    EXPECT_EQ(split(warnings, '\n').size(), 42U);
    EXPECT_TRUE(contains(warnings, "ignoring 80 more lines"));
    EXPECT_TRUE(contains(warnings, "80 more UCX_ names are not settings"));
}

TEST_F(ConfigTest, MistypedSecretInAFileIsAnErrorThatDoesNotRepeatIt)
{
    for (const char* text : {
             "UCX_LISTENER_SECRET hunter2",
             "UCX_LISTENER_SECRET hunter2==",
             "UCX_LISTENER_SECRET\thunter:2",
             "UCX_LISTENER_SECREThunter2=",
             "UCX_LISTNER_SECRET=hunter2",
             "UCX_LISTENER_SECERT=hunter2",
             "UCX_LISTENERSECRT=hunter2",
             "UCX_LISTENER_PASSWORD=hunter2",
             "UCX_SECRET=hunter2",
             "UCX_CUDA_LISTENER_SECRET=hunter2",
             "LISTENER_SECRET=hunter2",
             "UXC_LISTENER_SECRET=hunter2",
             "ucx-listener-secret: hunter2",
             "setenv UCX_LISTENER_SECRET hunter2",
             "set UCX_LISTENER_SECRET=hunter2",
             "UCX_LISTENER_SECRET=\nhunter2",
             "UCX_LISTENER_SECRET = #hunter2",
             "UCX_SEG_SIZE=1 UCX_LISTENER_SECRET=hunter2",
             "UCX_TCP_PORT_RANGE=1;UCX_LISTENER_SECRET=hunter2",
             "[all]\nsecret = hunter2",
             "[all]\nCPU vendr=*\nUCX_LISTENER_SECRET=hunter2",
         }) {
        write("ucx.conf", text);
        EXPECT_TRUE(fails_discreetly([] { Config::read(tables_with_secret); }, "ucx.conf:"))
            << text;
    }
}

TEST_F(ConfigTest, MistypedSecretInTheEnvironmentIsAnErrorThatDoesNotRepeatIt)
{
    for (const char* variable :
         {"UCX_LISTNER_SECRET=hunter2", "UCX_LISTENER_SECRET hunter2",
          "UCX_LISTENER_SECRET hunter=2",
          "UCX_LISTENER_SECREThunter2=", "UXC_LISTENER_SECRET=hunter2", "MPI_UCX_SECRET=hunter2",
          "UCX_LISTENER_SECRET=hunter2\nhunter3", "UCX_LOG_FILE=log UCX_LISTENER_SECRET=hunter2"}) {
        unset_all();
        set(variable);
        EXPECT_TRUE(
            fails_discreetly([] { Config::read(tables_with_secret, "MPI"); }, "environment"))
            << variable;
    }
    EXPECT_TRUE(fs::is_empty("."));
}

TEST_F(ConfigTest, ModifyDoesNotRepeatASecret)
{
    Config config = Config::defaults(tables_with_secret);
    for (const auto& pair : {std::pair{"LISTENER_SECRET=hunter2", ""},
                             {"hunter2", "LISTENER_SECRET"},
                             {"LISTNER_SECRET", "hunter2"},
                             {"CUDA_SECRET", "hunter2"},
                             {"LISTENER_SECRET", "hunter2\nhunter3"},
                             {"SEG_SIZE", "1 UCX_LISTENER_SECRET=hunter2"}}) {
        EXPECT_TRUE(
            fails_discreetly([&] { config.modify(pair.first, pair.second); }, "ucp_config_modify"))
            << pair.first;
    }
}

TEST_F(ConfigTest, WhatOnlyLooksLikeASecretIsNoMistake)
{
    write("ucx.conf", "UCX_LISTENER_SECRET=\n# my secret\nUCX_LISTENER_BACKLOG=5\n"
                      "UCX_LISTENER_SECRET=\"#UCX_SECRET=1\" # quoted\n"
                      "[other]\nCPU model=Abacus\nUCX_LISTENER_SECRET=theirs\n");
    for (const char* variable : {"UCX_TCP_PORT_RANGE=/run/ucx_secrets/a", "LISTENER_SECRET=theirs",
                                 "AWS_SECRET_ACCESS_KEY=a", "APP_UCX_LISTENER_SECRET=b"}) {
        set(variable);
    }
    EXPECT_EQ(Config::read(tables_with_secret).get(secret), "#UCX_SECRET=1");
    EXPECT_EQ(log_.take(), "");
    set("UCX_MPI_LISTENER_SECRET=c");
    EXPECT_EQ(Config::read(tables_with_secret).get(secret), "#UCX_SECRET=1");
    EXPECT_EQ(Config::read(tables_with_secret, "MPI").get(secret), "c");
}

TEST_F(ConfigTest, SectionsApplyOnlyToTheirHardware)
{
    const std::string vendor = "CPU vendor=" + Machine::detect().cpu_vendor + "\n";
    write("ucx.conf", "[mine]\n" + vendor + "UCX_SEG_SIZE=1\n[other]\nCPU model=Abacus\n" + vendor +
                          "\nUCX_SEG_SIZE=2\n[any]\nUCX_TLS=tcp\n");
    EXPECT_EQ(printed(Config::read(tables)), "UCX_TLS=tcp\nUCX_SEG_SIZE=1\nUCX_TCP_PORT_RANGE=0\n");
    EXPECT_EQ(log_.take(), "");

    write("ucx.conf", "[odd]\nGPU model=*\nUCX_SEG_SIZE=3\n");
    EXPECT_EQ(read_seg_size(), 8192U);
    EXPECT_TRUE(contains(log_.take(), "ucx.conf:2: ignoring this line: the conditions are"));
}

TEST_F(ConfigTest, StrayLinesAreReportedOnce)
{
    write("ucx.conf", "My settings\nSEG_SIZE=2\nUCX_SEG_SIZE=1\n");
    EXPECT_EQ(read_seg_size(), 1U);
    const std::string warnings = log_.take();
    EXPECT_TRUE(contains(warnings, "ucx.conf:1: ignoring this line: expected UCX_NAME=value"));
    EXPECT_TRUE(contains(warnings, "ucx.conf:2: ignoring this line: the name of a setting"));
    EXPECT_FALSE(contains(warnings, "My settings"));
    read_seg_size();
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, UnreadableFileFailsOnlyIfItWasNamed)
{
    fs::create_directory("ucx.conf");
    EXPECT_EQ(read_seg_size(), 8192U);
    EXPECT_TRUE(contains(log_.take(), "cannot read the settings in ./ucx.conf: Is a directory"));
    write("named.conf", std::string(size_t{2} << 20, '#'));
    EXPECT_EQ(error_of([] { read_seg_size(); }, UCS_ERR_IO_ERROR),
              "cannot read the settings in named.conf: it is too large; the limit is 1 MiB");
}

TEST_F(ConfigTest, BadValueNamesTheSettingItsSourceAndTheSyntax)
{
    write("named.conf", "\r\n\r\nUCX_SEG_SIZE=big\r\n");
    EXPECT_EQ(error_of([] { Config::read(tables, "", "named.conf"); }),
              "invalid value 'big' for UCX_SEG_SIZE (from named.conf:3): expected a size such as "
              "512, 8K or 1.5M");
    set("MPI_UCX_TLS=pigeon");
    EXPECT_EQ(error_of([] { Config::read(tables, "MPI"); }),
              "invalid value 'pigeon' for UCX_TLS (from environment variable MPI_UCX_TLS): there "
              "is no such transport");
}

TEST_F(ConfigTest, FailedModifyChangesNothing)
{
    Config config = Config::defaults(tables);
    const std::string before = printed(config);
    EXPECT_TRUE(contains(error_of([&] { config.modify("SEG_SIZE", "inf"); }), "ucp_config_modify"));
    EXPECT_TRUE(contains(error_of([&] { config.modify("TCP_PORT_RANGE", "1\n2"); }), "one line"));
    EXPECT_TRUE(contains(error_of([&] { config.modify("SEG_SIZ", "1"); }), "mean UCX_SEG_SIZE?"));
    EXPECT_TRUE(contains(log_.take(), "UCX_SEG_SIZ (from ucp_config_modify) is not a setting"));
    EXPECT_TRUE(contains(error_of([&] { config.modify("", "1"); }), "no such setting"));
    EXPECT_EQ(printed(config), before);
}

TEST_F(ConfigTest, MisspeltNameGetsOneWarningWithTheNearest)
{
    set("UCX_TSL=tcp");
    set("UCX_PORT_RANGE=1");
    set("UCX_IB_GID_INDX=3");
    write("ucx.conf", "UCX_QQQQQQQQ=1");
    EXPECT_TRUE(Config::read(tables).get(tls).all);
    const std::string warnings = log_.take();
    EXPECT_EQ(split(warnings, '\n').size(), 4U);
    for (const char* part : {"variable UCX_TSL) is not a setting; did you mean UCX_TLS?",
                             "did you mean UCX_TCP_PORT_RANGE?", "did you mean UCX_IB_GID_INDEX?",
                             "ucx.conf:1) is not a setting; 'ucx_info -c -f' lists"}) {
        EXPECT_TRUE(contains(warnings, part));
    }
    Config::read(tables);
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, PartOfTheTablesCannotJudgeNames)
{
    set("UCX_OF_ANOTHER_LAYER=y");
    set("UCX_TLS=tcp");
    EXPECT_FALSE(Config::read_part(tables).get(tls).all);
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, WarningCanBeSilenced)
{
    set("UCX_TLZ=tcp");
    set("UCX_WARN_UNUSED_ENV_VARS=n");
    Config::read(tables);
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, OpenUcxSettingsAreTakenQuietly)
{
    write("ucx.conf", "UCX_MM_SEND_OVERHEAD=am_short:40ns\nUCX_RC_MLX5_TM_ENABLE=y");
    for (const char* variable : {"UCX_MEMTYPE_CACHE=n", "UCX_CUDA_COPY_MAX_REG_RATIO=1.0",
                                 "UCX_ZE_COPY_ALLOC=md", "UCX_HOME=/opt/ucx"}) {
        set(variable);
    }
    Config config = Config::read(tables);
    for (const char* name :
         {"MAX_RMA_RAILS", "IB_PCI_RELAXED_ORDERING", "RC_FENCE", "RC_GDA_NUM_CHANNELS",
          "MAX_HCA_PER_GPU", "ADDRESS_VERSION", "RNDV_PIPELINE_ERROR_HANDLING", "MAX_COMPONENT_MDS",
          "SOCKADDR_TLS_PRIORITY", "FIFO_SIZE"}) {
        config.modify(name, "1");
        EXPECT_TRUE(contains(printed(config), format("\nUCX_%s=1\n", name)));
    }
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, ModifyFindsATransportsSettingByItsBareName)
{
    Config config = Config::defaults(tables);
    config.modify("PORT_RANGE", "10-20");
    EXPECT_EQ(config.get(ports), "10-20");
}

TEST_F(ConfigTest, PrintObeysItsFlags)
{
    Config config = Config::defaults(tables);
    config.modify("SEG_SIZE", "3072 kb");
    EXPECT_EQ(printed(config), "UCX_TLS=all\nUCX_SEG_SIZE=3M\nUCX_TCP_PORT_RANGE=0\n");
    EXPECT_EQ(printed(config, UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_COMMENT_DEFAULT),
              "# UCX_TLS=all\nUCX_SEG_SIZE=3M\n# UCX_TCP_PORT_RANGE=0\n");
    EXPECT_EQ(printed(config, UCS_CONFIG_PRINT_HEADER), "#\n# Title\n#\n\n");
    EXPECT_TRUE(contains(printed(config, UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC),
                         "# Size of a fragment.\n# Takes: a size such as 512, 8K or 1.5M\n"
                         "# Default: 8K\nUCX_SEG_SIZE=3M\n"));
}

TEST_F(ConfigTest, PrintedSettingsReadBack)
{
    Config config = Config::defaults(tables);
    config.modify("TLS", "^sm, tcp, eth[0-1023]");
    config.modify("TCP_PORT_RANGE", "a #b");
    write("ucx.conf", printed(config, UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER |
                                          UCS_CONFIG_PRINT_DOC));
    EXPECT_EQ(printed(Config::read(tables)), printed(config));
    EXPECT_EQ(log_.take(), "");
}

TEST_F(ConfigTest, LogLevelLastsUntilItIsSetAgain)
{
    set("UCX_LOG_LEVEL=Data");
    Config::read(tables);
    log::configure(Config::defaults(tables));
    EXPECT_TRUE(log::enabled(UCS_LOG_LEVEL_TRACE_DATA));
    EXPECT_FALSE(log::enabled(UCS_LOG_LEVEL_TRACE_ASYNC));
    set("UCX_LOG_LEVEL=loud");
    EXPECT_TRUE(contains(error_of([] { Config::read(tables); }), "one of fatal, error, warn"));
}

TEST_F(ConfigTest, LogGoesWhereItIsSent)
{
    Config config = Config::defaults(tables);
    const auto log_to = [&](const char* target) {
        config.modify("LOG_FILE", target);
        log::configure(config);
    };
    log_to("missing/log");
    EXPECT_TRUE(contains(log_.take(), "cannot open the log file missing/log: No such file"));

    for (const char* target : {"%h.%p.log", "other.log", "%h.%p.log"}) {
        log_to(target);
        log::warn("to %s", target);
    }
    char host[256];
    ASSERT_EQ(gethostname(host, sizeof(host)), 0);
    const std::string own = read_text_file(format("%s.%d.log", host, getpid()).c_str(), 4096).text;
    EXPECT_EQ(split(own, '\n').size(), 2U);
    EXPECT_TRUE(read_text_file("other.log", 4096).text.ends_with("to other.log\n"));

    log_to("STDOUT");
    EXPECT_EQ(log::redirect(-1), STDOUT_FILENO);
}

} // namespace
} // namespace weft::test
