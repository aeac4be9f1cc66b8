// The asker connects first, so that it is the one to see each transport fail. Then the peer makes
// its own endpoint, which takes the same connection, and tells what only it can know.
#include "tools/info/explain.h"

#include "tools/info/doctor.h"
#include "tools/info/handles.h"
#include "tools/info/nvlink.h"
#include "tools/info/siblings.h"
#include "ucp/core/explanation.h"
#include "ucs/base/text.h"

#include <cstdlib>

namespace weft::info {
namespace {

/// It may come before the question, and the offer of a TrialMemory follows it.
constexpr std::string_view trial_request = "try NVLink";

/// One process's end.
class End {
public:
    /// Swaps addresses with the other.
    explicit End(const Line& line) : line_(line)
    {
        line.send(address_of_worker(worker_.get()));
        peer_address_ = hear();
    }

    std::string hear() const
    {
        return line_.receive([this] { ucp_worker_progress(worker_.get()); });
    }

    ucp_ep_h connect_to_peer()
    {
        if (endpoint_ == nullptr) {
            endpoint_ = connect(worker_.get(), peer_address_, false);
            finish_connecting(endpoint_, {worker_.get()});
        }
        return endpoint_;
    }

    /// It is the peer that reads, since that one lets no caller reach its memory.
    void ask_for_trial()
    {
        line_.send(std::string(trial_request) + memory_.emplace(context_.get(), true).offer());
        hear();
    }

    void do_trial(const std::string& offer)
    {
        memory_.emplace(context_.get(), false).get_from(offer, worker_.get(), connect_to_peer());
        line_.send("tried");
    }

private:
    /// A slow path is to be explained here, and not to end the connection.
    static Handle<ucp_context> make_tolerant_context()
    {
        const Handle<ucp_config_t> config = read_config();
        for (const char* name : {"ON_LOCAL_TCP", "ON_STAGING"}) {
            require(ucp_config_modify(config.get(), name, "allow"), "change a setting");
        }
        return make_context(config.get(), UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64);
    }

    const Line& line_;
    Handle<ucp_context> context_ = make_tolerant_context();
    std::optional<TrialMemory> memory_; ///< It outlives any operation that has timed out.
    Handle<ucp_worker> worker_ = make_worker(context_.get());
    std::string peer_address_;
    ucp_ep_h endpoint_ = nullptr;
};

std::string explanation_of(ucp_ep_h endpoint, const weft_question_t& question)
{
    char* text = nullptr;
    std::size_t length = 0;
    FILE* stream = open_memstream(&text, &length);
    if (stream == nullptr) {
        throw_errno("make room for an explanation");
    }
    const Status status = weft_ep_explain(endpoint, &question, stream);
    std::fclose(stream);
    const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
    require(status, "explain the endpoint");
    return {text, length};
}

/// The plan takes device memory to work, so this tries it.
std::string caveats_of(ucp_ep_h endpoint, ucs_memory_type_t type)
{
    const ucp::LaneInfo& lane = ucp::Endpoint::from(endpoint).session.config().lane();
    return type == UCS_MEMORY_TYPE_HOST ? "" : doubts_about(type, lane.adapter_takes(type));
}

bool may_use_nvlink(ucp_ep_h endpoint, const weft_question_t& question)
{
    const ucp::LaneInfo& lane = ucp::Endpoint::from(endpoint).session.config().lane();
    return lane.fabric_reaches(question.local_memory) &&
           lane.fabric_reaches(question.remote_memory);
}

/// After a trial. The explanation has said all, if that came as far as an export.
std::string caveat_of_nvlink(ucp_ep_h endpoint)
{
    const ucp::FabricEngine& fabric = ucp::Endpoint::from(endpoint).engines.fabric;
    return fabric.is_proved() || fabric.has_failed()
               ? ""
               : "  but a trial of NVLink found no fabric memory on this host, or a peer that does "
                 "not use it\n"
                 "    remedy: on both, give the process an IMEX channel, and allow cuda_ipc and "
                 "UCX_CUDA_IPC_ENABLE_MNNVL\n";
}

/// A question crosses the line as one letter for each field.
std::string encode(const weft_question_t& question)
{
    return {static_cast<char>(question.operation), static_cast<char>(question.local_memory),
            static_cast<char>(question.remote_memory), static_cast<char>(question.flags)};
}

/// The same transfer, as the other side sees it.
weft_question_t decode_mirrored(const std::string& text)
{
    const auto field = [&](std::size_t index, unsigned limit) {
        if (text.size() != 4 || static_cast<unsigned char>(text[index]) >= limit) {
            throw Error(UCS_ERR_INVALID_PARAM,
                        "the question is not understood; run the same release of Weft on both");
        }
        return static_cast<unsigned char>(text[index]);
    };
    const auto operation = static_cast<weft_operation_t>(field(0, WEFT_OP_ATOMIC + 1));
    return {operation == WEFT_OP_SEND      ? WEFT_OP_RECEIVE
            : operation == WEFT_OP_RECEIVE ? WEFT_OP_SEND
                                           : operation,
            static_cast<ucs_memory_type_t>(field(2, UCS_MEMORY_TYPE_LAST)),
            static_cast<ucs_memory_type_t>(field(1, UCS_MEMORY_TYPE_LAST)), field(3, 4)};
}

/// The target of a one-sided operation chooses no protocol.
std::string peers_view(ucp_ep_h endpoint, const weft_question_t& question)
{
    const std::string view =
        question.operation <= WEFT_OP_RECEIVE
            ? explanation_of(endpoint, question)
            : join(ucp::explain_link(ucp::Endpoint::from(endpoint)), "\n") + "\n";
    return view + caveats_of(endpoint, question.local_memory);
}

/// An empty question asks for no view.
void answer(const Line& line)
{
    End end(line);
    std::string question = end.hear();
    if (question.starts_with(trial_request)) {
        end.do_trial(question.substr(trial_request.size()));
        question = end.hear();
    }
    if (!question.empty()) {
        line.send(peers_view(end.connect_to_peer(), decode_mirrored(question)));
        end.hear();
    }
}

std::string hear_peers_view(const End& end, const Line& line, const weft_question_t& question)
{
    line.send(encode(question));
    try {
        return "\nThe peer says:\n" + printable(end.hear());
    } catch (const Error& error) {
        return format("\nThe peer cannot say more: %s\n", error.what());
    }
}

std::string ask(const Line& line, const weft_question_t& question, bool wants_view)
{
    End end(line);
    ucp_ep_h endpoint = end.connect_to_peer();
    const bool tries_nvlink = may_use_nvlink(endpoint, question);
    if (tries_nvlink) {
        end.ask_for_trial();
    }
    std::string text = explanation_of(endpoint, question);
    text += tries_nvlink ? caveat_of_nvlink(endpoint) : "";
    text += caveats_of(endpoint, question.local_memory);
    if (!wants_view && question.remote_memory != question.local_memory) {
        text += caveats_of(endpoint, question.remote_memory);
    }
    text += wants_view ? hear_peers_view(end, line, question) : "";
    line.part();
    return text;
}

} // namespace

void print_explanation(const weft_question_t& question, const std::optional<Place>& peer)
{
    std::string text;
    if (peer) {
        const Line line = call(*peer);
        line.sharing_failure([&] { text = ask(line, question, true); });
    } else {
        text = ask_siblings([&](const Line& line) { return ask(line, question, false); }, answer);
    }
    std::fputs(text.c_str(), stdout);
}

void serve(const Place& place)
{
    read_config(); // A bad setting is reported now, and not to whoever calls.
    const Line line = answer_at(place);
    line.sharing_failure([&] { answer(line); });
}

} // namespace weft::info
