#include "agent/directory.h"

#include "agent/metadata.h"

namespace weft::agent::detail {
namespace {

/// A region that is still there keeps its record, so that lists prepared on it stay valid.
void update(Peer& peer, const RegionTable& current)
{
    RegionTable& known = peer.regions;
    for (const auto before = known.all(); const auto& [id, record] : before) {
        if (!current.find(id)) {
            record->is_gone = true;
            ++peer.regions_gone;
            known.erase(*record);
        }
    }
    for (const auto& [id, record] : current.all()) {
        if (!known.find(id)) {
            known.add(record);
        }
    }
}

[[noreturn]] void refuse_descriptor(const PreparedList& list, const Descriptor& descriptor,
                                    const std::string& reason)
{
    throw Error(Errc::not_registered,
                format("descriptor %zu, %s, %s", list.entries.size(),
                       describe(list.kind, descriptor).c_str(), reason.c_str()));
}

} // namespace

/// Ids count up from a random start, so that no two incarnations of one name share any.
Directory::Directory(const Identity& identity, std::vector<std::string> addresses,
                     std::function<void()> on_removal)
    : self_(new Peer{identity.name, identity.incarnation, std::move(addresses)}),
      on_removal_(std::move(on_removal)), last_id_(self_->incarnation / 4)
{}

void Directory::add(const std::shared_ptr<RegionRecord>& record)
{
    const std::lock_guard held(mutex_);
    record->info.owner = self_->name;
    record->info.id = ++last_id_;
    self_->regions.add(record);
}

void Directory::remove(RegionRecord& record)
{
    {
        const std::lock_guard held(mutex_);
        record.is_gone = true;
        ++self_->regions_gone;
        self_->regions.erase(record);
    }
    on_removal_();
}

std::string Directory::metadata() const
{
    const std::lock_guard held(mutex_);
    return encode_metadata(*self_);
}

std::shared_ptr<const Peer> Directory::add_peer(const std::shared_ptr<Peer>& incoming,
                                                const Peer* replaced)
{
    if (incoming->name == self_->name) {
        require(incoming->incarnation == self_->incarnation,
                "both agents are named '" + incoming->name + "'; give each a name of its own");
        return self_;
    }
    std::unique_lock held(mutex_);
    std::shared_ptr<Peer>& known = peers_.try_emplace(incoming->name, incoming).first->second;
    if (known == incoming) {
        return incoming;
    }
    if (known->incarnation == incoming->incarnation) {
        update(*known, incoming->regions);
    } else if (known.get() == replaced) {
        std::exchange(known, incoming)->is_gone = true;
    }
    std::shared_ptr<const Peer> holder = known;
    held.unlock();
    on_removal_();
    return holder;
}

void Directory::remove_peer(const Peer& peer)
{
    {
        const std::lock_guard held(mutex_);
        const auto found = peers_.find(peer.name);
        if (found == peers_.end() || found->second.get() != &peer) {
            return;
        }
        found->second->is_gone = true;
        peers_.erase(found);
    }
    on_removal_();
}

std::vector<std::string> Directory::peer_names() const
{
    const std::lock_guard held(mutex_);
    std::vector<std::string> names;
    names.reserve(peers_.size());
    for (const auto& [name, peer] : peers_) {
        names.push_back(name);
    }
    return names;
}

const std::shared_ptr<Peer>& Directory::find_locked(std::string_view name) const
{
    const auto found = peers_.find(name);
    if (found == peers_.end() && name != self_->name) {
        throw Error(Errc::not_found, "agent '" + self_->name + "' has no peer named '" +
                                         std::string(name) +
                                         "'; add its metadata, or connect to it");
    }
    return found != peers_.end() ? found->second : self_;
}

std::shared_ptr<const Peer> Directory::find(std::string_view name) const
{
    const std::lock_guard held(mutex_);
    return find_locked(name);
}

std::vector<RegionInfo> Directory::regions(std::string_view owner) const
{
    const std::lock_guard held(mutex_);
    std::vector<RegionInfo> regions;
    for (const auto& [id, record] : find_locked(owner)->regions.all()) {
        regions.push_back(record->info);
    }
    return regions;
}

std::shared_ptr<PreparedList> Directory::start_list(std::string_view owner, Kind kind,
                                                    std::size_t size) const
{
    auto list = std::make_shared<PreparedList>();
    list->preparer = self_->incarnation;
    list->owner = find_locked(owner);
    list->kind = kind;
    list->entries.reserve(size);
    return list;
}

std::shared_ptr<PreparedList> Directory::prepare(std::string_view owner, Kind kind,
                                                 std::span<const Descriptor> descriptors) const
{
    const std::lock_guard held(mutex_);
    const auto list = start_list(owner, kind, descriptors.size());
    std::map<const RegionRecord*, std::size_t> indices;
    for (const Descriptor& descriptor : descriptors) {
        const std::shared_ptr<RegionRecord>* record = list->owner->regions.find(kind, descriptor);
        if (record == nullptr) {
            refuse_descriptor(*list, descriptor,
                              "lies in no region of agent '" + std::string(owner) +
                                  (list->owner == self_ ? "'; register it first"
                                                        : "'; add newer metadata if it has one"));
        }
        const auto [known, is_new] = indices.try_emplace(record->get(), indices.size());
        if (is_new) {
            list->regions.push_back(*record);
        }
        list->entries.push_back({descriptor.address, descriptor.length, known->second});
    }
    list->finish();
    return list;
}

std::shared_ptr<PreparedList> Directory::prepare(const RegionInfo& region,
                                                 std::span<const Descriptor> descriptors) const
{
    const std::lock_guard held(mutex_);
    const auto list = start_list(region.owner, region.kind, descriptors.size());
    const auto& record = list->regions.emplace_back(list->owner->regions.find(region.id));
    if (!record) {
        throw Error(Errc::not_registered,
                    describe(region) + " is deregistered, or is not in the metadata last added");
    }
    list->kind = record->info.kind;
    for (const Descriptor& descriptor : descriptors) {
        if (!record->covers(descriptor)) {
            refuse_descriptor(*list, descriptor,
                              "is outside " + describe(region) + ", which is " +
                                  describe(region.kind, record->info.at(0, record->info.length)));
        }
        list->entries.push_back({descriptor.address, descriptor.length, 0});
    }
    list->finish();
    return list;
}

} // namespace weft::agent::detail
