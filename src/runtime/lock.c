#include "runtime/lock.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t shared_state = PTHREAD_MUTEX_INITIALIZER;
static struct lock *all_locks;

static void before_fork(void) { pthread_mutex_lock(&shared_state); }

static void in_child(void) {
    for (struct lock *lock = all_locks; lock; lock = lock->next)
        pthread_mutex_init(&lock->mutex, NULL);
    unlock_shared_state();
}

static void watch_forks(void) { pthread_atfork(before_fork, unlock_shared_state, in_child); }

void lock_shared_state(void) {
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&shared_state);
}

void unlock_shared_state(void) { pthread_mutex_unlock(&shared_state); }

void lock_create(struct lock *lock) {
    pthread_mutex_init(&lock->mutex, NULL);
    lock_shared_state();
    lock->next = all_locks;
    lock->from = &all_locks;
    if (lock->next) lock->next->from = &lock->next;
    all_locks = lock;
    unlock_shared_state();
}

void lock_destroy(struct lock *lock) {
    lock_shared_state();
    *lock->from = lock->next;
    if (lock->next) lock->next->from = lock->from;
    unlock_shared_state();
    pthread_mutex_destroy(&lock->mutex);
}
