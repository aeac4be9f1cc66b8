# What pkg-config and CMake read. The package "ucx" has the version of the UCP interface, so that
# builds written for OpenUCX accept it, and "weft" has Weft's own.

pkgconfigdir = $(libdir)/pkgconfig
ucxcmakedir = $(libdir)/cmake/ucx
weftcmakedir = $(libdir)/cmake/weft

pkgconfig_DATA = src/package/ucx.pc src/package/weft.pc src/package/weft-agent.pc
ucxcmake_DATA = src/package/ucx-config.cmake src/package/ucx-config-version.cmake
weftcmake_DATA = src/package/weft-config.cmake src/package/weft-config-version.cmake

CLEANFILES += $(pkgconfig_DATA) $(ucxcmake_DATA) $(weftcmake_DATA)

package_name = $(firstword $(subst -, ,$(basename $(@F))))
package_file = $(basename $(@F))
package_libraries = $(if $(filter weft-agent,$(package_file)),-lweft_agent,-lucp -luct -lucs -lucm)
package_version = $(if $(filter ucx,$(package_name)),$(UCP_VERSION),$(PACKAGE_VERSION))
fill_in_package_file = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) \
    -e 's|%NAME%|$(package_file)|' -e 's|%LIBRARIES%|$(package_libraries)|' \
    -e 's|%VERSION%|$(package_version)|' \
    -e 's|%LIB_TO_INCLUDE%|$(LIB_TO_INCLUDE)|' -e 's|%LIB_TO_PREFIX%|$(LIB_TO_PREFIX)|' $< >$@

src/package/%.pc: src/package/package.pc.in Makefile
	$(fill_in_package_file)

src/package/%-config.cmake: src/package/%-config.cmake.in Makefile
	$(fill_in_package_file)

src/package/%-config-version.cmake: src/package/version.cmake.in Makefile
	$(fill_in_package_file)
