// The application's own streams, and what it runs on them.
#pragma once

#include "cuda_gpu.h"

#include <future>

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

} // namespace weft::test
