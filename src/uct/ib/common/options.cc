#include "uct/ib/common/options.h"

#include "ucs/base/text.h"
#include "uct/base/settings.h"

#include <algorithm>
#include <bit>

namespace weft::uct::ib {
namespace {

void check_wireup(std::string_view text)
{
    for (const std::string& name : ListSetting::parse(text).names) {
        if (!equals_ignoring_case(name, "tcp") && !equals_ignoring_case(name, "rdmacm")) {
            throw Error(UCS_ERR_INVALID_PARAM, "expected tcp, rdmacm or both");
        }
    }
}

constexpr ListSetting wireup_setting{
    "RC_WIREUP", "tcp,rdmacm",
    "What may carry the handshake of an RDMA connection: a socket (tcp), librdmacm, or whichever "
    "gets through.",
    check_wireup};
constexpr NumberSetting rails_setting{
    "MAX_RNDV_RAILS", "2", "Over how many RDMA devices a large transfer is striped. At most 4 are.",
    1, 64};
constexpr NumberSetting gid_setting{
    "IB_GID_INDEX",  "auto", "The only entry of each port's GID table to use.", 0, 255,
    Allow::automatic};
constexpr NumberSetting service_level_setting{
    "IB_SL", "auto", "The service level, or on RoCE the priority. auto is 0.",
    0,       15,     Allow::automatic};
constexpr NumberSetting traffic_class_setting{
    "IB_TRAFFIC_CLASS",
    "auto",
    "The traffic class, or on RoCE v2 the DSCP and ECN bits. auto is 0.",
    0,
    255,
    Allow::automatic};
constexpr TimeSetting timeout_setting{
    "RC_TIMEOUT", "250ms",
    "How long an adapter waits for an acknowledgement before it sends again.", Allow::none};
constexpr NumberSetting retries_setting{
    "RC_RETRY_COUNT", "6",
    "How often it sends again before the connection fails. 7 counts as 6, since some devices take "
    "it for endless.",
    0, 7};
constexpr NumberSetting receive_setting{
    "RC_RX_QUEUE_LEN", "512",
    "How many receive buffers of 8K a worker posts on each device. It takes fewer where they would "
    "fill a quarter of the locked-memory limit.",
    16, 65536};
constexpr TernarySetting caching_setting{
    "RCACHE_ENABLE", "try",
    "Whether memory stays registered between transfers. With yes, the transport is unavailable "
    "where unmapping cannot be watched."};
constexpr NumberSetting regions_setting{"RCACHE_MAX_REGIONS",
                                        "16384",
                                        "How many registrations the cache keeps.",
                                        0,
                                        SIZE_MAX,
                                        Allow::inf};
constexpr SizeSetting bytes_setting{"RCACHE_MAX_SIZE", "inf",
                                    "How much memory the cache keeps registered.", Allow::inf};

constexpr const Setting* setting_list[] = {
    &wireup_setting,        &rails_setting,   &gid_setting,     &service_level_setting,
    &traffic_class_setting, &timeout_setting, &retries_setting, &receive_setting,
    &caching_setting,       &regions_setting, &bytes_setting};

std::optional<unsigned> unless_auto(std::uint64_t number)
{
    return number == number_auto ? std::nullopt : std::optional(static_cast<unsigned>(number));
}

std::uint8_t exponent_of(std::chrono::nanoseconds timeout)
{
    const std::uint64_t units = std::clamp<std::int64_t>(timeout.count() / 4096, 2, 1L << 31);
    return static_cast<std::uint8_t>(std::bit_width(units - 1));
}

} // namespace

constinit const SettingTable setting_table{"InfiniBand and RoCE", setting_list};

Options::Options(const Config& config)
    : devices(config.get(settings::net_devices)),
      allows_verbs(is_allowed(config.get(settings::transports), "rc_verbs")),
      allows_mlx5(is_allowed(config.get(settings::transports), "rc_mlx5")),
      allows_sockets(config.get(wireup_setting).allows("tcp")),
      allows_rdmacm(config.get(wireup_setting).allows("rdmacm")),
      rails(std::min<std::size_t>(config.get(rails_setting), max_rails)),
      gid_index(unless_auto(config.get(gid_setting))),
      service_level(unless_auto(config.get(service_level_setting)).value_or(0)),
      traffic_class(unless_auto(config.get(traffic_class_setting)).value_or(0)),
      timeout(exponent_of(config.get(timeout_setting))),
      retries(std::min<std::uint64_t>(config.get(retries_setting), 6)),
      receive_buffers(config.get(receive_setting)),
      caching(config.get(caching_setting)), cache{caching == Ternary::no
                                                      ? 0
                                                      : config.get(regions_setting),
                                                  config.get(bytes_setting)},
      keepalive(settings::keepalive_of(config)),
      connect_timeout(config.get(settings::connect_timeout))
{}

} // namespace weft::uct::ib
