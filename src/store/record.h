/* A sandbox's record: everything that is decided when it is made, as versioned JSON in its folder.
 * A keeper needs nothing else, so any cubby process can start any sandbox. */
#pragma once

#include "base/clock.h"
#include "confine/idmap.h"
#include "store/json.h"
#include "store/settings.h"

#define RECORD_VERSION 2
#define SANDBOX_ID_MAX 63
#define RECORD_NO_LIFETIME_MS (36500 * DAY_MS)

struct limits {
    uint64_t memory_bytes, cpu_millis /* 0 for all */, pids, disk_bytes;
};

static inline unsigned limits_whole_cpus(const struct limits *limits)
{
    return (unsigned)((limits->cpu_millis + 999) / 1000);
}

/* What only the sandbox of a wrapped server has. Its root is read-only. */
struct wrapping {
    char *server;         /* Its name. NULL for any other sandbox. */
    struct strings write; /* Host paths that it may change. */
    struct strings watch; /* Host paths that it has in the same way, but read-only. */
    bool unix_sockets;    /* It may open them, although a host's could appear among those paths. */
    /* Folders of the state directory, or NULL, and where they appear. The second is read-only. */
    char *home, *home_at, *package, *package_at;
};

struct record {
    char *id, *backend;
    char *image;    /* As the user named it. */
    char *image_id; /* What that name meant at the time. NULL for the host image. */
    uint64_t created_ms;
    bool temporary;
    bool one_off;
    bool outlasts_idle; /* Although temporary, it keeps its files when idle. */
    char *creator;      /* A temporary sandbox ends with this process (store/store.h). */
    char *tenant;       /* Whose token made it, if it was made over HTTP. */
    bool made_by_model;
    uint64_t idle_ms, lifetime_ms, boot_timeout_ms;
    char *user; /* As in link/account.h, or NULL for root. */
    struct limits limits;
    struct idmap ids;
    struct network_policy network;
    struct strings env; /* NAME=VALUE, or a NAME whose value is never stored. */
    uint64_t
        image_variables;  /* So many at the start of `env` are the image's. The rest are grants. */
    struct strings read;  /* Host paths that are shown. */
    struct strings masks; /* Host paths that are never shown, even beneath those. */
    char *project;        /* The real path of the host folder shown as the workspace, or NULL. */
    uint64_t project_since_ms; /* For storage/project/migrate.h: when it was first shown. */
    /* Frozen layers (storage/project/base.h). NULL in a record from before there were bases. */
    char *base, *ancestor;
    json_t
        *checkpoint_bases; /* By name: those two, and `work` if it has some that the host lacks. */
    bool project_sent;     /* The base is copied into the box. Until then there is no ancestor. */
    bool project_fetched;  /* The host may have merged some of its commits. */
    struct strings hide, show; /* The operator's globs (storage/project/hiding.h). */
    struct wrapping wrap;
    char *screen; /* WIDTHxHEIGHT, if it was made with --gui. */
    char *audit_log;
    json_t *labels;       /* An object that belongs to the front end that made it, or NULL. */
    json_t *box;          /* An object that belongs to the backend, or NULL. */
    char *upper;          /* The folder, beside the record, with what the sandbox has written. */
    bool files_in_memory; /* They do not survive a stop. */
    char *snapshot;       /* What `upper` lies over besides the image, as the backend names it. */
    char *frozen_upper;   /* The upper that became `snapshot`, which may not have moved yet. */
    char *upper_copy;     /* The snapshot that was last made of `upper` while it was in use. */
    struct strings checkpoints, checkpoint_snapshots; /* In step, oldest first. */
    struct strings model_checkpoints; /* Those that a model saved in a person's sandbox. */
    /* When it would have ended but for its unapplied work, or 0. It is then not `temporary`. One
     * whose project is sent has this from the start, since only its running box can tell. */
    uint64_t kept_since_ms;
};

void record_fini(struct record *record);
#define scoped_record scoped(record_fini) struct record

/* `record` must be zeroed. One from a newer cubby is ENOTSUP. */
int record_load(struct record *record, int dir_fd, struct error *err);

/* Atomic, and durable unless the sandbox is temporary. The caller holds the sandbox's lock. */
int record_save(const struct record *record, int dir_fd, struct error *err);

/* What those two read and write. */
int record_from_json(struct record *record, const json_t *json, struct error *err);
json_t *record_to_json(const struct record *record);
/* For an engine to keep, where others can read it: without this machine's paths or --env values. */
json_t *record_to_shared_json(const struct record *record);

/* Whether it counts among that tenant's sandboxes. NULL stands for those that have none. */
bool record_is_for(const struct record *record, const char *tenant);

int record_check_id(const char *id, struct error *err);
