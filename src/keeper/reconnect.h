/* The worker's end of a link that goes on over one stream after another. */
#pragma once

#include "link/resume.h"

struct reconnector;

struct reconnector_handler {
    void (*dropped)(void *user);   /* The stream ended or fell silent: get another. */
    void (*restored)(void *user);  /* The guest has answered over a new one. */
    void (*dismissed)(void *user); /* The guest no longer knows this keeper. */
    void *user;
};

/* Sets `*link_fd` to the link's stream. NULL, with errno set, on failure. */
struct reconnector *reconnector_new(struct loop *loop, bool noisy,
                                    struct reconnector_handler handler, int *link_fd);
/* Takes a stream to the guest. */
void reconnector_use(struct reconnector *reconnector, int fd);
