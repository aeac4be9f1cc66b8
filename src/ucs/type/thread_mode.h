/* How threads may share an object. */
#ifndef WEFT_UCS_TYPE_THREAD_MODE_H
#define WEFT_UCS_TYPE_THREAD_MODE_H
/* NOLINTBEGIN(modernize-*): this is C */

/** Each mode allows all that the one before it does. */
typedef enum {
    UCS_THREAD_MODE_SINGLE = 0,     /**< One thread, the creator, makes every call. */
    UCS_THREAD_MODE_SERIALIZED = 1, /**< Any thread calls; the program keeps the calls apart. */
    UCS_THREAD_MODE_MULTI = 2,      /**< Any thread calls at any time; the library locks. */
    UCS_THREAD_MODE_LAST = 3
} ucs_thread_mode_t;

/* NOLINTEND(modernize-*) */
#endif
