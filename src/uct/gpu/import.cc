#include "uct/gpu/import.h"

namespace weft::uct::gpu {
namespace {

Mapping next_table(FdRequest& inquiry, std::size_t size)
{
    std::uint64_t unused = 0;
    return Mapping::of_file(inquiry.next(unused), 0, size);
}

} // namespace

Import::Import(const AllocationName& name, std::vector<PartName> layout,
               std::shared_ptr<const ImportSource> source)
    : name_(name), layout_(std::move(layout)), source_(std::move(source)),
      is_own_(name.process == this_process()), places_(layout_.size()), unopened_(layout_.size())
{
    if (!make_up(layout_, part_name_of(name))) {
        throw Error(UCS_ERR_IO_ERROR, "the peer's mappings are not those of the memory it named");
    }
    for (std::size_t i = 0; i < layout_.size(); ++i) {
        places_[i].base = layout_[i].base;
        places_[i].end = layout_[i].end();
    }
    // Between four and eight steps to a part of the average length.
    shift_ = std::bit_width(name.length / layout_.size() / 8);
    for (std::uint64_t step = 0, index = 0; step <= (name.length - 1) >> shift_; ++step) {
        while (name.base + (step << shift_) >= places_[index].end) {
            ++index;
        }
        first_in_.push_back(static_cast<std::uint32_t>(index));
    }
}

Import::Import(const PartName& part, std::uint64_t here, const std::shared_ptr<const void>& mapping)
    : Import({0, 0, 0, part.base, part.length, part.id}, {part}, nullptr)
{
    holding_ = std::const_pointer_cast<void>(mapping);
    publish(0, here);
}

std::vector<std::size_t> Import::missing_for(std::span<const Segment> segments) const
{
    std::vector<std::size_t> missing;
    for (const Segment& segment : segments) {
        const std::uint64_t end = segment.remote + segment.length;
        for (std::uint64_t next = holds(segment.remote, segment.length) ? segment.remote : end;
             next != end;) {
            const std::size_t index = index_of(next);
            if (places_[index].here.load(std::memory_order_relaxed) == 0) {
                missing.push_back(index);
            }
            next = std::min(places_[index].end, end);
        }
    }
    std::ranges::sort(missing);
    missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
    return missing;
}

void Import::publish(std::size_t index, std::uint64_t here) const
{
    start_bits_ |= here;
    if (std::uint64_t closed = 0; places_[index].here.compare_exchange_strong(closed, here)) {
        --unopened_;
    }
}

ImportSource::ImportSource(const AllocationName& any)
    : session(any.fd_server, bytes_of(ExportRequest(ExportRequest::session, any))),
      generations(next_table(session, MemoryDomain::table_size)),
      exports(next_table(session, export_table_size)),
      write_counts(next_table(session, write_table_size))
{}

/// Reads of this process's own memory count as writes, since no import keeps it from being freed.
ImportUse::ImportUse(const PeerAccess& access)
    : import_(access.import), region_(access.region), is_write_(access.is_write)
{
    if (is_write_ || access.is_granted || (region_ != RegionName{} && import_->is_own())) {
        const MemoryDomain::Generation* generation = import_->generation(region_.index);
        if (generation == nullptr || region_.generation == 0) {
            return;
        }
        count_.reset(import_->source_->write_counts.as<WriteCount>() + region_.index);
        ++*count_;
        if (*generation != region_.generation) {
            return;
        }
    }
    holding_ = import_->holding_.lock();
}

} // namespace weft::uct::gpu
