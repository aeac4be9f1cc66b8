# The installed headers, at the paths that programs written for UCP include.

ucp_apidir = $(includedir)/ucp/api
ucp_api_HEADERS = \
    src/ucp/api/ucp.h \
    src/ucp/api/ucp_am.h \
    src/ucp/api/ucp_compat.h \
    src/ucp/api/ucp_context.h \
    src/ucp/api/ucp_datatype.h \
    src/ucp/api/ucp_def.h \
    src/ucp/api/ucp_device.h \
    src/ucp/api/ucp_endpoint.h \
    src/ucp/api/ucp_listener.h \
    src/ucp/api/ucp_memory.h \
    src/ucp/api/ucp_request.h \
    src/ucp/api/ucp_rma.h \
    src/ucp/api/ucp_stream.h \
    src/ucp/api/ucp_tag.h \
    src/ucp/api/ucp_version.h \
    src/ucp/api/ucp_worker.h

ucs_configdir = $(includedir)/ucs/config
ucs_config_HEADERS = src/ucs/config/types.h

ucs_memorydir = $(includedir)/ucs/memory
ucs_memory_HEADERS = src/ucs/memory/memory_type.h

ucs_sysdir = $(includedir)/ucs/sys
ucs_sys_HEADERS = src/ucs/sys/compiler_def.h

ucs_typedir = $(includedir)/ucs/type
ucs_type_HEADERS = src/ucs/type/cpu_set.h src/ucs/type/status.h src/ucs/type/thread_mode.h

pkginclude_HEADERS = src/weft/ext.h

abi_tests = test/abi/abi.sh test/abi/headers.sh
TESTS += $(abi_tests)
