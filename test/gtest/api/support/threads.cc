#include "threads.h"

namespace weft::test {

Options with_threads(Options options)
{
    options.settings.emplace("TCP_STREAMS", std::to_string(stream_count));
    options.settings.emplace("COPY_THREADS", "2");
    return options;
}

std::string explanation_of(ucp_ep_h ep)
{
    const weft_question_t question{};
    return printed(
        [&](FILE* stream) { must(WEFT_FUNCTION(weft_ep_explain)(ep, &question, stream)); });
}

std::string work_of_threads(ucp_ep_h ep)
{
    std::string work;
    for (const std::string& line : lines_of(explanation_of(ep)))
        if (line.starts_with("  streams have") || line.starts_with("  copy threads have"))
            work += line;
    return work;
}

void open_streams(ucp_ep_h ep, const std::function<void()>& send_long, Caller caller)
{
    const auto sent = [&] {
        const std::string work = work_of_threads(ep);
        return work.empty() ? "  streams have sent 0 B" : work.substr(0, work.find(" and"));
    };
    const std::string before = sent();
    wait_until(
        [&] {
            send_long();
            return sent() != before;
        },
        caller);
}

void open_streams(Pair& pair, Caller caller)
{
    open_streams(
        pair.ab, [&] { EXPECT_TRUE(delivers(pair.ab, pair.b, large)); }, caller);
    open_streams(
        pair.ba, [&] { EXPECT_TRUE(delivers(pair.ba, pair.a, large)); }, caller);
}

void receive_until_striped(const Node& node)
{
    for (size_t length = large; length == large;) {
        const Transfer receive = receiving(node, large, opening_tag);
        must(receive.wait());
        length = receive.request->length;
    }
}

} // namespace weft::test
