# Stand-ins for the libraries beside OpenUCX's libucp, which its clients link against too.
# Each depends on no other, so that any of them can be mixed with OpenUCX's.

lib_LTLIBRARIES += libucs.la libuct.la libucm.la

compat_ldflags = $(SHARED_LDFLAGS) -Wl,--version-script=$(srcdir)/src/compat/exports.map

libucs_la_SOURCES = src/compat/ucs.cc src/compat/link_only.cc src/ucs/base/status.cc
libucs_la_CPPFLAGS = $(AM_CPPFLAGS) -DWEFT_LIBUCS
libucs_la_LDFLAGS = $(compat_ldflags)

libuct_la_SOURCES = src/compat/uct.cc src/compat/link_only.cc
libuct_la_CPPFLAGS = $(AM_CPPFLAGS) -DWEFT_LIBUCT
libuct_la_LDFLAGS = $(compat_ldflags)

libucm_la_SOURCES = src/compat/ucm.cc
libucm_la_LDFLAGS = $(compat_ldflags)

# Only the part of libucs that works, under a name that can be loaded beside OpenUCX's.
lib_LTLIBRARIES += libweft_ucs.la
libweft_ucs_la_SOURCES = src/compat/ucs.cc src/ucs/base/status.cc
libweft_ucs_la_CPPFLAGS = $(AM_CPPFLAGS)
libweft_ucs_la_LDFLAGS = $(compat_ldflags)
