# Faults, through the shared libraries and mostly between processes: see docs/reliability.md.
# contrib/soak.sh runs the soak, which `make check` only builds.

check_PROGRAMS += test/gtest/test_faults test/gtest/soak
TESTS += test/gtest/test_faults

check_LTLIBRARIES += test/gtest/librig.la
test_gtest_librig_la_SOURCES = test/gtest/faults/rig.cc test/gtest/faults/rig.h
test_gtest_librig_la_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
rig_libraries = test/gtest/librig.la test/gtest/libsupport.la libucp.la libucs.la

test_gtest_test_faults_SOURCES = \
    test/gtest/faults/sandbox.cc \
    test/gtest/faults/sandbox.h \
    test/gtest/faults/shortage.cc \
    test/gtest/faults/shortage.h \
    test/gtest/faults/test_containers.cc \
    test/gtest/faults/test_crowds.cc \
    test/gtest/faults/test_deaths.cc \
    test/gtest/faults/test_delivery.cc \
    test/gtest/faults/test_encryption.cc \
    test/gtest/faults/test_floods.cc \
    test/gtest/faults/test_host.cc \
    test/gtest/faults/test_hot_path.cc \
    test/gtest/faults/test_limits.cc \
    test/gtest/faults/test_net_devices.cc \
    test/gtest/faults/test_strangers.cc \
    test/gtest/faults/test_streams.cc \
    test/gtest/faults/test_unmapping.cc \
    test/gtest/faults/test_yama.cc
test_gtest_test_faults_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_faults_LDADD = $(rig_libraries) $(GTEST_LIBS) -ldl

test_gtest_soak_SOURCES = \
    test/gtest/faults/soak.cc \
    test/gtest/faults/soak_board.h \
    test/gtest/faults/soak_races.h
test_gtest_soak_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_soak_LDADD = $(rig_libraries) $(GTEST_LIBS) -ldl
