/* The cases. Each runs in a process of its own, and ends through its verdict. */
#pragma once

/* default_stream.c */
void default_stream(void);

/* capture.c */
void capture_quiet(void);
void capture_thread(void);

/* kernels.c */
void spin_cold(void);
void spin_idle_close(void);
void busy_initiator(void);
void busy_target(void);

/* kernel_puts.c */
void kernel_put(void);
void kernel_put_with_other_headers(void);

/* stream_order.c */
void stream_loop(void);
void stream_graph(void);
void stream_blocked(void);
void stream_killed(void);

/* lifetime.c */
void late_writes(void);
void free_returns(void);

/* kinds.c */
void plain_memory(void);
void pool_memory(void);
void shareable_pool_memory(void);
void shareable_vmm_memory(void);
void private_vmm_memory(void);
void host_vmm_memory(void);
void managed_memory(void);
void two_contexts(void);
