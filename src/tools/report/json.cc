// The only file that includes the JSON library, which takes long to compile.
#include "tools/report/sheet.h"

#include <stdexcept>

#ifdef WEFT_HAVE_NLOHMANN_JSON

#define JSON_NO_IO
#include <nlohmann/json.hpp>

namespace weft::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* format_name = "weft-results";
constexpr int format_version = 1;

Json value_of(const std::string& cell)
{
    Json number = Json::parse(cell, nullptr, false);
    return number.is_number() ? std::move(number) : Json(cell);
}

Sheet sheet_of(const Json& document)
{
    if (document.value("format", "") != format_name ||
        document.value("version", 0) != format_version) {
        throw std::runtime_error("it is not what --json of this release of Weft writes");
    }
    Sheet sheet{document.value("label", ""), document.value("title", ""), {}, {}};
    for (const Json& object : document.at("rows")) {
        for (auto field = object.begin(); sheet.rows.empty() && field != object.end(); ++field) {
            sheet.columns.push_back(field.key());
        }
        Row& row = sheet.rows.emplace_back();
        for (const std::string& column : sheet.columns) {
            const Json& value = object.at(column);
            row.push_back(value.is_number() ? value.dump() : value.get<std::string>());
        }
    }
    return sheet;
}

} // namespace

void require_json() {}

std::string to_json(const Sheet& sheet)
{
    Json document = Json::object();
    document["format"] = format_name;
    document["version"] = format_version;
    document["label"] = sheet.label;
    document["title"] = sheet.title;
    Json& rows = document["rows"] = Json::array();
    for (const Row& row : sheet.rows) {
        Json& object = rows[rows.size()];
        for (std::size_t i = 0; i < row.size(); ++i) {
            object[sheet.columns[i]] = value_of(row[i]);
        }
    }
    return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Sheet from_json(std::string_view text)
{
    try {
        return sheet_of(Json::parse(std::string(text)));
    } catch (const Json::exception& error) {
        const std::string_view words = error.what(); // "[json.exception.KIND.NUMBER] WORDS"
        throw std::runtime_error(std::string(words.substr(words.find(' ') + 1)));
    }
}

} // namespace weft::report

#else

namespace weft::report {

void require_json()
{
    throw std::runtime_error(
        "this build has no JSON; use CSV, or install nlohmann-json3-dev and build Weft again");
}

std::string to_json(const Sheet& /*sheet*/)
{
    require_json();
    return {};
}

Sheet from_json(std::string_view /*text*/)
{
    require_json();
    return {};
}

} // namespace weft::report

#endif
