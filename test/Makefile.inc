# Tests of the tree and of what `make install` makes of it. They see an installation under
# test/stage, which is not where it was configured to be, so each also shows that it can be moved.

stage = $(abs_top_builddir)/test/stage

TEST_EXTENSIONS = .sh
# The tests' processes spin and share ports, so even `make -j` runs one program at a time.
TEST_LOCK = flock --close config.status
LOG_COMPILER = $(TEST_LOCK) timeout --verbose --kill-after=10 $(TEST_TIMEOUT) $(TEST_WRAPPER)
SH_LOG_COMPILER = $(LOG_COMPILER) bash
TEST_TIMEOUT = 600
AM_TESTS_ENVIRONMENT = export abs_top_srcdir='$(abs_top_srcdir)' \
    abs_top_builddir='$(abs_top_builddir)' staged_bindir='$(stage)$(bindir)' \
    staged_libdir='$(stage)$(libdir)' staged_includedir='$(stage)$(includedir)' \
    configured_prefix='$(prefix)' CC='$(CC)' CXX='$(CXX)' SANITIZER_FLAGS='$(SANITIZER_FLAGS)';

shell_tests = test/rules/includes.sh test/rules/libraries.sh test/rules/links.sh \
    test/install/compat.sh test/install/packages.sh test/install/weft-run.sh \
    test/hot_path/instructions.sh
TESTS += $(shell_tests)

# As check_DATA, Automake would make it twice.
needs_stage = $(TEST_LOGS)
$(needs_stage): | stage

stage: all
	$(AM_V_GEN)rm -rf '$(stage)' && \
	    $(MAKE) install DESTDIR='$(stage)' >stage.log 2>&1 || { cat stage.log; exit 1; }

# Builds all that `make check` would, and runs nothing.
programs: all-am $(check_PROGRAMS) $(check_LTLIBRARIES)

.PHONY: stage programs

clean-local:
	rm -rf '$(stage)' stage.log
