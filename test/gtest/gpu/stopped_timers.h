// Takes time out of a count of submissions.
#pragma once

namespace weft::test {

/// While one exists, Weft's timers do not go off. One of them submits held copies every
/// millisecond, so a count that includes those measures the machine's speed. Every context must
/// outlive this.
class StoppedTimers {
public:
    StoppedTimers();
    ~StoppedTimers();
    StoppedTimers(const StoppedTimers&) = delete;
    StoppedTimers& operator=(const StoppedTimers&) = delete;
};

} // namespace weft::test
