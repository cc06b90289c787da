/* The keeper's second process: all that touches the link or a front end's request. */
#pragma once

#include "backend/backend.h"

/* Confines itself, waits for the link from the supervisor, and serves until the link is lost. */
void worker_run(const struct record *record, enum transport transport, int requests_fd,
                int supervisor_fd, const int queue_fds[2]);
