#include "agent/directory.h"

#include "agent/metadata.h"

namespace weft::agent::detail {
namespace {

/// Regions that are still there keep their Area, and so their lists.
void update(Peer& peer, const AreaTable& current)
{
    AreaTable& known = peer.areas;
    for (const auto before = known.all(); const auto& [id, area] : before) {
        if (!current.find(id)) {
            area->is_gone = true;
            ++peer.regions_gone;
            known.erase(*area);
        }
    }
    for (const auto& [id, area] : current.all()) {
        if (!known.find(id)) {
            known.add(area);
        }
    }
}

[[noreturn]] void refuse_descriptor(const Listing& listing, const Descriptor& descriptor,
                                    const std::string& reason)
{
    throw Error(Errc::not_registered,
                format("descriptor %zu, %s, %s", listing.entries.size(),
                       describe(listing.kind, descriptor).c_str(), reason.c_str()));
}

} // namespace

/// Ids count up from a random start, so that no two lives of one name share any.
Directory::Directory(const Identity& identity, std::vector<std::string> addresses,
                     std::function<void()> on_departure)
    : self_(new Peer{identity.name, identity.life, std::move(addresses)}),
      on_departure_(std::move(on_departure)), last_id_(self_->life / 4)
{}

void Directory::add(const std::shared_ptr<Area>& area)
{
    const std::lock_guard held(mutex_);
    area->info.owner = self_->name;
    area->info.id = ++last_id_;
    self_->areas.add(area);
}

void Directory::remove(Area& area)
{
    {
        const std::lock_guard held(mutex_);
        area.is_gone = true;
        ++self_->regions_gone;
        self_->areas.erase(area);
    }
    on_departure_();
}

std::string Directory::metadata() const
{
    const std::lock_guard held(mutex_);
    return encode_metadata(*self_);
}

std::shared_ptr<const Peer> Directory::add_peer(const std::shared_ptr<Peer>& told,
                                                const Peer* replaced)
{
    if (told->name == self_->name) {
        require(told->life == self_->life,
                "both agents are named '" + told->name + "'; give each a name of its own");
        return self_;
    }
    std::unique_lock held(mutex_);
    std::shared_ptr<Peer>& known = peers_.try_emplace(told->name, told).first->second;
    if (known == told) {
        return told;
    }
    if (known->life == told->life) {
        update(*known, told->areas);
    } else if (known.get() == replaced) {
        std::exchange(known, told)->is_gone = true;
    }
    std::shared_ptr<const Peer> holder = known;
    held.unlock();
    on_departure_();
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
    on_departure_();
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
    for (const auto& [id, area] : find_locked(owner)->areas.all()) {
        regions.push_back(area->info);
    }
    return regions;
}

std::shared_ptr<Listing> Directory::start_listing(std::string_view owner, Kind kind,
                                                  std::size_t size) const
{
    auto listing = std::make_shared<Listing>();
    listing->preparer = self_->life;
    listing->owner = find_locked(owner);
    listing->kind = kind;
    listing->entries.reserve(size);
    return listing;
}

std::shared_ptr<Listing> Directory::prepare(std::string_view owner, Kind kind,
                                            std::span<const Descriptor> descriptors) const
{
    const std::lock_guard held(mutex_);
    const auto listing = start_listing(owner, kind, descriptors.size());
    std::map<const Area*, std::size_t> indices;
    for (const Descriptor& descriptor : descriptors) {
        const std::shared_ptr<Area>* area = listing->owner->areas.find(kind, descriptor);
        if (area == nullptr) {
            refuse_descriptor(*listing, descriptor,
                              "lies in no region of agent '" + std::string(owner) +
                                  (listing->owner == self_
                                       ? "'; register it first"
                                       : "'; add newer metadata if it has one"));
        }
        const auto [known, is_new] = indices.try_emplace(area->get(), indices.size());
        if (is_new) {
            listing->areas.push_back(*area);
        }
        listing->entries.push_back({descriptor.address, descriptor.length, known->second});
    }
    return listing;
}

std::shared_ptr<Listing> Directory::prepare(const RegionInfo& region,
                                            std::span<const Descriptor> descriptors) const
{
    const std::lock_guard held(mutex_);
    const auto listing = start_listing(region.owner, region.kind, descriptors.size());
    const auto& area = listing->areas.emplace_back(listing->owner->areas.find(region.id));
    if (!area) {
        throw Error(Errc::not_registered,
                    describe(region) + " is deregistered, or is not in the metadata last added");
    }
    listing->kind = area->info.kind;
    for (const Descriptor& descriptor : descriptors) {
        if (!area->covers(descriptor)) {
            refuse_descriptor(*listing, descriptor,
                              "is outside " + describe(region) + ", which is " +
                                  describe(region.kind, area->info.at(0, area->info.length)));
        }
        listing->entries.push_back({descriptor.address, descriptor.length, 0});
    }
    return listing;
}

} // namespace weft::agent::detail
