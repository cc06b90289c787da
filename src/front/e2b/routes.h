/* Which handler serves a request, who may make it, and the form of its answer. */
#pragma once

#include "front/e2b/call.h"

void routes_serve(struct api *api, struct request *request);

/* By file. */
e2b_handler sandboxes_create, sandboxes_connect, sandboxes_describe, sandboxes_kill,
    sandboxes_set_timeout, sandboxes_pause, sandboxes_fork, sandboxes_snapshot,
    sandboxes_delete_template;
e2b_handler listing_sandboxes, listing_snapshots;
e2b_handler network_update;
e2b_handler metrics_get;
e2b_handler builds_has_name, builds_request, builds_offer_upload, builds_upload, builds_start,
    builds_status;
e2b_handler processes_start, processes_connect, processes_list, processes_send_input,
    processes_stream_input, processes_close_input, processes_signal, processes_resize;
e2b_handler entries_stat, entries_list, entries_make_folder, entries_move, entries_remove,
    watchers_stream, watchers_create, watchers_read, watchers_remove;
e2b_handler transfers_download, transfers_upload;
e2b_handler code_execute, code_add_context, code_list_contexts, code_remove_context,
    code_restart_context;

/* listing.c: E2B's description of a sandbox. Only the caller who gets `tokens` can use it. */
json_t *listing_describe(const struct api *api, const json_t *facts, bool tokens);

/* network.c */

struct network_choice {
    const char *mode;
    struct strings hosts;
    bool lists; /* Otherwise it has the operator's hosts. */
    json_t *facts;
};

/* `rules` is E2B's `network`, and `internet` its `allow_internet_access`. Either may be NULL. */
int network_read(const struct settings *settings, const json_t *rules, const json_t *internet,
                 struct network_choice *choice, struct error *err);
void network_choice_fini(struct network_choice *choice);
