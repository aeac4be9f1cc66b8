// The OBJ back end against a real server that checks signatures: see test/storage/with-s3.sh.
#include "support.h"

#include <cstdio>
#include <deque>

namespace weft::agent::test {
namespace {

class S3Server : public testing::Test {
protected:
    void SetUp() override
    {
        if (!std::getenv("WEFT_TEST_S3"))
            GTEST_SKIP() << "there is no S3 server; run this under test/storage/with-s3.sh";
        backend = make_obj_backend({{"part_size", "5M"}});
    }

    static Store object(const std::string& key)
    {
        return {.kind = Kind::obj,
                .name = key,
                .bucket = std::getenv("AWS_DEFAULT_BUCKET"),
                .key = key};
    }

    /// What a second client, with a signer of its own, gets from the bucket.
    static std::string fetch(const std::string& target)
    {
        const std::string command =
            "curl --silent --max-time 20 --aws-sigv4 aws:amz:$AWS_REGION:s3 "
            "--user $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY "
            "--header x-amz-content-sha256:UNSIGNED-PAYLOAD "
            "$AWS_ENDPOINT_URL/$AWS_DEFAULT_BUCKET'" +
            target + "'";
        const std::shared_ptr<std::FILE> pipe(popen(command.c_str(), "r"), pclose); // NOLINT
        std::string output;
        char buffer[64 * kib];
        while (!std::feof(pipe.get()) && !std::ferror(pipe.get()))
            output.append(buffer, std::fread(buffer, 1, sizeof buffer, pipe.get()));
        return output;
    }

    Outcome read(Accesses accesses) { return run(*backend, Op::read, std::move(accesses)); }
    Outcome write(Accesses accesses) { return run(*backend, Op::write, std::move(accesses)); }

    std::unique_ptr<Backend> backend;
};

TEST_F(S3Server, KeepsAwkwardKeysApart)
{
    std::deque<Store> stores;
    for (const char* key : {"a b", "a+b", "a%20b", "a%2Bb", "100%", "grüße/模型 ключ", "q?x=1#y",
                            "~!$()*,;=:@[]", " edges "})
        stores.push_back(object(key));
    const Data source(100 * stores.size(), 1);
    const Data copy(100 * stores.size(), 2);
    Accesses out;
    Accesses back;
    for (std::size_t i = 0; i < stores.size(); i++) {
        out.push_back({source.at(100 * i), &stores[i], 0, 100});
        back.push_back({copy.at(100 * i), &stores[i], 0, 100});
    }
    ASSERT_TRUE(succeeded(write(out)));
    ASSERT_TRUE(succeeded(read(back)));
    EXPECT_TRUE(same(copy.text(), source.text()));
    const std::string listing = fetch("?list-type=2");
    for (const Store& store : stores)
        EXPECT_NE(listing.find("<Key>" + store.key + "</Key>"), std::string::npos) << store.key;
}

TEST_F(S3Server, GathersAWriteAndScattersRanges)
{
    const Store store = object("ranges");
    const Data source(3000, 1);
    const Data copy(3000, 2);
    ASSERT_TRUE(
        succeeded(write({{source.at(), &store, 1000, 2000}, {source.at(2000), &store, 0, 1000}})));
    const std::string stored = std::string(source.text(2000)).append(source.text(0, 2000));
    EXPECT_TRUE(same(fetch("/ranges"), stored));

    const Accesses ranges = {{copy.at(), &store, 2999, 1},
                             {copy.at(10), &store, 5, 1000},
                             {copy.at(1100), &store, 1005, 300},
                             {copy.at(1500), &store, 900, 500}};
    ASSERT_TRUE(succeeded(read(ranges)));
    for (const Access& range : ranges)
        EXPECT_TRUE(same(copy.text(range.host - copy.at(), range.length),
                         stored.substr(range.offset, range.length)));
}

TEST_F(S3Server, WritesLongObjectsInParts)
{
    const Data source(11 * mib + 1, 1);
    for (const char* key : {"long", "long é+% key"}) {
        const Store store = object(key);
        const Data copy(11 * mib + 1, 2);
        ASSERT_TRUE(succeeded(write({{source.at(3 * mib), &store, 3 * mib, 8 * mib + 1},
                                     {source.at(), &store, 0, 3 * mib}})));
        ASSERT_TRUE(succeeded(read({copy.whole(store)})));
        EXPECT_TRUE(same(copy.text(), source.text()));
    }
    EXPECT_TRUE(same(fetch("/long"), source.text()));
    // The ETag of a multipart object ends in the number of its parts.
    const std::string listing = fetch("?list-type=2&prefix=long");
    EXPECT_NE(listing.find("-3&#34;</ETag>"), std::string::npos) << listing;
}

TEST_F(S3Server, WriteReplacesTheObjectAndShortReadIsAnError)
{
    const Store store = object("replaced");
    const Data data(2000, 1);
    ASSERT_TRUE(succeeded(write({data.whole(store)})));
    ASSERT_TRUE(succeeded(write({{data.at(), &store, 0, 500}})));
    EXPECT_TRUE(failed(read({data.whole(store)}), Errc::io, "has only 500 bytes"));
    EXPECT_TRUE(failed(read({data.whole(store, 500)}), Errc::io, "ends before offset 500"));
}

TEST_F(S3Server, NamesWhatIsMissing)
{
    const Data data(10, 1);
    Store store = object("missing");
    EXPECT_TRUE(failed(read({data.whole(store)}), Errc::not_found, "NoSuchKey"));
    store.bucket = "no-such-bucket";
    EXPECT_TRUE(failed(read({data.whole(store)}), Errc::not_found, "NoSuchBucket"));
}

TEST_F(S3Server, RefusesAWrongSecret)
{
    backend = make_obj_backend(
        {{"access_key", std::getenv("AWS_ACCESS_KEY_ID")}, {"secret_key", "wrong"}});
    const Data data(10, 1);
    const Store store = object("forged");
    EXPECT_TRUE(failed(write({data.whole(store)}), Errc::denied, "SignatureDoesNotMatch"));
    EXPECT_NE(fetch("/forged").find("NoSuchKey"), std::string::npos);
}

} // namespace
} // namespace weft::agent::test
