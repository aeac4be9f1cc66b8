#include "agent/secret.h"

#include "agent/system.h"
#include "ucs/config/text_file.h"
#include "ucs/os/hash.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace weft::agent::detail {
namespace {

constexpr std::size_t max_secret_file = 4096;
constexpr const char* other_remedy = "set UCX_LISTENER_SECRET";

/// The XDG specification says to ignore a relative path.
const char* absolute_path_in(const char* variable)
{
    const char* value = secure_getenv(variable);
    return value != nullptr && value[0] == '/' ? value : nullptr;
}

void make_private_folders(const std::filesystem::path& folder)
{
    if (access(folder.c_str(), F_OK) == 0) {
        return;
    }
    if (folder.has_relative_path()) {
        make_private_folders(folder.parent_path());
    }
    if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
        throw_errno("make the folder " + folder.string());
    }
}

/// The file gets its name only when it is whole, and only if no other process or host was first.
/// NFS promises that only of link(), and file systems without links only of renameat2().
void make_secret_file(const std::string& path)
{
    make_private_folders(std::filesystem::path(path).parent_path());
    const std::string action = "make the secret file " + path;
    const std::string line = format("%016" PRIx64 "%016" PRIx64 "\n", random_word(), random_word());
    std::string draft = path + ".XXXXXX";
    const Fd file = checked_fd(mkostemp(draft.data(), O_CLOEXEC), action);
    const std::unique_ptr<const char, int (*)(const char*)> remover(draft.c_str(), unlink);
    const bool is_written = fchmod(file.get(), S_IRUSR | S_IWUSR) == 0 &&
                            dprintf(file.get(), "%s", line.c_str()) >= 0 && fsync(file.get()) == 0;
    const bool exists = is_written && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
                                       renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(),
                                                 RENAME_NOREPLACE) == 0 ||
                                       errno == EEXIST);
    if (!exists) {
        throw_errno(action);
    }
}

Fd open_secret_file(const std::string& path)
try {
    constexpr int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
    int fd = ::open(path.c_str(), flags);
    if (fd < 0 && errno == ENOENT) {
        make_secret_file(path);
        fd = ::open(path.c_str(), flags);
    }
    return checked_fd(fd, "read the secret file " + path);
} catch (const std::runtime_error&) {
    const Error error = current_error();
    throw Error(error.code(), format("%s; %s, or point XDG_CONFIG_HOME at a folder of your own",
                                     error.what(), other_remedy));
}

[[noreturn]] void refuse_secret_file(const std::string& path, const std::string& fault)
{
    throw Error(Errc::invalid_argument,
                format("the secret file %s %s; delete it to have a new one made, or %s",
                       path.c_str(), fault.c_str(), other_remedy));
}

} // namespace

std::string secret_file_path()
{
    if (const char* folder = absolute_path_in("XDG_CONFIG_HOME")) {
        return std::string(folder) + "/weft/secret";
    }
    if (const char* home = absolute_path_in("HOME")) {
        return std::string(home) + "/.config/weft/secret";
    }
    throw Error(Errc::not_found, format("there is no place for the secret file: neither HOME nor "
                                        "XDG_CONFIG_HOME is an absolute path; set one, or %s",
                                        other_remedy));
}

std::string read_secret_file(const std::string& path)
{
    const Fd file = open_secret_file(path);
    struct stat facts = {};
    if (fstat(file.get(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
        refuse_secret_file(path, "is not a regular file");
    }
    if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
        throw Error(Errc::denied,
                    format("the secret file %s has mode %03o, so others can access it; run 'chmod "
                           "600' on it, or delete it to have a new one made",
                           path.c_str(), facts.st_mode & 0777));
    }
    const TextFile contents = read_text_file(file, max_secret_file);
    if (contents.error == EFBIG) {
        refuse_secret_file(path, format("is longer than %zu bytes", max_secret_file));
    }
    if (contents.error == EILSEQ) {
        refuse_secret_file(path, "is not UTF-8 text");
    }
    if (contents.error != 0) {
        errno = contents.error;
        throw_errno("read the secret file " + path);
    }
    const std::string_view secret = trim(contents.text);
    if (secret.empty()) {
        refuse_secret_file(path, "is empty");
    }
    if (std::any_of(secret.begin(), secret.end(), [](unsigned char byte) { return byte < ' '; })) {
        refuse_secret_file(path, "is not one line of text");
    }
    return std::string(secret);
}

} // namespace weft::agent::detail
