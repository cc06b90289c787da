/* Bringing what differs between two bases into a running sandbox, through its guest. With no old
 * base that is the whole project. The sandbox's own changes are merged with it, and never lost. */
#pragma once

#include "storage/project/changes.h"
#include "store/store.h"

/* A git folder in which both sides have moved, so that its refs and index were not sent. */
struct diverged {
    char *repository;
    char *branches[2]; /* What the host's HEAD named in the old base and the new, or NULL. */
    json_t *refs[2];   /* As from refs_read(). */
};

struct sending {
    /* To be set. */
    struct wire *guest; /* A GUEST_PROJECT channel. */
    const char *old, *new;
    const struct strings *ignored; /* Optional: paths at which a conflict is nobody's concern. */
    bool markers; /* A conflict between texts is written into the file, and so is settled. */
    void (*progress)(void *user, const char *text, uint64_t done, uint64_t total); /* Optional. */
    void *user;

    struct changes sent; /* Those in working trees, with only their paths and modes. */
    struct strings marked, conflicts;
    struct changes withheld; /* Not brought in, so the ancestor must keep each one's `after`. */
    /* The same for each repository's refs and index, unless they follow the host's. With a conflict
     * they may not, since a commit of the file as it is would then revert the host's. */
    struct changes git_state;
    struct diverged *diverged;
    size_t diverged_count;
};
#define SENDING_EMPTY .sent = CHANGES_EMPTY, .withheld = CHANGES_EMPTY, .git_state = CHANGES_EMPTY
void sending_fini(struct sending *sending);

int send_base(const struct box_spec *spec, struct sending *sending, struct error *err);
