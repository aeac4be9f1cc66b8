// The OBJ back end's settings, and its conduct towards servers that fail, stall or lie.
#include "agent/storage/s3/config.h"
#include "mock_server.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace weft::agent::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* secret = "the/secret+key";
constexpr const char* token = "the/session+token=";

Answer refusal(int status, const std::string& code, const std::string& message = "No.")
{
    return {status, "<Error><Code>" + code + "</Code><Message>" + message + "</Message></Error>"};
}

/// What a sound server says to each step of a multipart upload.
Answer upload_step(const Heard& request)
{
    if (request.target.ends_with("?uploads="))
        return {200, "<Result><UploadId>id&amp;1</UploadId></Result>"};
    if (request.method == "PUT")
        return {200, "", "etag: \"" + std::to_string(request.body.size()) + "\"\r\n"};
    return {200, "<CompleteMultipartUploadResult/>"};
}

class S3Mock : public testing::Test {
protected:
    static Settings with_credentials(Settings settings)
    {
        settings.insert({{"access_key", "id"}, {"secret_key", secret}, {"session_token", token}});
        return settings;
    }

    void start(MockServer::Script script, Settings settings = {},
               const Certificate* certificate = nullptr)
    {
        backend.reset();
        server.emplace(std::move(script), certificate);
        settings.insert({{"endpoint", server->url()}, {"backoff_ms", "1"}, {"part_size", "5M"}});
        backend = make_obj_backend(with_credentials(settings));
    }

    void always(const Answer& answer, const Settings& settings = {},
                const Certificate* certificate = nullptr)
    {
        start([answer](const Heard&, std::size_t) { return answer; }, settings, certificate);
    }

    Outcome read(const Data& data, std::uint64_t offset = 0)
    {
        return run(*backend, Op::read, {data.whole(object, offset)});
    }

    Outcome write(const Data& data) { return run(*backend, Op::write, {data.whole(object)}); }

    /// Closes the back end, so that it has cleaned up. Returns its DELETE, or else its last method.
    std::string ending()
    {
        backend.reset();
        for (const Heard& request : server->heard())
            if (request.method == "DELETE")
                return "DELETE " + request.target;
        return server->heard().back().method;
    }

    Scratch scratch;
    CleanEnvironment environment{scratch};
    const Store object{
        .kind = Kind::obj, .name = "s3://bucket/key", .bucket = "bucket", .key = "key"};
    const Data small{1000, 1};
    std::optional<MockServer> server;
    std::unique_ptr<Backend> backend;
};

const char* const aborted = "DELETE /bucket/key?uploadId=id%261";

// The examples in Amazon's "Signature Calculations for the Authorization Header".
TEST(S3Signature, MatchesAmazonsExamples)
{
    const auto signature = [](const char* path, const s3::Fields& query, s3::Fields headers) {
        headers["host"] = "examplebucket.s3.amazonaws.com";
        const std::string line =
            s3::sign({"GET", path, s3::encode_query(query), headers, s3::hash_payload({})},
                     {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", ""},
                     "us-east-1", 1369353600)["authorization"];
        return line.substr(line.rfind('=') + 1);
    };
    EXPECT_EQ(signature("/test.txt", {}, {{"range", "bytes=0-9"}}),
              "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
    EXPECT_EQ(signature("/", {{"prefix", "J"}, {"max-keys", "2"}}, {}),
              "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

/// These only work out URLs, and send nothing.
using S3Config = S3Mock;

TEST_F(S3Config, NamesTheBucketInTheHostOrThePath)
{
    const auto url = [](const Settings& settings, const char* bucket = "b") {
        const s3::Config config(with_credentials(settings));
        return config.url_of(config.locate(bucket));
    };
    EXPECT_EQ(url({}), "https://b.s3.us-east-1.amazonaws.com");
    EXPECT_EQ(url({{"region", "cn-north-1"}}, "a.b"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
    EXPECT_EQ(url({{"endpoint", "s3.test:443"}}), "https://s3.test/b");
    EXPECT_EQ(url({{"endpoint", "http://[::1]:9000/s3/"}}), "http://[::1]:9000/s3/b");
    EXPECT_EQ(url({{"endpoint", "s3.test"}, {"addressing", "virtual"}}), "https://b.s3.test");
    environment.set("AWS_ENDPOINT_URL", "http://any.test");
    EXPECT_EQ(url({}), "http://any.test/b");
    environment.set("AWS_ENDPOINT_URL_S3", "http://s3.test");
    EXPECT_EQ(url({}), "http://s3.test/b");
    EXPECT_EQ(url({{"endpoint", "given.test"}}), "https://given.test/b");
}

TEST_F(S3Config, TakesCredentialsFromSettingsThenVariablesThenAFile)
{
    const auto found = [](const Settings& settings) {
        const auto [key, its_secret, its_token] = s3::Config(settings).credentials;
        return key + ' ' + its_secret + ' ' + its_token;
    };
    environment.set("AWS_SHARED_CREDENTIALS_FILE", scratch.path("credentials"));
    scratch.write("credentials", "[default]\r\naws_access_key_id = a\r\naws_secret_access_key=b\r\n"
                                 "[work]\n# aws_access_key_id=x\naws_access_key_id=c\n"
                                 "aws_secret_access_key=d\naws_session_token=e==\n");
    EXPECT_EQ(found({}), "a b ");
    environment.set("AWS_PROFILE", "work");
    EXPECT_EQ(found({}), "c d e==");
    environment.set("AWS_ACCESS_KEY_ID", "f");
    EXPECT_TRUE(failed(thrown_by([&] { found({}); }), Errc::invalid_argument,
                       "has only AWS_ACCESS_KEY_ID"));
    environment.set("AWS_SECRET_ACCESS_KEY", "g");
    environment.set("AWS_SESSION_TOKEN", "h");
    EXPECT_EQ(found({}), "f g h");
    EXPECT_EQ(found({{"access_key", "i"}, {"secret_key", "j"}}), "i j ");
}

TEST_F(S3Config, RefusesBadSettingsWithoutRepeatingThem)
{
    const std::pair<std::string, std::string> cases[] = {{"endpoint", "https://me:hush@s3.test"},
                                                         {"endpoint", "ftp://hush.test"},
                                                         {"endpoint", "http://hush:port"},
                                                         {"secret_key", "hush\n"},
                                                         {"session_token", "hush\r\nX: y"},
                                                         {"region", "hush.test/"},
                                                         {"part_size", "1M"},
                                                         {"max_attempts", "0"},
                                                         {"ca_bundle", scratch.path("missing")},
                                                         {"secret", "hush"}};
    for (const auto& setting : cases) {
        const Outcome outcome = thrown_by([&] { s3::Config{with_credentials({setting})}; });
        EXPECT_TRUE(failed(outcome, Errc::invalid_argument, "'" + setting.first + "'"));
        EXPECT_FALSE(failed(outcome, Errc::invalid_argument, "hush")) << setting.first;
    }
}

TEST_F(S3Mock, AsksNoMetadataServiceForCredentials)
{
    server.emplace([](const Heard&, std::size_t) { return Answer{404}; });
    for (const char* name :
         {"AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
          "AWS_ENDPOINT_URL", "http_proxy"})
        environment.set(name, server->url());
    EXPECT_TRUE(failed(thrown_by([] { make_obj_backend({}); }), Errc::denied,
                       "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    EXPECT_EQ(server->connections(), 0U);
}

TEST_F(S3Mock, RefusesWritesThatDoNotCoverTheObject)
{
    always({});
    const auto refuses = [&](const Accesses& accesses, const char* words) {
        return failed(thrown_by([&] { backend->check(Op::write, accesses); }),
                      Errc::invalid_argument, words);
    };
    Store other = object;
    EXPECT_TRUE(refuses({small.whole(object, 1)}, "leaves out offset 0"));
    EXPECT_TRUE(
        refuses({small.whole(object, 1001), small.whole(object)}, "leaves out offset 1000"));
    EXPECT_TRUE(refuses({small.whole(object), small.whole(other, 999)}, "covers offset 999 twice"));
    EXPECT_TRUE(refuses({{nullptr, &object, 0, 1ULL << 50}}, "10,000 parts"));
    other.key = "";
    EXPECT_TRUE(refuses({small.whole(other)}, "a key has from 1 to 1024 bytes"));
    other = {.bucket = "../b", .key = "key"};
    EXPECT_TRUE(refuses({small.whole(other)}, "a bucket's name"));
}

TEST_F(S3Mock, SendsTheKeyAsItIsAndSignsTheBody)
{
    environment.set("AWS_REGION", "eu-west-9");
    always({});
    const Store odd{.bucket = "bucket", .key = "/a/../b c+%é?#"};
    ASSERT_TRUE(succeeded(run(*backend, Op::write, {small.whole(odd)})));
    Heard request = server->heard().at(0);
    const std::span<std::byte> body(small.at(), 1000);
    EXPECT_EQ(request.target, "/bucket//a/../b%20c%2B%25%C3%A9%3F%23");
    EXPECT_EQ(request.headers["x-amz-content-sha256"], s3::hash_payload({&body, 1}));
    EXPECT_EQ(request.headers["x-amz-security-token"], token);
    EXPECT_NE(request.headers["authorization"].find("/eu-west-9/s3/"), std::string::npos);
    for (const auto& [name, value] : request.headers)
        EXPECT_EQ(value.find(secret), std::string::npos) << name;
}

TEST_F(S3Mock, JoinsNeighboursIntoOneRangeAndDividesLongOnes)
{
    const Data stored(7 * mib, 2);
    const Data copy(7 * mib, 3);
    start([&](const Heard& request, std::size_t) { return range_of(stored.text(), request); },
          {{"connections", "1"}});
    ASSERT_TRUE(succeeded(run(*backend, Op::read,
                              {{copy.at(), &object, 110, 20},
                               {copy.at(mib), &object, mib, 6 * mib},
                               {copy.at(500), &object, 100, 10}})));
    std::string ranges;
    for (const Heard& request : server->heard())
        ranges += request.headers.at("range") + ' ';
    EXPECT_EQ(ranges, "bytes=100-129 bytes=1048576-6291455 bytes=6291456-7340031 ");
    EXPECT_TRUE(same(copy.text(0, 20), stored.text(110, 20)));
    EXPECT_TRUE(same(copy.text(500, 10), stored.text(100, 10)));
    EXPECT_TRUE(same(copy.text(mib), stored.text(mib)));
}

TEST_F(S3Mock, RetriesWhatFailsInPassing)
{
    const std::vector<Answer> failures = {refusal(503, "SlowDown"),
                                          refusal(400, "RequestTimeout"),
                                          {500},
                                          {429},
                                          {.manner = Answer::hang_up},
                                          {200, std::string(1000, 'x'), "", Answer::half}};
    const auto script = [&](const Heard& request, std::size_t index) {
        if (index < failures.size())
            return failures[index];
        return request.method == "GET" ? range_of(small.text(), request) : Answer{};
    };
    const Data copy(1000, 2);
    start(script, {{"max_attempts", "7"}});
    EXPECT_TRUE(succeeded(read(copy)));
    EXPECT_TRUE(same(copy.text(), small.text()));
    start(script, {{"max_attempts", "7"}});
    EXPECT_TRUE(succeeded(write(small)));
    EXPECT_TRUE(same(server->heard().at(6).body, small.text()));
}

// Only the least length of each pause is checked, which no load on the machine can break.
TEST_F(S3Mock, BacksOffAndThenGivesUp)
{
    environment.set("AWS_MAX_ATTEMPTS", "4");
    always(refusal(503, "SlowDown", "Less &lt;haste&gt;."), {{"backoff_ms", "40"}});
    EXPECT_TRUE(failed(read(small), Errc::io,
                       "cannot read s3://bucket/key: the server answers 503 SlowDown "
                       "(Less <haste>.) (tried 4 times)"));
    const auto heard = server->heard();
    ASSERT_EQ(heard.size(), 4U);
    for (unsigned i = 0; i < 3; i++)
        EXPECT_TRUE(heard[i + 1].time - heard[i].time >= 20ms * (1 << i)) << i;
}

TEST_F(S3Mock, HeedsRetryAfter)
{
    always({503, "", "Retry-After: 1\r\n"}, {{"max_attempts", "2"}});
    EXPECT_TRUE(failed(read(small), Errc::io, "tried 2 times"));
    EXPECT_TRUE(server->heard().at(1).time - server->heard().at(0).time >= 1s);
}

TEST_F(S3Mock, NeitherRetriesARefusalNorFollowsARedirect)
{
    const std::tuple<Answer, Errc, const char*> cases[] = {
        {refusal(403, "AccessDenied"), Errc::denied, "check the credentials"},
        {refusal(403, "RequestTimeTooSkewed"), Errc::denied, "clock"},
        {refusal(404, "NoSuchKey"), Errc::not_found, "NoSuchKey"},
        {{507}, Errc::no_space, "507"},
        {{307, "", "Location: /elsewhere\r\n"}, Errc::io, "region"},
        {{400, std::string(mib, '<')}, Errc::io, "answers 400"}};
    for (const auto& [answer, code, words] : cases) {
        always(answer);
        EXPECT_TRUE(failed(read(small), code, words));
        EXPECT_EQ(server->heard().size(), 1U) << words;
    }
    EXPECT_TRUE(same(small.text(), Data(1000, 1).text())) << "an error landed in the buffer";
}

TEST_F(S3Mock, GivesUpOnAServerThatIsSilentOrHangsUp)
{
    always({.manner = Answer::silence}, {{"timeout_s", "1"}, {"max_attempts", "1"}});
    EXPECT_TRUE(failed(read(small), Errc::timed_out, "127.0.0.1"));
    always({.manner = Answer::hang_up});
    EXPECT_TRUE(failed(write(small), Errc::disconnected, "tried 5 times"));
}

TEST_F(S3Mock, TakesOnlyTheRangeThatItAskedFor)
{
    const Data stored(5000, 2);
    const Data copy(2000, 3);
    always({200, std::string(stored.text())});
    EXPECT_TRUE(failed(read(copy, 1), Errc::io, "does not send the range"));
    always({206, std::string(stored.text()), "Content-Range: bytes 10-5009/6000\r\n"});
    EXPECT_TRUE(failed(read(copy, 1), Errc::io, "does not send the range"));
    EXPECT_TRUE(same(copy.text(), Data(2000, 3).text()));

    EXPECT_TRUE(succeeded(run(*backend, Op::read, {{copy.at(), &object, 10, 1000}})));
    EXPECT_TRUE(same(copy.text(0, 1000), stored.text(0, 1000)));
    EXPECT_TRUE(same(copy.text(1000), Data(2000, 3).text(1000))) << "the surplus was stored";
}

TEST_F(S3Mock, NoticesAnObjectBeingReplacedDuringARead)
{
    start([&](const Heard& request, std::size_t index) {
        return range_of(small.text(), request, std::to_string(index));
    });
    const Data copy(20, 2);
    EXPECT_TRUE(failed(
        run(*backend, Op::read, {{copy.at(), &object, 0, 10}, {copy.at(10), &object, 50, 10}}),
        Errc::io, "replaced during the read"));
}

TEST_F(S3Mock, KeepsSecretsOutOfErrorsAndOutput)
{
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    always(refusal(403, "Bad", std::string(token) + " the%2Fsession%2Btoken%3D\n" + secret));
    const Outcome outcome = write(small);
    backend.reset();
    EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
    EXPECT_TRUE(failed(outcome, Errc::denied, "403 Bad ([hidden] [hidden] [hidden])"));
}

TEST_F(S3Mock, VerifiesTheServersCertificateAndName)
{
    const Certificate genuine("IP:127.0.0.1");
    const Certificate impostor("IP:127.0.0.1");
    const Certificate misnamed("DNS:other.test");
    const auto expect_refused = [&](const Certificate& shown, const std::string& bundle) {
        always({}, {{"ca_bundle", bundle}}, &shown);
        EXPECT_TRUE(failed(write(small), Errc::disconnected, "AWS_CA_BUNDLE"));
        EXPECT_EQ(server->connections(), 1U);
        EXPECT_TRUE(server->heard().empty());
    };
    expect_refused(genuine, "");
    expect_refused(impostor, scratch.write("genuine.pem", genuine.pem()));
    expect_refused(misnamed, scratch.write("misnamed.pem", misnamed.pem()));

    environment.set("AWS_CA_BUNDLE", scratch.path("genuine.pem"));
    always({}, {}, &genuine);
    EXPECT_TRUE(succeeded(write(small)));
    EXPECT_TRUE(same(server->heard().at(0).body, small.text()));
}

TEST_F(S3Mock, UploadsPartsAndRetriesEachByItself)
{
    const Data data(5 * mib + 7, 2);
    // The first part fails once. So does the completion, after its status of 200 has been sent.
    start(
        [](const Heard& request, std::size_t index) {
            return index == 1   ? Answer{500}
                   : index == 4 ? refusal(200, "InternalError")
                                : upload_step(request);
        },
        {{"connections", "1"}});
    ASSERT_TRUE(succeeded(write(data)));
    EXPECT_EQ(ending(), "POST");
    const auto heard = server->heard();
    ASSERT_EQ(heard.size(), 6U);
    std::map<std::string, std::string> parts;
    for (const Heard& part : {heard[2], heard[3]})
        parts[part.target] = part.body;
    EXPECT_TRUE(same(parts["/bucket/key?partNumber=1&uploadId=id%261"], data.text(0, 5 * mib)));
    EXPECT_TRUE(same(parts["/bucket/key?partNumber=2&uploadId=id%261"], data.text(5 * mib)));
    EXPECT_NE(heard[5].body.find("1</PartNumber><ETag>\"5242880\"</ETag></Part>"
                                 "<Part><PartNumber>2</PartNumber><ETag>\"7\""),
              std::string::npos);
}

TEST_F(S3Mock, AbortsAnUploadThatFails)
{
    const Data data(5 * mib + 7, 2);
    const std::tuple<const char*, Answer, const char*> cases[] = {
        {"?partNumber=2", refusal(400, "BadDigest"), "BadDigest"},
        {"?partNumber=2", {}, "no ETag"},
        {"?uploadId", refusal(200, "InvalidPart"), "InvalidPart"},
        {"?uploadId", {}, "does not confirm"}};
    for (const auto& [step, answer, words] : cases) {
        start([step = step, answer = answer](const Heard& request, std::size_t) {
            return request.target.find(step) != std::string::npos ? answer : upload_step(request);
        });
        EXPECT_TRUE(failed(write(data), Errc::io, words));
        EXPECT_EQ(ending(), aborted) << words;
    }
}

TEST_F(S3Mock, RetriesAnAbortWhileItCloses)
{
    start(
        [](const Heard& request, std::size_t index) {
            return request.method == "POST" ? upload_step(request)
                                            : Answer{index == 1   ? 400
                                                     : index == 2 ? 503
                                                                  : 204};
        },
        {{"connections", "1"}, {"backoff_ms", "200"}});
    EXPECT_TRUE(failed(write(Data(5 * mib + 7, 2)), Errc::io, "400"));
    backend.reset();
    const auto heard = server->heard();
    ASSERT_EQ(heard.size(), 4U);
    EXPECT_EQ(heard[3].method + ' ' + heard[3].target, aborted);
}

TEST_F(S3Mock, LeavesNoConnectionToTheProgramsThatTheApplicationStarts)
{
    always({.manner = Answer::silence});
    const Running writing(*backend, Op::write, {small.whole(object)});
    server->heard(1);
    const unsigned long port = std::stoul(server->url().substr(server->url().rfind(':') + 1));
    int connections = 0;
    for (int fd = 0; fd < 1024; fd++) {
        sockaddr_in peer{};
        socklen_t length = sizeof peer;
        if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
            peer.sin_family == AF_INET && ntohs(peer.sin_port) == port) {
            connections++;
            EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
        }
    }
    EXPECT_EQ(connections, 1);
}

using S3Threads = S3Mock;

TEST_F(S3Threads, AnUploadThatIsCanceledAsItBeginsIsAborted)
{
    const Data data(5 * mib + 7, 2);
    std::promise<void> begun;
    std::promise<void> canceled;
    start([&](const Heard& request, std::size_t index) {
        if (index == 0) {
            begun.set_value();
            canceled.get_future().wait_for(deadline);
        }
        return upload_step(request);
    });
    {
        Running writing(*backend, Op::write, {data.whole(object)});
        begun.get_future().wait_for(deadline);
        writing.cancel();
        EXPECT_TRUE(failed(writing.wait(), Errc::canceled, "canceled"));
    }
    canceled.set_value();
    EXPECT_EQ(ending(), aborted);
}

TEST_F(S3Threads, CancelStopsAnUploadAndAbortsIt)
{
    const Data data(5 * mib + 7, 2);
    start(
        [](const Heard& request, std::size_t) {
            return request.method == "PUT" ? Answer{.manner = Answer::silence}
                                           : upload_step(request);
        },
        {{"timeout_s", "3600"}});
    {
        Running writing(*backend, Op::write, {data.whole(object)});
        server->heard(2);
        writing.cancel();
        EXPECT_TRUE(failed(writing.wait(), Errc::canceled, "canceled"));
    }
    EXPECT_EQ(ending(), aborted);
}

TEST_F(S3Threads, CancelReachesCallsThatPauseOrWaitInLine)
{
    start(
        [](const Heard&, std::size_t index) {
            return index == 0 ? Answer{503} : Answer{.manner = Answer::silence};
        },
        {{"connections", "1"}, {"timeout_s", "3600"}, {"backoff_ms", "20000"}});
    Running pausing(*backend, Op::read, {small.whole(object)});
    Running stalled(*backend, Op::read, {small.whole(object)});
    Running in_line(*backend, Op::read, {small.whole(object)});
    server->heard(2);
    for (Running* running : {&in_line, &pausing, &stalled}) {
        running->cancel();
        EXPECT_TRUE(failed(running->wait(), Errc::canceled, "canceled"));
    }
    EXPECT_EQ(server->heard().size(), 2U);
}

} // namespace
} // namespace weft::agent::test
