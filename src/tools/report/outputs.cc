#include "tools/report/outputs.h"

#include "tools/report/chart.h"

#include <stdexcept>

namespace weft::report {

void Outputs::check() const
{
    require_short(label);
    if (!json.empty()) {
        require_json();
    }
    if (is_same_file(json, csv) || is_same_file(json, plot) || is_same_file(csv, plot)) {
        throw std::runtime_error("--json, --csv and --plot each need a file of their own");
    }
    for (const std::string& path : {json, csv, plot}) {
        if (!path.empty()) {
            require_writable(path);
        }
    }
}

void Outputs::write(Sheet sheet) const
{
    sheet.label = label;
    if (!json.empty()) {
        save(json, to_json(sheet));
    }
    if (!csv.empty()) {
        save(csv, to_csv(sheet));
    }
    if (!plot.empty()) {
        save(plot, to_svg(make_chart({&sheet, 1})));
    }
}

} // namespace weft::report
