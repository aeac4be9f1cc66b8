// Namespaces of a test's own, and the commands that furnish them.
#pragma once

#include "base.h"

#define SKIP_WITHOUT_NAMESPACES()                                                                  \
    if (!::weft::test::may_make_namespaces())                                                      \
    GTEST_SKIP() << "this user may not make namespaces"

namespace weft::test {

bool may_make_namespaces();
/// With a user namespace too, if that is what it takes. `kinds` are CLONE_NEW* flags.
void enter_namespaces(int kinds);

bool has_program(const std::string& name);
/// A shell script, which must succeed.
void run(const std::string& script, Caller caller = Caller());

size_t running_devices();
/// Waits until so many devices with an IPv4 address are running.
void await_devices(size_t count);

} // namespace weft::test
