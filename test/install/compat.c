/* Makes the calls named by its argument into libucs, libuct and libucm, as clients declare them. */
#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdio.h>
#include <string.h>

void ucs_log_dispatch(const char* file, unsigned line, const char* function, ucs_log_level_t level,
                      ucs_log_component_config_t* component, const char* format, ...);
void* ucs_mpool_get(void* pool);
ucs_status_t uct_query_components(void*** components, unsigned* count);
void uct_release_component_list(void** components);
ucs_status_t uct_md_query(void* domain, void* attributes);
void ucm_set_external_event(int events);
void ucm_vm_munmap(void* address, size_t length);
ucs_status_t ucm_test_events(int events);
ucs_status_t ucm_test_external_events(int events);

static void print(ucs_status_t status)
{
    puts(ucs_status_string(status));
}

static void list_components(void)
{
    void** components = NULL;
    unsigned count = 9;
    print(uct_query_components(&components, &count));
    printf("%u components\n", count);
    uct_release_component_list(components);
}

static void hook_memory(void)
{
    char memory[8];
    ucm_set_external_event(1);
    print(ucm_test_events(1));
    print(ucm_test_external_events(1));
    ucm_vm_munmap(memory, sizeof(memory));
}

static void log_at(ucs_log_level_t level)
{
    ucs_log_component_config_t component = {UCS_LOG_LEVEL_WARN, "CLIENT", "*/shown.c"};
    ucs_log_dispatch("src/hidden.c", 1, "f", UCS_LOG_LEVEL_WARN, &component, "filtered out");
    ucs_log_dispatch("src/shown.c", 12, "f", level, &component, "%d %s", 3, "apples");
}

static void query_domain_twice(void)
{
    print(uct_md_query(NULL, NULL));
    print(uct_md_query(NULL, NULL));
}

int main(int argc, char** argv)
{
    const char* call = argc > 1 ? argv[1] : "";
    if (strcmp(call, "components") == 0)
        list_components();
    else if (strcmp(call, "hooks") == 0)
        hook_memory();
    else if (strcmp(call, "warn") == 0)
        log_at(UCS_LOG_LEVEL_WARN);
    else if (strcmp(call, "fatal") == 0)
        log_at(UCS_LOG_LEVEL_FATAL);
    else if (strcmp(call, "fails") == 0)
        query_domain_twice();
    else if (strcmp(call, "stops") == 0)
        ucs_mpool_get(NULL);
    else
        return 2;
    return 0;
}
