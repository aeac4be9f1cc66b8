#include "ucp/base/settings.h"

#include "ucp/base/boundary.h"
#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "uct/base/settings.h"
#include "uct/catalog.h"

namespace weft::ucp {
namespace {

enum class ProtoInfo { none, tables, used };

/// OpenUCX also takes a pattern that picks some tables; here that prints them all.
ProtoInfo parse_proto_info(std::string_view text)
{
    if (equals_ignoring_case(text, "used")) {
        return ProtoInfo::used;
    }
    if (text.find_first_of("*?[") != std::string_view::npos) {
        return ProtoInfo::tables;
    }
    try {
        const bool wanted =
            !equals_ignoring_case(text, "auto") && BoolSetting("", "", "").parse(text);
        return wanted ? ProtoInfo::tables : ProtoInfo::none;
    } catch (const Error&) {
        throw Error(UCS_ERR_INVALID_PARAM, "expected y, n or used");
    }
}

constexpr SizeSetting segment_setting{
    "SEG_SIZE", "auto",
    "The longest payload that is sent in one message with its envelope. It is kept between 256 "
    "bytes and 56K. auto is 8K."};
constexpr ScopedSizeSetting threshold_setting{
    "RNDV_THRESH", "auto",
    "Messages of at least this size wait at the sender until they are received (rendezvous)."};
constexpr EnumSetting scheme_setting{
    "RNDV_SCHEME", "auto",
    "How a rendezvous moves its bytes, at the receiver's choice. get_zcopy: the receiver reads "
    "them. put_zcopy: the sender "
    "writes them. rkey_ptr: the receiver maps them. am, get_ppln, put_ppln: as messages, which is "
    "also what a scheme falls back to where it cannot run.",
    "auto|get_zcopy|put_zcopy|rkey_ptr|am|get_ppln|put_ppln"};
constexpr SizeSetting budget_setting{
    "UNEXPECTED_BUDGET", "128M",
    "How much payload a worker keeps for messages that it has no receive for. Past this, payloads "
    "wait at their senders.",
    Allow::inf};
constexpr StringSetting secret_setting{
    "LISTENER_SECRET", "",
    "A listener takes only clients that have the same value, which never crosses the wire and is "
    "never printed. Make it long and random. Without one, anybody may ask for a connection."};
constexpr StringSetting proto_info_setting{
    "PROTO_INFO", "n",
    "y: print each protocol selection table when it is first needed. used: print what each "
    "protocol carried when a worker is destroyed.",
    [](std::string_view text) { parse_proto_info(text); }};
constexpr BoolSetting report_setting{
    "REPORT", "n", "Print what each transport and protocol carried when the process exits."};

constexpr std::array<const Setting*, 7> setting_list{
    &segment_setting, &threshold_setting,  &scheme_setting, &budget_setting,
    &secret_setting,  &proto_info_setting, &report_setting};
constexpr SettingTable setting_table{"Protocols", setting_list};

constexpr const char* policies = "allow|warn|error";
constexpr EnumSetting staging_setting{
    "ON_STAGING", "allow",
    "What happens when a rendezvous, a put or a get stages GPU memory through the host. warn: the "
    "log says why, once. error: it says why, and the endpoint fails.",
    policies};
constexpr EnumSetting local_tcp_setting{
    "ON_LOCAL_TCP", "allow",
    "What happens when a peer on this host is connected over TCP. warn: the log says why, once. "
    "error: it says why, and the endpoint fails.",
    policies};
constexpr std::array<const Setting*, 2> slow_path_list{&staging_setting, &local_tcp_setting};
constexpr SettingTable slow_path_table{"Slow paths", slow_path_list};

std::optional<std::size_t> unless_auto(std::size_t size)
{
    return size == size_auto ? std::nullopt : std::optional(size);
}

Overrides overrides_of(const Config& config, std::size_t threshold)
{
    constexpr std::array schemes{Protocol::rndv_get, Protocol::rndv_put, Protocol::rndv_mapped,
                                 Protocol::rndv_link};
    Overrides overrides{unless_auto(config.get(segment_setting)), unless_auto(threshold), {}};
    if (const std::size_t choice = config.get(scheme_setting); choice != 0) {
        overrides.rendezvous_scheme = schemes[std::min(choice, schemes.size()) - 1];
    }
    return overrides;
}

} // namespace

Secret secret_of(std::string_view text)
{
    const Bytes bytes = bytes_at(text.data(), text.size());
    return {keyed_hash({1, 0}, bytes), keyed_hash({2, 0}, bytes)};
}

Config read_config(const char* env_prefix, const char* filename)
{
    std::vector<const SettingTable*> tables = uct::setting_tables();
    tables.push_back(&setting_table);
    tables.push_back(&slow_path_table);
    tables.push_back(&log::settings);
    return Config::read(tables, env_prefix != nullptr ? env_prefix : "", filename);
}

Settings::Settings(const Config& config)
    : nearby(overrides_of(config, config.get(threshold_setting).intra)),
      far(overrides_of(config, config.get(threshold_setting).inter)),
      unexpected_budget(std::min(config.get(budget_setting), SIZE_MAX / 4)),
      connect_timeout(config.get(uct::settings::connect_timeout)),
      listener_secret(secret_of(config.get(secret_setting))),
      has_listener_secret(!config.get(secret_setting).empty()),
      encrypts(uct::settings::encrypts(config)),
      prints_tables(parse_proto_info(config.get(proto_info_setting)) == ProtoInfo::tables),
      prints_use(parse_proto_info(config.get(proto_info_setting)) == ProtoInfo::used),
      reports_at_exit(config.get(report_setting)),
      on_staging(static_cast<Policy>(config.get(staging_setting))),
      on_local_tcp(static_cast<Policy>(config.get(local_tcp_setting)))
{}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_config_read(const char* env_prefix, const char* filename, ucp_config_t** config_p)
{
    return guarded([&] { *config_p = new ucp_config{read_config(env_prefix, filename)}; });
}

void ucp_config_release(ucp_config_t* config)
{
    delete config;
}

ucs_status_t ucp_config_modify(ucp_config_t* config, const char* name, const char* value)
{
    return guarded([&] {
        require(name != nullptr && value != nullptr, "ucp_config_modify needs a name and a value");
        config->modify(name, value);
    });
}

void ucp_config_print(const ucp_config_t* config, FILE* stream, const char* title,
                      ucs_config_print_flags_t print_flags)
{
    guarded([&] { config->print(stream, title, print_flags); });
}
