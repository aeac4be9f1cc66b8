include src/tools/report/Makefile.inc

# The command line of every tool. A tool links it before libweft.la or libucs_stateless.la.
noinst_LTLIBRARIES += libcli.la
libcli_la_SOURCES = src/tools/cli/command_line.cc src/tools/cli/command_line.h

# Each tool's man page is made from its --help, so the two cannot disagree.
summary_of_ucx_info = show what Weft can do on this machine, and why a transfer is slow
summary_of_ucx_perftest = measure latency, bandwidth and message rate between two processes
summary_of_weft_bench = measure the transfer agent against a peer, files or S3
summary_of_weft_plot = draw saved benchmark results as SVG
summary_of_weft_run = run a program on Weft in place of OpenUCX

tool_tests = test/tools/explain.sh test/tools/manual.sh test/tools/results.sh
TESTS += $(tool_tests)

if MAN_PAGES
man_pages = $(bin_PROGRAMS:%=%.1)
nodist_man1_MANS = $(man_pages)
CLEANFILES += $(man_pages)
endif

%.1: % $(srcdir)/buildlib/man.awk
	$(AM_V_GEN)./$* --help | $(AWK) -v tool='$*' -v tools='$(sort $(bin_PROGRAMS))' \
	    -v summary='$(summary_of_$(subst -,_,$*))' -v version='$(VERSION)' -f $(srcdir)/buildlib/man.awk \
	    >$@.new && mv $@.new $@
