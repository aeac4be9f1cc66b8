# One non-recursive build. Each component appends to these variables in its own Makefile.inc.
# A target that sets its own _CPPFLAGS, _CXXFLAGS or _LDFLAGS starts them with the AM_ variable.

ACLOCAL_AMFLAGS = -I buildlib/aux -I buildlib/m4

AM_CPPFLAGS = $(PCH_FLAGS) -include config.h -I$(top_srcdir)/src \
    -DWEFT_BIN_TO_LIB=\"$(BIN_TO_LIB)\"
AM_CFLAGS = -pthread $(WARNING_FLAGS) $(SANITIZER_FLAGS)
# Programs and libraries share these, so that they can share precompiled headers.
AM_CXXFLAGS = -std=c++20 -pthread -fPIC -fno-semantic-interposition -fvisibility-inlines-hidden \
    $(WARNING_FLAGS) $(SANITIZER_FLAGS) $(NO_LTO_FLAGS)
AM_LDFLAGS = -Wl,--enable-new-dtags -Wl,-rpath,'$$ORIGIN/$(BIN_TO_LIB)'

bin_PROGRAMS =
bin_SCRIPTS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES = libucp.la
noinst_LTLIBRARIES = libweft.la
check_LTLIBRARIES =
noinst_HEADERS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

# Everything in libucp.so.0. Tools and tests that need the internals link this instead.
libweft_la_SOURCES =
libweft_la_CXXFLAGS = $(AM_CXXFLAGS) $(LTO_FLAGS) -fno-plt -ffunction-sections -fdata-sections
libweft_la_LDFLAGS =

# How every installed library is linked: self-contained, with direct internal calls, and never
# unloaded, since its threads and exit handlers outlive a dlclose().
GUEST_LDFLAGS = $(RUNTIME_LDFLAGS) -Wl,--as-needed -Wl,--gc-sections \
    -Wl,-Bsymbolic-functions -Wl,-O1 -Wl,-z,nodelete -Wl,-z,now -Wl,-z,relro
SHARED_LDFLAGS = -version-info 0:0:0 $(GUEST_LDFLAGS)

libucp_la_SOURCES =
nodist_EXTRA_libucp_la_SOURCES = link-as-cxx.cc
libucp_la_CXXFLAGS = $(libweft_la_CXXFLAGS)
libucp_la_LIBADD = libweft.la
libucp_la_LDFLAGS = $(SHARED_LDFLAGS) -Wl,--version-script=$(srcdir)/src/libucp.map
EXTRA_libucp_la_DEPENDENCIES = src/libucp.map

# A vendor's back end is a module. It has its own copies of the few sources that keep no state.
moduledir = $(libdir)/weft
module_LTLIBRARIES =
module_support_sources = src/ucs/base/text.cc src/ucs/os/fd.cc src/ucs/os/mapping.cc
MODULE_CXXFLAGS = $(AM_CXXFLAGS) -ffunction-sections -fdata-sections
MODULE_LDFLAGS = -module -avoid-version $(GUEST_LDFLAGS) \
    -Wl,--version-script=$(srcdir)/src/module.map

include buildlib/pch/Makefile.inc
include src/ucs/Makefile.inc
include src/ucs/config/Makefile.inc
include src/uct/Makefile.inc
include src/uct/gpu/kit/Makefile.inc
include src/uct/cuda/Makefile.inc
include src/uct/rocm/Makefile.inc
include src/uct/ze/Makefile.inc
include src/ucp/Makefile.inc
include src/ucp/api/Makefile.inc
include src/compat/Makefile.inc
include src/agent/Makefile.inc
include src/agent/storage/Makefile.inc
include src/package/Makefile.inc
include src/tools/Makefile.inc
include src/tools/bench/Makefile.inc
include src/tools/info/Makefile.inc
include src/tools/perf/Makefile.inc
include src/tools/run/Makefile.inc
include examples/Makefile.inc
include test/Makefile.inc
include test/gpu_cases/Makefile.inc
include test/doubles/gpu/Makefile.inc
include test/doubles/verbs/Makefile.inc

if HAVE_GTEST
include test/gtest/ucs/Makefile.inc
include test/gtest/uct/Makefile.inc
include test/gtest/ucp/Makefile.inc
include test/gtest/api/Makefile.inc
include test/gtest/faults/Makefile.inc
include test/gtest/gpu/Makefile.inc
include test/gtest/storage/Makefile.inc
include test/gtest/rdma/Makefile.inc
include test/gtest/agent/Makefile.inc
include test/gtest/tools/Makefile.inc
else
check-local:
	@echo "make check needs GoogleTest: install libgtest-dev, and configure again --with-gtest" >&2; exit 1
endif

# The tarball holds every file that git tracks, so scripts and data need no EXTRA_DIST.
dist-hook:
	$(srcdir)/buildlib/copy-tracked.sh $(srcdir) $(distdir)

# Libtool's archives hold absolute paths, and nothing needs them.
install-exec-hook:
	cd '$(DESTDIR)$(libdir)' && rm -f $(notdir $(lib_LTLIBRARIES))

install-data-hook:
	rm -f '$(DESTDIR)$(moduledir)'/*.la

uninstall-hook:
	rm -f $(patsubst %.la,'$(DESTDIR)$(moduledir)'/%.so,$(notdir $(module_LTLIBRARIES)))
	rm -f $(patsubst %.la,'$(DESTDIR)$(libdir)'/%.so*,$(notdir $(lib_LTLIBRARIES)))
