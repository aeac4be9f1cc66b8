#include "tools/perf/options.h"

#include "tools/perf/failure.h"
#include "ucs/sys/fd.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace weft::perf {
namespace {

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

Job with_batch_line(Job job, const std::vector<std::string>& words)
{
    if (words[0][0] == '-')
        refuse("a line starts with a name for its test, before the options");
    job.names.push_back(words[0]);
    for (const Argument& argument : parse_arguments({words.begin() + 1, words.end()}))
        job.params.set(argument);
    return job;
}

std::vector<std::string> read_lines(const std::string& path)
{
    std::ifstream file(path);
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);)
        lines.push_back(line);
    if (!file.eof())
        throw_errno("read the batch file " + path);
    return lines;
}

std::vector<Job> expand_batch(const std::vector<Job>& bases, const std::string& path)
{
    const auto lines = read_lines(path);
    std::vector<Job> jobs;
    for (const Job& base : bases)
        for (std::size_t i = 0; i < lines.size(); ++i)
            if (const auto words = words_of(lines[i]); !words.empty())
                at(path + ":" + std::to_string(i + 1) + ": ",
                   [&] { jobs.push_back(with_batch_line(base, words)); });
    if (jobs.empty())
        refuse("the batch file " + path + " has no test; write lines like 'small -t tag_bw -s 64'");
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
    job.params.set({'s', std::to_string(size)});
    if (job.params.test && !job.params.given_iterations)
        job.params.set({'n', std::to_string(sweep_iterations(job.params))});
    return job;
}

std::vector<Job> expand_sweep(const std::vector<Job>& bases, const Sweep& sweep)
{
    std::vector<Job> jobs;
    for (const Job& base : bases)
        for (const std::size_t size : sweep.sizes())
            jobs.push_back(with_size(base, size));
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
    for (const Argument& argument : parse_arguments(words))
        set(argument);
    if (!host.empty() + pair + loopback > 1)
        refuse("a host, --pair and -l each say where the other end is; give only one");
}

void Options::set(const Argument& argument)
{
    switch (argument.key) {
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
    for (const std::string& path : options.batch_files)
        jobs = expand_batch(jobs, path);
    if (options.sweep)
        jobs = expand_sweep(jobs, *options.sweep);
    for (const Job& job : jobs)
        at(job.names.empty() ? "" : job.names.back() + ": ", [&] { job.params.check(); });
    return jobs;
}

} // namespace weft::perf
