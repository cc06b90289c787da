/* A backend makes a box, starts the guest in it and hands back a stream. It runs no commands.
 * Callers test what a backend can do, never its name. */
#pragma once

#include "base/disk.h"
#include "base/program.h"
#include "storage/image/image.h"
#include "store/store.h"

/* How a limit is held. */
enum enforcement {
    ENFORCED_NOT, /* There is no limit. */
    ENFORCED_CGROUP,
    ENFORCED_RLIMIT,
    ENFORCED_AFFINITY,
    ENFORCED_WATCH,   /* Measured now and then, so it can overshoot. */
    ENFORCED_ENGINE,  /* By the container engine or the cluster. */
    ENFORCED_MACHINE, /* It is the size of the virtual machine. */
};

struct box_report {
    enum enforcement memory, cpus, pids, disk;
    bool layered, live_folders, reports_space; /* As in the guest's configuration. */
};

/* The start of each backend's own struct. */
struct box {
    int ended_fd; /* Becomes readable when the box has died. -1 if only connect() can tell. */
    int asks_fd;  /* For a backend with answer(). */
    struct box_report report;
    struct disk_space reported_space; /* The guest's latest word, if it `reports_space`. */
    uint64_t reported_written_bytes;
    uint64_t
        admitted_bytes; /* What the file tools have asked room for, which no report need follow. */
    bool awaited;       /* Somebody waits for this measurement, so a recent one will not do. */
};

struct box_usage {
    bool busy;             /* Something besides the guest is running. */
    uint64_t memory_bytes; /* Only where memory is ENFORCED_WATCH. */
    pid_t largest;         /* The process, as the guest numbers it, with most of that. */
    uint64_t largest_bytes;
    uint64_t disk_bytes;                               /* As last counted. */
    uint64_t memory_bytes_at_most, disk_bytes_at_most; /* With all that may have come since. */
    struct disk_space space;                           /* Of the disk that holds its files. */
    uint64_t disk_counts;                              /* How many counts have finished. */
    bool counting;                                     /* One is under way; ask again soon. */
    bool in_doubt; /* Until it ends, the box may be over a limit. */
};

/* What a new sandbox is to be made from. */
struct box_order {
    const struct store *store;
    const struct settings *settings;
    const char *image;
    bool tool_chose; /* A model named the image, so --allow-image applies. */
    const struct image_watcher *watcher;
};

/* What carries the link. The guest must be started to match (guest/modes.h). */
enum transport {
    TRANSPORT_DIRECT,  /* One stream that lasts as long as the box. */
    TRANSPORT_RESUMED, /* Streams that can drop; the link goes on over the next (link/resume.h). */
    TRANSPORT_NOISY,   /* The same over a line that also loses, adds and changes bytes. */
};

/* A hypervisor's own VNC server. */
struct box_screen {
    int fd;
    char password[9];
};

struct copy_terms;

/* Checkpoints and forks, under the sandbox's lock. The first three are for a box that is not
 * running, and take effect only when the caller saves the record. */
struct backend_storage {
    /* Makes `record->snapshot` name the present files for good. */
    int (*freeze)(const struct store *store, int dir_fd, struct record *record, struct error *err);
    /* As reset(), but starting from a snapshot that this or another locked sandbox has. */
    int (*rewind)(const struct store *store, int dir_fd, struct record *record,
                  const char *snapshot, struct error *err);
    /* Replaces `record->snapshot` with an equal one that needs less of what no checkpoint names. */
    int (*compact)(const struct store *store, int dir_fd, struct record *record, struct error *err);
    /* Quickly lets go of what the saved record no longer names. True if that needs a sweep. */
    bool (*settle)(const struct box_spec *spec);
    /* Optional. Deletes shared storage that no sandbox refers to. It can take long. */
    void (*sweep)(const struct store *store);
    /* Optional. For a fork that is given --disk: fails if that cannot be enforced. */
    int (*check_disk)(const struct record *record, struct error *err);
    /* Optional. For a running box that stands still: makes `record->upper_copy` name its present
     * files. From then on compact() works on that. */
    int (*copy)(const struct box_spec *spec, struct record *record, const struct copy_terms *terms,
                struct error *err);
};

/* For boxes that other machines use too. The engine keeps each one's record (record_to_json()), and
 * sandbox/discover.h makes the local ones follow. What the engine has is not trusted, so the first
 * two overwrite whatever in its `box` says how to reach the engine or what to run here; a known
 * record keeps its own `box.site`. They set `box.running`. */
struct backend_shared {
    /* Appends the records of one sandbox or (NULL) of all. */
    int (*discover)(const struct settings *settings, const char *id, json_t *records,
                    struct error *err);
    /* Asks a known sandbox's own engine. REASON_BOX_GONE, with the cause, makes cubby forget and
     * destroy it. Success with no record leaves the local one as it is. */
    int (*lookup)(const struct box_spec *spec, json_t **record, struct error *err);
    /* Gives the engine a new or changed record. EEXIST if another sandbox has a new one's id. */
    int (*announce)(const struct box_spec *spec, struct error *err);
    /* In the supervisor, instead of stop(): lets go of a box that other keepers have, or that
     * cannot be reached, or whose guest has dismissed this keeper. */
    void (*leave)(struct box *box);
};

/* For a backend that can show host folders: a project's base, --read and wrap's grants. Both report
 * on the sandbox's last start. */
struct backend_project {
    void (*hidden_in_live_folders)(int dir_fd, struct strings *hidden);
    /* `unfinished` are the grants that were too large to search. */
    void (*hidden_in_grants)(int dir_fd, struct strings *hidden, struct strings *unfinished);
};

struct backend_traits {
    bool host_kernel;  /* The box is namespaces that cubby itself makes, quickly and for nothing. */
    bool pulls_images; /* By itself, from registries. It has no image `host`. */
    bool container;    /* The --container-* settings apply. */
    bool needs_keeper; /* A temporary sandbox's files are deleted soon after its keeper ends. */
    bool keeps_only_work;    /* A persistent one keeps only its workspace and home when it stops. */
    bool nat_without_keeper; /* A box that has lost its keeper keeps its NAT until it is halted. */
};

struct backend {
    const char *name;
    enum transport transport;
    struct backend_traits traits;
    const char *why_no_nat; /* If it has no nat(). */
    /* Optional. The variables that its programs need in a keeper. */
    const char *variables;
    /* Each is NULL if the backend cannot do that. */
    const struct backend_storage *storage;
    const struct backend_shared *shared;
    const struct backend_project *project;

    /* In a front end. */

    /* Optional, for `cubby doctor`. Fails with what is missing; `notes` are what else to know. */
    int (*probe)(const struct settings *settings, struct strings *notes, struct error *err);
    /* For a new sandbox that is not a fork: sets the record's image, ids and variables, and puts in
     * `record->box` every setting that later operations need. It refuses what it cannot enforce. */
    int (*configure)(const struct box_order *order, struct record *record, struct error *err);
    /* Optional. Fails if the sandbox has something of the backend's that these settings do not
     * give, so that a tool may not use it. */
    int (*permits)(const struct settings *settings, const struct record *record, struct error *err);
    /* Optional. Adds the names of the images that are ready, if they are not cubby's own. */
    int (*images)(const struct settings *settings, struct strings *names, struct error *err);
    /* Optional. Finds one of those, or removes it. ENOENT if it is not there. */
    int (*find_image)(const struct settings *settings, const char *name, bool remove,
                      struct error *err);
    /* Optional. Stops the box if it is running with no keeper here. */
    int (*halt)(const struct record *record, struct error *err);
    /* Optional. Connects to a running box's screen. Without it, the guest runs a display. */
    int (*screen)(const struct box_spec *spec, struct box_screen *out, struct error *err);
    /* Optional, together. The first sets going what this process needs before it starts a keeper,
     * and the second waits for what is going. Both may be called again. */
    void (*prepare)(void);
    void (*await_prepared)(void);
    /* Gives the sandbox empty storage, and says so in the record, which the caller then saves. */
    int (*reset)(const struct store *store, int dir_fd, struct record *record, struct error *err);

    /* In the keeper's supervisor. */

    /* Starts the box, or joins it if it is running without a keeper here. */
    int (*start)(const struct box_spec *spec, struct box **out, struct error *err);
    /* Optional. start() then only sets the box going, and this waits until its guest runs. The
     * worker is forked between the two, so start() must leave no secret in memory. */
    int (*await)(struct box *box, struct error *err);
    /* A stream socket to the guest, for the caller to close. Unless the transport is direct, it is
     * called again when a stream drops: EAGAIN means try later, and any other failure says why the
     * box is gone. It may block for some seconds. */
    int (*connect)(struct box *box, struct error *err);
    /* Optional; never blocks for long. The disk is counted afresh if it may be that what is used,
     * plus `wanted_bytes`, is over the limit. */
    void (*measure)(struct box *box, uint64_t wanted_bytes, struct box_usage *usage);
    /* Optional. Serves `asks_fd` once it is readable. False at its end. */
    bool (*answer)(struct box *box);
    /* Optional; without it, network nat is refused. Gives a running box that, or takes it away. */
    int (*nat)(struct box *box, bool on, struct error *err);
    /* Optional. Before stop(), for a box that died or never answered: appends the cause. */
    void (*explain)(struct box *box, struct error *err);
    /* Ends every process and keeps the files. Returns the limit that killed the guest, if any. */
    unsigned (*stop)(struct box *box);
    /* After stop(), once nobody is waiting: the slow part of stopping. */
    void (*release)(struct box *box);

    /* Anywhere, under the sandbox's lock. */

    /* Removes what a killed keeper left, and storage that the record no longer names. */
    void (*tidy)(const struct box_spec *spec);
    /* Removes all that the backend keeps for the sandbox. It is not running. */
    int (*destroy)(const struct box_spec *spec, struct error *err);
};

extern const struct backend backend_native, backend_docker, backend_podman, backend_kubernetes,
    backend_qemu, backend_vmware, backend_fly;

/* A configure() for backends that use cubby's own images. */
int backend_use_own_image(const struct box_order *order, struct record *record, struct error *err);

/* For backends whose engine or platform pulls images, and so lacks the image `host`. */

/* It has Python, which is sandbox_run_code's default language, and apt. */
#define BACKEND_DEFAULT_IMAGE "python:3-slim"
/* The operator's --image, or that. */
const char *backend_default_image(const struct settings *settings);
bool backend_may_pull(const struct box_order *order, const struct reference *reference);

/* For a guest that must end by itself once cubby is gone (guest/modes.h). The caller frees it. */
char *backend_expiry_argument(const struct record *record);

/* Fails if the backend does not have that network. */
int backend_check_network(const struct backend *backend, uint64_t mode, struct error *err);

const struct backend *backend_find(const char *name, struct error *err);
/* The one answer to that: here, or for a box that other machines use too, wherever the engine last
 * said. */
bool box_is_running(int dir_fd, const struct record *record);
void backend_sweep_all(const struct store *store);
const char *enforcement_name(enum enforcement enforcement);

/* Images for a backend whose platform pulls whatever a box names. */

/* Sets the record's image and usual variables. A tool call may name only the operator's default and
 * what --allow-image covers. The image's own PATH reaches commands through the guest. */
int remote_image_choose(const struct box_order *order, struct record *record, struct error *err);

/* A backend's images(). */
int remote_image_list(const struct settings *settings, struct strings *names, struct error *err);
