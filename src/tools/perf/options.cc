#include "tools/perf/options.h"

#include "tools/perf/failure.h"
#include "tools/report/sheet.h"
#include "ucs/base/text.h"
#include "ucs/config/secret.h"
#include "ucs/config/text_file.h"

#include <sched.h>

#include <algorithm>
#include <sstream>

namespace weft::perf {
namespace {

constexpr std::size_t largest_batch_file = std::size_t{1} << 20;
constexpr std::size_t longest_batch_line = 4096;
constexpr std::size_t most_planned_bytes = std::size_t{128} << 20;

/// It would otherwise be repeated in a message or a result, or be looked up as a host's name.
void refuse_secret(std::string_view text)
{
    if (holds_secret(text))
        refuse("this looks like a secret, so it is not shown; settings go in the environment");
}

std::vector<int> read_cpus(const Argument& argument)
{
    std::vector<int> cpus;
    for (const Argument& entry : argument.split(','))
        cpus.push_back(static_cast<int>(entry.number(0, CPU_SETSIZE - 1)));
    return cpus;
}

Sweep read_sweep(const Argument& argument)
{
    const auto parts = argument.split(':', 3);
    if (parts.size() < 2)
        argument.reject("MIN:MAX or MIN:MAX:FACTOR, such as 8:4M");
    const std::size_t min = parts[0].number(0, max_message_size);
    return {min, parts[1].number(min, max_message_size),
            parts.size() == 3 ? parts[2].real(1.01, 1024) : 2};
}

/// The words of a line of a batch file, up to any comment.
std::vector<std::string> words_of(const std::string& line)
{
    std::istringstream stream(line);
    std::vector<std::string> words;
    for (std::string word; stream >> word && word[0] != '#';)
        words.push_back(word);
    return words;
}

/// Runs `step`, adding `place` to what it throws.
template <class Step>
void at(const std::string& place, const Step& step)
{
    try {
        step();
    } catch (const std::runtime_error& error) {
        refuse(place + error.what());
    }
}

/// Counts what the jobs hold as they are made, since files and a sweep multiply each other.
class PlanSize {
public:
    void count(const Params& params)
    {
        bytes_ += params.pieces.size() * sizeof(std::size_t) + params.encode().size();
        if (bytes_ > most_planned_bytes)
            refuse("the tests have too many options and pieces in all; the limit is " +
                   size_text(most_planned_bytes) + " of them, at 8 bytes for a piece of -s");
    }

    static void require_room_for(std::size_t jobs)
    {
        report::require_at_most(report::most_rows, jobs, "tests in this run");
    }

private:
    std::size_t bytes_ = 0;
};

struct BatchLine {
    std::string place; ///< "FILE:LINE: "
    std::vector<std::string> words;
};

std::vector<BatchLine> read_batch(const std::string& path)
{
    const TextFile file = read_text_file(path.c_str(), largest_batch_file);
    if (file.error != 0)
        refuse("cannot read the batch file " + path + ": " + file.cause);
    std::vector<BatchLine> lines;
    std::string_view text = file.text;
    for (std::size_t number = 1; !text.empty(); ++number)
        if (auto words = words_of(std::string(trim(take_line(text)))); !words.empty())
            lines.push_back({format("%s:%zu: ", path.c_str(), number), std::move(words)});
    if (lines.empty())
        refuse("the batch file " + path + " has no test; write lines like 'small -t tag_bw -s 64'");
    return lines;
}

Job with_batch_line(Job job, const std::vector<std::string>& words, PlanSize& plan)
{
    const std::string line = join(words, " ");
    report::require_at_most(longest_batch_line, line.size(), "bytes in this line");
    refuse_secret(line);
    if (words[0][0] == '-')
        refuse("a line starts with a name for its test, before the options");
    job.names.push_back(words[0]);
    report::require_short(join(job.names, "/"));
    plan.count(job.params);
    for (const Argument& argument : parse_arguments({words.begin() + 1, words.end()})) {
        job.params.set(argument);
        if (argument.option.key == 's')
            plan.count(job.params);
    }
    return job;
}

std::vector<Job> expand_batch(const std::vector<Job>& bases, const std::string& path,
                              PlanSize& plan)
{
    const std::vector<BatchLine> lines = read_batch(path);
    at(path + ": ", [&] { PlanSize::require_room_for(bases.size() * lines.size()); });
    std::vector<Job> jobs;
    for (const Job& base : bases)
        for (const BatchLine& line : lines)
            at(line.place, [&] { jobs.push_back(with_batch_line(base, line.words, plan)); });
    return jobs;
}

/// Enough for a steady figure, and few enough that a row takes a fraction of a second over TCP.
std::uint64_t sweep_iterations(const Params& params)
{
    const std::uint64_t most = params.window() == 1 ? 20000 : 200000;
    return std::clamp<std::uint64_t>((256 << 20) / std::max<std::size_t>(params.size(), 1), 16,
                                     most);
}

Job with_size(Job job, std::size_t size)
{
    job.params.set({{'s'}, std::to_string(size)});
    if (job.params.test && !job.params.given_iterations)
        job.params.set({{'n'}, std::to_string(sweep_iterations(job.params))});
    return job;
}

std::vector<Job> expand_sweep(const std::vector<Job>& bases, const Sweep& sweep, PlanSize& plan)
{
    const std::vector<std::size_t> sizes = sweep.sizes();
    PlanSize::require_room_for(bases.size() * sizes.size());
    std::vector<Job> jobs;
    for (const Job& base : bases)
        for (const std::size_t size : sizes) {
            plan.count(base.params);
            jobs.push_back(with_size(base, size));
        }
    return jobs;
}

} // namespace

std::vector<std::size_t> Sweep::sizes() const
{
    std::vector<std::size_t> sizes;
    for (std::size_t size = min; size < max;
         size = std::max(size + 1, static_cast<std::size_t>(static_cast<double>(size) * factor)))
        sizes.push_back(size);
    sizes.push_back(max);
    return sizes;
}

Options::Options(const std::vector<std::string>& words)
{
    for (const std::string& word : words)
        refuse_secret(word);
    for (const Argument& argument : parse_arguments(words))
        set(argument);
    for (const std::string& batch : batch_files)
        for (const std::string& output : {outputs.json, outputs.csv, outputs.plot})
            if (report::is_same_file(batch, output))
                refuse("the results would overwrite the batch file " + batch);
    if (!host.empty() + pair + loopback > 1)
        refuse("a host, --pair and -l each say where the other end is; give only one");
}

void Options::set(const Argument& argument)
{
    switch (argument.option.key) {
    // clang-format off
    case key_host: set_host(argument.value); break;
    case key_pair: pair = true; break;
    case key_sweep: sweep = read_sweep(argument); break;
    case key_timeout: timeout = decltype(timeout)(argument.real(0, 86400)); break;
    case key_json: outputs.json = argument.value; break;
    case key_csv: outputs.csv = argument.value; break;
    case key_plot: outputs.plot = argument.value; break;
    case key_label: outputs.label = argument.value; break;
    case 'l': loopback = true; break;
    case 'p': port = argument.number(0, UINT16_MAX); break;
    case '6': ipv6 = true; break;
    case 'c': cpus = read_cpus(argument); break;
    case 'b': batch_files.push_back(argument.value); break;
    case 'f': final_only = true; break;
    case 'v': csv = true; break;
    case 'N': thousands = true; break;
    case 'X': show_paths = true; break;
    case 'R': percentile = argument.real(0, 100); break;
    case 'q': silence_failures(); break;
    case 'h': help = true; break;
    default: params.set(argument);
        // clang-format on
    }
}

void Options::set_host(const std::string& name)
{
    if (!host.empty())
        refuse("both '" + host + "' and '" + name + "' were taken for the server's host; give one");
    host = name;
}

std::vector<Job> plan_jobs(const Options& options)
{
    std::vector<Job> jobs{{{}, options.params}};
    PlanSize plan;
    for (const std::string& path : options.batch_files)
        jobs = expand_batch(jobs, path, plan);
    if (options.sweep)
        jobs = expand_sweep(jobs, *options.sweep, plan);
    for (const Job& job : jobs)
        at(job.names.empty() ? "" : job.names.back() + ": ", [&] { job.params.check(); });
    return jobs;
}

} // namespace weft::perf
