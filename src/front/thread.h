/* Threads that nobody joins. */
#pragma once

/* Returns 0 or an errno. */
int thread_start(void *(*run)(void *user), void *user);
