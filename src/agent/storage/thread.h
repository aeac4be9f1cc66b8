#pragma once

#include <functional>
#include <thread>

namespace weft::agent {

/// Starts a thread that takes none of the application's signals. `name` has up to 15 characters.
std::jthread start_storage_thread(const char* name, std::function<void()> body);

} // namespace weft::agent
