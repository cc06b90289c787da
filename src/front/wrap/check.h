/* Proves a policy by trying what it should allow and what it should not. */
#pragma once

#include "front/wrap/client.h"

/* Each adds { name, status, detail } to `checks`, where the status is "passed", "failed" or
 * "unproven". */

/* Tries the walls of the open sandbox. It comes before the server has run there. */
int check_confinement(struct wrap_server *server, json_t *checks, struct error *err);

/* Judges what a visit found. */
int check_visit(const struct wrap_server *server, const struct wrap_visit *visit, json_t *checks,
                struct error *err);

bool check_all_hold(const json_t *checks);

/* { uid, name?, text }: who the server's processes are on the host. */
json_t *check_host_user(const struct wrap_server *server);

/* A line for each check, one for the program's own files and one for that user. */
void check_print(const struct wrap_server *server, const json_t *checks, struct buffer *out);
