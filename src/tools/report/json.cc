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

constexpr std::size_t deepest_nesting = 16;

/// Refuses a document before it is built, since the library copies nested values by recursion and
/// finds an object's keys by a linear search.
class LimitCheck : public Json::json_sax_t {
public:
    bool null() override { return count_value(); }
    bool boolean(bool /*value*/) override { return count_value(); }
    bool number_integer(number_integer_t /*value*/) override { return count_value(); }
    bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
    bool number_float(number_float_t /*value*/, const string_t& /*text*/) override
    {
        return count_value();
    }
    bool binary(binary_t& /*value*/) override { return count_value(); }
    bool string(string_t& text) override { return key(text) && count_value(); }
    bool start_object(std::size_t /*size*/) override
    {
        return open({most_columns, "keys in an object"});
    }
    bool start_array(std::size_t /*size*/) override { return open({most_rows, "rows"}); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }

    bool key(string_t& text) override
    {
        require_short(text);
        return true;
    }

    /// The parse that follows reports it.
    bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                     const Json::exception& /*error*/) override
    {
        return false;
    }

private:
    struct Container {
        std::size_t limit;
        const char* things;
        std::size_t count = 0;
    };

    bool count_value()
    {
        if (!open_.empty()) {
            require_at_most(open_.back().limit, ++open_.back().count, open_.back().things);
        }
        return true;
    }

    bool open(Container container)
    {
        count_value();
        open_.push_back(container);
        require_at_most(deepest_nesting, open_.size(), "levels of nesting");
        return true;
    }

    bool close()
    {
        open_.pop_back();
        return true;
    }

    std::vector<Container> open_;
};

Json value_of(const std::string& cell)
{
    Json number = Json::parse(cell, nullptr, false);
    return number.is_number() ? std::move(number) : Json(cell);
}

Sheet sheet_of(const Json& document)
{
    if (document.value("format", Json()) != format_name ||
        document.value("version", Json()) != format_version) {
        throw std::runtime_error("it is not what --json of this release of Weft writes");
    }
    if (!document.at("rows").is_array()) {
        throw std::runtime_error("its \"rows\" must be an array");
    }
    Sheet sheet{document.value("label", ""), document.value("title", ""), {}, {}};
    for (const Json& object : document.at("rows")) {
        if (!object.is_object() || (object.empty() && sheet.rows.empty())) {
            throw std::runtime_error("row " + std::to_string(sheet.rows.size() + 1) +
                                     " must be an object with a key for each column");
        }
        for (auto field = object.begin(); sheet.rows.empty() && field != object.end(); ++field) {
            sheet.columns.push_back(field.key());
        }
        Row& row = sheet.rows.emplace_back();
        for (const std::string& column : sheet.columns) {
            const Json value = object.value(column, Json());
            if (!value.is_number() && !value.is_string()) {
                throw std::runtime_error("row " + std::to_string(sheet.rows.size()) +
                                         " has no number or string under '" + column + "'");
            }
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
        LimitCheck check;
        Json::sax_parse(text, &check);
        return sheet_of(Json::parse(text));
    } catch (const Json::exception& error) {
        const std::string_view words = error.what(); // "[json.exception.KIND.NUMBER] WORDS"
        throw std::runtime_error(std::string(words.substr(words.find(' ') + 1, longest_text)));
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
