#include "tools/perf/report.h"

#include "tools/report/progress.h"
#include "ucs/base/text.h"
#include "ucs/os/fd.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

namespace weft::perf {
namespace {

constexpr std::string_view rule = "+--------------+--------------+----------+---------+---------+"
                                  "----------+----------+-----------+-----------+";

/// Prints a whole line at once, so that threads do not mix theirs and a pipe sees it now.
void print_line(std::FILE* out, std::string_view line)
{
    if (std::fprintf(out, "%.*s\n", static_cast<int>(line.size()), line.data()) < 0 ||
        std::fflush(out) != 0)
        throw_errno("write the results");
}

std::string decimal(double value, int places)
{
    return format("%.*f", places, value);
}

std::string with_thousands(std::string number)
{
    for (std::size_t end = std::min(number.find('.'), number.size()); end > 3; end -= 3)
        number.insert(end - 3, ",");
    return number;
}

/// In characters, of UTF-8.
std::size_t width_of(const std::string& text)
{
    return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string pad_left(const std::string& text, std::size_t width)
{
    return std::string(width - std::min(width, text.size()), ' ') + text;
}

std::string pad_right(const std::string& text, std::size_t width)
{
    return text + std::string(width - std::min(width, text.size()), ' ');
}

std::array<std::string, 8> cells_of(const Figures& figures)
{
    const Rates& recent = figures.recent;
    const Rates& overall = figures.overall;
    return {std::to_string(figures.iterations),      decimal(figures.percentile_us, 3),
            decimal(recent.latency_us, 3),           decimal(overall.latency_us, 3),
            decimal(recent.megabytes_per_second, 2), decimal(overall.megabytes_per_second, 2),
            decimal(recent.messages_per_second, 0),  decimal(overall.messages_per_second, 0)};
}

std::array<std::string, 8> columns_of_figures(const Options& options)
{
    return {"iterations", decimal(options.percentile, 1) + "_percentile_lat",
            "avg_lat",    "overall_lat",
            "avg_bw",     "overall_bw",
            "avg_mr",     "overall_mr"};
}

/// What tells a job from the others: its names in the batch files, then its size in a sweep.
std::vector<std::string> labels_of(const Job& job, const Options& options)
{
    std::vector<std::string> labels = job.names;
    if (options.sweep)
        labels.push_back(std::to_string(job.params.size()));
    return labels;
}

class Table : public Report {
public:
    Table(const Options& options, std::FILE* out)
        : options_(options), out_(out), final_only_(options.final_only || options.sweep)
    {}

    void begin(const Job& job) override
    {
        if (!std::exchange(started_, true))
            print_header(*job.params.test);
        if (!final_only_ && !job.names.empty())
            print_line(out_, std::string(rule).replace(1, width_of(label(job)), label(job)));
    }

    void interim(const Job& /*job*/, unsigned thread, const Figures& figures) override
    {
        if (!final_only_)
            print_line(out_, row("[thread " + std::to_string(thread) + "]", figures));
    }

    void finish(const Job& job, const Result& result) override
    {
        print_line(out_, row(final_only_ ? label(job) : "Final:", result.figures) +
                             (options_.show_paths ? "  " + result.paths : ""));
    }

private:
    void print_header(const Test& test) const
    {
        const std::string time = test.ping_pong() || test.fetches() ? " latency" : "overhead";
        print_line(out_, "+--------------+--------------+------------------------------+"
                         "---------------------+-----------------------+");
        print_line(out_, "|              |              |       " + time +
                             " (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |");
        print_line(out_, rule);
        print_line(out_, "|    " + first_title() + "     | # iterations |" +
                             pad_left(decimal(options_.percentile, 1), 5) +
                             "%ile | average | overall |  average |  overall |  average  |"
                             "  overall  |");
        print_line(out_, rule);
    }

    std::string first_title() const
    {
        if (options_.sweep && options_.batch_files.empty())
            return " Size";
        return final_only_ ? " Test" : "Stage";
    }

    std::string label(const Job& job) const
    {
        return printable(join(labels_of(job, options_), "/"));
    }

    std::string row(const std::string& label, const Figures& figures) const
    {
        static constexpr std::size_t ends[] = {28, 39, 49, 59, 71, 82, 94, 106};
        std::string line = label;
        const std::size_t* end = ends;
        for (const std::string& cell : cells_of(figures)) {
            const std::string text = " " + (options_.thousands ? with_thousands(cell) : cell);
            line += pad_left(text, *end - std::min(*end, width_of(line)));
            ++end;
        }
        return line;
    }

    const Options& options_;
    std::FILE* out_;
    bool final_only_;
    bool started_ = false;
};

class Csv : public Report {
public:
    Csv(const Options& options, std::FILE* out) : options_(options), out_(out) {}

    void begin(const Job& /*job*/) override
    {
        if (std::exchange(started_, true))
            return;
        std::string line;
        for (const std::string& path : options_.batch_files)
            line += report::csv_field(path.substr(path.rfind('/') + 1)) + ",";
        print_line(out_, line + (options_.sweep ? "size," : "") +
                             join(columns_of_figures(options_), ",") +
                             (options_.show_paths ? ",paths" : ""));
    }

    void interim(const Job& job, unsigned /*thread*/, const Figures& figures) override
    {
        if (!options_.final_only && !options_.sweep)
            finish(job, {figures, ""});
    }

    void finish(const Job& job, const Result& result) override
    {
        std::string line;
        for (const std::string& label : labels_of(job, options_))
            line += report::csv_field(label) + ",";
        for (const std::string& cell : cells_of(result.figures))
            line += cell + ",";
        if (options_.show_paths)
            line += report::csv_field(result.paths);
        else
            line.pop_back();
        print_line(out_, line);
    }

private:
    const Options& options_;
    std::FILE* out_;
    bool started_ = false;
};

/// Shows progress below another report, and saves the final rows after the last job.
class Recording : public Report {
public:
    Recording(std::unique_ptr<Report> printed, const Options& options, std::size_t jobs)
        : printed_(std::move(printed)), options_(options), jobs_(jobs), progress_(jobs)
    {
        options.outputs.check();
        sheet_.columns = {"test", "size"};
        for (const std::string& column : columns_of_figures(options))
            sheet_.columns.push_back(column);
        sheet_.columns.emplace_back("paths");
    }

    void begin(const Job& job) override
    {
        printed_->begin(job);
        show(job, 0);
    }

    void interim(const Job& job, unsigned thread, const Figures& figures) override
    {
        const std::lock_guard held(mutex_);
        progress_.clear();
        printed_->interim(job, thread, figures);
        show(job, figures.iterations);
    }

    void finish(const Job& job, const Result& result) override
    {
        progress_.clear();
        printed_->finish(job, result);
        record(job, result);
        if (sheet_.rows.size() == jobs_)
            options_.outputs.write(sheet_);
    }

private:
    static std::string name_of(const Job& job)
    {
        return job.names.empty() ? job.params.test->name : join(job.names, "/");
    }

    void show(const Job& job, std::uint64_t iterations)
    {
        const double share =
            static_cast<double>(iterations) / static_cast<double>(job.params.iterations());
        progress_.show(static_cast<double>(sheet_.rows.size()) + share,
                       name_of(job) + ", " + size_text(job.params.size()));
    }

    void record(const Job& job, const Result& result)
    {
        const std::string title = job.params.test->description;
        sheet_.title = sheet_.rows.empty() || sheet_.title == title ? title : "";
        report::Row& row = sheet_.rows.emplace_back();
        // A batch file of sizes, which OpenUCX's tool needs for a sweep, is one test.
        const bool is_named_by_size = job.names.size() == 1 && report::number_in(job.names[0]);
        row = {is_named_by_size ? job.params.test->name : name_of(job),
               std::to_string(job.params.size())};
        for (const std::string& cell : cells_of(result.figures))
            row.push_back(cell);
        row.push_back(result.paths);
    }

    std::unique_ptr<Report> printed_;
    const Options& options_;
    std::size_t jobs_;
    std::mutex mutex_;
    report::Progress progress_;
    report::Sheet sheet_;
};

} // namespace

std::unique_ptr<Report> make_recording(const Options& options, std::size_t jobs)
{
    return std::make_unique<Recording>(make_report(options, stdout), options, jobs);
}

std::unique_ptr<Report> make_report(const Options& options, std::FILE* out)
{
    if (options.csv)
        return std::make_unique<Csv>(options, out);
    return std::make_unique<Table>(options, out);
}

void describe(const Params& params, std::FILE* out)
{
    const std::string border = "+" + std::string(rule.size() - 2, '-') + "+";
    const auto print = [&](const std::string& name, const std::string& value) {
        print_line(out,
                   pad_right("| " + pad_right(name + ": ", 14) + value, rule.size() - 1) + "|");
    };
    print_line(out, border);
    print("API",
          params.test->api == Api::ucp ? "UCP" : "bare transport " + printable(params.transport));
    print("Test", params.test->description + std::string(params.validate ? ", validated" : ""));
    print("Data layout", layout_name(params.send.layout));
    print("Send memory", name_of(params.send.memory));
    print("Recv memory", name_of(params.recv.memory));
    print("Message size", std::to_string(params.size()));
    print("Window size", std::to_string(params.window()));
    if (params.am_header != 0)
        print("AM header size", std::to_string(params.am_header));
    print_line(out, border);
}

} // namespace weft::perf
