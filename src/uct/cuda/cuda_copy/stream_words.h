// What a stream can do with words of pinned or device memory, without a kernel.
#pragma once

#include "uct/cuda/base/driver.h"

#include <atomic>

namespace weft::uct::cuda {

using StreamWord = std::atomic<std::uint64_t>;

inline CUstreamBatchMemOpParams write_word(std::uint64_t address, std::uint64_t value)
{
    CUstreamBatchMemOpParams step{};
    step.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    step.writeValue.address = address;
    step.writeValue.value64 = value;
    return step;
}

inline CUstreamBatchMemOpParams write_word(StreamWord& word, std::uint64_t value)
{
    return write_word(address_of(&word), value);
}

inline CUstreamBatchMemOpParams clear_low_half(StreamWord& word)
{
    CUstreamBatchMemOpParams step{};
    step.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    step.writeValue.address = address_of(&word);
    return step;
}

inline CUstreamBatchMemOpParams wait_while_zero(StreamWord& word)
{
    CUstreamBatchMemOpParams step{};
    step.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
    step.waitValue.address = address_of(&word);
    step.waitValue.value64 = UINT64_MAX;
    step.waitValue.flags = CU_STREAM_WAIT_VALUE_AND;
    return step;
}

template <class... Steps>
void enqueue_steps(CUstream stream, Steps... given)
{
    std::array steps{given...};
    check(driver.cuStreamBatchMemOp_v2(stream, steps.size(), steps.data(), 0),
          "have a CUDA stream write or wait for a word");
}

} // namespace weft::uct::cuda
