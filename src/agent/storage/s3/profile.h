// The profile that AWS's tools would take from their shared config and credentials files.
#pragma once

#include "agent/storage/settings_reader.h"

namespace weft::agent::s3 {

class Profile {
public:
    using Found = SettingsReader::Found;
    /// By key, in lower case. One that is indented under "s3 =" has a key such as "s3.region".
    using Section = std::map<std::string, Found>;

    /// Throws if a file is malformed, or if a variable names a profile that neither has.
    Profile();

    /// The credentials file outranks the config file.
    Found find(const std::string& key) const;
    /// From the profile's services section, or else the profile.
    Found endpoint() const;

    // Keys are taken from one file or the other, never from both.
    const Section& in_credentials_file() const { return credentials_; }
    const Section& in_config_file() const { return config_; }

    /// Throws if a file could not be read. That matters only to a caller that depends on it.
    void require_readable() const;
    /// Called before falling back on Amazon. Throws if the files may have meant another server.
    void require_no_stray_endpoint() const;

    /// Such as "a profile [work] to /home/me/.aws/credentials".
    std::string place_for_keys() const;

private:
    using Sections = std::map<std::string, Section>;

    Sections read(const std::string& path, bool must_exist);

    std::string name_;
    std::string config_path_;
    std::string credentials_path_;
    Sections config_file_;
    Section config_;
    Section credentials_;
    std::optional<Error> unreadable_;
};

/// What `section` has under `key`, which may be nothing.
Profile::Found find_in(const Profile::Section& section, const std::string& key);

} // namespace weft::agent::s3
