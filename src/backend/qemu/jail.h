/* Runs QEMU or mke2fs confined: in new user, mount, process, network, IPC and host name
 * namespaces, as the sandbox's user, in a root that has the host's programs and the files named. */
#pragma once

#include "store/store.h"

#define JAIL_TREE "/tree"

struct jail_file {
    char *source; /* From the state directory. */
    char *path;   /* Inside. */
    bool write;
};

struct jail {
    const struct store *store;
    struct idmap ids;
    struct strings argv; /* The first is the program's real path. */
    struct jail_file *files;
    size_t file_count;
    /* Optional. Overlay layers to show at JAIL_TREE. The program may then read any file there. */
    const struct strings *tree;
    bool kvm;
    bool filtered; /* By a sandbox's system call filter. For a program with none of its own. */
    uint64_t max_file_bytes;     /* 0 for no limit. */
    int fds[FD_ARRANGE_MAX - 4]; /* Borrowed. They become descriptors 3 and up. */
    int fd_count;
};

void jail_fini(struct jail *jail);
#define scoped_jail scoped(jail_fini) struct jail

void jail_show(struct jail *jail, const char *source, const char *path, bool write);
/* Returns the number that `fd` will have inside. */
int jail_pass(struct jail *jail, int fd);
/* Adds arguments, up to a NULL. */
void jail_add(struct jail *jail, ...) __attribute__((sentinel));
void jail_add_option(struct jail *jail, const char *option, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));

struct jailed {
    pid_t pid;
    int ended_fd;
    int log_fd; /* The first JAILED_LOG_MAX bytes of its output (capture_open()). */
    int status; /* As from wait(), once it has been ended. */
};

#define JAILED_NONE ((struct jailed){ .ended_fd = -1, .log_fd = -1 })
#define JAILED_LOG_MAX MIB

/* The program dies with the calling thread. */
int jail_start(const struct jail *jail, struct jailed *jailed, struct error *err);
/* Kills it if need be, and waits. */
void jailed_end(struct jailed *jailed);
void jailed_fini(struct jailed *jailed);
#define scoped_jailed scoped(jailed_fini) struct jailed

/* Fails unless a jailed program could use KVM. */
int jail_check_kvm(struct error *err);

/* The real path of a program on the PATH or in sbin, for the caller to free, or NULL. */
char *jail_find_program(const char *name);
