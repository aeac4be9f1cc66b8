// Data in any layout, seen as one run of bytes with a position.
#pragma once

#include "ucp/base/boundary.h"
#include "uct/api/mover.h"

#include <algorithm>

namespace weft::ucp {

/// It owns nothing: the bytes, and the entries of an IOV or a list, must outlive it.
class Segments {
public:
    void open(MutableBytes bytes)
    {
        data_ = bytes.data();
        length_ = bytes.size();
    }
    /// Throws if the entries are missing, or their lengths overflow.
    void open_iov(const ucp_dt_iov_t* entries, std::size_t count);
    /// The local side of a list of puts or gets, of `length` bytes in all.
    void open_list(std::span<const uct::Segment> list, std::size_t length);

    bool is_contiguous() const { return layout_ == Layout::contiguous; }
    bool is_list() const { return layout_ == Layout::list; }
    /// Only the application's callbacks reach its bytes, so it has no runs.
    bool is_generic() const { return layout_ == Layout::generic; }

    std::size_t length() const { return length_; }
    std::size_t position() const { return position_; }
    std::size_t left() const { return length_ - position_; }
    void seek(std::size_t position) { position_ = position; }
    void skip(std::size_t length) { position_ += length; }
    /// Another view of the same data.
    Segments cursor_at(std::size_t position)
    {
        run(); // So that the search for its entry starts from here.
        Segments cursor = *this;
        cursor.seek(position);
        return cursor;
    }

    /// The next bytes that lie together in memory.
    MutableBytes run()
    {
        return is_contiguous() ? MutableBytes(static_cast<std::byte*>(data_) + position_, left())
                               : scattered_run();
    }

    /// Moves past `length` bytes, showing `visit` each run of them.
    template <class Visitor>
    void for_runs(std::size_t length, Visitor visit)
    {
        while (length != 0) {
            const MutableBytes part = run().first(std::min(run().size(), length));
            visit(part);
            skip(part.size());
            length -= part.size();
        }
    }

    /// The next bytes that lie together at the target of a put or a get.
    struct RemoteRun {
        std::uint64_t address;
        std::size_t length;
        bool is_first; ///< It begins the data, or an entry of the list.
    };
    /// A list has remote addresses of its own. Any other layout lies at `base`, in one piece.
    RemoteRun remote_run(std::uint64_t base);

protected:
    enum class Layout : std::uint8_t { contiguous, iov, list, generic };

    /// After run(): whether the byte before the position belongs to the same run.
    bool is_within_run() const { return position_ != (is_contiguous() ? 0 : entry_start_); }

    void* data_ = nullptr; ///< The bytes, the current entry, or a generic type's state.
    std::size_t length_ = 0;
    std::size_t position_ = 0;
    std::size_t entry_start_; ///< The position at which the current entry begins.
    Layout layout_ = Layout::contiguous;

private:
    MutableBytes scattered_run();
};

} // namespace weft::ucp
