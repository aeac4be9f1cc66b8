#include "agent/storage/s3/work.h"

#include <algorithm>

namespace weft::agent::s3 {
namespace {

std::string xml_escaped(const std::string& text)
{
    std::string escaped;
    for (const char c : text)
        escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : std::string(1, c);
    return escaped;
}

std::string list_parts(const std::vector<std::string>& etags)
{
    std::string document =
        "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">";
    for (std::size_t i = 0; i < etags.size(); i++)
        document += "<Part><PartNumber>" + std::to_string(i + 1) + "</PartNumber><ETag>" +
                    xml_escaped(etags[i]) + "</ETag></Part>";
    return document + "</CompleteMultipartUpload>";
}

Request request_for(const char* method, const Store& store, Fields query = {})
{
    return {method, store.bucket, store.key, std::move(query)};
}

Calls abort_upload(const std::string& bucket, const std::string& key, const std::string& id)
{
    Calls calls;
    if (!id.empty())
        calls.push_back({{"DELETE", bucket, key, {{"uploadId", id}}}});
    return calls;
}

Request carrying(Request request, Extent extent)
{
    request.offset = extent.offset;
    request.data = std::move(extent.data);
    return request;
}

} // namespace

/// A multipart upload. A server keeps its parts, and charges for them, until it is completed or
/// aborted, so one that is dropped half-way aborts itself.
class Work::Upload : NonMovable {
public:
    Upload(Client& client, const Store& store, std::vector<Extent> parts)
        : store(store), parts(std::move(parts)), etags(this->parts.size()), client_(client)
    {}

    ~Upload() { client_.send(std::move(abort_)); }

    void begun(std::string given_id)
    {
        id = std::move(given_id);
        if (id.empty())
            throw Error(Errc::io, "the server gives the multipart upload no ID");
        abort_ = abort_upload(store.bucket, store.key, id);
    }

    /// Returns whether it was the last.
    bool part_stored(std::size_t index, const std::string& etag)
    {
        if (etag.empty())
            throw Error(Errc::io, "the server gives a part no ETag");
        etags[index] = etag;
        return ++stored_ == etags.size();
    }

    void completed(const std::string& document)
    {
        if (document.find("CompleteMultipartUploadResult") == std::string::npos)
            throw Error(Errc::io, "the server does not confirm the multipart upload");
        abort_.clear();
    }

    const Store& store;
    std::vector<Extent> parts;
    std::vector<std::string> etags;
    std::string id;

private:
    Client& client_;
    std::size_t stored_ = 0;
    Calls abort_;
};

Work::Work(Client& client, Op op, std::shared_ptr<StopFlag> stop, const Versions& versions)
    : client_(client), op_(op), stop_(std::move(stop)),
      versions_(versions ? versions : std::make_shared<Versions::element_type>())
{}

Work::~Work()
{
    if (!error_ && unanswered_ != 0)
        error_ = cancellation();
    if (done_)
        done_(std::move(error_));
}

Calls Work::plan(std::span<const Access> accesses)
{
    const std::uint64_t part_size = client_.config().part_size;
    Calls calls;
    for (Extent& extent : join(accesses)) {
        if (op_ == Op::read)
            for (Extent& range : cut(extent, part_size))
                calls.push_back(get(std::move(range)));
        else if (extent.length <= part_size)
            calls.push_back(put(std::move(extent)));
        else
            calls.push_back(begin_upload(extent));
    }
    return calls;
}

Call Work::call(const Store& store, Request request, Then then)
{
    // Members die in reverse, so an upload has asked to be aborted before the end is reported.
    struct Answer {
        std::shared_ptr<Work> work;
        const Store* store;
        Then then;

        void operator()(const Reply& reply) const { work->answered(*store, reply, then); }
    };
    unanswered_++;
    return {std::move(request), Answer{shared_from_this(), &store, std::move(then)}, stop_};
}

void Work::answered(const Store& store, const Reply& reply, const Then& then)
{
    unanswered_--;
    if (reply.error)
        return fail(store, reply.error->code(), reply.error->what());
    try {
        if (then)
            then(reply);
    } catch (const std::exception& error) {
        fail(store, Errc::io, error.what());
    }
}

void Work::fail(const Store& store, Errc code, const std::string& cause)
{
    if (!error_)
        error_ = Error(code, (op_ == Op::read ? "cannot read " : "cannot write ") + store.name +
                                 ": " + cause);
    *stop_ = true;
    client_.sweep();
}

Call Work::get(Extent range)
{
    const Store& store = *range.store;
    return call(store, carrying(request_for("GET", store), std::move(range)),
                [this, &store](const Reply& reply) {
                    const auto first = versions_->try_emplace(&store, reply.etag);
                    if (first.first->second != reply.etag)
                        throw Error(Errc::io, "it was replaced during the read; read it again");
                });
}

Call Work::put(Extent object)
{
    const Store& store = *object.store;
    return call(store, carrying(request_for("PUT", store), std::move(object)));
}

Call Work::begin_upload(const Extent& object)
{
    const std::uint64_t part_size =
        std::max(client_.config().part_size, (object.length + max_parts - 1) / max_parts);
    const auto upload = std::make_shared<Upload>(client_, *object.store, cut(object, part_size));
    Call beginning = call(upload->store, request_for("POST", upload->store, {{"uploads", ""}}),
                          [this, upload](const Reply& reply) {
                              upload->begun(xml_value(reply.document, "UploadId"));
                              send_parts(upload);
                          });
    // Only the answer tells the ID with which to abort what the server has begun.
    beginning.undo = [&client = client_, bucket = upload->store.bucket,
                      key = upload->store.key](const Reply& reply) {
        client.send(abort_upload(bucket, key, xml_value(reply.document, "UploadId")));
    };
    return beginning;
}

void Work::send_parts(const std::shared_ptr<Upload>& upload)
{
    Calls calls;
    for (std::size_t i = 0; i < upload->parts.size(); i++) {
        Request request =
            request_for("PUT", upload->store,
                        {{"partNumber", std::to_string(i + 1)}, {"uploadId", upload->id}});
        calls.push_back(call(upload->store,
                             carrying(std::move(request), std::move(upload->parts[i])),
                             [this, upload, i](const Reply& reply) {
                                 if (upload->part_stored(i, reply.etag))
                                     complete_upload(upload);
                             }));
    }
    client_.send(std::move(calls));
}

void Work::complete_upload(const std::shared_ptr<Upload>& upload)
{
    Request request = request_for("POST", upload->store, {{"uploadId", upload->id}});
    request.document = list_parts(upload->etags);
    Calls calls;
    calls.push_back(call(upload->store, std::move(request),
                         [upload](const Reply& reply) { upload->completed(reply.document); }));
    client_.send(std::move(calls));
}

} // namespace weft::agent::s3
