// GPU memory to and from storage, through host buffers.
//
// A transfer is cut into chunks, of which a few are under way at once. Each has two steps: a copy
// over the worker's connection to itself, which UCP does through its pinned fragments, and an
// operation of the storage back end. So one chunk's copy overlaps the others' input or output.
#pragma once

#include "agent/worker.h"

namespace weft::agent::detail {

/// Any thread may call it.
class Staging : NonMovable {
public:
    explicit Staging(Context context) : context_(std::move(context)) {}

    /// `plan` is between vram and storage. `done` is called from the worker's progress.
    std::shared_ptr<Operation> start(Worker& worker, std::shared_ptr<Backend> backend,
                                     std::shared_ptr<const Plan> plan, Done done);
    /// Frees the spare buffers. No operation may be left.
    void close();

private:
    class Buffer;
    class Pipeline;

    std::shared_ptr<Buffer> take(std::size_t size);
    void give_back(std::shared_ptr<Buffer> buffer);

    std::mutex mutex_;
    Context context_;
    std::vector<std::shared_ptr<Buffer>> spares_;
};

} // namespace weft::agent::detail
