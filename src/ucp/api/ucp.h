/*
 * The UCP interface, version 1.22, as Weft implements it. Include this file and link with
 * `pkg-config --libs weft`. Both ends of a connection must run Weft.
 *
 * Objects
 *   A context holds the settings, the devices and registered memory. A worker is one
 *   independent channel of a context: it has an address, matches messages and runs callbacks.
 *   An endpoint leads from a worker to one other. Destroy them in the reverse order.
 *
 * Operations
 *   Calls named *_nbx start an operation and do not wait for it. ucp_worker_progress() carries it
 *   on. ucp_request.h gives the rules of completion that all of them share.
 *
 * Structures with a mask
 *   A `field_mask` names the members that the caller has set, in parameters, or wants filled,
 *   in attributes. The others are neither read nor written, so they need no initial value. Bits
 *   that Weft does not know, in a mask or in flags, are ignored. A structure is needed only
 *   until the call returns.
 *
 * Memory types
 *   A buffer may be in host memory or that of any supported GPU, and the library finds out which.
 * Work that the program has queued on a device buffer must be finished before it is passed. What is
 *   received is visible to every stream on completion. A type that the build or UCX_TLS leaves out
 *   gives UCS_ERR_UNSUPPORTED.
 *
 * Threads
 *   A worker's thread mode governs every call on it and on its endpoints, listeners, remote keys
 *   and requests. Different workers can always be used at the same time. Callbacks run inside
 *   calls that the program makes, never on a thread of the library.
 *
 * Errors
 *   A missing or wrong argument gives UCS_ERR_INVALID_PARAM. Strided datatypes, exported memory
 *   handles and lane failover give UCS_ERR_UNSUPPORTED. The log says why a call failed, in as much
 *   detail as UCX_LOG_LEVEL asks for.
 *
 * Kernels
 *   The API by which a CUDA kernel puts has headers of its own: see <ucp/api/device/ucp_host.h>.
 */
#ifndef WEFT_UCP_API_UCP_H
#define WEFT_UCP_API_UCP_H

/* Handles and versions */
#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>

/* Setting up */
#include <ucp/api/ucp_context.h>
#include <ucp/api/ucp_endpoint.h>
#include <ucp/api/ucp_listener.h>
#include <ucp/api/ucp_memory.h>
#include <ucp/api/ucp_worker.h>

/* What all operations have in common */
#include <ucp/api/ucp_datatype.h>
#include <ucp/api/ucp_request.h>

/* Moving data */
#include <ucp/api/ucp_am.h>
#include <ucp/api/ucp_rma.h>
#include <ucp/api/ucp_stream.h>
#include <ucp/api/ucp_tag.h>

/* Older forms of the calls above, and calls that exist only so that programs link */
#include <ucp/api/ucp_compat.h>

#endif
