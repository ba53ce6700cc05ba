/* Locks that survive a fork. A child has only the thread that forked, so it would wait for ever for
 * a plain mutex that some other thread held at that moment. */
#pragma once

#include <pthread.h>

/* The one lock for what all threads share. It is held briefly and never across a driver's call, so
 * a fork can wait for it, and the child finds what it guards in order. */
void lock_shared_state(void);
void unlock_shared_state(void);

/* A lock that may be held for long. A fork does not wait: the child finds it free. */
struct lock {
    pthread_mutex_t mutex;
    struct lock *next, **from;
};

void lock_create(struct lock *lock);
void lock_destroy(struct lock *lock);

static inline void lock_take(struct lock *lock) { pthread_mutex_lock(&lock->mutex); }
static inline void lock_give(struct lock *lock) { pthread_mutex_unlock(&lock->mutex); }
