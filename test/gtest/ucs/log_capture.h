#pragma once

#include "ucs/os/log.h"

#include <sys/mman.h>
#include <ucs/config/types.h>
#include <unistd.h>

#include <string>

namespace weft::test {

/// Collects what the process logs while it exists, and then restores the level and destination.
class LogCapture {
public:
    explicit LogCapture(ucs_log_level_t level = UCS_LOG_LEVEL_WARN)
        : fd_(memfd_create("log", MFD_CLOEXEC)), old_fd_(log::redirect(fd_)),
          old_level_(log::set_level(level))
    {}
    LogCapture(const LogCapture&) = delete;
    LogCapture& operator=(const LogCapture&) = delete;

    ~LogCapture()
    {
        log::set_level(old_level_);
        log::redirect(old_fd_);
        close(fd_);
    }

    /// The lines logged since the last call.
    std::string take()
    {
        std::string text;
        char chunk[4096];
        for (ssize_t length = 0; (length = pread(fd_, chunk, sizeof(chunk), taken_)) > 0;) {
            text.append(chunk, length);
            taken_ += length;
        }
        return text;
    }

private:
    int fd_;
    int old_fd_;
    int old_level_;
    off_t taken_ = 0;
};

} // namespace weft::test
