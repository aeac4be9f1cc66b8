// AWS's shared config and credentials files. Only the test that has a mock server sends anything.
#include "agent/storage/s3/config.h"
#include "mock_server.h"

#include <filesystem>

namespace weft::agent::test {
namespace {

class S3Profile : public testing::Test {
protected:
    S3Profile()
    {
        std::filesystem::create_directory(home.path(".aws"));
        credentials("[default]\n" + keys("default") + "[work]\n" + keys("work"));
    }

    static std::string keys(const std::string& who)
    {
        return "aws_access_key_id = " + who + "\naws_secret_access_key = hush\n";
    }

    void config(const std::string& text) const { home.write(".aws/config", text); }
    void credentials(const std::string& text) const { home.write(".aws/credentials", text); }

    static std::string url(const Settings& settings = {})
    {
        const s3::Config found(settings);
        return found.url_of(found.locate("b"));
    }

    static std::string signer() { return s3::Config({}).credentials.access_key; }

    static testing::AssertionResult refused(Errc code, std::string_view words)
    {
        const Outcome outcome = thrown_by([] { url(); });
        if (failed(outcome, code, "hush"))
            return testing::AssertionFailure() << "it repeats a secret: " << outcome->what();
        return failed(outcome, code, words);
    }

    Scratch home;
    CleanEnvironment environment{home};
};

TEST_F(S3Profile, TakesObjectsToItsOwnServerInItsOwnRegion)
{
    const Certificate certificate("IP:127.0.0.1");
    MockServer server([](const Heard&, std::size_t) { return Answer{}; }, &certificate);
    config("[default]\nregion = us-west-1\n[profile work]\nregion = lab-1\nendpoint_url = " +
           server.url() + "\nca_bundle = " + home.write("lab.pem", certificate.pem()) + '\n');
    environment.set("AWS_PROFILE", "work");
    ASSERT_EQ(url(), server.url() + "/b") << "nothing may be sent anywhere else";

    const Data data(1000, 1);
    const Store object{.kind = Kind::obj, .bucket = "b", .key = "k"};
    ASSERT_TRUE(succeeded(run(*make_obj_backend({}), Op::write, {data.whole(object)})));
    const Heard request = server.heard().at(0);
    EXPECT_TRUE(same(request.body, data.text()));
    EXPECT_NE(request.headers.at("authorization").find("Credential=work/"), std::string::npos);
    EXPECT_NE(request.headers.at("authorization").find("/lab-1/s3/"), std::string::npos);
}

TEST_F(S3Profile, RanksEndpointsAsTheAwsToolsDo)
{
    const std::string services = "[services local]\nsqs =\n  endpoint_url = sqs.test\n";
    const std::string profile = "[default]\nendpoint_url = profile.test\nservices = local\n";
    config("[default]\ns3 =\n  endpoint_url = plugin.test\n");
    EXPECT_EQ(url(), "https://plugin.test/b");
    config(profile + services);
    EXPECT_EQ(url(), "https://profile.test/b");
    config(profile + services + "s3 =\n\tendpoint_url = service.test\n");
    EXPECT_EQ(url(), "https://service.test/b");
    environment.set("AWS_ENDPOINT_URL", "any.test");
    EXPECT_EQ(url(), "https://any.test/b");
    environment.set("AWS_ENDPOINT_URL_S3", "s3.test");
    EXPECT_EQ(url(), "https://s3.test/b");

    config(profile + "ignore_configured_endpoint_urls = True\n" + services);
    EXPECT_EQ(url(), "https://b.s3.us-east-1.amazonaws.com");
    EXPECT_EQ(url({{"endpoint", "given.test"}}), "https://given.test/b");
    environment.set("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false");
    EXPECT_EQ(url(), "https://s3.test/b");
    environment.set("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "0");
    EXPECT_TRUE(refused(Errc::invalid_argument, "URLS must be true or false"));
}

TEST_F(S3Profile, GivesWhatNoSettingOrVariableDoes)
{
    config("[default]\ns3 =\n    addressing_style = path\nregion = eu-1\nmax_attempts = 9\n"
           "[profile work]\nuse_fips_endpoint = true\nuse_dualstack_endpoint = true\n");
    EXPECT_EQ(url(), "https://s3.eu-1.amazonaws.com/b");
    EXPECT_EQ(s3::Config({}).max_attempts, 9U);
    environment.set("AWS_DEFAULT_REGION", "eu-2");
    EXPECT_EQ(url({{"addressing", "virtual"}}), "https://b.s3.eu-2.amazonaws.com");
    EXPECT_EQ(url({{"addressing", "virtual"}, {"endpoint", "[::1]:9"}}), "https://[::1]:9/b");
    environment.set("AWS_DEFAULT_PROFILE", "work");
    EXPECT_EQ(url(), "https://b.s3-fips.dualstack.eu-2.amazonaws.com");
    home.write("other", "[profile work]\nendpoint_url = other.test\n");
    environment.set("AWS_CONFIG_FILE", "~/other");
    EXPECT_EQ(url(), "https://other.test/b");
}

TEST_F(S3Profile, TakesKeysFromOneFile)
{
    config("[default]\naws_session_token = stale\n" + keys("config") + "[profile \"my lab\"]\n" +
           keys("lab"));
    EXPECT_EQ(signer(), "default");
    EXPECT_EQ(s3::Config({}).credentials.session_token, "");
    environment.set("AWS_PROFILE", "my lab");
    EXPECT_EQ(signer(), "lab");
    credentials("[my lab]\naws_access_key_id = half\n");
    EXPECT_TRUE(refused(Errc::invalid_argument, "has only aws_access_key_id in"));
}

TEST_F(S3Profile, ThatIsAbsentIsAnErrorEvenWithKeysAtHand)
{
    environment.set("AWS_ACCESS_KEY_ID", "other");
    environment.set("AWS_SECRET_ACCESS_KEY", "hush");
    environment.set("AWS_PROFILE", "wrok");
    EXPECT_TRUE(refused(Errc::invalid_argument, "AWS_PROFILE names the profile 'wrok'"));
}

TEST_F(S3Profile, ThatNeedsAServiceOrAProgramIsRefusedByName)
{
    for (const std::string key : {"role_arn", "sso_session", "sso_start_url"}) {
        config("[default]\n" + key + " = hush\n");
        EXPECT_TRUE(refused(Errc::unsupported, key + " in " + home.path("./.aws/config")));
    }
    config("[default]\ncredential_process = hush\n" + keys("config"));
    EXPECT_EQ(signer(), "default");
    credentials("");
    EXPECT_TRUE(refused(Errc::unsupported, "credential_process"));
    environment.set("AWS_WEB_IDENTITY_TOKEN_FILE", "hush");
    EXPECT_TRUE(refused(Errc::unsupported, "AWS_WEB_IDENTITY_TOKEN_FILE"));
    environment.set("AWS_ACCESS_KEY_ID", "exported");
    environment.set("AWS_SECRET_ACCESS_KEY", "hush");
    EXPECT_EQ(signer(), "exported");
}

TEST_F(S3Profile, NeverFallsBackOnAmazonOverAMistake)
{
    environment.set("AWS_PROFILE", "work");
    const std::pair<std::string, const char*> cases[] = {
        {"[work]\nendpoint_url = a.test\n", "put it under [profile work]"},
        {"[profile work]\nservices = absent\n", "the name of a [services NAME] section"},
        {"[profile work]\nservices = s\n[services s]\ns3 =\nendpoint_url = a.test\n", "indented"},
        {"[profile work\nendpoint_url = a.test\n", "line 1 of"},
        {"[profile work]\n\nendpoint_url https://hush.test\n", "line 3 of"},
        {"[profile work]\nhush\n", "line 2 of"},
        {"endpoint_url = a.test\n", "before any section"},
        {std::string("\xFF\xFE[\0p\0", 6), "save it as UTF-8"},
        {"[profile work]\n# caf\xe9\n", "is not UTF-8 text"},
        {std::string(4 * mib + 1, '\n'), "limit of 4 MiB"}};
    for (const auto& [text, words] : cases) {
        config(text);
        EXPECT_TRUE(refused(Errc::invalid_argument, words));
    }
    environment.set("AWS_CONFIG_FILE", "/dev/zero");
    EXPECT_TRUE(refused(Errc::invalid_argument, "limit of 4 MiB"));
    environment.set("AWS_CONFIG_FILE", home.path(".aws"));
    EXPECT_TRUE(refused(Errc::denied, "directory"));
    environment.set("AWS_CONFIG_FILE", home.path("absent"));
    EXPECT_TRUE(refused(Errc::not_found, home.path("absent")));
    EXPECT_EQ(url({{"endpoint", "a.test"}, {"access_key", "a"}, {"secret_key", "b"}}),
              "https://a.test/b");
}

TEST_F(S3Profile, IsReadAsPeopleSaveIt)
{
    config("\xEF\xBB\xBF[ profile\twork ] ; the lab\r\n"
           "# endpoint_url = old.test\r\n"
           "\r\n"
           "  Endpoint_URL=http://lab.test:9000 # since May\r\n"
           "  s3 = ; tuning\r\n"
           "    ; none\r\n"
           "    addressing_style = virtual\r\n"
           "  region: lab-1");
    credentials("\xEF\xBB\xBF[work]\r\naws_access_key_id=a#b;c\r\naws_secret_access_key=d\r\n");
    environment.set("AWS_PROFILE", "work");
    EXPECT_EQ(url(), "http://b.lab.test:9000");
    EXPECT_EQ(s3::Config({}).region, "lab-1");
    EXPECT_EQ(signer(), "a#b;c");
}

} // namespace
} // namespace weft::agent::test
