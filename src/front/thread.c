#include "front/thread.h"

#include <pthread.h>

#include "base/memory.h"

#define STACK_BYTES (2 * MIB)

int thread_start(void *(*run)(void *user), void *user)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int failed = pthread_create(&thread, &attributes, run, user);
    pthread_attr_destroy(&attributes);
    return failed;
}
