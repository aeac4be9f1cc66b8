// weft-plot: draws saved results side by side.
#include "tools/cli/command_line.h"
#include "tools/report/chart.h"
#include "ucs/base/text.h"

#include <unistd.h>

#include <cstdio>

namespace weft::report {
namespace {

constexpr const char* usage = R"(Usage: weft-plot -o FILE.svg [OPTION]... [LABEL=]RESULTS...
Draws the sweeps that ucx_perftest and weft-bench have saved, in one SVG picture.

  -o, --output FILE  where the picture goes
  -t, --title TEXT   its title, by default that of the first results
  -x COLUMN          what goes along the bottom, by default the size
  -y COLUMN[:SCALE]  what a panel shows, on a log or linear SCALE. Repeat it for
                     more panels; the default is the time and the bandwidth
  -h, --help         print this text

RESULTS is a file from --json or --csv, or any CSV with a header. That includes
the output of OpenUCX's 'ucx_perftest -v -f -b FILE', if the names in FILE are
the sizes. Without a LABEL, it has the one from --label, or else its file's name.
Files with one label are repetitions: the curve is their median, in a band from
the least to the most.

Examples:
  weft-plot -o both.svg shm.json tcp.json
  weft-plot -o bw.svg -y overall_bw Weft=weft.csv OpenUCX=openucx.csv

The exit status is 0, or 1 after a failure, or 2 if the command line is wrong.
)";

struct Options {
    bool help = false;
    std::string output;
    Wishes wishes;
    std::vector<std::string> inputs;
};

Options parse_options(const std::vector<std::string>& words)
{
    constexpr cli::Option known[] = {{'o', "output", "FILE"},
                                     {'t', "title", "TEXT"},
                                     {'x', nullptr, "COLUMN"},
                                     {'y', nullptr, "COLUMN[:SCALE]"},
                                     {'h', "help"}};
    Options options;
    for (const auto& [option, value] : cli::parse({known}, words)) {
        switch (option.key) {
        // clang-format off
        case 'o': options.output = value; break;
        case 't': options.wishes.title = value; break;
        case 'x': options.wishes.x = value; break;
        case 'y': options.wishes.y.push_back(value); break;
        case 'h': options.help = true; break;
        default: options.inputs.push_back(value);
            // clang-format on
        }
    }
    if (!options.help && (options.output.empty() || options.inputs.empty())) {
        cli::refuse("name the picture with -o, and then the results to draw");
    }
    return options;
}

/// A label may have an equals sign of its own, as in UCX_TLS=tcp=tcp.csv, and so may a path.
Sheet load_labelled(const std::string& input, const std::string& output)
{
    std::size_t start = 0;
    while (access(input.c_str() + start, F_OK) != 0 &&
           input.find('=', start) != std::string::npos) {
        start = input.find('=', start) + 1;
    }
    if (is_same_file(input.substr(start), output)) {
        cli::refuse("the picture would overwrite the results in " + output);
    }
    Sheet sheet = load(input.substr(start));
    sheet.label = start > 1 ? input.substr(0, start - 1) : sheet.label;
    return sheet;
}

void run(const Options& options)
{
    if (options.help) {
        std::fputs(usage, stdout);
        return;
    }
    std::vector<Sheet> sheets;
    sheets.reserve(options.inputs.size());
    for (const std::string& input : options.inputs) {
        sheets.push_back(load_labelled(input, options.output));
    }
    save(options.output, to_svg(make_chart(sheets, options.wishes)));
}

} // namespace
} // namespace weft::report

int main(int argc, char** argv)
{
    try {
        weft::report::run(weft::report::parse_options({argv + 1, argv + argc}));
    } catch (const weft::cli::UsageError& error) {
        std::fprintf(stderr, "weft-plot: %s ('weft-plot --help' lists the options)\n",
                     weft::printable(error.what()).c_str());
        return 2;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "weft-plot: %s\n", weft::printable(error.what()).c_str());
        return 1;
    }
}
