// The application's own streams, and what it runs on them.
#pragma once

#include "cuda_gpu.h"

#include <future>
#include <thread>

namespace weft::test {

CUstream create_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
bool is_idle(CUstream stream);

/// A kernel that spins until it is destroyed, or until its time is up.
class Kernel {
public:
    Kernel(CUstream stream, std::chrono::milliseconds time);
    /// As one that waits for a message. Its time is a deadline.
    explicit Kernel(CUstream stream = create_stream()) : Kernel(stream, std::chrono::seconds(20)) {}
    ~Kernel() { stop_.set_value(); }

    /// Whether its time is up.
    bool has_ended() const { return has_ended_; }

    /// The first kernel of a process does this, which waits for all of the GPU's streams.
    static void load();

private:
    std::promise<void> stop_;
    std::atomic<bool> has_ended_ = false;
    std::jthread timer_;
};

/// What `body` gives to a stream, as a graph.
class Graph {
public:
    Graph(CUstream stream, const std::function<void()>& body) : stream_(stream)
    {
        const Using scope;
        CUgraph captured = nullptr;
        must(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        body();
        must(DRIVER(cuStreamEndCapture)(stream, &captured));
        must(DRIVER(cuGraphInstantiateWithFlags)(&graph_, captured, 0));
        must(DRIVER(cuGraphDestroy)(captured));
    }
    Graph(const Graph&) = delete;
    ~Graph()
    {
        const Using scope;
        EXPECT_EQ(DRIVER(cuGraphExecDestroy)(graph_), CUDA_SUCCESS);
    }

    void launch() const
    {
        const Using scope;
        must(DRIVER(cuGraphLaunch)(graph_, stream_));
    }

private:
    CUstream stream_;
    CUgraphExec graph_ = nullptr;
};

} // namespace weft::test
