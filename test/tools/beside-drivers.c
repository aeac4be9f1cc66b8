/* beside-drivers load|start: uses host memory in a process that has Level Zero's loader and the HIP
 * runtime, as one that links hwloc or PyTorch may. It prints nothing unless something is wrong. */
#include <ucp/api/ucp.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void require(int condition, const char* what)
{
    if (!condition) {
        fprintf(stderr, "cannot %s\n", what);
        exit(1);
    }
}

/* Both libraries start with a call that takes flags. Without a GPU it fails. */
static void load(const char* library, const char* starter, int starts)
{
    void* handle = dlopen(library, RTLD_NOW);
    int (*start)(unsigned) = NULL;
    require(handle != NULL, "load a driver");
    *(void**)&start = dlsym(handle, starter);
    require(start != NULL && (!starts || start(0) != 0), "find a driver without a GPU");
}

int main(int argc, char** argv)
{
    const int starts = argc > 1 && strcmp(argv[1], "start") == 0;
    const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_RMA};
    const ucp_mem_map_params_t range = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        .length = 4096};
    ucp_mem_attr_t found = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE};
    ucp_context_h context = NULL;
    ucp_mem_h handle = NULL;

    load("libze_loader.so.1", "zeInit", starts);
    load("libamdhip64.so", "hipInit", starts);
    require(ucp_init(&wanted, NULL, &context) == UCS_OK, "make a context");
    require(ucp_mem_map(context, &range, &handle) == UCS_OK, "map host memory");
    require(ucp_mem_query(handle, &found) == UCS_OK && found.mem_type == UCS_MEMORY_TYPE_HOST,
            "tell that it is host memory");
    ucp_mem_unmap(context, handle);
    ucp_cleanup(context);
    return 0;
}
